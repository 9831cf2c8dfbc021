//! As much of ISO 9660 as it takes to find a file by name and to add one to a directory.
//!
//! Rock Ridge names are written but not read: every name that matters can be told from its short form.

use std::ops::Range;

use super::layout::{Overwrite, ReadAt, length_of};
use super::{IsoError, Result, damaged, unsupported};

pub const SECTOR: u64 = 2048;
const FIRST_DESCRIPTOR: u64 = 16;
const MAX_DESCRIPTORS: u64 = 16;
/// Some two thousand entries. Only the few folders on the way to a boot file are read.
const MAX_DIRECTORY: u64 = 256 << 10;
/// Where the name starts in a directory record.
const NAME: usize = 33;
const READ_ONLY_FILE: u32 = 0o100_444;

pub struct Volume {
    pub id: String,
    pub primary: Tree,
    pub joliet: Option<Tree>,
}

/// One of the directory hierarchies that describe the same files.
#[derive(Clone)]
pub struct Tree {
    descriptor: u64,
    root: Range<u64>,
    is_joliet: bool,
}

#[derive(Clone)]
pub struct Record {
    position: u64,
    raw: Vec<u8>,
}

pub struct Directory {
    range: Range<u64>,
    records: Vec<Record>,
    is_joliet: bool,
}

impl Volume {
    pub fn read(image: &dyn ReadAt) -> Result<Self> {
        let not_iso = || IsoError::NotLive("it has no ISO 9660 signature, so it may be compressed or a disk image");
        if image.size() < (FIRST_DESCRIPTOR + 1) * SECTOR {
            return Err(not_iso());
        }
        let (mut primary, mut joliet) = (None, None);
        for descriptor in (FIRST_DESCRIPTOR..FIRST_DESCRIPTOR + MAX_DESCRIPTORS).map(|sector| sector * SECTOR) {
            let bytes = image.read(&(descriptor..descriptor + SECTOR), SECTOR, "a volume descriptor")?;
            let tree = |is_joliet| Tree { descriptor, root: extent(&bytes[156..]), is_joliet };
            match &bytes[..6] {
                b"\x01CD001" if primary.is_none() => {
                    let stated = u64::from(number(&bytes[80..])) * SECTOR;
                    if stated > image.size() {
                        return Err(damaged(format!("it has {} bytes, but its header says {stated}", image.size())));
                    }
                    primary = Some((String::from_utf8_lossy(&bytes[40..72]).trim_end().to_owned(), tree(false)));
                }
                b"\x02CD001" if bytes[88..].starts_with(b"%/") => joliet = Some(tree(true)),
                [0..=3, signature @ ..] if signature == b"CD001" => {}
                _ => break,
            }
        }
        primary.map(|(id, primary)| Self { id, primary, joliet }).ok_or_else(not_iso)
    }

    pub fn trees(&self) -> impl Iterator<Item = &Tree> {
        std::iter::once(&self.primary).chain(&self.joliet)
    }

    /// Where a file's content is.
    pub fn file(&self, image: &dyn ReadAt, path: &str) -> Result<Option<Range<u64>>> {
        let content = self.primary.find(image, path)?.map(|record| extent(&record.raw));
        content.map(|range| image.span(range.start, length_of(&range), &path.escape_debug().to_string())).transpose()
    }
}

impl Tree {
    pub fn find(&self, image: &dyn ReadAt, path: &str) -> Result<Option<Record>> {
        let mut found: Option<Record> = None;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let range = match &found {
                None => self.root.clone(),
                Some(parent) if parent.is_directory() => extent(&parent.raw),
                Some(_) => return Ok(None),
            };
            let Some(record) = self.read_directory(image, range)?.take(name) else { return Ok(None) };
            found = Some(record);
        }
        Ok(found)
    }

    pub fn directory(&self, image: &dyn ReadAt, path: &str) -> Result<Directory> {
        let record = self.find(image, path)?.filter(Record::is_directory);
        self.read_directory(image, extent(&record.ok_or_else(|| damaged(format!("it has no folder {path}")))?.raw))
    }

    fn read_directory(&self, image: &dyn ReadAt, range: Range<u64>) -> Result<Directory> {
        let bytes = image.read(&range, MAX_DIRECTORY, "a directory")?;
        let mut records = Vec::new();
        for (sector, start) in bytes.chunks(SECTOR as usize).zip((range.start..).step_by(SECTOR as usize)) {
            let mut at = 0;
            while let Some(&length @ 1..) = sector.get(at) {
                let raw = sector.get(at..at + usize::from(length));
                let raw = raw.filter(|raw| raw.len() > NAME && raw.len() >= NAME + usize::from(raw[NAME - 1]));
                let raw = raw.ok_or_else(|| damaged("a directory entry is cut short"))?;
                records.push(Record { position: start + at as u64, raw: raw.to_vec() });
                at += raw.len();
            }
        }
        Ok(Directory { range, records, is_joliet: self.is_joliet })
    }

    pub fn resized(&self, size: u64) -> Result<Overwrite> {
        Ok(Overwrite::at(self.descriptor + 80, both_orders(size / SECTOR)?.to_vec()))
    }
}

