//! The machine that the agent works on: the real one in the ramdisk, or a made-up one in a folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::inventory::{self, NetworkFacts};
use crate::network::Network;
use crate::proto::{Disk, Identity, Inventory};

const EFI_VARIABLES: &str = "sys/firmware/efi/efivars";
/// The `statfs` types of sysfs and efivarfs.
const KERNEL_FILE_SYSTEMS: [u32; 2] = [0x6265_6572, 0xde5e_81e4];

pub struct Machine {
    root: PathBuf,
    /// Only the real machine has one.
    network: Option<Network>,
}

impl Machine {
    pub fn real(network: Network) -> Self {
        Self { root: "/".into(), network: Some(network) }
    }

    pub fn made_up(root: &Path) -> Result<Self> {
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        ensure!(root.join("sys").is_dir(), "{} has no folder sys", root.display());
        for folder in ["sys", "sys/block", EFI_VARIABLES].map(|folder| root.join(folder)) {
            let is_real =
                rustix::fs::statfs(&folder).is_ok_and(|found| KERNEL_FILE_SYSTEMS.contains(&(found.f_type as u32)));
            ensure!(!is_real, "{} is this machine's own; the lab takes a made-up tree", folder.display());
        }
        Ok(Self { root, network: None })
    }

    pub fn identity(&self) -> Identity {
        inventory::identity(&self.root)
    }

    pub fn inventory(&self) -> Inventory {
        let none = || NetworkFacts { settled: true, ..NetworkFacts::default() };
        inventory::read(&self.root, &self.network.as_ref().map_or_else(none, Network::facts))
    }

    pub fn network(&self) -> Option<&Network> {
        self.network.as_ref()
    }

    /// Absent unless it was started by UEFI.
    pub fn efi_variables(&self) -> Option<PathBuf> {
        inventory::is_uefi(&self.root).then(|| self.root.join(EFI_VARIABLES))
    }

    /// What to open for a disk, if its name still belongs to the same one.
    pub fn locate(&self, meant: &Disk) -> Result<PathBuf> {
        let name = &meant.name;
        let disks = inventory::disks(&self.root);
        let found = disks.iter().find(|disk| disk.name == *name).with_context(|| format!("the disk {name} is gone"))?;
        for ((fact, was), (_, is)) in distinguishing(meant).into_iter().zip(distinguishing(found)) {
            ensure!(was == is, "{name} is no longer the disk that was chosen: its {fact} is {is:?}, and was {was:?}");
        }
        let path = self.root.join(name.trim_start_matches('/'));
        ensure!(self.network.is_some() || path.is_file(), "in the lab, {} must be a regular file", path.display());
        Ok(path)
    }
}

fn distinguishing(disk: &Disk) -> [(&'static str, String); 6] {
    [
        ("serial number", disk.serial_number.clone()),
        ("WWN", disk.wwn_with_extension.clone()),
        ("path", disk.by_path.clone()),
        ("model", disk.model.clone()),
        ("size", disk.size_bytes.to_string()),
        ("transport", format!("{:?}", disk.transport())),
    ]
}
