//! GPT and MBR: reading them, fitting them to a larger disk, and adding a partition.
//!
//! Only gptman's header and entries are used. Its table moves the first usable sector, and trusts the header's counts.

use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use gptman::{GPTHeader, GPTPartitionEntry};
use uuid::{Uuid, uuid};

use super::device::END;
use super::{MIB, size_text};

const GPT_ESP: Uuid = uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b");
const GPT_LINUX_DATA: Uuid = uuid!("0fc63daf-8483-4772-8e79-3d69d8477de4");
const GPT_ENTRY_SIZE: u64 = 128;
const MBR_ESP: u8 = 0xef;
const MBR_PROTECTIVE: u8 = 0xee;
const MBR_FAT32: u8 = 0x0c;
const MBR_ENTRIES: usize = 446;
/// As many as Linux shows. It also ends a chain that runs in a circle.
const MAX_PARTITIONS: u32 = 256;

#[derive(Clone, Debug)]
pub struct Partition {
    pub number: u32,
    /// In bytes, as is the size.
    pub start: u64,
    pub size: u64,
    pub id: Id,
}

#[derive(Clone, Copy, Debug)]
pub enum Id {
    Gpt { kind: Uuid, guid: [u8; 16] },
    Mbr { kind: u8, disk_signature: [u8; 4] },
}

impl Partition {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }

    pub fn is_esp(&self) -> bool {
        matches!(self.id, Id::Gpt { kind: GPT_ESP, .. } | Id::Mbr { kind: MBR_ESP, .. })
    }

    pub fn is_extended(&self) -> bool {
        matches!(self.id, Id::Mbr { kind: 0x05 | 0x0f | 0x85, .. })
    }

    fn is_protective(&self) -> bool {
        matches!(self.id, Id::Mbr { kind: MBR_PROTECTIVE, .. })
    }
}

/// A master or extended boot record.
pub struct Mbr([u8; 512]);

impl Mbr {
    pub fn read(disk: &mut (impl Read + Seek), offset: u64) -> Result<Option<Self>> {
        let mut bytes = [0; 512];
        disk.seek(SeekFrom::Start(offset))?;
        disk.read_exact(&mut bytes)?;
        // The boot sector of a file system has the same signature, and code or text in place of these flags.
        let has_flags = (0..4).all(|slot| matches!(bytes[MBR_ENTRIES + 16 * slot], 0 | 0x80));
        Ok((bytes.ends_with(&[0x55, 0xaa]) && has_flags).then_some(Self(bytes)))
    }

    pub fn partitions(&self, sector: u64) -> Vec<Partition> {
        let word = |at: usize| [self.0[at], self.0[at + 1], self.0[at + 2], self.0[at + 3]];
        let bytes = |at: usize| u64::from(u32::from_le_bytes(word(at))) * sector;
        let entry = |(number, at): (u32, usize)| {
            let id = Id::Mbr { kind: self.0[at + 4], disk_signature: word(440) };
            Partition { number, start: bytes(at + 8), size: bytes(at + 12), id }
        };
        (1..=4).zip((MBR_ENTRIES..).step_by(16)).map(entry).filter(|partition| partition.size > 0).collect()
    }

    /// As far as the chain of records can be followed.
    pub fn logical_partitions(&self, disk: &mut (impl Read + Seek), sector: u64) -> Vec<Partition> {
        let Some(extended) = self.partitions(sector).into_iter().find(Partition::is_extended) else { return vec![] };
        let (mut found, mut visited) = (Vec::new(), Vec::new());
        let mut next = Some(extended.start);
        while let Some(offset) =
            next.take().filter(|it| !visited.contains(it) && visited.len() < MAX_PARTITIONS as usize)
            && let Ok(Some(record)) = Self::read(disk, offset)
        {
            visited.push(offset);
            for entry in record.partitions(sector) {
                if entry.is_extended() {
                    next = Some(extended.start + entry.start);
                } else {
                    found.push(Partition { number: 5 + found.len() as u32, start: offset + entry.start, ..entry });
                }
            }
        }
        found
    }

