//! What the machine is made of, read from the sysfs and procfs under a root folder.

mod disk_ids;
mod disk_paths;
mod disks;
mod nics;
mod system;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

pub use self::disks::disks;
pub use self::nics::{Card, cards};
use crate::proto::{Identity, Inventory, Neighbour};
use crate::sysfs::Attributes;

/// What only the running network knows. The keys are the kernel's names of links.
#[derive(Default)]
pub struct NetworkFacts {
    pub addresses: BTreeMap<String, Vec<IpAddr>>,
    pub neighbours: BTreeMap<String, Neighbour>,
    pub settled: bool,
}

pub fn read(root: &Path, network: &NetworkFacts) -> Inventory {
    Inventory {
        hostname: Some(root.text("proc/sys/kernel/hostname")).filter(|name| name != "(none)").unwrap_or_default(),
        cpu: Some(system::cpu(root)),
        memory_mebibytes: system::memory_mebibytes(root),
        system: Some(system::system(root)),
        nics: cards(root).iter().map(|card| card.describe(network)).collect(),
        disks: disks(root),
        uefi: is_uefi(root),
        network_settled: network.settled,
    }
}

pub fn identity(root: &Path) -> Identity {
    Identity {
        uuid: root.text("sys/class/dmi/id/product_uuid").to_lowercase(),
        serial_number: root.text("sys/class/dmi/id/product_serial"),
        macs: cards(root).into_iter().map(|card| card.mac).collect(),
    }
}

pub fn is_uefi(root: &Path) -> bool {
    root.join("sys/firmware/efi").is_dir()
}
