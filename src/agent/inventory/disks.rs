//! The disks that can be written.

use std::path::Path;

use super::disk_ids::{self, Wwn};
use super::disk_paths::{Attachment, attachment};
use crate::proto::{Disk, Transport};
use crate::sysfs::Attributes;

/// sysfs counts in these, whatever the disk's own sectors are.
const SIZE_UNIT: u64 = 512;
const NOT_DISKS: [&str; 3] = ["sr", "fd", "pmem"];
/// In the vendor or model of the USB drives that BMCs make up, in lower case.
const VIRTUAL_MEDIA: [&str; 8] =
    ["virtual", "idrac", "ilo ", "-mapped", "file-stor gadget", "file-cd gadget", "openbmc", "lcdrive"];

/// A disk with several paths is listed once.
pub fn disks(root: &Path) -> Vec<Disk> {
    let mut blocks = root.entries("sys/block");
    // An array's standby paths refuse to read and write.
    blocks.sort_by_key(|block| matches!(&*block.text("device/access_state"), "standby" | "unavailable" | "offline"));
    let mut disks: Vec<Disk> = Vec::new();
    for disk in blocks.iter().filter_map(|block| read(block)) {
        match disks.iter_mut().find(|known| is_same_unit(known, &disk)) {
            // A disk with two paths is in an enclosure, which may be cabled to other machines too.
            Some(known) if known.transport() == Transport::Local => known.set_transport(Transport::Unspecified),
            Some(_) => {}
            None => disks.push(disk),
        }
    }
    disks
}

/// USB adapters and cheap NVMe disks share made-up names, and the kernel joins NVMe paths by itself.
fn is_same_unit(one: &Disk, other: &Disk) -> bool {
    !one.wwn.is_empty()
        && !matches!(one.transport(), Transport::Usb | Transport::Nvme)
        && (&one.wwn_with_extension, &one.serial_number, one.size_bytes)
            == (&other.wwn_with_extension, &other.serial_number, other.size_bytes)
}

fn read(block: &Path) -> Option<Disk> {
    let name = block.name();
    // Loop, RAM, RAID and mapped devices have none.
    let device = block.resolve("device")?;
    let size_bytes = block.number::<u64>("size").filter(|size| *size > 0)?.checked_mul(SIZE_UNIT)?;
    let is_card_boot_area = name.starts_with("mmcblk") && name.contains("boot");
    if NOT_DISKS.iter().any(|prefix| name.starts_with(prefix))
        || is_card_boot_area
        || ["ro", "hidden"].iter().any(|flag| block.number(flag) == Some(1))
    {
        return None;
    }
    let Attachment { by_path, transport, hctl } = attachment(block, &device);
    let vendor = device.text("vendor");
    let model = first_known([disk_ids::ata_model(&device), Some(device.text("model")), Some(device.text("name"))]);
    let label = format!("{vendor} {model}").to_lowercase();
    if transport == Transport::Usb && VIRTUAL_MEDIA.iter().any(|sign| label.contains(sign)) {
        return None;
    }
    let usb_device = device.ancestors().find(|parent| parent.join("idVendor").exists());
    let serial_number = first_known([
        disk_ids::serial_number(&device),
        Some(block.text("serial")),
        Some(device.text("serial")),
        usb_device.map(|usb_device| usb_device.text("serial")),
    ]);
    let wwn = disk_ids::wwn(&device).unwrap_or_else(|| {
        let of_namespace = block.text("wwid");
        Wwn { short: of_namespace.clone(), with_extension: of_namespace, ..Wwn::default() }
    });
    Some(Disk {
        name: format!("/dev/{}", name.replace('!', "/")),
        by_path,
        size_bytes,
        logical_sector_bytes: block.number("queue/logical_block_size").unwrap_or(SIZE_UNIT as u32),
        rotational: block.number("queue/rotational") == Some(1),
        vendor,
        model,
        serial_number,
        hctl,
        wwn: wwn.short,
        wwn_vendor_extension: wwn.vendor_extension,
        wwn_with_extension: wwn.with_extension,
        transport: transport.into(),
    })
}

fn first_known(candidates: impl IntoIterator<Item = Option<String>>) -> String {
    candidates.into_iter().flatten().find(|text| !text.is_empty()).unwrap_or_default()
}
