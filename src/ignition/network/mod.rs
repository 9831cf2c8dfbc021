//! Converts OpenStack's `network_data.json` to NetworkManager keyfiles.
//!
//! No text is copied across: each value is parsed as an address, a number or a plain word, and written anew. A field
//! that is not converted is refused, since a machine with half of its network is hard to reach.

mod addressing;
mod fields;
mod links;

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use serde_json::Value;

use self::fields::Fields;
use super::survey::survey;
use super::{Fault, Result, decode};

const MAX_BYTES: usize = 1 << 20;

/// The keyfiles, by file name, for JSON or YAML.
pub fn keyfiles(network_data: &[u8]) -> Result<BTreeMap<String, String>> {
    let data = parse(network_data)?;
    let foreign = [
        ("network", "cloud-init's network-config"),
        ("ethernets", "cloud-init's network-config"),
        ("interfaces", "nmstate"),
    ];
    if let Some((_, format)) = foreign.iter().find(|(key, _)| data.get(key).is_some()) {
        return Err(Fault::new("", format!("this is {format}; only OpenStack's network_data.json is converted")));
    }
    let mut top = Fields::new(&data, String::new())?;
    let mut links = links::read(top.objects("links")?)?;
    for network in top.objects("networks")? {
        addressing::add_network(network, &mut links)?;
    }
    for service in top.objects("services")? {
        addressing::add_shared_service(service, &mut links)?;
    }
    top.finish(&[])?;
    if links.is_empty() {
        return Err(Fault::new("links", "is missing or empty, so there is nothing to set up"));
    }
    Ok(links.into_iter().map(links::Link::into_keyfile).collect())
}

/// A keyfile that a person wrote. NetworkManager takes a space at the end of a line for part of the value.
pub fn read_keyfile(bytes: &[u8]) -> Result<String> {
    let lines = decode(bytes)?.trim_end().lines().map(|line| format!("{}\n", line.trim_end())).collect::<String>();
    if !lines.lines().any(|line| line.trim_start() == "[connection]") {
        return Err(Fault::new("", "it is not a NetworkManager keyfile: it has no [connection] line"));
    }
    Ok(lines)
}

pub fn parse(bytes: &[u8]) -> Result<Value> {
    if bytes.len() > MAX_BYTES {
        return Err(Fault::new("", format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = decode(bytes)?;
    if text.trim().is_empty() {
        return Err(Fault::new("", "it is empty"));
    }
    survey(&text)?;
    // JSON that is indented with tabs is not YAML.
    serde_json::from_str(&text).or_else(|_| {
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
        serde_saphyr::from_str_with_options(&text, options).map_err(|error| {
            Fault::new(
                "",
                format!(
                    "it is neither JSON nor YAML: {}",
                    format!("{:.300}", error.to_string()).replace(char::is_control, " ")
                ),
            )
        })
    })
}

/// Sections in the order of their first use.
#[derive(Default)]
struct Keyfile(Vec<(&'static str, String)>);

impl Keyfile {
    fn set(&mut self, section: &'static str, key: impl Display, value: impl Display) {
        let index = self.0.iter().position(|(name, _)| *name == section).unwrap_or_else(|| {
            self.0.push((section, String::new()));
            self.0.len() - 1
        });
        // Writing to a string cannot fail.
        let _ = writeln!(self.0[index].1, "{key}={value}");
    }

    fn text(&self) -> String {
        self.0.iter().map(|(name, lines)| format!("[{name}]\n{lines}")).collect::<Vec<_>>().join("\n")
    }
}
