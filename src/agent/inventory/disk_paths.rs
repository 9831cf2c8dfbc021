//! How a disk is attached: its name under `/dev/disk/by-path` as udev gives it, and whether it is local.

use std::path::{Path, PathBuf};

use super::disk_ids;
use crate::proto::Transport;
use crate::sysfs::{Attributes, PciAddress, numbered};

/// Drivers of RAID, SAS and virtual controllers. Any other may lead to storage that other machines share.
const LOCAL_CONTROLLERS: [&str; 18] = [
    "3w-9xxx",
    "3w-sas",
    "aacraid",
    "arcmsr",
    "hpsa",
    "isci",
    "megaraid_sas",
    "mpi3mr",
    "mpt2sas",
    "mpt3sas",
    "mptsas",
    "mptspi",
    "mvsas",
    "pm80xx",
    "smartpqi",
    "sym53c8xx",
    "virtio_scsi",
    "vmw_pvscsi",
];

pub struct Attachment {
    pub by_path: String,
    pub transport: Transport,
    /// Empty unless it is a SCSI device.
    pub hctl: String,
}

/// `block` is the disk's folder, and `device` is where its `device` link leads.
pub fn attachment(block: &Path, device: &Path) -> Attachment {
    let name = block.name();
    if name.starts_with("nvme") {
        return nvme(block, device);
    }
    if let Some(scsi) = Scsi::at(device) {
        let (last, transport) = scsi.attachment();
        let by_path = last.map(|last| by_path(device, Some(last))).unwrap_or_default();
        return Attachment { by_path, transport, hctl: device.name().to_owned() };
    }
    let is_local = ["vd", "xvd", "mmcblk"].iter().any(|prefix| name.starts_with(prefix));
    let transport = if is_local { Transport::Local } else { Transport::Unspecified };
    Attachment { by_path: by_path(device, None), transport, hctl: String::new() }
}

/// Under the kernel's own multipathing, `device` is a subsystem with links to its controllers.
fn nvme(block: &Path, device: &Path) -> Attachment {
    let is_controller = |path: &PathBuf| numbered(path.name(), "nvme").is_some();
    let candidates = device.entries("").into_iter().chain([device.to_owned()]);
    let controllers: Vec<PathBuf> = candidates.filter(is_controller).filter_map(|path| path.resolve("")).collect();
    let transports: Vec<String> = controllers.iter().map(|controller| controller.text("transport")).collect();
    let transport = match transports.iter().find(|transport| *transport != "pcie") {
        None if !controllers.is_empty() => Transport::Nvme,
        Some(other) if !other.is_empty() => Transport::NvmeOverFabrics,
        _ => Transport::Unspecified,
    };
    let controller = controllers.first().filter(|_| transport == Transport::Nvme);
    let by_path = controller.map(|controller| by_path(controller, Some(format!("nvme-{}", block.text("nsid")))));
    Attachment { by_path: by_path.unwrap_or_default(), transport, hctl: String::new() }
}

/// The buses on the way to `device`, and then `last`.
fn by_path(device: &Path, last: Option<String>) -> String {
    let mut parts = Vec::from_iter(last);
    let mut below_is_pci = false;
    for parent in device.ancestors() {
        let is_pci = PciAddress::parse(parent.name()).is_some();
        // Bridges are left out.
        if is_pci && !below_is_pci {
            parts.push(format!("pci-{}", parent.name()));
        } else if parent.join("bInterfaceNumber").exists() {
            parts.extend(parent.name().split_once('-').map(|(_, port)| format!("usb-0:{port}")));
        } else if parent.parent().is_some_and(|bus| bus.ends_with("devices/platform"))
            && !parent.name().starts_with("host")
        {
            parts.push(format!("platform-{}", parent.name()));
        }
        below_is_pci = is_pci;
    }
    parts.reverse();
    match parts.first() {
        Some(first) if ["pci-", "platform-", "ip-"].iter().any(|start| first.starts_with(start)) => {
            format!("/dev/disk/by-path/{}", parts.join("-"))
        }
        _ => String::new(),
    }
}

