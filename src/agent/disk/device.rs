//! A block device, or a regular file in its place.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, FallocateFlags, Mode, OFlags};

use super::{KIB, MIB, Monitor, size_text};
use crate::proto;

/// How much of each end is held back.
pub const END: u64 = MIB;
/// A multiple of every sector and page size.
const ZEROING_UNIT: u64 = 64 * KIB;
/// Small enough that a job stops soon on a disk that has no command for zeroing.
pub const ZEROING_STEP: u64 = 256 * MIB;
const WRITEBACK_STEP: u64 = 32 * MIB;
/// Reads through one view. They end the walk of a file system whose chains run in a circle.
const VIEW_READS: u32 = 1 << 20;

pub struct Device {
    file: File,
    path: PathBuf,
    is_block: bool,
    size: u64,
    sector: u64,
    /// Parts of the disk, by offset, that are read and written in memory for now.
    held: Vec<(u64, Vec<u8>)>,
    touched: bool,
    unflushed: u64,
    monitor: Monitor,
}

impl Device {
    /// A regular file has the sector size of `disk`.
    pub fn open(path: &Path, disk: &proto::Disk, monitor: &Monitor) -> Result<Self> {
        let name = path.display();
        let kind = path.metadata().with_context(|| format!("cannot open {name}"))?.file_type();
        let is_block = kind.is_block_device();
        ensure!(is_block || kind.is_file(), "{name} is not a disk");
        // With EXCL, the kernel refuses a disk that is mounted or part of an array.
        let flags = OFlags::RDWR | OFlags::CLOEXEC | if is_block { OFlags::EXCL } else { OFlags::empty() };
        let file = rustix::fs::open(path, flags, Mode::empty()).with_context(|| format!("cannot open {name}"))?;
        let mut file = File::from(file);

        let sector = if is_block { rustix::fs::ioctl_blksszget(&file)? } else { disk.logical_sector_bytes.max(512) };
        ensure!(matches!(sector, 512 | 1024 | 2048 | 4096), "{name} has sectors of {sector} bytes: 512 to 4096 work");
        let (sector, size) = (u64::from(sector), file.seek(SeekFrom::End(0))?);
        ensure!(
            disk.size_bytes == 0 || disk.size_bytes == size,
            "{name} holds {}, but the job is for a disk of {}",
            size_text(size),
            size_text(disk.size_bytes)
        );
        Ok(Self {
            file,
            path: path.into(),
            is_block,
            size: size / sector * sector,
            sector,
            held: Vec::new(),
            touched: false,
            unflushed: 0,
            monitor: monitor.clone(),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn sector(&self) -> u64 {
        self.sector
    }

    /// Zeroes both ends of the disk, and keeps what is written there in memory until `release_ends`.
    pub fn hold_ends(&mut self) -> Result<()> {
        ensure!(self.size >= 2 * END, "{} is too small for any image: {}", self.path.display(), size_text(self.size));
        self.monitor.check()?;
        self.zero_ends()?;
        self.held = [0, self.size - END].map(|offset| (offset, vec![0; END as usize])).into();
        Ok(())
    }

    /// Without the first sector no firmware sees a partition, so it follows everything else.
    pub fn release_ends(&mut self) -> Result<()> {
        self.sync()?;
        let held = std::mem::take(&mut self.held);
        let [(_, head), (tail_offset, tail)] = &held[..] else { return Ok(()) };
        let (first_sector, rest) = head.split_at(self.sector as usize);
        self.write_at(*tail_offset, tail)?;
        self.write_at(self.sector, rest)?;
        self.sync()?;
        self.write_at(0, first_sector)?;
        self.sync()
    }

    /// Leaves a disk that was touched unbootable, even if `release_ends` had begun or the job is cancelled.
    pub fn abandon(&mut self) -> Result<()> {
        if self.touched && self.held.is_empty() { self.zero_ends() } else { Ok(()) }
    }

    fn zero_ends(&mut self) -> Result<()> {
        let zeros = vec![0; END as usize];
        self.write_through(0, &zeros)?;
        self.write_through(self.size - END, &zeros)?;
        self.sync()
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let range = self.range(offset, buffer.len() as u64)?;
        self.file.read_exact_at(buffer, offset).with_context(|| self.failure("read", offset))?;
        for (start, bytes) in &self.held {
            if let Some((in_held, in_buffer)) = overlap(*start..start + END, &range) {
                buffer[in_buffer].copy_from_slice(&bytes[in_held]);
            }
        }
        Ok(())
    }

    pub fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.monitor.check()?;
        let range = self.range(offset, data.len() as u64)?;
        for (start, bytes) in &mut self.held {
            if let Some((in_held, in_data)) = overlap(*start..*start + END, &range) {
                bytes[in_held].copy_from_slice(&data[in_data]);
            }
        }
        match overlap(self.unheld(), &range) {
            Some((_, in_data)) => self.write_through(offset + in_data.start as u64, &data[in_data]),
            None => Ok(()),
        }
    }

    pub fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.range(range.start, range.end - range.start)?;
        let unheld = self.unheld();
        let bulk_end = range.end.min(unheld.end) / ZEROING_UNIT * ZEROING_UNIT;
        // On a block device this is BLKZEROOUT: the disk zeroes by itself if it can, and the kernel writes otherwise.
        let how = if self.is_block { FallocateFlags::ZERO_RANGE } else { FallocateFlags::PUNCH_HOLE };
        let mut offset = range.start;
        while offset < range.end {
            self.monitor.check()?;
            if offset >= unheld.start && offset < bulk_end && offset.is_multiple_of(ZEROING_UNIT) {
                let length = ZEROING_STEP.min(bulk_end - offset);
                self.touch();
                if rustix::fs::fallocate(&self.file, how | FallocateFlags::KEEP_SIZE, offset, length).is_ok() {
                    offset += length;
                    continue;
                }
            }
            let length = (ZEROING_UNIT - offset % ZEROING_UNIT).min(range.end - offset);
            self.write_at(offset, &[0; ZEROING_UNIT as usize][..length as usize])?;
            offset += length;
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.file.sync_all().with_context(|| format!("{} did not take what was written", self.path.display()))
    }

    pub fn whole(&mut self) -> View<'_> {
        self.view(0..self.size)
    }

    pub fn view(&mut self, range: Range<u64>) -> View<'_> {
        View { device: self, range, position: 0, reads_left: VIEW_READS }
    }

