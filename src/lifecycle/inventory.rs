//! Turns the agent's inventory into Metal3's, with every list and text cut to a size that can be stored.

use std::net::IpAddr;

use crate::proto::{self, Inventory, Transport};
use crate::resources::hardware::{Bios, Cpu, Disk, DiskType, Firmware, HardwareDetails, Lldp, Nic, SystemVendor, Vlan};
use crate::resources::mac::Mac;
use crate::resources::text::quoted;

const MAX_DISKS: usize = 256;
const MAX_NICS: usize = 128;
const MAX_ADDRESSES: usize = 4;
const MAX_VLANS: usize = 16;
const MAX_FLAGS: usize = 512;
const MAX_VLAN_ID: u32 = 4094;

pub(super) fn hardware_details(inventory: &Inventory, boot_mac: Option<Mac>) -> HardwareDetails {
    let system = inventory.system.clone().unwrap_or_default();
    let bios =
        Bios { date: text(&system.bios_date), vendor: text(&system.bios_vendor), version: text(&system.bios_version) };
    HardwareDetails {
        cpu: inventory.cpu.as_ref().map(cpu),
        firmware: Some(Firmware { bios: Some(bios) }),
        hostname: quoted(&inventory.hostname),
        nics: inventory.nics.iter().flat_map(|nic| nics(nic, boot_mac)).take(MAX_NICS).collect(),
        ram_mebibytes: number(inventory.memory_mebibytes),
        storage: inventory.disks.iter().take(MAX_DISKS).map(disk).collect(),
        system_vendor: Some(SystemVendor {
            manufacturer: text(&system.manufacturer),
            product_name: text(&system.product_name),
            serial_number: text(&system.serial_number),
        }),
    }
}

fn cpu(cpu: &proto::Cpu) -> Cpu {
    let mut flags: Vec<_> = cpu.flags.iter().take(MAX_FLAGS).map(|flag| text(flag)).collect();
    flags.sort();
    Cpu {
        arch: text(&cpu.architecture),
        clock_megahertz: Some(cpu.megahertz.round()).filter(|speed| speed.is_finite() && *speed > 0.0),
        count: number(cpu.threads.into()),
        flags,
        model: text(&cpu.model),
    }
}

/// One for each address, or one without.
fn nics(nic: &proto::Nic, boot_mac: Option<Mac>) -> Vec<Nic> {
    let (mac, neighbour) = (nic.mac.parse::<Mac>().ok(), nic.neighbour.as_ref());
    let is_vlan = |id: &u32| (1..=MAX_VLAN_ID).contains(id);
    let vlans = neighbour.iter().flat_map(|it| &it.vlan_names).filter(|(id, _)| is_vlan(id)).take(MAX_VLANS);
    let card = Nic {
        ip: String::new(),
        lldp: neighbour.map(|it| Lldp {
            port_id: text(&it.port_id),
            switch_id: text(&it.chassis_id),
            switch_system_name: text(&it.system_name),
        }),
        mac: mac.map(|mac| mac.to_string()).unwrap_or_default(),
        model: text(&nic.model),
        name: text(&nic.name),
        pci_address: text(&nic.pci_address),
        pxe: (mac.is_some() && mac == boot_mac).then_some(true),
        speed_gbps: number((nic.megabits_per_second / 1000).into()),
        vlan_id: neighbour.map(|it| it.untagged_vlan).filter(is_vlan).map(i64::from),
        vlans: vlans.map(|(id, name)| Vlan { id: Some((*id).into()), name: text(name) }).collect(),
    };
    let addresses = nic.addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()).take(MAX_ADDRESSES);
    let entries: Vec<_> = addresses.map(|ip| Nic { ip: ip.to_string(), ..card.clone() }).collect();
    if entries.is_empty() { vec![card] } else { entries }
}

/// As in Metal3, the name is the one that lasts from boot to boot.
fn disk(disk: &proto::Disk) -> Disk {
    let names: Vec<_> =
        [&disk.name, &disk.by_path].into_iter().filter(|it| !it.is_empty()).map(|it| quoted(it)).collect();
    Disk {
        name: names.last().cloned().unwrap_or_default(),
        alternate_names: names,
        hctl: text(&disk.hctl),
        model: text(&disk.model),
        rotational: Some(disk.rotational),
        serial_number: text(&disk.serial_number),
        size_bytes: number(disk.size_bytes),
        r#type: Some(match disk.transport() {
            Transport::Nvme | Transport::NvmeOverFabrics => DiskType::Nvme,
            _ if disk.rotational => DiskType::Hdd,
            _ => DiskType::Ssd,
        }),
        vendor: text(&disk.vendor),
        wwn: text(&disk.wwn),
        wwn_vendor_extension: text(&disk.wwn_vendor_extension),
        wwn_with_extension: text(&disk.wwn_with_extension),
    }
}

/// Inner spaces stay as they are, since hints are copied from here.
fn text(reported: &str) -> String {
    reported.trim().chars().filter(|c| !c.is_control()).take(128).collect()
}

/// The agent gives 0 for what it does not know.
fn number(value: u64) -> Option<i64> {
    i64::try_from(value).ok().filter(|value| *value > 0)
}
