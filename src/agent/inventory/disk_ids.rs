//! What a SCSI device says of itself in its pages of vital product data.

use std::path::Path;

use crate::sysfs::{Attributes, clean};

const NAA: u8 = 3;

/// In udev's three forms.
#[derive(Default)]
pub struct Wwn {
    pub short: String,
    pub vendor_extension: String,
    pub with_extension: String,
}

fn page(device: &Path, name: &str) -> Option<Vec<u8>> {
    let bytes = device.bytes(name);
    let ([_, _, high, low], content) = bytes.split_first_chunk()?;
    Some(content.iter().take(u16::from_be_bytes([*high, *low]).into()).copied().collect())
}

pub fn serial_number(device: &Path) -> Option<String> {
    page(device, "vpd_pg80").map(|content| clean(&content))
}

/// SCSI has room for 16 letters of an ATA disk's model. This is all 40.
pub fn ata_model(device: &Path) -> Option<String> {
    const IDENTIFY_DATA: usize = 56;
    let content = page(device, "vpd_pg89")?;
    let words = content.get(IDENTIFY_DATA + 54..IDENTIFY_DATA + 94)?.chunks(2);
    Some(clean(&words.flat_map(|word| [word[1], word[0]]).collect::<Vec<_>>())).filter(|model| !model.is_empty())
}

/// The logical unit's own name, not that of its port or enclosure.
pub fn wwn(device: &Path) -> Option<Wwn> {
    let content = page(device, "vpd_pg83")?;
    let (mut rest, mut names) = (&content[..], Vec::new());
    while let Some(([_, kind, _, length], after)) = rest.split_first_chunk()
        && let Some((name, after)) = after.split_at_checked((*length).into())
    {
        // The two bits above the type are zero for a logical unit.
        if kind & 0x3f == NAA && matches!(name.len(), 8 | 16) {
            names.push(name);
        }
        rest = after;
    }
    let name = names.into_iter().rev().max_by_key(|name| name[0] >> 4)?;
    let written = |bytes: &[u8]| if bytes.is_empty() { String::new() } else { format!("0x{}", hex::encode(bytes)) };
    Some(Wwn { short: written(&name[..8]), vendor_extension: written(&name[8..]), with_extension: written(name) })
}

/// Whether it claims target port groups, as the volumes of a storage array do.
pub fn is_array_volume(device: &Path) -> bool {
    device.bytes("inquiry").get(5).is_some_and(|flags| flags & 0x30 != 0)
}
