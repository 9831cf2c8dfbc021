//! Writes images to disks and cleans them. Everything here blocks, and works on a regular file as on a block device.

pub mod cli;
mod monitor;

use std::path::Path;

use anyhow::{Result, bail};

pub use monitor::Monitor;

use crate::proto;

/// A disk that holds its image, with everything synced.
#[derive(Debug)]
pub struct Written {
    pub warnings: Vec<String>,
}

/// Call it from a thread of its own, outside any tokio runtime.
pub fn write(_path: &Path, _job: &proto::Write, _monitor: &Monitor) -> Result<Written> {
    bail!("this agent cannot write images yet")
}

/// For a machine that booted by UEFI. `efivars` is where efivarfs is mounted. An error is worth a warning only.
pub fn add_boot_entry(_efivars: &Path, _written: &Written) -> Result<()> {
    bail!("this agent cannot add boot entries yet")
}

pub fn clean(_path: &Path, _disk: &proto::Disk, _monitor: &Monitor) -> Result<()> {
    bail!("this agent cannot clean disks yet")
}
