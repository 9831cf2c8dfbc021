//! The `config-2` partition, from which cloud-init and Ignition read a host's data.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::device::Device;
use super::fat::{self, Volume};
use super::partitions::{Partition, Table};
use super::{KIB, MIB};

pub const SIZE: u64 = 64 * MIB;
/// How much of a partition `is_labelled` wants to see.
pub const PROBE_SIZE: u64 = 36 * KIB;
const NAME: &str = "config-2";
const LABEL: [u8; 11] = *b"config-2   ";

/// Where a file system has its magic, the magic, and where it has its label and how long that is.
const LABELS: &[(usize, &[u8], usize, usize)] = &[
    (54, b"FAT", 43, 11),
    (82, b"FAT32", 71, 11),
    (32769, b"CD001", 32808, 32),
    (1080, b"\x53\xef", 1144, 16), // ext2 to ext4
    (0, b"XFSB", 108, 12),
];

/// Content by path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub fn check(files: &Files) -> Result<()> {
    lay_out(&Volume { start: 0, size: SIZE, sector: 512, label: LABEL }, files).map(drop)
}

pub fn is_labelled(start: &[u8]) -> bool {
    LABELS.iter().any(|&(magic_at, magic, label_at, length)| {
        let label = start.get(label_at..label_at + length).and_then(|label| label.split(|byte| *byte == 0).next());
        start.get(magic_at..).is_some_and(|rest| rest.starts_with(magic))
            && label.is_some_and(|label| label.trim_ascii_end().eq_ignore_ascii_case(NAME.as_bytes()))
    })
}

/// Replaces the image's own config drive, or adds one to `table`.
pub fn write(device: &mut Device, table: &mut Table, partitions: &[Partition], files: &Files) -> Result<()> {
    let mut labelled = Vec::new();
    for partition in partitions.iter().filter(|partition| !partition.is_extended()) {
        let mut start = vec![0; PROBE_SIZE.min(partition.size) as usize];
        device.read_at(partition.start, &mut start)?;
        if is_labelled(&start) {
            labelled.push(partition);
        }
    }
    let place = match labelled[..] {
        [] => table.add(SIZE, NAME)?,
        [own] => own.start..own.start + own.size.min(SIZE),
        [first, second, ..] => {
            bail!("partitions {} and {} of the image are both labelled {NAME}", first.number, second.number)
        }
    };
    let volume = Volume { start: place.start, size: place.end - place.start, sector: device.sector(), label: LABEL };
    let content = lay_out(&volume, files)?;
    // An earlier host's config drive may lie in the same place, with its secrets.
    device.zero(place)?;
    device.write_at(volume.start, &content)
}

fn lay_out(volume: &Volume, files: &Files) -> Result<Vec<u8>> {
    fat::lay_out(volume, files).context("cannot make the config drive")
}
