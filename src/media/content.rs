//! Tells from its first bytes whether a download is the image that was meant.

use super::refused;
use crate::resources::fault::Fault;
use crate::resources::text::byte_size;

const SECTOR: usize = 2048;
const FIRST_DESCRIPTOR: usize = 16 * SECTOR;
/// How much of a file [`check`] needs to see.
pub const HEAD_LENGTH: usize = FIRST_DESCRIPTOR + SECTOR;

const COMPRESSIONS: [(&[u8], &str); 5] = [
    (b"\x1f\x8b", "gzip"),
    (b"\xfd7zXZ", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"BZh", "bzip2"),
    (b"PK\x03\x04", "zip"),
];

/// `size` is that of the whole file, if it is known yet.
pub fn check(head: &[u8], size: Option<u64>, bootable: bool, origin: &str) -> Result<(), Fault> {
    problem(head, size, bootable).map_or(Ok(()), |problem| Err(refused(format!("the image from {origin} {problem}"))))
}

fn problem(head: &[u8], size: Option<u64>, bootable: bool) -> Option<String> {
    let descriptor = head.get(FIRST_DESCRIPTOR..).unwrap_or_default();
    // ISO 9660, or UDF alone.
    if matches!(descriptor.get(1..6), Some(b"CD001" | b"BEA01")) {
        let (size, stated) = size.zip(stated_size(descriptor)).filter(|(size, stated)| size < stated)?;
        return Some(format!(
            "is truncated: it has {size} bytes, but its ISO header says {stated} ({}); copy it to the server again",
            byte_size(stated)
        ));
    }
    if head.is_empty() {
        Some("is empty; copy it to the server again".to_owned())
    } else if is_web_page(head) {
        Some("is a web page, not an ISO; use the file's direct URL, one that needs no login form".to_owned())
    } else if !bootable {
        None
    } else if let Some((_, format)) = COMPRESSIONS.iter().find(|(magic, _)| head.starts_with(magic)) {
        Some(format!("is compressed with {format}, not an ISO; unpack it on the server"))
    } else {
        Some(
            "is not an ISO: it has no ISO 9660 or UDF signature; check that the URL names a whole .iso file".to_owned(),
        )
    }
}

/// The size in a primary volume descriptor, which states its block count in both byte orders.
fn stated_size(descriptor: &[u8]) -> Option<u64> {
    let blocks = u32::from_le_bytes(descriptor.get(80..84)?.try_into().ok()?);
    let block_size = u16::from_le_bytes(descriptor.get(128..130)?.try_into().ok()?);
    (descriptor.starts_with(b"\x01CD001") && descriptor[84..88] == blocks.to_be_bytes())
        .then(|| u64::from(blocks) * u64::from(block_size))
}

pub fn is_web_page(head: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&head[..head.len().min(1024)]).to_ascii_lowercase();
    start.trim_start_matches('\u{feff}').trim_start().starts_with('<')
        && ["<!doctype html", "<html", "<head", "<body"].iter().any(|tag| start.contains(tag))
}
