//! Writes and walks newc cpio archives, the form of an initrd. Times and owners are zero.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::GzEncoder;
use lzma_rust2::{CheckType, XzOptions, XzWriter};

use super::layout::{ReadAt, within};
use super::{Result, damaged};

pub const DIRECTORY: u32 = 0o040_755;
pub const PROGRAM: u32 = 0o100_755;
pub const PRIVATE_FILE: u32 = 0o100_600;
const CHARACTER_DEVICE: u32 = 0o020_666;
const KEYFILE_FOLDER: &str = "etc/coreos-firstboot-network";
const MAGIC: &str = "070701";
const TRAILER: &str = "TRAILER!!!";
const HEADER: u64 = 110;
const MAX_NAME: u64 = 4096;
const MAX_WALKED_ENTRIES: usize = 1000;
/// The kernel allocates this much to unpack the archive, and the encoder about twelve times as much.
const XZ_DICTIONARY: u32 = 2 << 20;

pub struct Writer<W> {
    out: W,
    entries: u32,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, entries: 0 }
    }

    pub fn add(&mut self, name: &str, mode: u32, size: u64, mut content: impl Read) -> io::Result<()> {
        self.header(name, mode, size, (0, 0))?;
        io::copy(&mut content, &mut self.out)?;
        self.pad(size)
    }

    pub fn add_character_device(&mut self, name: &str, numbers: (u64, u64)) -> io::Result<()> {
        self.header(name, CHARACTER_DEVICE, 0, numbers)
    }

    fn header(&mut self, name: &str, mode: u32, size: u64, (major, minor): (u64, u64)) -> io::Result<()> {
        self.entries += 1;
        let fields = [self.entries.into(), mode.into(), 0, 0, 1, 0, size, 0, 0, major, minor, name.len() as u64 + 1, 0];
        let header = format!("{MAGIC}{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        self.out.write_all(header.as_bytes())?;
        self.pad(header.len() as u64)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.add(TRAILER, 0, 0, io::empty())?;
        Ok(self.out)
    }

    fn pad(&mut self, written: u64) -> io::Result<()> {
        self.out.write_all(&[0; 3][..(written.next_multiple_of(4) - written) as usize])
    }
}

/// The archive for an Ignition area. gzip is quick; xz is tried when only it could fit into `room`.
pub fn pack(ignition: Option<&[u8]>, keyfiles: &BTreeMap<String, String>, room: Option<u64>) -> io::Result<Vec<u8>> {
    let mut archive = Writer::new(Vec::new());
    if let Some(config) = ignition {
        archive.add("config.ign", PRIVATE_FILE, config.len() as u64, config)?;
    }
    if !keyfiles.is_empty() {
        archive.add("etc", DIRECTORY, 0, io::empty())?;
        archive.add(KEYFILE_FOLDER, DIRECTORY, 0, io::empty())?;
    }
    for (name, text) in keyfiles {
        archive.add(&format!("{KEYFILE_FOLDER}/{name}"), PRIVATE_FILE, text.len() as u64, text.as_bytes())?;
    }
    let plain = archive.finish()?;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&plain)?;
    let gzip = gzip.finish()?;
    if !room.is_some_and(|room| (room + 1..4 * room).contains(&(gzip.len() as u64))) {
        return Ok(gzip);
    }
    let mut options = XzOptions::with_preset(6);
    options.lzma_options.dict_size = XZ_DICTIONARY;
    // The kernel knows no other.
    options.set_check_sum_type(CheckType::Crc32);
    let mut xz = XzWriter::new(Vec::new(), options)?;
    xz.write_all(&plain)?;
    Ok(std::cmp::min_by_key(gzip, xz.finish()?, Vec::len))
}

/// The first of `names` in an uncompressed archive, and where its content is. Only headers are read.
pub fn find<'a>(image: &dyn ReadAt, archive: &Range<u64>, names: &[&'a str]) -> Result<Option<(&'a str, Range<u64>)>> {
    let cut_short = || damaged("its rootfs is cut short");
    let mut at = 0;
    for _ in 0..MAX_WALKED_ENTRIES {
        let Some(header) = within(archive, at, HEADER) else { break };
        let header = image.read(&header, HEADER, "the rootfs")?;
        let field = |index: usize| u32::from_str_radix(str::from_utf8(&header[6 + 8 * index..][..8]).ok()?, 16).ok();
        let sizes = field(6).zip(field(11)).filter(|_| header.starts_with(MAGIC.as_bytes()));
        let Some((size, name_size)) = sizes.map(|(size, name)| (u64::from(size), u64::from(name))) else { break };
        let name = within(archive, at + HEADER, name_size).ok_or_else(cut_short)?;
        let name = image.read(&name, MAX_NAME, "a name in the rootfs")?;
        let name = String::from_utf8_lossy(&name);
        at = (at + HEADER + name_size).next_multiple_of(4);
        if let Some(found) = names.iter().find(|wanted| **wanted == name.trim_matches(['.', '/', '\0'])) {
            return Ok(Some((found, within(archive, at, size).ok_or_else(cut_short)?)));
        }
        at = (at + size).next_multiple_of(4);
    }
    Ok(None)
}
