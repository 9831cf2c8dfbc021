//! Lays out a FAT file system of at most 64 MiB that holds a fixed set of files.
//!
//! fatfs is not used here: it gives `.` and `..` long names, which fsck.vfat takes for damage.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

/// The size of a cluster, and the unit of everything before them. It is a whole number of sectors on any disk.
const BLOCK: usize = 4096;
const ENTRY: usize = 32;
const ROOT_ENTRIES: usize = 512;
const MAX_DEPTH: usize = 8;
/// FAT16 starts at 4085 clusters, give or take two, depending on who reads it.
const AMBIGUOUS_CLUSTERS: std::ops::Range<usize> = 4080..4090;
const END_OF_CHAIN: u16 = 0xffff;
const FIXED_DISK: u8 = 0xf8;
/// 1 January 1980.
const DATE: u16 = 0x21;

const VOLUME_LABEL: u8 = 0x08;
const LONG_NAME: u8 = 0x0f;
const DIRECTORY: u8 = 0x10;
const FILE: u8 = 0x20;

/// Where the volume lies, and what it is called.
pub struct Volume {
    pub start: u64,
    pub size: u64,
    pub sector: u64,
    pub label: [u8; 11],
}

/// Paths from one directory down, with their content.
type Tree<'a> = Vec<(&'a str, &'a [u8])>;

struct Clusters {
    fat: Vec<u16>,
    data: Vec<u8>,
    capacity: usize,
}

/// The start of the volume. The rest of it is free space.
pub fn lay_out(volume: &Volume, files: &BTreeMap<String, Vec<u8>>) -> Result<Vec<u8>> {
    let blocks = volume.size as usize / BLOCK;
    let fat_blocks = (2 * (blocks + 2)).div_ceil(BLOCK);
    let overhead = 1 + 2 * fat_blocks + ROOT_ENTRIES * ENTRY / BLOCK;
    let mut capacity = blocks.saturating_sub(overhead);
    if AMBIGUOUS_CLUSTERS.contains(&capacity) {
        capacity = AMBIGUOUS_CLUSTERS.start;
    }
    let is_fat12 = capacity <= AMBIGUOUS_CLUSTERS.start;

    let mut clusters = Clusters { fat: vec![0xff00 | u16::from(FIXED_DISK), END_OF_CHAIN], data: Vec::new(), capacity };
    let tree = files.iter().map(|(path, content)| (path.as_str(), content.as_slice())).collect();
    let mut root = short_entry(&volume.label, VOLUME_LABEL, 0, 0);
    root.extend(clusters.store_children(&tree, 0, 0)?);
    ensure!(root.len() <= ROOT_ENTRIES * ENTRY, "too many files are at the top level");
    root.resize(ROOT_ENTRIES * ENTRY, 0);

    let mut fat: Vec<u8> = if is_fat12 {
        let pack = |pair: &[u16]| u32::from(pair[0] & 0xfff) | u32::from(pair.get(1).unwrap_or(&0) & 0xfff) << 12;
        clusters.fat.chunks(2).flat_map(|pair| pack(pair).to_le_bytes().into_iter().take(3)).collect()
    } else {
        clusters.fat.iter().flat_map(|entry| entry.to_le_bytes()).collect()
    };
    fat.resize(fat_blocks * BLOCK, 0);
    let boot = boot_block(volume, overhead + capacity, fat_blocks, is_fat12);
    Ok([&boot[..], &fat, &fat, &root, &clusters.data].concat())
}

fn boot_block(volume: &Volume, blocks: usize, fat_blocks: usize, is_fat12: bool) -> Vec<u8> {
    let per_block = BLOCK / volume.sector as usize;
    let sectors = (blocks * per_block) as u32;
    let few_sectors = u16::try_from(sectors).unwrap_or(0);
    let word = |value: usize| (value as u16).to_le_bytes();
    let mut block = [
        &b"\xeb\x3c\x90MSWIN4.1"[..],
        &word(volume.sector as usize),
        &[per_block as u8], // Sectors in a cluster
        &word(per_block),   // Reserved sectors
        &[2],               // Copies of the FAT
        &word(ROOT_ENTRIES),
        &few_sectors.to_le_bytes(),
        &[FIXED_DISK],
        &word(fat_blocks * per_block),
        &word(32), // Sectors in a track
        &word(64), // Heads
        &u32::try_from(volume.start / volume.sector).unwrap_or(0).to_le_bytes(),
        &if few_sectors == 0 { sectors } else { 0 }.to_le_bytes(),
        &[0x80, 0, 0x29], // A hard disk, and a serial number and label follow
        &rand::random::<u32>().to_le_bytes(),
        &volume.label,
        if is_fat12 { b"FAT12   " } else { b"FAT16   " },
        &[0xcd, 0x18], // As boot code: tell the BIOS to try its next device
    ]
    .concat();
    block.resize(BLOCK, 0);
    block[510..512].copy_from_slice(&[0x55, 0xaa]);
    block
}