    fn entry(&mut self, number: u32) -> &mut [u8] {
        &mut self.0[MBR_ENTRIES + 16 * (number as usize - 1)..][..16]
    }
}

pub struct Gpt {
    header: GPTHeader,
    entries: Vec<GPTPartitionEntry>,
}

impl Gpt {
    pub fn read(disk: &mut (impl Read + Seek), lba: u64, sector: u64) -> Result<Self> {
        disk.seek(SeekFrom::Start(lba * sector))?;
        let header = GPTHeader::read_from(disk)?;
        let (count, size) = (u64::from(header.number_of_partition_entries), u64::from(header.size_of_partition_entry));
        ensure!(GPT_ENTRY_SIZE == size && (1..=4096).contains(&count), "it has {count} entries of {size} bytes");
        ensure!(header.partition_entry_lba < 1 << 48, "its entries are beyond any disk");
        let entries = header.read_partitions(disk, sector)?;
        Ok(Self { header, entries })
    }

    pub fn partitions(&self, sector: u64) -> Vec<Partition> {
        let partition = |(number, entry): (u32, &GPTPartitionEntry)| Partition {
            number,
            start: entry.starting_lba.saturating_mul(sector),
            size: entry.ending_lba.saturating_add(1).saturating_sub(entry.starting_lba).saturating_mul(sector),
            id: Id::Gpt { kind: Uuid::from_bytes_le(entry.partition_type_guid), guid: entry.unique_partition_guid },
        };
        (1..).zip(&self.entries).filter(|(_, entry)| entry.is_used()).map(partition).collect()
    }

    /// The sectors that a copy takes: its entries and its header.
    fn sectors(&self, sector: u64) -> u64 {
        (self.entries.len() as u64 * GPT_ENTRY_SIZE).div_ceil(sector) + 1
    }
}

/// An image's partition table, on the disk that it is written to.
pub struct Table {
    mbr: Mbr,
    gpt: Option<Gpt>,
    sector: u64,
    disk_size: u64,
}

impl Table {
    /// Needs only the first MiB. Refuses a table that is missing or does not suit the disk.
    pub fn read(disk: &mut (impl Read + Seek), sector: u64, disk_size: u64) -> Result<Self> {
        const NEEDED: &str = "it must be the image of a whole disk, and not of one file system";
        let mbr = Mbr::read(disk, 0)?.with_context(|| format!("the image has no partition table: {NEEDED}"))?;
        let is_gpt = mbr.partitions(sector).iter().any(Partition::is_protective);
        let gpt = is_gpt.then(|| primary_gpt(disk, sector)).transpose()?;
        let table = Self { mbr, gpt, sector, disk_size };
        let end = table.used_end().with_context(|| format!("the image has no partitions: {NEEDED}"))?;
        ensure!(
            end <= table.usable_end(),
            "the image's partitions need {} with sectors of {sector} bytes, but the disk holds {}",
            size_text(end.saturating_add(table.backup_size())),
            size_text(disk_size)
        );
        Ok(table)
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.gpt.as_ref().map_or_else(|| self.mbr.partitions(self.sector), |gpt| gpt.partitions(self.sector))
    }

    pub fn with_logical_partitions(&self, disk: &mut (impl Read + Seek)) -> Vec<Partition> {
        let logical = if self.gpt.is_some() { Vec::new() } else { self.mbr.logical_partitions(disk, self.sector) };
        [self.partitions(), logical].concat()
    }

