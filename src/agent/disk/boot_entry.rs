//! Adds a `Boot####` variable through efivarfs, and puts it first in `BootOrder`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use super::loader::Loader;
use super::partitions::Id;

const GLOBAL_VARIABLES: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";
/// Non-volatile, and visible before and after the boot. They precede the value in each file.
const ATTRIBUTES: [u8; 4] = 7u32.to_le_bytes();
const ACTIVE: [u8; 4] = 1u32.to_le_bytes();

pub fn add(efivars: &Path, loader: &Loader) -> Result<()> {
    let variables = Variables(efivars);
    let mut order: Vec<u16> =
        variables.read("BootOrder")?.as_chunks().0.iter().map(|number| u16::from_le_bytes(*number)).collect();
    let mut taken = variables.entries().with_context(|| format!("cannot list {}", efivars.display()))?;

    // Earlier images' entries go first, since firmware has little room.
    let label = ucs2(&loader.program.label);
    for number in taken.clone() {
        let name = entry_name(number);
        if variables.read(&name).is_ok_and(|entry| entry.get(6..).is_some_and(|rest| rest.starts_with(&label))) {
            fs::remove_file(variables.path(&name)).with_context(|| format!("cannot delete {name}"))?;
            taken.remove(&number);
            order.retain(|listed| *listed != number);
        }
    }

    let number = (0..=u16::MAX).find(|number| !taken.contains(number)).context("every boot entry is taken")?;
    variables.write(&entry_name(number), &load_option(loader))?;
    order.retain(|listed| *listed != number);
    order.insert(0, number);
    variables.write("BootOrder", &order.into_iter().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
}

/// An `EFI_LOAD_OPTION`. Its path starts at the partition, and firmware looks for that on every disk.
fn load_option(Loader { partition, sector, program }: &Loader) -> Vec<u8> {
    let signature = match partition.id {
        Id::Gpt { guid, .. } => [&guid[..], &[2, 2]].concat(),
        Id::Mbr { disk_signature, .. } => [&disk_signature[..], &[0; 12], &[1, 1]].concat(),
    };
    let place = [partition.start / sector, partition.size / sector].map(u64::to_le_bytes);
    let hard_drive = node(4, 1, &[&partition.number.to_le_bytes(), place.as_flattened(), &signature].concat());
    let file = node(4, 4, &ucs2(&format!("/{}", program.path).replace('/', "\\")));
    let path = [hard_drive, file, node(0x7f, 0xff, &[])].concat();
    let arguments = if program.arguments.is_empty() { Vec::new() } else { ucs2(&program.arguments) };
    [&ACTIVE[..], &(path.len() as u16).to_le_bytes(), &ucs2(&program.label), &path, &arguments].concat()
}

fn node(kind: u8, subtype: u8, data: &[u8]) -> Vec<u8> {
    [&[kind, subtype], &(data.len() as u16 + 4).to_le_bytes(), data].concat()
}

fn ucs2(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn entry_name(number: u16) -> String {
    format!("Boot{number:04X}")
}

struct Variables<'a>(&'a Path);

impl Variables<'_> {
    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}-{GLOBAL_VARIABLES}"))
    }

    fn entries(&self) -> io::Result<BTreeSet<u16>> {
        let number = |name: &str| {
            let digits = name.strip_prefix("Boot")?.strip_suffix(GLOBAL_VARIABLES)?.strip_suffix('-')?;
            u16::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 4)
        };
        let files: Vec<_> = fs::read_dir(self.0)?.collect::<io::Result<_>>()?;
        Ok(files.iter().filter_map(|file| number(file.file_name().to_str()?)).collect())
    }

    /// Empty if the variable is not set.
    fn read(&self, name: &str) -> Result<Vec<u8>> {
        match fs::read(self.path(name)) {
            Ok(bytes) => Ok(bytes.get(ATTRIBUTES.len()..).unwrap_or_default().to_vec()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error).with_context(|| format!("cannot read the UEFI variable {name}")),
        }
    }

    fn write(&self, name: &str, value: &[u8]) -> Result<()> {
        // efivarfs takes each write as the whole variable.
        fs::write(self.path(name), [&ATTRIBUTES, value].concat())
            .with_context(|| format!("cannot set the UEFI variable {name}"))
    }
}
