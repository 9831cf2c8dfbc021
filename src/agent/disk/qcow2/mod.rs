//! Converts a qcow2 as it arrives, with no copy of it anywhere.
//!
//! The tables are read first, and say where each part of the file belongs on the disk. One pass in the order of the
//! file then writes and hashes it. That pass sees the tables again, so the checksum vouches for those that were used.

mod header;
mod map;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use flate2::{Decompress, FlushDecompress};
use zstd::stream::raw::Operation;

use self::header::{Compression, Header};
use self::map::{Fingerprint, Kind, Piece};
use super::Monitor;
use super::checksum::Checksum;
use super::device::{Device, ZEROING_STEP, overlap};
use super::download::{Download, Source};
use super::image::check_fit;
use super::stream::{self, Damaged};

pub struct Qcow2 {
    header: Header,
    pieces: Vec<Piece>,
    fingerprint: Vec<u8>,
}

impl Qcow2 {
    pub fn open(start: &[u8], download: &mut Download, disk_size: u64) -> Result<Self> {
        let start = start.first_chunk().context("the qcow2 is cut short: its header is incomplete")?;
        let header = Header::parse(start)?;
        check_fit(header.size, disk_size)?;
        let (pieces, fingerprint) = map::read(&header, start, download)?;
        Ok(Self { header, pieces, fingerprint })
    }

    /// A part of the disk, unverified.
    pub fn peek(&self, download: &mut Download, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut reader = PieceReader::new(&self.header)?;
        for piece in &self.pieces {
            if let Some((in_piece, in_bytes)) = overlap(place(&self.header, piece), &range) {
                bytes[in_bytes].copy_from_slice(&reader.content(download, piece)?[in_piece]);
            }
        }
        Ok(bytes)
    }

    /// Returns the size of the disk that it wrote. It uses the map up.
    pub fn copy(
        &mut self,
        download: &mut Download,
        checksum: &Checksum,
        device: &mut Device,
        monitor: &Monitor,
    ) -> Result<u64> {
        let (header, mut pieces) = (&self.header, std::mem::take(&mut self.pieces));
        let mut done = 0;
        let mut report = |written: Range<u64>| {
            done += written.end - written.start;
            monitor.set_bytes(done, header.size);
        };
        let mut seen = Fingerprint::new();
        stream::pass(download, checksum, monitor, |stream| {
            let mut reader = PieceReader::new(header)?;
            for piece in &pieces {
                match (piece.kind, reader.content(stream, piece)?) {
                    (Kind::Table(level), table) => seen.add(level, table),
                    (_, data) => device.write_at(piece.on_disk, data)?,
                }
                report(place(header, piece));
            }
            Ok(())
        })?;
        ensure!(seen.finish() == self.fingerprint, "the qcow2 changed on the server while it was being read");

        pieces.sort_unstable_by_key(|piece| piece.on_disk);
        let filled = pieces.iter().map(|piece| place(header, piece)).filter(|place| !place.is_empty());
        let mut offset = 0;
        for next in filled.chain(std::iter::once(header.size..header.size)) {
            for start in (offset..next.start).step_by(ZEROING_STEP as usize) {
                let gap = start..next.start.min(start + ZEROING_STEP);
                device.zero(gap.clone())?;
                report(gap);
            }
            offset = next.end;
        }
        Ok(header.size)
    }
}

/// The part of the disk that a piece fills.
fn place(header: &Header, piece: &Piece) -> Range<u64> {
    let length = match piece.kind {
        Kind::Data => piece.length.into(),
        Kind::Compressed => header.cluster_size().min(header.size - piece.on_disk),
        Kind::Table(_) => 0,
    };
    piece.on_disk..piece.on_disk + length
}

/// Reads pieces in the order of the file. They may overlap, but the source is never asked for a byte twice.
struct PieceReader<'a> {
    header: &'a Header,
    window: Vec<u8>,
    window_start: u64,
    cluster: Vec<u8>,
    deflate: Decompress,
    zstd: zstd::stream::raw::Decoder<'static>,
}

impl<'a> PieceReader<'a> {
    fn new(header: &'a Header) -> Result<Self> {
        Ok(Self {
            header,
            window: Vec::new(),
            window_start: 0,
            cluster: vec![0; header.cluster_size() as usize],
            deflate: Decompress::new(false),
            zstd: zstd::stream::raw::Decoder::new()?,
        })
    }

    fn content(&mut self, source: &mut impl Source, piece: &Piece) -> Result<&[u8]> {
        let (in_file, length) = (piece.in_file, piece.length as usize);
        self.window.drain(..(in_file - self.window_start).min(self.window.len() as u64) as usize);
        self.window_start = in_file;
        let kept = self.window.len();
        if kept < length {
            // A fresh buffer comes zeroed at no cost, which `resize` does not.
            let mut window = vec![0; length];
            window[..kept].copy_from_slice(&self.window);
            let count = source.read_at(in_file + kept as u64, &mut window[kept..])?;
            window.truncate(kept + count);
            self.window = window;
        }
        if piece.kind != Kind::Compressed {
            let missing = || Damaged(format!("the qcow2 is cut short: a cluster at byte {in_file} is missing"));
            return Ok(self.window.get(..length).ok_or_else(missing)?);
        }
        let damaged = || Damaged(format!("the qcow2 is damaged: the cluster at byte {in_file} cannot be unpacked"));
        self.unpack(length.min(self.window.len())).ok_or_else(damaged)?;
        let place = place(self.header, piece);
        Ok(&self.cluster[..(place.end - place.start) as usize])
    }

    /// Fills `cluster` from the window. What follows the compressed data there is of no concern.
    fn unpack(&mut self, length: usize) -> Option<()> {
        let mut packed = &self.window[..length];
        match self.header.compression {
            Compression::Deflate => {
                self.deflate.reset(false);
                self.deflate.decompress(packed, &mut self.cluster, FlushDecompress::Finish).ok()?;
                (self.deflate.total_out() == self.cluster.len() as u64).then_some(())
            }
            Compression::Zstd => {
                self.zstd.reinit().ok()?;
                let mut filled = 0;
                while filled < self.cluster.len() {
                    let step = self.zstd.run_on_buffers(packed, &mut self.cluster[filled..]).ok();
                    let step = step.filter(|step| step.bytes_read + step.bytes_written > 0)?;
                    packed = &packed[step.bytes_read..];
                    filled += step.bytes_written;
                }
                Some(())
            }
        }
    }
}
