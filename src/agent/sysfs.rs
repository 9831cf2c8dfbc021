//! Reads sysfs and procfs, where a file that is missing or unreadable only means that the kernel does not know.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub trait Attributes {
    fn bytes(&self, name: &str) -> Vec<u8>;

    fn text(&self, name: &str) -> String {
        clean(&self.bytes(name))
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name).parse().ok()
    }

    /// The entries of a folder, with `sdz` before `sdaa` and `eth9` before `eth10`.
    fn entries(&self, folder: &str) -> Vec<PathBuf>;

    /// Where a link leads.
    fn resolve(&self, link: &str) -> Option<PathBuf>;

    fn name(&self) -> &str;
}

impl Attributes for Path {
    fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.join(name)).unwrap_or_default()
    }

    fn entries(&self, folder: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.join(folder)).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.sort_by(|one, other| (one.name().len(), one.name()).cmp(&(other.name().len(), other.name())));
        paths
    }

    fn resolve(&self, link: &str) -> Option<PathBuf> {
        self.join(link).canonicalize().ok()
    }

    fn name(&self) -> &str {
        self.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// Devices pad their text with spaces or zeros.
pub fn clean(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned()
}

/// The 3 of `host3`.
pub fn numbered(name: &str, prefix: &str) -> Option<u32> {
    name.strip_prefix(prefix)?.parse().ok()
}

/// Such as `0000:3b:00.1`.
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub slot: u32,
    pub function: u32,
}

impl PciAddress {
    pub fn parse(name: &str) -> Option<Self> {
        let (device, function) = name.split_once('.')?;
        let parts: Option<Vec<u32>> = device.split(':').map(|part| u32::from_str_radix(part, 16).ok()).collect();
        let [domain, bus, slot] = parts?.try_into().ok()?;
        Some(Self { domain, bus, slot, function: function.parse().ok()? })
    }
}

/// The value of `NAME=VALUE` on the kernel's command line. The last one counts.
pub fn kernel_argument<T: FromStr>(root: &Path, name: &str) -> Option<T> {
    let line = root.text("proc/cmdline");
    line.split_whitespace().rev().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?.parse().ok()
}
