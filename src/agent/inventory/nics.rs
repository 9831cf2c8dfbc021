//! Network cards, under the names that udev will give them in the installed system.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::NetworkFacts;
use crate::proto::Nic;
use crate::sysfs::{Attributes, PciAddress, numbered};

const ETHERNET: u32 = 1;
/// Firmware gives larger ones by mistake.
const MAX_ONBOARD_INDEX: u32 = 65535;
const MAX_NAME: usize = 15;

/// An Ethernet port. The agent leaves it its kernel name.
#[derive(Clone)]
pub struct Card {
    pub kernel_name: String,
    pub name: String,
    /// Its own, also while it has a bond's.
    pub mac: String,
    folder: PathBuf,
}

pub fn cards(root: &Path) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for folder in root.entries("sys/class/net") {
        if !folder.join("device").exists() || folder.number("type") != Some(ETHERNET) {
            continue;
        }
        let own_mac = Some(folder.text("bonding_slave/perm_hwaddr")).filter(|mac| !mac.is_empty());
        let mac = own_mac.unwrap_or_else(|| folder.text("address"));
        let kernel_name = folder.name().to_owned();
        // udev too keeps the kernel's name when the other will not do.
        let name = predictable_name(root, &folder, &mac)
            .filter(|name| name.len() <= MAX_NAME && cards.iter().all(|card| card.name != *name));
        cards.push(Card { name: name.unwrap_or_else(|| kernel_name.clone()), kernel_name, mac, folder });
    }
    cards
}

impl Card {
    pub fn has_carrier(&self) -> bool {
        self.folder.number("carrier") == Some(1)
    }

    /// Its own, and those of the bonds and VLANs on it. IPv4 comes first.
    pub fn addresses(&self, network: &NetworkFacts) -> Vec<IpAddr> {
        let mut links = vec![self.kernel_name.clone()];
        let mut addresses = Vec::new();
        while let Some(link) = links.pop() {
            addresses.extend(network.addresses.get(&link).into_iter().flatten());
            let entries = self.folder.with_file_name(link).entries("");
            links.extend(entries.iter().filter_map(|entry| entry.name().strip_prefix("upper_")).map(str::to_owned));
        }
        addresses.sort_by_key(IpAddr::is_ipv6);
        addresses
    }

    pub(super) fn describe(&self, network: &NetworkFacts) -> Nic {
        let ids = [self.folder.text("device/vendor"), self.folder.text("device/device")];
        Nic {
            name: self.name.clone(),
            mac: self.mac.clone(),
            model: ids.join(" ").trim().to_owned(),
            pci_address: pci_device(&self.folder).map(|device| device.name().to_owned()).unwrap_or_default(),
            // -1 without a link.
            megabits_per_second: self.folder.number::<i32>("speed").unwrap_or(0).max(0).unsigned_abs(),
            addresses: self.addresses(network).iter().map(IpAddr::to_string).collect(),
            neighbour: network.neighbours.get(&self.kernel_name).cloned(),
        }
    }
}

fn pci_device(link: &Path) -> Option<PathBuf> {
    let device = link.resolve("device")?;
    let device = device.ancestors().find(|device| numbered(device.name(), "virtio").is_none())?;
    PciAddress::parse(device.name()).map(|_| device.to_owned())
}

/// By the firmware's index, else by the hot-plug slot, else by the place on the bus: systemd.net-naming-scheme(7).
fn predictable_name(root: &Path, link: &Path, mac: &str) -> Option<String> {
    let Some(device) = pci_device(link) else {
        let is_usb = link.resolve("device")?.ancestors().any(|parent| numbered(parent.name(), "usb").is_some());
        return is_usb.then(|| format!("enx{}", mac.replace(':', "")));
    };
    let port = match (link.text("phys_port_name"), link.number::<u32>("dev_port")) {
        (name, _) if !name.is_empty() => format!("n{name}"),
        (_, Some(port @ 1..)) => format!("d{port}"),
        _ => String::new(),
    };
    if let Some(index @ ..=MAX_ONBOARD_INDEX) = device.number::<u32>("acpi_index").or_else(|| device.number("index")) {
        return Some(format!("eno{index}{port}"));
    }
    let PciAddress { domain, bus, slot, function } = PciAddress::parse(device.name())?;
    let domain = if domain > 0 { format!("P{domain}") } else { String::new() };
    let function = if device.number("ari_enabled") == Some(1) { function + 8 * slot } else { function };
    let has_several = device.bytes("config").get(0x0e).is_some_and(|header_type| header_type & 0x80 != 0);
    let function = if function > 0 || has_several { format!("f{function}") } else { String::new() };
    let (address, _) = device.name().split_once('.')?;
    let slots = root.entries("sys/bus/pci/slots");
    let mut own_slots = slots.iter().filter(|slot| slot.text("address") == address);
    Some(match own_slots.find_map(|slot| numbered(slot.name(), "").filter(|number| *number > 0)) {
        Some(number) => format!("en{domain}s{number}{function}{port}"),
        None => format!("en{domain}p{bus}s{slot}{function}{port}"),
    })
}
