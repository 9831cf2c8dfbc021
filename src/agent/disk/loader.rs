//! Finds the program on an image's EFI system partition that firmware should start.

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use fatfs::{Dir, FileSystem, FsOptions, ReadWriteSeek};

use super::device::Device;
use super::partitions::Partition;

/// What UEFI calls this architecture in file names.
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "aa64" } else { "x64" };
const DEFAULT_LABEL: &str = "metald";
const MAX_FOLDERS: usize = 64;
const MAX_CSV_BYTES: u64 = 4096;

#[derive(Debug)]
pub struct Loader {
    pub partition: Partition,
    pub sector: u64,
    pub program: Program,
}

#[derive(Debug)]
pub struct Program {
    /// Such as `EFI/debian/shimx64.efi`.
    pub path: String,
    pub label: String,
    pub arguments: String,
}

pub fn find(device: &mut Device, partitions: &[Partition]) -> Result<Loader> {
    let sector = device.sector();
    let mut outcome = Err(anyhow!("the image has no EFI system partition, so it may not boot under UEFI"));
    for partition in partitions.iter().filter(|partition| partition.is_esp()) {
        // fatfs does arithmetic on what it reads, unchecked.
        let search = AssertUnwindSafe(|| {
            let volume = FileSystem::new(device.view(partition.start..partition.end()), FsOptions::new())?;
            choose(&volume.root_dir())
        });
        outcome = catch_unwind(search)
            .unwrap_or_else(|_| Err(anyhow!("its file system is damaged")))
            .map(|program| Loader { partition: partition.clone(), sector, program })
            .with_context(|| format!("no boot loader was found on EFI system partition {}", partition.number));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

fn choose<T: ReadWriteSeek>(root: &Dir<T>) -> Result<Program> {
    let efi = root.open_dir("EFI").context("cannot open its folder EFI")?;
    let folders = efi.iter().map_while(Result::ok).filter(|entry| entry.is_dir()).map(|entry| entry.file_name());
    let folders: Vec<_> = folders.filter(|name| !name.starts_with('.')).take(MAX_FOLDERS).collect();
    let in_each = |name: String| folders.iter().map(move |folder| format!("EFI/{folder}/{name}"));

    let lists = [format!("BOOT{ARCHITECTURE}.CSV"), "BOOT.CSV".into()].into_iter().flat_map(in_each);
    let removable = format!("EFI/BOOT/BOOT{}.EFI", ARCHITECTURE.to_uppercase());
    let vendors = ["shim", "grub", "systemd-boot"].map(|name| format!("{name}{ARCHITECTURE}.efi"));
    let known = std::iter::once(removable.clone())
        .chain(vendors.into_iter().flat_map(in_each))
        .chain(["EFI/Microsoft/Boot/bootmgfw.efi".into()])
        .map(|path| Program { path, label: DEFAULT_LABEL.into(), arguments: String::new() });
    lists
        .filter_map(|path| listed_in(root, &path))
        .chain(known)
        .find(|program| root.open_file(&program.path).is_ok())
        .with_context(|| format!("it has no BOOT.CSV that names one, no {removable}, and no shim or GRUB"))
}

/// The first line of one of shim's lists: `FILE,LABEL,ARGUMENTS,COMMENT` in UTF-16.
fn listed_in<T: ReadWriteSeek>(root: &Dir<T>, list: &str) -> Option<Program> {
    let mut bytes = Vec::new();
    root.open_file(list).ok()?.take(MAX_CSV_BYTES).read_to_end(&mut bytes).ok()?;
    let (text, ..) = encoding_rs::UTF_16LE.decode(&bytes);
    let mut fields = text.split(['\r', '\n', '\0']).find(|line| !line.is_empty())?.split(',').map(str::trim);
    Some(Program {
        path: format!("{}/{}", list.rsplit_once('/')?.0, fields.next().filter(|name| !name.is_empty())?),
        label: fields.next().filter(|label| !label.is_empty()).unwrap_or(DEFAULT_LABEL).into(),
        arguments: fields.next().unwrap_or_default().into(),
    })
}