impl Record {
    /// Points the record at other content.
    pub fn moved(&self, content: &Range<u64>) -> Result<Overwrite> {
        Ok(Overwrite::at(self.position + 2, extent_field(content)?))
    }

    fn is_directory(&self) -> bool {
        self.raw[25] & 2 != 0
    }

    fn name(&self) -> &[u8] {
        &self.raw[NAME..][..usize::from(self.raw[NAME - 1])]
    }
}

impl Directory {
    fn take(self, wanted: &str) -> Option<Record> {
        let (stem, extension) = wanted.rsplit_once('.').unwrap_or((wanted, ""));
        let short = format!("{stem:.8}.{extension:.3}");
        self.records.into_iter().find(|record| {
            // Joliet's UCS-2 is ASCII with a zero before each letter.
            let name: String = record.name().iter().filter(|byte| **byte != 0).map(|byte| char::from(*byte)).collect();
            let name = name.trim_end_matches(";1").trim_end_matches('.');
            name.eq_ignore_ascii_case(wanted) || name.eq_ignore_ascii_case(short.trim_end_matches('.'))
        })
    }

    /// The directory with more files in it. It cannot grow, since path tables and other directories point into it.
    pub fn with_files(&self, files: &[(&str, Range<u64>)]) -> Result<Overwrite> {
        let own = self.records.first().ok_or_else(|| damaged("a directory is empty"))?;
        let mut records = self.records.clone();
        for (name, content) in files {
            let record = Record { position: 0, raw: self.new_record(name, content, &own.raw[18..25])? };
            // The first two are the directory itself and its parent.
            let later = records.iter().skip(2).position(|other| other.name() > record.name());
            records.insert(later.map_or(records.len(), |index| index + 2), record);
        }
        let mut bytes = Vec::new();
        for Record { raw, .. } in records {
            if bytes.len() % SECTOR as usize + raw.len() > SECTOR as usize {
                bytes.resize(bytes.len().next_multiple_of(SECTOR as usize), 0);
            }
            bytes.extend(raw);
        }
        if bytes.len() as u64 > length_of(&self.range) {
            return Err(unsupported("the ISO's images folder has no room for more files; use the full ISO"));
        }
        Ok(Overwrite { range: self.range.clone(), bytes: bytes.into_boxed_slice().into() })
    }

    fn new_record(&self, name: &str, content: &Range<u64>, date: &[u8]) -> Result<Vec<u8>> {
        let stored: Vec<u8> = match self.is_joliet {
            true => name.bytes().flat_map(|letter| [0, letter]).collect(),
            // Not cut to 8.3, so that a boot loader without Rock Ridge finds it too.
            false => format!("{};1", name.to_ascii_uppercase()).into(),
        };
        let plain_file_on_first_volume = [0, 0, 0, 1, 0, 0, 1, stored.len() as u8];
        let mut raw = [&[0, 0][..], &extent_field(content)?, date, &plain_file_on_first_volume, &stored].concat();
        raw.resize(raw.len().next_multiple_of(2), 0);
        if !self.is_joliet {
            raw.extend(b"PX\x24\x01");
            for mode_links_owner_group in [READ_ONLY_FILE, 1, 0, 0] {
                raw.extend(both_orders(mode_links_owner_group.into())?);
            }
            raw.extend([b'N', b'M', 5 + name.len() as u8, 1, 0]);
            raw.extend(name.bytes());
            raw.resize(raw.len().next_multiple_of(2), 0);
        }
        raw[0] = raw.len() as u8;
        Ok(raw)
    }
}

fn number(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]])
}

fn extent(record: &[u8]) -> Range<u64> {
    let start = u64::from(number(&record[2..])) * SECTOR;
    start..start + u64::from(number(&record[10..]))
}

fn extent_field(content: &Range<u64>) -> Result<Vec<u8>> {
    Ok([both_orders(content.start / SECTOR)?, both_orders(length_of(content))?].concat())
}

fn both_orders(value: u64) -> Result<[u8; 8]> {
    let value = u32::try_from(value).map_err(|_| unsupported("a file of 4 GiB or more cannot be added to an ISO"))?;
    let [a, b, c, d] = value.to_le_bytes();
    Ok([a, b, c, d, d, c, b, a])
}
