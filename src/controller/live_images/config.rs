//! Makes one Ignition config, and keyfiles, of a LiveImage and a host's own data.

use std::collections::BTreeMap;

use super::ingredients::{Ingredients, SecretValue};
use crate::ignition::{self, Config, Spec};
use crate::resources::admission::live_image_faults;
use crate::resources::live_image::{Content, LiveImage};

const HOSTNAME_FILE: &str = "/etc/hostname";

pub(super) struct Embedded {
    pub ignition: String,
    pub keyfiles: BTreeMap<String, String>,
}

/// Later parts win: the LiveImage's config, its files and keys, the hostname, and the host's userData.
pub(super) fn compose(image: &LiveImage, ingredients: &Ingredients) -> Result<Embedded, String> {
    let (spec, subject) = (&image.spec, format!("LiveImage {}", image.metadata.name));
    // A cluster may have no webhook.
    if let Some(fault) = live_image_faults(spec).first() {
        return Err(format!("{subject} is invalid: {fault}"));
    }
    let value_of = |content: &Content| {
        ingredients
            .values
            .iter()
            .find(|(wanted, _)| Some(wanted) == content.secret_ref.as_ref())
            .map(|(_, value)| value)
    };
    let bytes_of = |content: &Content| {
        value_of(content).map_or_else(|| content.inline.clone().unwrap_or_default().into_bytes(), SecretValue::bytes)
    };
    let base = match &spec.ignition {
        Some(content) => parse(&bytes_of(content), &value_of(content).map_or(subject.clone(), SecretValue::place))?,
        None => Config::empty(Spec::V3_1),
    };
    let user_data = ingredients.user_data.as_ref().map(|value| parse(&value.bytes(), &value.place())).transpose()?;

    let mut additions = Config::empty(base.spec());
    let unfit = |fault: ignition::Fault| format!("{subject} is invalid: {fault}");
    for file in &spec.files {
        additions
            .add_file(&file.path, &bytes_of(&file.content), file.permissions().unwrap_or_default())
            .map_err(unfit)?;
    }
    additions.add_ssh_keys(&spec.ssh_keys.join("\n")).map_err(unfit)?;
    if let Some(name) = ingredients.hostname.as_ref().filter(|_| !user_data.as_ref().is_some_and(sets_hostname)) {
        let remedy = format!("or write {HOSTNAME_FILE} in the host's userData");
        additions.set_hostname(name).map_err(|fault| format!("the host's name {fault}, {remedy}"))?;
    }
    let mut config = base.merge(&additions).map_err(unfit)?;
    if let Some(user_data) = &user_data {
        let clash = |fault| format!("the host's userData cannot be merged into {subject}; change either: {fault}");
        config = config.merge(user_data).map_err(clash)?;
    }
    let keyfiles = ingredients.network_data.as_ref().map(keyfiles).transpose()?;
    Ok(Embedded { ignition: config.to_json(), keyfiles: keyfiles.unwrap_or_default() })
}

fn parse(bytes: &[u8], place: &str) -> Result<Config, String> {
    let config = Config::parse(bytes).and_then(|config| config.check_for_live_iso().map(|()| config));
    config.map_err(|fault| format!("correct the Ignition config in {place}: {fault}"))
}

fn sets_hostname(config: &Config) -> bool {
    let mut files = config.as_value()["storage"]["files"].as_array().into_iter().flatten();
    files.any(|file| file["path"] == HOSTNAME_FILE)
}

fn keyfiles(network_data: &SecretValue) -> Result<BTreeMap<String, String>, String> {
    let bytes = network_data.bytes();
    if bytes.trim_ascii().is_empty() {
        return Ok(BTreeMap::new());
    }
    ignition::keyfiles(&bytes).map_err(|fault| format!("correct the network data in {}: {fault}", network_data.place()))
}
