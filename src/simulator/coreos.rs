//! Small ISOs in the layout of a CoreOS live ISO, and a reader for what is made of them. They do not boot.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};

use flate2::bufread::GzDecoder;
use lzma_rust2::{XzOptions, XzReader, XzWriter};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const SECTOR: usize = 2048;
const PRIMARY: usize = 16 * SECTOR;
const FIRST_DIRECTORY: usize = 19;
const ROOTFS: &str = "images/pxeboot/rootfs.img";
const MINISO: &str = "coreos/miniso.dat";
const MINISO_SIZE: usize = 16384;

type Files = BTreeMap<String, Vec<u8>>;

/// Change the fields, then [`build`](Self::build).
#[derive(Clone)]
pub struct LiveIso {
    pub volume_id: String,
    /// By path. The kernel, initrd and rootfs are a few words each.
    pub files: Files,
    pub has_miniso: bool,
}

impl LiveIso {
    /// An x86-64 ISO with GRUB and isolinux. RHCOS's volume IDs start with `rhcos-`.
    pub fn new(volume_id: &str) -> Self {
        let default = format!("coreos.liveiso={volume_id} ignition.firstboot ignition.platform.id=metal");
        let area = format!("{default}\n{}# COREOS_KARG_EMBED_AREA\n", "#".repeat(1023));
        let grub = "menuentry 'Live' {\n\tlinux /images/pxeboot/vmlinuz ";
        let isolinux = "label linux\n  kernel /images/pxeboot/vmlinuz\n  \
                        append initrd=/images/pxeboot/initrd.img,/images/ignition.img ";
        let kargs = json!({"default": default, "size": default.len() + 1024, "files": [
            {"path": "EFI/redhat/grub.cfg", "offset": grub.len()},
            {"path": "isolinux/isolinux.cfg", "offset": isolinux.len()},
        ]});
        let files = [
            (
                "EFI/redhat/grub.cfg",
                format!("{grub}{area}\tinitrd /images/pxeboot/initrd.img /images/ignition.img\n}}\n"),
            ),
            ("isolinux/isolinux.cfg", format!("{isolinux}{area}")),
            ("coreos/kargs.json", format!("{kargs:#}")),
            ("coreos/igninfo.json", json!({"file": "images/ignition.img"}).to_string()),
            ("coreos/features.json", json!({"live-initrd-network": true}).to_string()),
            ("images/ignition.img", "\0".repeat(256 << 10)),
            ("images/pxeboot/vmlinuz", format!("kernel of {volume_id}")),
            ("images/pxeboot/initrd.img", format!("initrd of {volume_id}")),
            (ROOTFS, format!("rootfs of {volume_id}")),
        ];
        let files = files.into_iter().map(|(path, text)| (path.to_owned(), text.into_bytes())).collect();
        Self { volume_id: volume_id.to_owned(), files, has_miniso: true }
    }

    /// Adds the files by which an s390x ISO is known. The boot configs stay as they are.
    pub fn s390x(self) -> Self {
        self.with("generic.ins", "images/kernel.img 0x00000000\n")
            .with("images/initrd.addrsize", [0x0200_0000_u64.to_be_bytes(), 0_u64.to_be_bytes()].concat())
    }

    pub fn with(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.insert(path.to_owned(), content.into());
        self
    }

    pub fn without(mut self, path: &str) -> Self {
        self.files.remove(path);
        self
    }

    pub fn build(&self) -> Vec<u8> {
        if !self.has_miniso {
            return self.master().0;
        }
        let (mut full, full_sectors) = self.clone().with(MINISO, [0; MINISO_SIZE]).master();
        let (minimal, minimal_sectors) = self.clone().without(ROOTFS).master();
        let number = |value: usize| [&[252][..], &(value as u32).to_le_bytes()].concat();
        let mut data = [&b"MINISO\0\0\x01\x00"[..], &number(minimal_sectors.len())].concat();
        let (mut between, mut end) = (Vec::new(), 0);
        for (path, sector) in &minimal_sectors {
            data.extend([*sector, full_sectors[path], self.files[path].len()].map(number).concat());
            between.extend_from_slice(&minimal[end..sector * SECTOR]);
            end = sector * SECTOR + self.files[path].len();
        }
        between.extend_from_slice(&minimal[end..]);
        let packed = xz(&between).expect("writing to memory");
        data.extend([&Sha256::digest(&minimal)[..], &number(packed.len()), &packed].concat());
        full[full_sectors[MINISO] * SECTOR..][..MINISO_SIZE][..data.len()].copy_from_slice(&data);
        full
    }