    /// The number and place for a config drive: as late as can be, so that the image's last partition can grow.
    pub fn find_room(&self, size: u64) -> Result<(u32, Range<u64>)> {
        let partitions = self.partitions();
        let (slots, reach) = match &self.gpt {
            Some(gpt) => (gpt.entries.len() as u32, u64::MAX),
            None => (4, u64::from(u32::MAX) * self.sector),
        };
        let number = (1..=slots).find(|number| partitions.iter().all(|partition| partition.number != *number));
        let number = number.with_context(|| {
            format!("the image uses all {slots} entries of its partition table, so none is left for the config drive")
        })?;
        let end = self.usable_end().min(reach) / MIB * MIB;
        let used = self.used_end().unwrap_or(0).max(END);
        ensure!(
            used + size <= end,
            "there is no room for the config drive: it takes {} MiB, the image's partitions end at {}, and the usable \
             part of the disk at {}",
            size / MIB,
            size_text(used),
            size_text(end)
        );
        Ok((number, end - size..end))
    }

    pub fn add(&mut self, size: u64, name: &str) -> Result<Range<u64>> {
        let (number, place) = self.find_room(size)?;
        let (first, sectors) = (place.start / self.sector, size / self.sector);
        if let Some(gpt) = &mut self.gpt {
            gpt.entries[number as usize - 1] = GPTPartitionEntry {
                partition_type_guid: GPT_LINUX_DATA.to_bytes_le(),
                unique_partition_guid: Uuid::new_v4().to_bytes_le(),
                starting_lba: first,
                ending_lba: first + sectors - 1,
                attribute_bits: 0,
                partition_name: name.into(),
            };
        } else {
            // The largest cylinder, head and sector tell readers to go by the LBA.
            let start = [0, 0xfe, 0xff, 0xff, MBR_FAT32, 0xfe, 0xff, 0xff];
            let entry = [&start[..], &(first as u32).to_le_bytes(), &(sectors as u32).to_le_bytes()].concat();
            self.mbr.entry(number).copy_from_slice(&entry);
        }
        Ok(place)
    }

    /// Writes the table, with a GPT's backup at the end of the disk.
    pub fn write(mut self, disk: &mut (impl Write + Seek)) -> Result<()> {
        let (sector, usable_end) = (self.sector, self.usable_end());
        if let Some(Gpt { mut header, entries }) = self.gpt.take() {
            let last = self.disk_size / sector - 1;
            (header.backup_lba, header.last_usable_lba) = (last, usable_end / sector - 1);
            header.write_into(disk, sector, &entries)?;
            disk.seek(SeekFrom::Start(usable_end))?;
            disk.write_all(&vec![0; (self.disk_size - usable_end) as usize])?;
            GPTHeader { primary_lba: last, backup_lba: 1, partition_entry_lba: usable_end / sector, ..header }
                .write_into(disk, sector, &entries)?;
            // In a hybrid MBR, the protective entry ends where the others start.
            if let [only] = &self.mbr.partitions(sector)[..] {
                self.mbr.entry(only.number)[12..].copy_from_slice(&u32::try_from(last).unwrap_or(!0).to_le_bytes());
            }
        }
        disk.rewind()?;
        Ok(disk.write_all(&self.mbr.0)?)
    }

    fn used_end(&self) -> Option<u64> {
        self.partitions().iter().map(Partition::end).max()
    }

    fn usable_end(&self) -> u64 {
        self.disk_size.saturating_sub(self.backup_size())
    }

    fn backup_size(&self) -> u64 {
        self.gpt.as_ref().map_or(0, |gpt| gpt.sectors(self.sector) * self.sector)
    }
}

fn primary_gpt(disk: &mut (impl Read + Seek), sector: u64) -> Result<Gpt> {
    let error = match Gpt::read(disk, 1, sector) {
        Ok(gpt) if gpt.header.is_primary() => return Ok(gpt),
        Ok(_) => bail!("the image's GPT is damaged: its header is out of place"),
        Err(error) => error,
    };
    match [512, 4096].into_iter().find(|other| Gpt::read(disk, 1, *other).is_ok()) {
        Some(other) => bail!("the image is partitioned for sectors of {other} bytes, but the disk's have {sector}"),
        None => bail!("the image's GPT is damaged, or is not within its first MiB: {error}"),
    }
}