impl Clusters {
    /// Stores what a directory holds, and returns its entries. `own` is its cluster, or 0 for the root.
    fn store_children(&mut self, tree: &Tree, own: u16, depth: usize) -> Result<Vec<u8>> {
        ensure!(depth <= MAX_DEPTH, "a path is more than {MAX_DEPTH} folders deep");
        let mut entries = Vec::new();
        for (index, (name, below)) in children(tree)?.into_iter().enumerate() {
            let (attributes, cluster, size) = match below[..] {
                [("", content)] => (FILE, self.store(content)?, content.len()),
                _ => (DIRECTORY, self.store_directory(&below, own, depth + 1)?, 0),
            };
            let mut short = [b' '; 11];
            short[..8].copy_from_slice(format!("~{index:07}").as_bytes());
            entries.extend(long_entries(name, &short));
            entries.extend(short_entry(&short, attributes, cluster, size));
        }
        Ok(entries)
    }

    fn store_directory(&mut self, tree: &Tree, parent: u16, depth: usize) -> Result<u16> {
        let count: usize = children(tree)?.iter().map(|(name, _)| name.len().div_ceil(13) + 1).sum();
        ensure!(count + 2 <= 1 << 16, "too many files are in one folder");
        let own = self.store(&vec![0; (count + 2) * ENTRY])?;
        let entries = [
            short_entry(b".          ", DIRECTORY, own, 0),
            short_entry(b"..         ", DIRECTORY, parent, 0),
            self.store_children(tree, own, depth)?,
        ]
        .concat();
        self.data[(usize::from(own) - 2) * BLOCK..][..entries.len()].copy_from_slice(&entries);
        Ok(own)
    }

    /// Returns the first cluster, or 0 for no content.
    fn store(&mut self, content: &[u8]) -> Result<u16> {
        let (first, count) = (self.fat.len(), content.len().div_ceil(BLOCK));
        ensure!(first - 2 + count <= self.capacity, "the files do not fit in {} KiB", self.capacity * BLOCK / 1024);
        if count == 0 {
            return Ok(0);
        }
        self.fat.extend((first + 1..first + count).map(|next| next as u16).chain([END_OF_CHAIN]));
        self.data.extend(content);
        self.data.resize(self.data.len().next_multiple_of(BLOCK), 0);
        Ok(first as u16)
    }
}

/// Groups paths by their first name. A file has one path below it, which is empty.
fn children<'a>(tree: &Tree<'a>) -> Result<Vec<(&'a str, Tree<'a>)>> {
    let mut groups: BTreeMap<String, (&str, Tree)> = BTreeMap::new();
    for (path, content) in tree {
        let (name, rest) = path.split_once('/').unwrap_or((path, ""));
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        ensure!(
            is_plain && (1..=255).contains(&name.len()) && !name.ends_with('.'),
            "{name:?} is not a name of letters, digits, `_`, `-` and inner dots"
        );
        let (known, below) = groups.entry(name.to_ascii_lowercase()).or_insert((name, Vec::new()));
        ensure!(*known == name, "{known:?} and {name:?} differ only in case");
        below.push((rest, content));
    }
    Ok(groups.into_values().collect())
}

fn short_entry(name: &[u8; 11], attributes: u8, cluster: u16, size: usize) -> Vec<u8> {
    let times_and_cluster = [0, DATE, DATE, 0, 0, DATE, cluster].map(u16::to_le_bytes);
    [&name[..], &[attributes, 0, 0], times_and_cluster.as_flattened(), &(size as u32).to_le_bytes()].concat()
}

/// Thirteen characters to an entry, last first.
fn long_entries(name: &str, short: &[u8; 11]) -> Vec<u8> {
    let checksum = short.iter().fold(0u8, |sum, byte| sum.rotate_right(1).wrapping_add(*byte));
    let count = name.len().div_ceil(13);
    let padded = name.encode_utf16().chain([0]).chain(std::iter::repeat(0xffff)).take(count * 13);
    let text: Vec<u8> = padded.flat_map(u16::to_le_bytes).collect();
    let entry = |(index, part): (usize, &[u8])| {
        let order = (index + 1) as u8 | if index + 1 == count { 0x40 } else { 0 };
        [&[order][..], &part[..10], &[LONG_NAME, 0, checksum], &part[10..22], &[0, 0], &part[22..]].concat()
    };
    text.chunks(26).enumerate().rev().flat_map(entry).collect()
}