    /// The image, with a primary and a Joliet tree but no path tables, and the sector of each file.
    fn master(&self) -> (Vec<u8>, BTreeMap<String, usize>) {
        let parents =
            |path: &'_ String| path.match_indices('/').map(|(at, _)| path[..at].to_owned()).collect::<Vec<_>>();
        let mut folders: Vec<String> = self.files.keys().flat_map(parents).chain([String::new()]).collect();
        folders.sort();
        folders.dedup();
        let mut image = vec![0; (FIRST_DIRECTORY + 2 * folders.len()) * SECTOR];
        let mut sectors = BTreeMap::new();
        for (path, content) in &self.files {
            sectors.insert(path.clone(), image.len() / SECTOR);
            image.extend(content);
            image.resize(image.len().next_multiple_of(SECTOR), 0);
        }
        let size = both_orders(image.len() / SECTOR);
        let mut put = |offset: usize, bytes: &[u8]| image[offset..][..bytes.len()].copy_from_slice(bytes);
        for (tree, is_joliet) in [(0, false), (1, true)] {
            let sector_of =
                |path: &str| FIRST_DIRECTORY + tree * folders.len() + folders.partition_point(|f| **f < *path);
            let folder_record = |name: &[u8], path: &str| record(name, sector_of(path), SECTOR, 2);
            for folder in &folders {
                let mut records = BTreeMap::new();
                for path in folders.iter().skip(1).chain(self.files.keys()).filter(|path| split(path).0 == folder) {
                    let name = stored_name(split(path).1, is_joliet, sectors.contains_key(path));
                    let raw = match sectors.get(path) {
                        Some(sector) => record(&name, *sector, self.files[path].len(), 0),
                        None => folder_record(&name, path),
                    };
                    records.insert(name, raw);
                }
                let own = [folder_record(&[0], folder), folder_record(&[1], split(folder).0)];
                put(
                    sector_of(folder) * SECTOR,
                    &own.into_iter().chain(records.into_values()).flatten().collect::<Vec<_>>(),
                );
            }
            let descriptor = PRIMARY + tree * SECTOR;
            put(descriptor, &[1 + tree as u8, b'C', b'D', b'0', b'0', b'1', 1]);
            put(descriptor + 80, &size);
            put(descriptor + 120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
            put(descriptor + 156, &folder_record(&[0], ""));
            put(descriptor + 881, &[1]);
        }
        put(PRIMARY + 40, format!("{:32.32}", self.volume_id).as_bytes());
        put(PRIMARY + SECTOR + 88, b"%/E");
        put(PRIMARY + 2 * SECTOR, b"\xffCD001\x01");
        (image, sectors)
    }
}

fn xz(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut writer = XzWriter::new(Vec::new(), XzOptions::with_preset(0))?;
    writer.write_all(bytes)?;
    writer.finish()
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

fn stored_name(name: &str, is_joliet: bool, is_file: bool) -> Vec<u8> {
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    match (is_joliet, is_file) {
        (true, _) => name.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        (false, true) => format!("{stem:.8}.{extension:.3};1").to_uppercase().into(),
        (false, false) => name.to_uppercase().into(),
    }
}

fn both_orders(value: usize) -> Vec<u8> {
    [(value as u32).to_le_bytes(), (value as u32).to_be_bytes()].concat()
}

fn record(name: &[u8], sector: usize, size: usize, flags: u8) -> Vec<u8> {
    let rest = [70, 1, 1, 0, 0, 0, 0, flags, 0, 0, 1, 0, 0, 1, name.len() as u8];
    let mut raw = [&[0, 0][..], &both_orders(sector), &both_orders(size), &rest, name].concat();
    raw.resize(raw.len().next_multiple_of(2), 0);
    raw[0] = raw.len() as u8;
    raw
}

/// A file of an ISO that was made from one of these, by its Joliet name.
pub fn file<'a>(iso: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let content = |record: &[u8]| {
        let number = |at: usize| Some(u32::from_le_bytes(record.get(at..at + 4)?.try_into().ok()?) as usize);
        iso.get(number(2)? * SECTOR..)?.get(..number(10)?)
    };
    path.split('/').try_fold(content(iso.get(PRIMARY + SECTOR + 156..)?)?, |mut records, name| {
        let wanted = stored_name(name, true, true);
        loop {
            let length = usize::from(*records.first()?);
            let record = records.split_off(..length)?;
            if record.get(33..33 + usize::from(*record.get(32)?))? == wanted {
                return content(record);
            }
        }
    })
}

/// What each kernel argument area holds, found through `kargs.json`.
pub fn kernel_arguments(iso: &[u8]) -> Option<Vec<String>> {
    let info: Value = serde_json::from_slice(file(iso, "coreos/kargs.json")?).ok()?;
    let area = |entry: &Value| {
        let rest = file(iso, entry["path"].as_str()?)?.get(entry["offset"].as_u64()? as usize..)?;
        let area = str::from_utf8(rest.get(..info["size"].as_u64()? as usize)?).ok()?;
        Some(area.trim_end_matches('#').strip_suffix('\n')?.to_owned())
    };
    info["files"].as_array()?.iter().map(area).collect()
}

/// The files in the Ignition area: `config.ign`, and keyfiles.
pub fn embedded(iso: &[u8]) -> Option<Files> {
    unpack(file(iso, "images/ignition.img")?)
}

/// The files in gzip or xz archives that follow one another, with any zeros between them.
pub fn unpack(mut initrd: &[u8]) -> Option<Files> {
    let mut files = Files::new();
    loop {
        initrd.consume(initrd.iter().take_while(|byte| **byte == 0).count());
        let mut archive = Vec::new();
        match initrd.first() {
            None => return Some(files),
            Some(0x1f) => GzDecoder::new(&mut initrd).read_to_end(&mut archive).ok()?,
            Some(_) => XzReader::new(&mut initrd, false).read_to_end(&mut archive).ok()?,
        };
        let mut at = 0;
        while let Some(header) = archive.get(at..at + 110).filter(|header| header.starts_with(b"070701")) {
            let field =
                |index: usize| usize::from_str_radix(str::from_utf8(&header[6 + 8 * index..][..8]).ok()?, 16).ok();
            let name = str::from_utf8(archive.get(at + 110..at + 109 + field(11)?)?).ok()?;
            let start = (at + 110 + field(11)?).next_multiple_of(4);
            if field(1)? & 0o100_000 != 0 {
                files.insert(name.to_owned(), archive.get(start..start + field(6)?)?.to_vec());
            }
            at = (start + field(6)?).next_multiple_of(4);
        }
    }
}
