//! A made-up machine in a folder, as `metald-agent lab --root` reads it. Its disks are sparse files.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// Every method panics if the folder cannot be written.
pub struct Sysfs {
    root: PathBuf,
    devices: u32,
}

/// How a SCSI disk is attached.
#[derive(Clone, Copy)]
pub enum Bus {
    Raid,
    FibreChannel,
    Iscsi,
}

impl Sysfs {
    /// Two threads and 4 GiB of memory, started by BIOS, with no card or disk yet.
    pub fn new(root: &Path, uuid: &str, serial_number: &str) -> Self {
        let tree = Self { root: root.to_owned(), devices: 0 };
        let thread = "processor\t: 0\nmodel name\t: Simulated CPU\ncpu MHz\t\t: 2400.000\nflags\t\t: sse2 fpu vmx\n\n";
        tree.files("proc", &[("cpuinfo", &thread.repeat(2)), ("meminfo", "MemTotal:  4194304 kB")]);
        tree.files("proc/sys/kernel", &[("hostname", "simulated")]);
        let system = [("sys_vendor", "metald"), ("product_name", "Simulated"), ("bios_vendor", "metald")];
        tree.files("sys/class/dmi/id", &system);
        tree.files("sys/class/dmi/id", &[("bios_version", "1.0"), ("bios_date", "01/02/2026")]);
        tree.files("sys/class/dmi/id", &[("product_uuid", uuid), ("product_serial", serial_number)]);
        tree
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the folder of its variables.
    pub fn uefi(&self) -> PathBuf {
        self.files("sys/firmware/efi/efivars", &[]);
        self.root.join("sys/firmware/efi/efivars")
    }

    /// A 10 Gb/s card. The first device of a tree is in PCI slot 1, so such a card is `enp0s1`, and so on.
    pub fn nic(&mut self, mac: &str) {
        let device = self.next_pci_device();
        self.files(&device, &[("vendor", "0x8086"), ("device", "0x1572")]);
        self.nic_at(&device, &format!("eth{}", self.devices), mac);
    }

    pub fn nic_at(&self, device: &str, name: &str, mac: &str) {
        let folder = format!("{device}/net/{name}");
        self.files(&folder, &[("type", "1"), ("address", mac), ("speed", "10000"), ("carrier", "1")]);
        self.link(&format!("{folder}/device"), device);
        self.link(&format!("sys/class/net/{name}"), &folder);
    }

    /// A SCSI disk such as `sda`, on a controller of its own. Returns its file.
    pub fn disk(&mut self, name: &str, bytes: u64, serial_number: &str, bus: Bus) -> PathBuf {
        let (controller, number) = (self.next_pci_device(), self.devices);
        let host = format!("{controller}/host{number}");
        let (driver, between) = match bus {
            Bus::Raid => ("megaraid_sas", String::new()),
            Bus::FibreChannel => ("lpfc", format!("/rport-{number}:0-0")),
            Bus::Iscsi => ("be2iscsi", format!("/session{number}")),
        };
        self.files(&format!("{host}/scsi_host/host{number}"), &[("proc_name", driver)]);
        let device = format!("{host}{between}/target{number}:0:0/{number}:0:0:0");
        self.files(&device, &[("vendor", "METALD  "), ("model", "Simulated disk  ")]);
        self.page(&device, 0x80, serial_number.as_bytes());
        self.disk_at(&device, name, bytes)
    }

    pub fn disk_at(&self, device: &str, name: &str, bytes: u64) -> PathBuf {
        let folder = format!("{device}/block/{name}");
        self.files(&folder, &[("size", &(bytes / 512).to_string()), ("ro", "0")]);
        self.files(&format!("{folder}/queue"), &[("logical_block_size", "512"), ("rotational", "0")]);
        self.link(&format!("{folder}/device"), device);
        self.link(&format!("sys/block/{name}"), &folder);
        self.files("dev", &[]);
        let path = self.root.join("dev").join(name);
        File::create(&path).and_then(|file| file.set_len(bytes)).expect("making a disk");
        path
    }

    /// A page of a SCSI device's vital product data.
    pub fn page(&self, device: &str, code: u8, content: &[u8]) {
        let page = [&[0, code][..], &(content.len() as u16).to_be_bytes(), content].concat();
        self.file(&format!("{device}/vpd_pg{code:x}"), &page);
    }

    pub fn files(&self, folder: &str, attributes: &[(&str, &str)]) {
        fs::create_dir_all(self.root.join(folder)).expect("making a folder");
        for (name, value) in attributes {
            fs::write(self.root.join(folder).join(name), format!("{value}\n")).expect("writing a file");
        }
    }

    pub fn file(&self, path: &str, content: &[u8]) {
        self.files(parent(path), &[]);
        fs::write(self.root.join(path), content).expect("writing a file");
    }

    pub fn link(&self, path: &str, target: &str) {
        self.files(parent(path), &[]);
        symlink(self.root.join(target), self.root.join(path)).expect("making a link");
    }

    fn next_pci_device(&mut self) -> String {
        self.devices += 1;
        format!("sys/devices/pci0000:00/0000:00:{:02x}.0", self.devices)
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}
