//! Chooses the disks to erase, and the disk for an image. Any doubt is an error, and so changes nothing.

use std::fmt;

use crate::proto::{Disk, Transport};
use crate::resources::disk_names::{self, ERASE_DISKS, PROTECT_DISKS};
use crate::resources::host::RootDeviceHints;
use crate::resources::meta::ObjectMeta;
use crate::resources::text::{byte_size, quoted};

const GIB: u64 = 1 << 30;
/// Of a disk that no hint asks for.
const LEAST_SIZE: u64 = 4 * GIB;
/// In one message.
const MAX_LISTED: usize = 32;

/// Whether what a disk has fits what a hint asks for.
type Comparison = fn(&str, &str) -> bool;

pub(super) struct DiskRules<'a> {
    protected: Vec<&'a str>,
    erasable: Vec<&'a str>,
}

pub(super) struct CleaningChoice {
    pub erased: Vec<Disk>,
    /// Each with its reason.
    spared: Vec<String>,
}

impl<'a> DiskRules<'a> {
    pub fn of(host: &'a ObjectMeta) -> Result<Self, String> {
        Ok(Self {
            protected: disk_names::listed(host, PROTECT_DISKS)?,
            erasable: disk_names::listed(host, ERASE_DISKS)?,
        })
    }

    pub fn for_cleaning(&self, disks: &[Disk]) -> Result<CleaningChoice, String> {
        let protected = self.protected_among(disks)?;
        let mut choice = CleaningChoice { erased: Vec::new(), spared: Vec::new() };
        for disk in disks {
            match if protected.contains(&disk) { Some("protected") } else { self.remoteness(disk) } {
                Some(why) => choice.spared.push(format!("{}: {why}", describe(disk))),
                None => choice.erased.push(disk.clone()),
            }
        }
        Ok(choice)
    }

    /// A remote disk is chosen only by hints that `are_explicit`, since a profile's `/dev/sda` may be a shared one, and
    /// that say more than a size and a kind. Even then a local disk that fits comes first.
    pub fn for_image<'d>(
        &self,
        disks: &'d [Disk],
        hints: &RootDeviceHints,
        are_explicit: bool,
    ) -> Result<&'d Disk, String> {
        let protected = self.protected_among(disks)?;
        let has_hints = *hints != RootDeviceHints::default();
        let names = RootDeviceHints { min_size_gigabytes: None, rotational: None, ..hints.clone() };
        let may_be_remote = are_explicit && names != RootDeviceHints::default();
        let objection = |disk: &Disk| {
            let mut reasons = failed_hints(disk, hints);
            if !has_hints && disk.size_bytes < LEAST_SIZE {
                reasons.push(format!("it has only {}", byte_size(disk.size_bytes)));
            }
            reasons.extend(self.remoteness(disk).filter(|_| !may_be_remote).map(|why| format!("it is {why}")));
            (!reasons.is_empty()).then(|| reasons.join(" and "))
        };
        let fitting = disks.iter().filter(|disk| objection(disk).is_none());
        let chosen = match has_hints {
            true => fitting.min_by_key(|disk| self.remoteness(disk).is_some()),
            false => fitting.min_by_key(|disk| (disk.size_bytes, &disk.name)),
        };
        match chosen {
            Some(disk) if protected.contains(&disk) => Err(format!(
                "the root device hints choose {}, which annotation {PROTECT_DISKS} protects, so nothing is written; \
                 change spec.rootDeviceHints or the annotation",
                describe(disk)
            )),
            Some(disk) => Ok(disk),
            None => {
                let wanted = match (are_explicit, has_hints) {
                    (true, _) => "spec.rootDeviceHints; correct them",
                    (false, true) => "the hardware profile's hints; set spec.rootDeviceHints",
                    (false, false) => "the rule of a local disk with 4 GiB; set spec.rootDeviceHints",
                };
                let reasons = disks.iter().map(|it| format!("{}: {}", describe(it), objection(it).unwrap_or_default()));
                Err(format!("no disk matches {wanted}. The agent found: {}", list(reasons)))
            }
        }
    }

    /// `chosen` is as [`describe`] gave it.
    pub fn protects(&self, disks: &[Disk], chosen: &str) -> bool {
        self.protected_among(disks).is_ok_and(|protected| protected.iter().any(|disk| describe(disk) == chosen))
    }

    /// With the other paths to the same disks.
    fn protected_among<'d>(&self, disks: &'d [Disk]) -> Result<Vec<&'d Disk>, String> {
        if let Some(name) = self.protected.iter().find(|name| !disks.iter().any(|disk| is_called(disk, name))) {
            return Err(format!(
                "annotation {PROTECT_DISKS} names {}, which is no disk's serial number, WWN or path, so no disk is \
                 changed; correct it. The agent found: {}",
                quoted(name),
                list(disks.iter().map(describe))
            ));
        }
        let named: Vec<_> = disks.iter().filter(|disk| self.protected.iter().any(|it| is_called(disk, it))).collect();
        Ok(disks.iter().filter(|disk| named.iter().any(|other| is_same(disk, other))).collect())
    }

    /// `None` for a local disk, and for one that is named as if it were.
    fn remoteness(&self, disk: &Disk) -> Option<&'static str> {
        match disk.transport() {
            Transport::Local | Transport::Nvme | Transport::Usb => None,
            _ if self.erasable.iter().any(|name| is_called(disk, name)) => None,
            Transport::FibreChannel => Some("reached over Fibre Channel"),
            Transport::Iscsi => Some("reached over iSCSI"),
            Transport::NvmeOverFabrics => Some("reached over NVMe over Fabrics"),
            Transport::Unspecified => Some("not known to be local"),
        }
    }
}

