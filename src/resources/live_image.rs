//! The LiveImage kind: a CoreOS live ISO and what to add to it, for hosts that name it as `liveimage://NAME`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::host::{ChecksumType, HostSpec};
use super::meta::{Condition, ObjectMeta};

const SCHEME: &str = "liveimage://";
const DEFAULT_MODE: u32 = 0o644;

/// A CoreOS live ISO with your own Ignition, files and kernel arguments. A host in the same namespace boots it with
/// `image.url: liveimage://NAME` and `image.format: live-iso`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveImage {
    pub metadata: ObjectMeta,
    pub spec: LiveImageSpec,
    #[schemars(extend("x-optional" = true))]
    pub status: LiveImageStatus,
}

/// What the ISO is made of. An edit changes no host that is already provisioned.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveImageSpec {
    /// Where the base is: an unchanged live ISO of FCOS, RHCOS or SCOS.
    pub url: String,
    /// The base's digest, or the URL of a checksum file that lists it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub checksum: String,
    /// The digest's algorithm. Told from its length when unset or `auto`.
    pub checksum_type: Option<ChecksumType>,
    /// `full`, the default, or `minimal`, which leaves out the rootfs: the machine downloads that from metald.
    pub r#type: Option<IsoType>,
    /// An Ignition config of spec 3.
    pub ignition: Option<Content>,
    /// Files for the live system.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub files: Vec<File>,
    /// OpenSSH public keys for the user `core`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub ssh_keys: Vec<String>,
    /// Added after the base's own. With any `coreos.inst.*` argument, the ISO boots only once.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub kernel_arguments: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IsoType {
    Full,
    Minimal,
}

/// Exactly one of its fields.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    /// The text itself, which all who may read the LiveImage can see.
    pub inline: Option<String>,
    pub secret_ref: Option<SecretKey>,
}

/// A value of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SecretKey {
    /// The Secret's name.
    pub name: String,
    /// May be left out if the Secret has only one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
}

/// A file that belongs to root. It replaces whatever the Ignition config has at its path.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct File {
    /// An absolute path.
    pub path: String,
    /// Its permissions in octal, in quotes. "0644" by default.
    pub mode: Option<String>,
    #[serde(flatten)]
    pub content: Content,
}

/// Whether ISOs can be built from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveImageStatus {
    /// `Ready`, which sums up the checks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// One for each shard, since each has a cache and a network of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

/// A download of the base and a trial build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Check {
    /// In a cluster: the namespace of the shard's Lease, a slash and the shard's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub shard: String,
    /// The generation that was checked.
    #[schemars(extend("x-format" = "int64"))]
    pub observed_generation: i64,
    /// The resource versions of the Secrets that were checked with it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secret_versions: Vec<String>,
    /// How it went.
    pub state: CheckState,
    /// The progress, or what is wrong.
    pub message: String,
}

// From the worst to the best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum CheckState {
    Failed,
    #[default]
    Downloading,
    Ready,
}

impl LiveImageSpec {
    pub fn is_installer(&self) -> bool {
        let mut arguments = self.kernel_arguments.iter().flat_map(|entry| entry.split_whitespace());
        arguments.any(|argument| argument.trim_start_matches('"').starts_with("coreos.inst."))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretKey> {
        let contents = self.ignition.iter().chain(self.files.iter().map(|file| &file.content));
        contents.filter_map(|content| content.secret_ref.as_ref())
    }
}

impl File {
    /// `None` if it is not octal.
    pub fn permissions(&self) -> Option<u32> {
        let octal = |mode: &str| u32::from_str_radix(mode.strip_prefix("0o").unwrap_or(mode), 8).ok();
        self.mode.as_deref().map_or(Some(DEFAULT_MODE), octal).filter(|mode| *mode <= 0o7777)
    }
}

pub fn url_of(name: &str) -> String {
    format!("{SCHEME}{name}")
}

/// The name in `liveimage://NAME` or `liveimage://NAME#ANYTHING`.
pub fn name_in(url: &str) -> Option<&str> {
    url.strip_prefix(SCHEME)?.split('#').next()
}

/// Another URL of the same LiveImage. A host that is given it is provisioned again.
pub fn next_url(url: &str) -> String {
    let (start, count) = url.split_once('#').unwrap_or((url, "1"));
    format!("{start}#{}", count.parse::<u32>().map_or(1, |count| u64::from(count) + 1))
}

/// The Secret with a host's Ignition config.
pub fn user_data_secret(host: &HostSpec) -> Option<&str> {
    host.user_data.as_ref().map(|secret| secret.name.as_str()).filter(|name| !name.is_empty())
}

/// The Secret with a host's addresses. As in Metal3, the agent's stands in for it.
pub fn network_data_secret(host: &HostSpec) -> Option<&str> {
    let name = host.network_data.as_ref().map_or(&host.preprovisioning_network_data_name, |secret| &secret.name);
    Some(name.as_str()).filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_url_is_another_one_of_the_same_live_image() {
        for (url, next) in [("a", "a#2"), ("a#2", "a#3"), ("a#blue", "a#1"), ("a#4294967295", "a#4294967296")] {
            assert_eq!(next_url(&format!("{SCHEME}{url}")), format!("{SCHEME}{next}"));
            assert_eq!(name_in(&format!("{SCHEME}{next}")), Some("a"));
        }
        assert_eq!(name_in("http://a/liveimage://b"), None);
    }

    #[test]
    fn an_installer_is_known_by_any_of_its_arguments() {
        let is_installer = |entry: &str| {
            LiveImageSpec { kernel_arguments: vec!["quiet".into(), entry.into()], ..Default::default() }.is_installer()
        };
        assert!(is_installer("a=1 coreos.inst.install_dev=/dev/sda") && is_installer(r#" "coreos.inst.insecure""#));
        assert!(!is_installer("coreos.live.rootfs_url=http://a/coreos.inst.img"));
    }
}
