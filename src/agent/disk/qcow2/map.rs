//! Reads a qcow2's tables into a list of what each part of the file is for.

use anyhow::{Result, ensure};
use aws_lc_rs::digest::{Context, SHA256};

use super::super::MIB;
use super::super::download::{Download, Source};
use super::header::{self, Header, big_endian};

/// 96 MiB of them. Compressed clusters are a piece each, so this allows 256 GiB of those at the usual cluster size.
const MAX_PIECES: usize = 4 << 20;
/// The largest cluster. Neighbours are joined up to this.
const MAX_RUN: u64 = 2 * MIB;

const OFFSET_MASK: u64 = 0x00ff_ffff_ffff_fe00;
const COMPRESSED: u64 = 1 << 62;
const READS_AS_ZEROS: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Data,
    /// One cluster. The length is an upper bound, so it may reach into the next piece or past the end of the file.
    Compressed,
    Table(Level),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Header,
    L1,
    L2,
}

pub struct Piece {
    pub in_file: u64,
    /// Unused for a table.
    pub on_disk: u64,
    pub length: u32,
    pub kind: Kind,
}

/// A digest for each level of tables, which are fed to it in the order of the file.
pub struct Fingerprint([Context; 3]);

impl Fingerprint {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Context::new(&SHA256)))
    }

    pub fn add(&mut self, level: Level, bytes: &[u8]) {
        self.0[level as usize].update(bytes);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0.into_iter().flat_map(|level| level.finish().as_ref().to_vec()).collect()
    }
}

struct Reader<'a> {
    header: &'a Header,
    download: &'a mut Download,
    pieces: Vec<Piece>,
    fingerprint: Fingerprint,
}

/// The pieces in the order of the file, and the fingerprint of the tables that they came from.
pub fn read(header: &Header, start: &[u8; header::LENGTH], download: &mut Download) -> Result<(Vec<Piece>, Vec<u8>)> {
    let mut reader = Reader { header, download, pieces: Vec::new(), fingerprint: Fingerprint::new() };
    reader.note_table(Level::Header, 0, start)?;

    let (cluster, l1_length) = (header.cluster_size(), header.l1_entries * 8);
    let mut l2_tables = Vec::new();
    for offset in (0..l1_length).step_by(MAX_RUN as usize) {
        let entries = reader.table(Level::L1, header.l1_offset + offset, MAX_RUN.min(l1_length - offset))?;
        let tables = entries.into_iter().map(|entry| entry & OFFSET_MASK).zip(offset / 8..);
        l2_tables.extend(tables.filter(|(in_file, _)| *in_file != 0));
    }
    // In this order, a server without ranges sends the file once more, and not once for each table.
    l2_tables.sort_unstable();
    ensure!(l2_tables.is_sorted_by(|a, b| a.0 < b.0), "the qcow2 is damaged: it uses an L2 table twice");
    for (in_file, index) in l2_tables {
        ensure!(in_file.is_multiple_of(cluster), "the qcow2 is damaged: an L2 table is not at the start of a cluster");
        let clusters = (index * (cluster / 8) * cluster..header.size).step_by(cluster as usize);
        for (entry, on_disk) in reader.table(Level::L2, in_file, cluster)?.into_iter().zip(clusters) {
            reader.add_cluster(entry, on_disk)?;
        }
    }
    reader.pieces.sort_unstable_by_key(|piece| piece.in_file);
    Ok((reader.pieces, reader.fingerprint.finish()))
}

impl Reader<'_> {
    fn table(&mut self, level: Level, in_file: u64, length: u64) -> Result<Vec<u64>> {
        let mut bytes = vec![0; length as usize];
        let count = self.download.read_at(in_file, &mut bytes)?;
        ensure!(count == bytes.len(), "the qcow2 is cut short: a table at byte {in_file} is missing");
        self.note_table(level, in_file, &bytes)?;
        Ok(bytes.chunks(8).map(big_endian).collect())
    }

    fn note_table(&mut self, level: Level, in_file: u64, bytes: &[u8]) -> Result<()> {
        self.fingerprint.add(level, bytes);
        self.push(Piece { in_file, on_disk: 0, length: bytes.len() as u32, kind: Kind::Table(level) })
    }

    fn add_cluster(&mut self, entry: u64, on_disk: u64) -> Result<()> {
        let Header { cluster_bits, size, version, .. } = *self.header;
        let cluster = self.header.cluster_size();
        if entry & COMPRESSED != 0 {
            let offset_bits = 70 - cluster_bits;
            let in_file = entry & ((1 << offset_bits) - 1);
            let sectors = ((entry & (COMPRESSED - 1)) >> offset_bits) + 1;
            self.check_present(in_file + 1)?;
            let length = (sectors * 512 - in_file % 512) as u32;
            return self.push(Piece { in_file, on_disk, length, kind: Kind::Compressed });
        }
        let (in_file, is_zeros) = (entry & OFFSET_MASK, entry & READS_AS_ZEROS != 0);
        ensure!(version == 3 || !is_zeros, "the qcow2 is damaged: it has zero clusters, which version 2 lacks");
        if is_zeros || in_file == 0 {
            return Ok(());
        }
        ensure!(in_file.is_multiple_of(cluster), "the qcow2 is damaged: data is not at the start of a cluster");
        let length = cluster.min(size - on_disk);
        self.check_present(in_file + length)?;
        if let Some(last) = self.pieces.last_mut()
            && let run = u64::from(last.length)
            && (last.kind, last.in_file + run, last.on_disk + run) == (Kind::Data, in_file, on_disk)
            && run + length <= MAX_RUN
        {
            last.length += length as u32;
            return Ok(());
        }
        self.push(Piece { in_file, on_disk, length: length as u32, kind: Kind::Data })
    }

    fn check_present(&self, end: u64) -> Result<()> {
        let size = self.download.size().unwrap_or(u64::MAX);
        ensure!(end <= size, "the qcow2 is cut short: it has {size} bytes, and data up to byte {end}");
        Ok(())
    }

    fn push(&mut self, piece: Piece) -> Result<()> {
        ensure!(
            self.pieces.len() < MAX_PIECES,
            "the qcow2 is in more than {MAX_PIECES} pieces: rewrite it uncompressed or with larger clusters"
        );
        self.pieces.push(piece);
        Ok(())
    }
}