struct Scsi<'a> {
    device: &'a Path,
    host: &'a Path,
    address: [u64; 4],
}

impl<'a> Scsi<'a> {
    fn at(device: &'a Path) -> Option<Self> {
        let address: Option<Vec<u64>> = device.name().split(':').map(|part| part.parse().ok()).collect();
        let host = device.ancestors().find(|parent| numbered(parent.name(), "host").is_some())?;
        Some(Self { device, host, address: address?.try_into().ok()? })
    }

    fn attachment(&self) -> (Option<String>, Transport) {
        let named = |prefix| self.device.ancestors().find(|parent| parent.name().starts_with(prefix));
        let counted = |prefix| self.host.ancestors().find(|parent| numbered(parent.name(), prefix).is_some());
        let below_host = |parent: &&Path| parent.starts_with(self.host);
        let [_, channel, target, _] = self.address;
        if named("rport-").filter(below_host).is_some() {
            let port = self.device.parent().map(|target| class_text(target, "fc_transport", "port_name"));
            (port.map(|port| format!("fc-{port}-{}", self.lun())), Transport::FibreChannel)
        } else if let Some(session) = named("session").filter(below_host) {
            (self.iscsi(session), Transport::Iscsi)
        } else if counted("usb").is_some() {
            (Some(self.plain()), Transport::Usb)
        } else if let Some(port) = counted("ata") {
            let port = class_text(port, "ata_port", "port_no");
            let path = if channel > 0 { format!("ata-{port}.{channel}.0") } else { format!("ata-{port}.{target}") };
            (Some(path), Transport::Local)
        } else {
            let driver = class_text(self.host, "scsi_host", "proc_name");
            let is_local = LOCAL_CONTROLLERS.contains(&driver.as_str()) && !disk_ids::is_array_volume(self.device);
            let path = named("end_device-").filter(below_host).map_or_else(|| Some(self.plain()), |end| self.sas(end));
            (path, if is_local { Transport::Local } else { Transport::Unspecified })
        }
    }

    /// Hosts are counted from the controller's first, since their numbers depend on the order of loading.
    fn plain(&self) -> String {
        let [host, channel, target, lun] = self.address;
        let first = self.host.entries("..").iter().filter_map(|sibling| numbered(sibling.name(), "host")).min();
        format!("scsi-{}:{channel}:{target}:{lun}", host.saturating_sub(first.unwrap_or(0).into()))
    }

    fn sas(&self, end_device: &Path) -> Option<String> {
        let port = end_device.parent()?;
        let place = if class_text(port, "sas_port", "num_phys") == "1" {
            let phy = class_text(end_device, "sas_device", "phy_identifier");
            match class_text(port.parent()?, "sas_device", "sas_address") {
                no_expander if no_expander.is_empty() => format!("phy{phy}"),
                expander => format!("exp{expander}-phy{phy}"),
            }
        } else {
            class_text(end_device, "sas_device", "sas_address")
        };
        Some(format!("sas-{place}-{}", self.lun()))
    }

    fn iscsi(&self, session: &Path) -> Option<String> {
        let connection = session.entries("").into_iter().find(|entry| entry.name().starts_with("connection"))?;
        let [address, port] =
            ["persistent_address", "persistent_port"].map(|name| class_text(&connection, "iscsi_connection", name));
        let target = class_text(session, "iscsi_session", "targetname");
        Some(format!("ip-{address}:{port}-iscsi-{target}-{}", self.lun()))
    }

    fn lun(&self) -> String {
        match self.address[3] {
            lun @ ..256 => format!("lun-{lun}"),
            lun => format!("lun-0x{:04x}{:04x}00000000", lun & 0xffff, (lun >> 16) & 0xffff),
        }
    }
}

/// A class keeps its attributes for `host3` in `host3/CLASS/host3/`.
fn class_text(device: &Path, class: &str, attribute: &str) -> String {
    device.join(class).join(device.name()).text(attribute)
}
