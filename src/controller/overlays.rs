//! The form in which an attachment's Secret holds the patches of an ISO that metald has built.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};

use crate::media::Snapshot;
use crate::media::iso::Patches;
use crate::resources::annotations::IMAGE_DELIVERY;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::text::byte_size;

/// A Secret holds 1 MiB, which leaves 32 KiB for the record and its URLs.
const MAX_PACKED: usize = 992 << 10;
/// Above the largest Ignition archive and ramdisk together, in base64.
const MAX_UNPACKED: u64 = 24 << 20;

/// A snapshot that is known to fit into a Secret.
pub(super) struct Overlay {
    pub base_url: String,
    pub packed: Vec<u8>,
}

impl Overlay {
    pub async fn of(snapshot: &Snapshot) -> Result<Self, Fault> {
        let patches = snapshot.patches.clone();
        let packed = tokio::task::spawn_blocking(move || pack(&patches)).await.map_err(io::Error::other).flatten();
        let packed =
            packed.map_err(|error| Fault::new(FaultKind::Transient, format!("cannot store the ISO: {error}")))?;
        if packed.len() > MAX_PACKED {
            let (needed, room) = (byte_size(packed.len() as u64), byte_size(MAX_PACKED as u64));
            let message = format!(
                "the ISO's Ignition config and ramdisk take {needed} when compressed, but the Secret that keeps them \
                 for a host has room for {room}; make them smaller, or set annotation {IMAGE_DELIVERY} to direct"
            );
            return Err(Fault::new(FaultKind::Refused, message));
        }
        Ok(Self { base_url: snapshot.source.url.clone(), packed })
    }
}

/// Compressing wins back what base64 has added.
fn pack(patches: &Patches) -> io::Result<Vec<u8>> {
    let mut packed = Vec::new();
    GzEncoder::new(&serde_json::to_vec(patches)?[..], Compression::default()).read_to_end(&mut packed)?;
    Ok(packed)
}

pub(super) fn unpack(packed: &[u8]) -> Option<Patches> {
    let mut json = Vec::new();
    GzDecoder::new(packed).take(MAX_UNPACKED).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_gzip_of_json_and_nothing_else_is_read() {
        let patches: Patches =
            serde_json::from_str(r#"{"form": "full", "archive": "AAEC", "arguments": "a=1"}"#).unwrap();
        let packed = pack(&patches).unwrap();
        assert_eq!((&packed[..2], unpack(&packed)), (&b"\x1f\x8b"[..], Some(patches)));
        assert_eq!([unpack(&packed[..packed.len() / 2]), unpack(b"")], [None, None]);
    }

    #[test]
    fn the_largest_ramdisk_that_assisted_service_may_give_is_read_back() {
        let ramdisk = "AAAA".repeat((16_usize << 20).div_ceil(3));
        let patches: Patches = serde_json::from_value(serde_json::json!({"form": "full", "ramdisk": ramdisk})).unwrap();
        assert_eq!(unpack(&pack(&patches).unwrap()), Some(patches));
    }
}