    fn write_through(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.touch();
        self.file.write_all_at(data, offset).with_context(|| self.failure("write", offset))?;
        self.unflushed += data.len() as u64;
        if self.unflushed >= WRITEBACK_STEP {
            self.unflushed = 0;
            // Starts writing back without waiting, so that the disk works while the download goes on. It is only a hint.
            let _ = rustix::fs::fadvise(&self.file, 0, NonZero::new(self.size), Advice::DontNeed);
        }
        Ok(())
    }

    fn touch(&mut self) {
        self.touched = true;
        self.monitor.touch();
    }

    fn unheld(&self) -> Range<u64> {
        if self.held.is_empty() { 0..self.size } else { END..self.size - END }
    }

    fn range(&self, offset: u64, length: u64) -> Result<Range<u64>> {
        let end = offset.checked_add(length).filter(|end| *end <= self.size);
        Ok(offset..end.with_context(|| format!("{} ends after {}", self.path.display(), size_text(self.size)))?)
    }

    fn failure(&self, verb: &str, offset: u64) -> String {
        format!("cannot {verb} {} at byte {offset}", self.path.display())
    }
}

/// Where two ranges meet, counted from the start of each.
pub fn overlap(first: Range<u64>, second: &Range<u64>) -> Option<(Range<usize>, Range<usize>)> {
    let (start, end) = (first.start.max(second.start), first.end.min(second.end));
    let from = |origin: u64| (start - origin) as usize..(end - origin) as usize;
    (start < end).then(|| (from(first.start), from(second.start)))
}

/// A part of a device, as a file.
pub struct View<'a> {
    device: &'a mut Device,
    range: Range<u64>,
    position: u64,
    reads_left: u32,
}

impl View<'_> {
    /// Moves on by up to `wanted` bytes, and returns their offset on the device and their number.
    fn advance(&mut self, wanted: usize) -> (u64, usize) {
        let offset = self.range.start.saturating_add(self.position).min(self.range.end);
        let length = (self.range.end - offset).min(wanted as u64);
        self.position += length;
        (offset, length as usize)
    }
}

impl Read for View<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reads_left = self.reads_left.checked_sub(1).ok_or_else(|| io::Error::other("its structures never end"))?;
        let (offset, length) = self.advance(buffer.len());
        self.device.read_at(offset, &mut buffer[..length]).map_err(io::Error::other)?;
        Ok(length)
    }
}

impl Write for View<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let (offset, length) = self.advance(data.len());
        self.device.write_at(offset, &data[..length]).map_err(io::Error::other)?;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for View<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => (self.range.end - self.range.start).checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
