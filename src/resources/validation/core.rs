//! What Kubernetes asks of Secrets, Namespaces and Events beyond their schemas.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::fault::{FieldFault, FieldPath, Reason};
use super::metadata::is_empty;
use super::names;
use crate::resources::kind::Kind;

const MAX_SECRET_BYTES: usize = 1 << 20;

pub(super) fn fill_defaults(kind: Kind, object: &mut Value) {
    match kind {
        Kind::Secret => {
            let Some(fields) = object.as_object_mut() else { return };
            let plain = fields.remove("stringData");
            fields.retain(|_, value| !is_empty(value));
            fields.entry("type").or_insert_with(|| "Opaque".into());
            for (key, text) in plain.as_ref().and_then(Value::as_object).into_iter().flatten() {
                object["data"][key] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
            }
        }
        Kind::Namespace => {
            let name = object["metadata"]["name"].clone();
            if name.as_str().is_some_and(|name| names::dns_label(name).is_ok()) {
                object["metadata"]["labels"]["kubernetes.io/metadata.name"] = name;
            }
        }
        _ => {}
    }
}

pub(super) fn faults(kind: Kind, object: &Value) -> Vec<FieldFault> {
    match kind {
        Kind::Secret => secret_faults(object),
        Kind::Event => event_faults(object).into_iter().collect(),
        _ => Vec::new(),
    }
}

pub(super) fn update_faults(kind: Kind, next: &Value, stored: &Value) -> Vec<FieldFault> {
    let mut faults = Vec::new();
    if kind != Kind::Secret {
        return faults;
    }
    if next["type"] != stored["type"].as_str().unwrap_or("Opaque") {
        faults.push(FieldFault::new(FieldPath::of("type"), Reason::Invalid, "field is immutable"));
    }
    for name in ["immutable", "data"] {
        if stored["immutable"] == true && next[name] != stored[name] {
            let detail = "field is immutable when `immutable` is set";
            faults.push(FieldFault::new(FieldPath::of(name), Reason::Forbidden, detail));
        }
    }
    faults
}

fn secret_faults(secret: &Value) -> Vec<FieldFault> {
    let path = FieldPath::of("data");
    let mut faults = Vec::new();
    let mut size = 0;
    for (key, value) in secret["data"].as_object().into_iter().flatten() {
        faults.extend(names::secret_key(key).err().map(|rule| FieldFault::invalid(path.key(key), key, rule)));
        size += value.as_str().unwrap_or_default().trim_end_matches('=').len() * 3 / 4;
    }
    if size > MAX_SECRET_BYTES {
        let detail = format!("may not be more than {MAX_SECRET_BYTES} bytes");
        faults.push(FieldFault::new(path.clone(), Reason::TooLong, detail));
    }
    let lacks = |key: &&str| secret["data"].get(key).is_none();
    let secret_type = secret["type"].as_str().unwrap_or_default();
    let needed: &[&str] = match secret_type {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        "kubernetes.io/dockercfg" => &[".dockercfg"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/basic-auth" if ["username", "password"].iter().all(lacks) => &["username", "password"],
        _ => &[],
    };
    for key in needed {
        if lacks(key) {
            let detail = format!("a Secret of type {secret_type} needs it");
            faults.push(FieldFault::new(path.key(key), Reason::Required, detail));
        } else if key.starts_with(".docker") && !is_json_object(&secret["data"][key]) {
            faults.push(FieldFault::new(path.key(key), Reason::Invalid, "must be a JSON object"));
        }
    }
    faults
}

fn is_json_object(encoded: &Value) -> bool {
    let bytes = BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default()).unwrap_or_default();
    serde_json::from_slice::<Value>(&bytes).is_ok_and(|value| value.is_object())
}

fn event_faults(event: &Value) -> Option<FieldFault> {
    let namespace = event["metadata"]["namespace"].as_str()?;
    let involved = event["involvedObject"]["namespace"].as_str().unwrap_or_default();
    let fits = involved == namespace || (involved.is_empty() && namespace == "default");
    let path = FieldPath::of("involvedObject.namespace");
    (!fits).then(|| FieldFault::invalid(path, involved, "does not match the Event's namespace"))
}
