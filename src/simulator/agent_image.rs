//! A small ISO in the layout of an agent image, and a reader for a host's copy of one. It does not boot.

use serde_json::json;

use super::coreos::{self, LiveIso};

pub const KERNEL: &str = "the agent's kernel";
pub const INITRD: &str = "the agent's initrd";
pub const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet";

/// Change it with `with` and `without`, then `build`.
pub fn tiny() -> LiveIso {
    let manifest =
        json!({"format": 1, "architecture": "x86_64", "kernelVersion": "6.1.0", "kernelArguments": KERNEL_ARGUMENTS});
    LiveIso { volume_id: "METALD_AGENT".to_owned(), files: Default::default(), has_miniso: false }
        .with("metald/image.txt", manifest.to_string())
        .with("metald/vmlinuz", KERNEL)
        .with("metald/initrd.img", INITRD)
        .with("metald/settings.img", vec![0; 256 << 10])
}

/// The encoded `BootSettings` in a host's ISO, as `metald-agent lab --settings` takes them.
pub fn settings_in_iso(iso: &[u8]) -> Option<&[u8]> {
    settings_in_archive(coreos::file(iso, "metald/settings.img")?)
}

/// The same, from a host's initrd for network boot.
pub fn settings_in_initrd(initrd: &[u8]) -> Option<&[u8]> {
    settings_in_archive(initrd.get(INITRD.len().next_multiple_of(4)..)?)
}

fn settings_in_archive(archive: &[u8]) -> Option<&[u8]> {
    let name = b"settings.pb\0";
    let size = usize::from_str_radix(str::from_utf8(archive.strip_prefix(b"070701")?.get(48..56)?).ok()?, 16).ok()?;
    archive.get(110..)?.starts_with(name).then_some(())?;
    archive.get((110 + name.len()).next_multiple_of(4)..)?.get(..size)
}
