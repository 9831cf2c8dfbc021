//! Makes one Ignition config, and keyfiles, of a LiveImage and a host's own data.

use std::collections::BTreeMap;

use super::ingredients::{Ingredients, SecretValue};
use crate::ignition::{self, Config, Spec};
use crate::resources::admission::live_image_faults;
use crate::resources::live_image::{Content, LiveImage};

const HOSTNAME_FILE: &str = "/etc/hostname";
/// Far more than compresses into an ISO. Each of 256 files may name the same large Secret.
const MAX_FILES_MIB: usize = 8;
const MAX_SHOWN_WARNINGS: usize = 3;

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
    let base = own_config(image, ingredients)?;
    let user_data = ingredients.user_data.as_ref().map(|value| parse(&value.bytes(), &value.place())).transpose()?;

    let mut additions = Config::empty(base.spec());
    let unfit = |fault: ignition::Fault| format!("{subject} is invalid: {fault}");
    let mut size = 0;
    for file in &spec.files {
        let content = bytes_of(&file.content, ingredients);
        size += content.len();
        if size > MAX_FILES_MIB << 20 {
            return Err(format!(
                "the files of {subject} have over {MAX_FILES_MIB} MiB; \
                 serve large files over HTTP and name them by URL in the Ignition config"
            ));
        }
        additions.add_file(&file.path, &content, file.permissions().unwrap_or_default()).map_err(unfit)?;
    }
    additions.add_ssh_keys(&spec.ssh_keys.join("\n")).map_err(unfit)?;
    if let Some(name) = ingredients.hostname.as_ref().filter(|_| !user_data.as_ref().is_some_and(sets_hostname)) {
        let remedy = format!("or write {HOSTNAME_FILE} in the host's userData");
        additions.set_hostname(name).map_err(|fault| format!("the host's name {fault}, {remedy}"))?;
    }
    let mut config = base.merge_whole_files(additions).map_err(unfit)?;
    if let Some(user_data) = &user_data {
        let clash = |fault| format!("the host's userData cannot be merged into {subject}; change either: {fault}");
        config = config.merge(user_data).map_err(clash)?;
    }
    let keyfiles = ingredients.network_data.as_ref().map(keyfiles).transpose()?;
    Ok(Embedded { ignition: config.to_json(), keyfiles: keyfiles.unwrap_or_default() })
}

/// The first few doubts about the LiveImage's own config, as clauses to add to a message.
pub(super) fn warnings(ingredients: &Ingredients) -> String {
    let image = ingredients.image.as_ref().and_then(|image| image.parse::<LiveImage>().ok());
    let config = image.and_then(|image| own_config(&image, ingredients).ok());
    let warnings = config.iter().flat_map(Config::warnings).take(MAX_SHOWN_WARNINGS);
    warnings.map(|warning| format!(". Warning: {warning}")).collect()
}

fn own_config(image: &LiveImage, ingredients: &Ingredients) -> Result<Config, String> {
    let Some(content) = &image.spec.ignition else { return Ok(Config::empty(Spec::V3_1)) };
    let inline = || format!("LiveImage {}", image.metadata.name);
    parse(&bytes_of(content, ingredients), &value_of(content, ingredients).map_or_else(inline, SecretValue::place))
}

fn value_of<'a>(content: &Content, ingredients: &'a Ingredients) -> Option<&'a SecretValue> {
    ingredients.values.iter().find(|(wanted, _)| Some(wanted) == content.secret_ref.as_ref()).map(|(_, value)| value)
}

fn bytes_of(content: &Content, ingredients: &Ingredients) -> Vec<u8> {
    let inline = || content.inline.clone().unwrap_or_default().into_bytes();
    value_of(content, ingredients).map_or_else(inline, SecretValue::bytes)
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
