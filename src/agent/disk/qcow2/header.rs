//! The qcow2 header, and all that is refused on sight of it.

use anyhow::{Result, bail, ensure};

/// What is read of it: the fields of version 3, up to the compression type.
pub const LENGTH: usize = 105;
/// QEMU's own limit: an L1 table of 32 MiB.
const MAX_L1_ENTRIES: u64 = 4 << 20;
const REWRITE: &str = "rewrite it with `qemu-img convert -O qcow2`";

const CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA: u64 = 1 << 2;
const COMPRESSION_TYPE: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;

#[derive(Clone, Copy)]
pub enum Compression {
    Deflate,
    Zstd,
}

pub struct Header {
    pub version: u64,
    pub cluster_bits: u64,
    /// Of the disk that the image stands for.
    pub size: u64,
    pub l1_offset: u64,
    /// Those that the disk's size calls for. The table may have more.
    pub l1_entries: u64,
    pub compression: Compression,
}

impl Header {
    pub fn parse(bytes: &[u8; LENGTH]) -> Result<Self> {
        let field = |offset: usize, length: usize| big_endian(&bytes[offset..offset + length]);
        let version = field(4, 4);
        ensure!(matches!(version, 2 | 3), "the image is qcow version {version}, and not 2 or 3: {REWRITE}");
        ensure!(field(8, 8) == 0, "the qcow2 has a backing file: {REWRITE}");
        ensure!(field(32, 4) == 0, "the qcow2 is encrypted: {REWRITE}");
        // Bit 0 says only that the reference counts are stale, and they are never read.
        let features = if version == 3 { field(72, 8) } else { 0 };
        ensure!(features & EXTERNAL_DATA == 0, "the qcow2 has an external data file: {REWRITE}");
        ensure!(features & CORRUPT == 0, "the qcow2 is marked as corrupt: see `qemu-img check`");
        ensure!(features & EXTENDED_L2 == 0, "the qcow2 has extended L2 entries: {REWRITE}");
        ensure!(features < EXTENDED_L2, "the qcow2 has unknown incompatible features ({features:#x}): {REWRITE}");
        let compression = match (features & COMPRESSION_TYPE != 0).then(|| field(104, 1)) {
            None => Compression::Deflate,
            Some(1) => Compression::Zstd,
            Some(other) => bail!("the qcow2 has the unknown compression type {other}: {REWRITE}"),
        };

        let (cluster_bits, size, l1_offset) = (field(20, 4), field(24, 8), field(40, 8));
        ensure!((9..=21).contains(&cluster_bits), "the qcow2 is damaged: it has clusters of 2^{cluster_bits} bytes");
        let l1_entries = size.div_ceil(1 << (2 * cluster_bits - 3));
        ensure!(
            l1_entries <= field(36, 4).min(MAX_L1_ENTRIES),
            "the qcow2 is damaged: its L1 table has the wrong size"
        );
        let is_placed = l1_offset < 1 << 56 && l1_offset.is_multiple_of(1 << cluster_bits);
        ensure!(is_placed, "the qcow2 is damaged: its L1 table is not at the start of a cluster");
        Ok(Self { version, cluster_bits, size, l1_offset, l1_entries, compression })
    }

    pub fn cluster_size(&self) -> u64 {
        1 << self.cluster_bits
    }
}

pub fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
