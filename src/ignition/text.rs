//! Turns a saved file into JSON, or says what it is instead.

use serde_json::Value;

use super::survey::survey;
use super::{Fault, Result};

pub const MAX_INPUT: usize = 64 << 20;

const BUTANE: &str = "this is Butane, not Ignition; convert it first with `butane --strict FILE`";
const CLOUD_INIT: &str =
    "this is cloud-init user data, not Ignition; CoreOS reads only Ignition, which `butane` can write";

/// UTF-8, or the UTF-16 that a byte order mark announces.
pub fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_INPUT {
        return Err(Fault::new("", format!("it is larger than {} MiB", MAX_INPUT >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed || text.contains('\0') {
        return Err(Fault::new("", "it is not UTF-8 text; unpack it if it is compressed, or save it as UTF-8"));
    }
    Ok(text.into_owned())
}

pub fn json(text: &str) -> Result<Value> {
    survey(text)?;
    let problem = match serde_json::from_str::<Value>(text) {
        Ok(value) if value["ignition"].is_object() => return Ok(value),
        Ok(value) => recognise(|key| value.get(key).is_some())
            .unwrap_or("this is JSON, but not an Ignition config: it has no \"ignition\" object")
            .to_owned(),
        Err(error) => {
            recognise_text(text.trim_start()).map_or_else(|| format!("it is not valid JSON: {error}"), String::from)
        }
    };
    Err(Fault::new("", problem))
}

fn recognise_text(text: &str) -> Option<&'static str> {
    let cloud_init_headers = ["#cloud-", "#!", "#include", "## template: jinja", "Content-Type: multipart"];
    if text.is_empty() {
        Some("it is empty")
    } else if cloud_init_headers.iter().any(|header| text.starts_with(header)) {
        Some(CLOUD_INIT)
    } else if text.starts_with("eyJ") || text.starts_with("ewo") {
        Some("this looks like base64; decode it first")
    } else if text.starts_with('{') {
        None
    } else {
        recognise(|key| text.lines().any(|line| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':'))))
            .or_else(|| text.contains("ignition:").then_some("this is YAML, and Ignition reads only JSON; convert it"))
    }
}

fn recognise(has_key: impl Fn(&str) -> bool) -> Option<&'static str> {
    if has_key("variant") {
        Some(BUTANE)
    } else if ["runcmd", "write_files", "users", "ssh_authorized_keys", "packages"].into_iter().any(&has_key) {
        Some(CLOUD_INIT)
    } else if has_key("apiVersion") {
        Some("this is a Kubernetes manifest, not an Ignition config; give only the config that it holds")
    } else {
        None
    }
}
