//! The disk work as an ordinary process. It takes only regular files, so a slip cannot cost a real disk.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand, ValueEnum};

use super::config_drive::{self, Files};
use super::download::Patience;
use super::{MIB, Monitor};
use crate::proto::{self, DigestAlgorithm, ImageFormat};

const EFIVARFS_MAGIC: u32 = 0xde5e_81e4;

#[derive(Subcommand)]
pub enum Command {
    /// Write a disk image into a file, as the agent would to a disk
    Write(Write),
    /// Erase partition tables and signatures in a file, as the agent would on a disk
    Clean(Disk),
}

#[derive(Args)]
pub struct Disk {
    /// A regular file of the disk's size, such as one made by `truncate`
    #[arg(long, value_name = "FILE")]
    disk: PathBuf,
    /// The disk's logical sector size
    #[arg(long, value_name = "BYTES", default_value_t = 512)]
    sector_size: u32,
}

#[derive(Args)]
pub struct Write {
    /// Where the image is, by http or https
    #[arg(long)]
    url: String,
    /// The MD5, SHA-256 or SHA-512 of the file as it is downloaded
    #[arg(long, value_name = "HEX")]
    checksum: String,
    #[command(flatten)]
    disk: Disk,
    /// Refuse an image in the other format
    #[arg(long)]
    format: Option<Format>,
    /// A folder with the config drive's files, such as openstack/latest/meta_data.json
    #[arg(long, value_name = "DIR")]
    config_drive: Option<PathBuf>,
    /// The certificates to trust for https, in PEM
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// An ordinary folder that stands in for efivarfs, and gets the boot entry
    #[arg(long, value_name = "DIR")]
    efivars: Option<PathBuf>,
    /// How long to keep trying a server that fails
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    retry_for: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Raw,
    Qcow2,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Write(arguments) => write(arguments),
        Command::Clean(disk) => super::clean(&disk.disk, &disk.describe()?, &Monitor::default()),
    }
}

impl Disk {
    fn describe(&self) -> Result<proto::Disk> {
        let name = self.disk.display();
        let is_file = self.disk.metadata().with_context(|| format!("cannot open {name}"))?.is_file();
        ensure!(is_file, "{name} is not a regular file: only a booted agent writes to devices");
        ensure!(matches!(self.sector_size, 512 | 4096), "--sector-size must be 512 or 4096");
        Ok(proto::Disk { logical_sector_bytes: self.sector_size, ..Default::default() })
    }
}

fn write(arguments: Write) -> Result<()> {
    let disk = arguments.disk.describe()?;
    if let Some(folder) = &arguments.efivars {
        let kind = rustix::fs::statfs(folder).with_context(|| format!("cannot open {}", folder.display()))?.f_type;
        ensure!(kind as u32 != EFIVARFS_MAGIC, "--efivars takes an ordinary folder, not this machine's variables");
    }
    let hex = arguments.checksum.trim().to_ascii_lowercase();
    let algorithm = match hex.len() {
        32 => DigestAlgorithm::Md5,
        64 => DigestAlgorithm::Sha256,
        128 => DigestAlgorithm::Sha512,
        _ => bail!("--checksum must be 32, 64 or 128 hexadecimal digits"),
    };
    let format = match arguments.format {
        None => ImageFormat::Unspecified,
        Some(Format::Raw) => ImageFormat::Raw,
        Some(Format::Qcow2) => ImageFormat::Qcow2,
    };
    let read_ca = |path: PathBuf| fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()));
    let image = proto::Image {
        url: arguments.url,
        format: format.into(),
        digest: Some(proto::Digest { algorithm: algorithm.into(), hex }),
        ca_pem: arguments.ca.map(read_ca).transpose()?.unwrap_or_default(),
    };
    let mut job = proto::Write { disk: Some(disk), image: Some(image), config_drive: Files::new() };
    if let Some(folder) = &arguments.config_drive {
        read_folder(folder, "", &mut job.config_drive, &mut { config_drive::SIZE })
            .with_context(|| format!("cannot read the config drive from {}", folder.display()))?;
    }

    let patience = Patience::lasting(Duration::from_secs(arguments.retry_for));
    let mut written = super::write_with(&arguments.disk.disk, &job, &Monitor::default(), patience)?;
    if let Some(Err(error)) = arguments.efivars.map(|folder| super::add_boot_entry(&folder, &written)) {
        written.warnings.push(format!("{error:#}"));
    }
    for warning in written.warnings {
        eprintln!("warning: {warning}");
    }
    Ok(())
}

fn read_folder(folder: &Path, prefix: &str, files: &mut Files, room: &mut u64) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        let metadata = path.metadata().context(name.clone())?;
        if metadata.is_dir() {
            read_folder(&path, &format!("{name}/"), files, room)?;
        } else {
            ensure!(metadata.is_file(), "{name} is not a regular file");
            let too_much = || format!("it holds more than {} MiB", config_drive::SIZE / MIB);
            *room = room.checked_sub(metadata.len()).with_context(too_much)?;
            files.insert(name, fs::read(&path)?);
        }
    }
    Ok(())
}
