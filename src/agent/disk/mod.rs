//! Writes images to disks and cleans them. Everything here blocks, and works on a regular file as on a block device.
//!
//! A disk is either untouched, unbootable or complete. Whatever can be refused is refused first. Then both ends of the
//! disk, where firmware looks for partition tables, are zeroed, and their new content stays in memory until everything
//! between them is verified and synced.

mod boot_entry;
mod checksum;
mod cleaning;
pub mod cli;
mod config_drive;
mod device;
mod download;
mod fat;
mod format;
mod image;
mod loader;
mod monitor;
mod partitions;
mod qcow2;
mod stream;
#[cfg(test)]
mod tests;

use std::io::Cursor;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use monitor::Monitor;

use self::checksum::Checksum;
use self::config_drive::Files;
use self::device::Device;
use self::download::{Download, Patience};
use self::image::Image;
use self::loader::Loader;
use self::partitions::Table;
use crate::proto;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The daemon that serves the image may be restarted, or moved to another node, in mid-write.
const PATIENCE: Patience = Patience::lasting(Duration::from_mins(10));

/// A disk that holds its image, with everything synced.
#[derive(Debug)]
pub struct Written {
    pub warnings: Vec<String>,
    loader: Result<Loader>,
}

/// Call it from a thread of its own, outside any tokio runtime.
pub fn write(path: &Path, job: &proto::Write, monitor: &Monitor) -> Result<Written> {
    write_with(path, job, monitor, PATIENCE)
}

/// For a machine that booted by UEFI. `efivars` is where efivarfs is mounted. An error is worth a warning only.
pub fn add_boot_entry(efivars: &Path, written: &Written) -> Result<()> {
    let loader = written.loader.as_ref().map_err(|error| anyhow!("{error:#}"))?;
    boot_entry::add(efivars, loader)
}

pub fn clean(path: &Path, disk: &proto::Disk, monitor: &Monitor) -> Result<()> {
    monitor.set_stage(format!("cleaning {}", path.display()));
    cleaning::erase_metadata(&mut Device::open(path, disk, monitor)?)
}

fn write_with(path: &Path, job: &proto::Write, monitor: &Monitor, patience: Patience) -> Result<Written> {
    monitor.set_stage("checking the image");
    let source = job.image.as_ref().context("the job names no image")?;
    let checksum = Checksum::new(source.digest.as_ref())?;
    let mut device = Device::open(path, job.disk.as_ref().context("the job names no disk")?, monitor)?;
    let mut image = Image::open(Download::new(source, patience, monitor)?, source.format, device.size(), monitor)?;
    check_layout(&mut image, &device, &job.config_drive)?;

    let mut fill = |device: &mut Device| {
        device.hold_ends()?;
        monitor.set_stage("writing the image");
        let size = image.copy(&checksum, device, monitor)?;
        monitor.set_stage("finishing the disk");
        let written = finish(device, size, &job.config_drive)?;
        device.release_ends()?;
        Ok(written)
    };
    fill(&mut device).map_err(|error: anyhow::Error| match device.abandon() {
        Ok(()) => error,
        Err(also) => anyhow!("{error:#}; the disk could not be left unbootable either: {also:#}"),
    })
}

/// Refuses what `finish` would, as far as the start of the image tells.
fn check_layout(image: &mut Image, device: &Device, files: &Files) -> Result<()> {
    let table = Table::read(&mut Cursor::new(image.head()), device.sector(), device.size())?;
    if files.is_empty() {
        return Ok(());
    }
    config_drive::check(files)?;
    let Err(no_room) = table.find_room(config_drive::SIZE) else { return Ok(()) };
    for partition in table.partitions() {
        // Only the disk will tell what a compressed stream or an extended partition holds.
        match image.peek(partition.start, config_drive::PROBE_SIZE)? {
            Some(start) if !partition.is_extended() && !config_drive::is_labelled(&start) => {}
            _ => return Ok(()),
        }
    }
    bail!(no_room)
}

fn finish(device: &mut Device, image_size: u64, files: &Files) -> Result<Written> {
    let (sector, size) = (device.sector(), device.size());
    let mut table = Table::read(&mut device.whole(), sector, size)?;
    let partitions = table.with_logical_partitions(&mut device.whole());
    ensure!(partitions.iter().all(|it| it.end() <= size), "a logical partition of the image ends beyond the disk");
    let warnings = partitions
        .iter()
        .filter(|partition| partition.end() > image_size)
        .map(|cut| format!("partition {} ends after the image does, so the image may be incomplete", cut.number))
        .collect();
    if !files.is_empty() {
        config_drive::write(device, &mut table, &partitions, files)?;
    }
    table.write(&mut device.whole())?;
    Ok(Written { warnings, loader: loader::find(device, &partitions) })
}

/// With the exact figure, since an image and a disk may differ by less than rounding hides.
fn size_text(bytes: u64) -> String {
    format!("{} ({bytes} bytes)", humansize::format_size(bytes, humansize::BINARY.decimal_places(1)))
}