impl fmt::Display for CleaningChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. Spared: {}", list(self.erased.iter().map(describe)), list(self.spared.iter().cloned()))
    }
}

pub(super) fn describe(disk: &Disk) -> String {
    let known = |text: &str| if text.is_empty() { "unknown".to_owned() } else { format!("{:.100}", quoted(text)) };
    let (serial, path, size) = (known(&disk.serial_number), known(&disk.by_path), byte_size(disk.size_bytes));
    format!("{} (serial {serial}, path {path}, {size})", known(&disk.name))
}

fn list(items: impl ExactSizeIterator<Item = String>) -> String {
    let count = items.len();
    let shown = items.take(MAX_LISTED).collect::<Vec<_>>().join("; ");
    match count {
        0 => "none".to_owned(),
        1..=MAX_LISTED => shown,
        _ => format!("{shown}; and {} more", count - MAX_LISTED),
    }
}

fn is_called(disk: &Disk, name: &str) -> bool {
    [&disk.serial_number, &disk.wwn, &disk.wwn_with_extension].iter().any(|it| it.eq_ignore_ascii_case(name))
        || is_path(&disk.by_path, name)
}

/// udev also keeps older links, `…-ata-1` for `…-ata-1.0` and `virtio-pci-…` for `pci-…`, which Ironic may have shown.
fn is_path(found: &str, wanted: &str) -> bool {
    let older_ata = found.strip_suffix(".0").filter(|_| found.contains("-ata-"));
    let wanted = wanted.replace("/virtio-pci-", "/pci-");
    [Some(found), older_ata].into_iter().flatten().any(|path| path.eq_ignore_ascii_case(&wanted))
}

/// A RAID controller gives all of its volumes one WWN, and tells them apart by the extension.
fn is_same(one: &Disk, other: &Disk) -> bool {
    let whole_wwn = |disk: &Disk| format!("{}{}", disk.wwn, disk.wwn_vendor_extension);
    one == other
        || match (one.wwn.is_empty() || other.wwn.is_empty(), one.serial_number.is_empty()) {
            (false, _) => whole_wwn(one) == whole_wwn(other),
            (true, false) => one.serial_number == other.serial_number,
            (true, true) => false,
        }
}

fn failed_hints(disk: &Disk, hints: &RootDeviceHints) -> Vec<String> {
    let whole = |found: &str, wanted: &str| found.eq_ignore_ascii_case(wanted);
    let part = |found: &str, wanted: &str| found.to_lowercase().contains(&wanted.to_lowercase());
    let path = if hints.device_name.starts_with("/dev/disk/") { &disk.by_path } else { &disk.name };
    let texts: [(_, &str, &str, Comparison); 8] = [
        ("deviceName", &hints.device_name, path, is_path),
        ("hctl", &hints.hctl, &disk.hctl, whole),
        ("serialNumber", &hints.serial_number, &disk.serial_number, whole),
        ("wwn", &hints.wwn, &disk.wwn, whole),
        ("wwnVendorExtension", &hints.wwn_vendor_extension, &disk.wwn_vendor_extension, whole),
        ("wwnWithExtension", &hints.wwn_with_extension, &disk.wwn_with_extension, whole),
        ("model", &hints.model, &disk.model, part),
        ("vendor", &hints.vendor, &disk.vendor, part),
    ];
    let failed = texts.into_iter().filter(|(_, wanted, found, fits)| !wanted.is_empty() && !fits(found, wanted.trim()));
    let failed = failed.map(|(hint, wanted, found, _)| {
        format!("its {hint} is \"{:.100}\", not \"{:.100}\"", quoted(found), quoted(wanted))
    });
    let mut reasons: Vec<_> = failed.collect();
    if let Some(least) = hints.min_size_gigabytes.filter(|least| ((disk.size_bytes / GIB) as i64) < *least) {
        reasons.push(format!("it has less than {least} GiB"));
    }
    if hints.rotational.is_some_and(|wanted| wanted != disk.rotational) {
        reasons.push(if disk.rotational { "it is rotational" } else { "it is not rotational" }.to_owned());
    }
    reasons
}
