//! Which disks are erased, and which one is written.

use super::ramdisk::disk;
use crate::lifecycle::disks::DiskRules;
use crate::lifecycle::inventory::hardware_details;
use crate::proto::{Disk, Inventory, Nic, Transport};
use crate::resources::disk_names::{ERASE_DISKS, PROTECT_DISKS};
use crate::resources::host::RootDeviceHints;
use crate::resources::meta::ObjectMeta;

fn disks() -> Vec<Disk> {
    let volume = |name, serial, size, extension: &str| Disk {
        wwn: "0x6d09".to_owned(),
        wwn_vendor_extension: extension.to_owned(),
        wwn_with_extension: format!("0x6d09{}", &extension[2..]),
        ..disk(name, serial, size, Transport::Local)
    };
    vec![
        disk("sda", "lun", 5, Transport::Iscsi),
        Disk { rotational: true, vendor: "DELL".into(), hctl: "0:2:0:0".into(), ..volume("sdb", "big", 900, "0x01") },
        Disk { model: "PERC H740P".into(), ..volume("sdc", "small", 8, "0x02") },
        disk("sdd", "stick", 2, Transport::Usb),
        disk("sde", "lun", 5, Transport::Iscsi),
        disk("sdf", "odd", 5, Transport::Unspecified),
    ]
}

fn annotated(pairs: &[(&str, &str)]) -> ObjectMeta {
    ObjectMeta { annotations: pairs.iter().map(|(k, v)| ((*k).into(), (*v).into())).collect(), ..Default::default() }
}

fn erased(pairs: &[(&str, &str)]) -> Result<String, String> {
    let choice = DiskRules::of(&annotated(pairs))?.for_cleaning(&disks())?;
    Ok(choice.erased.iter().map(|disk| &disk.name[5..]).collect::<Vec<_>>().join(" "))
}

fn chosen(hints: &str, are_explicit: bool) -> Result<String, String> {
    let hints = serde_json::from_str(hints).unwrap();
    Ok(DiskRules::of(&annotated(&[]))?.for_image(&disks(), &hints, are_explicit)?.name.clone())
}

#[test]
fn only_local_and_named_disks_are_erased_and_protection_wins() {
    assert_eq!(erased(&[]).unwrap(), "sdb sdc sdd");
    assert_eq!(erased(&[(ERASE_DISKS, "LUN")]).unwrap(), "sda sdb sdc sdd sde");
    assert_eq!(erased(&[(PROTECT_DISKS, "0x6d0902")]).unwrap(), "sdb sdd");
    assert_eq!(erased(&[(PROTECT_DISKS, "0x6d09, stick")]).unwrap(), "");
    // The other path to the same disk is spared too.
    assert_eq!(erased(&[(ERASE_DISKS, "lun"), (PROTECT_DISKS, "/dev/disk/by-path/pci-sda")]).unwrap(), "sdb sdc sdd");
    assert!(erased(&[(PROTECT_DISKS, "big,smal")]).unwrap_err().contains("names smal, which is no disk's"));
}

#[test]
fn each_hint_chooses_its_disk() {
    for (hints, name) in [
        (r#"{"deviceName": "/dev/sdd"}"#, "sdd"),
        (r#"{"deviceName": "/dev/disk/by-path/pci-sdc"}"#, "sdc"),
        (r#"{"hctl": "0:2:0:0"}"#, "sdb"),
        (r#"{"serialNumber": "lun"}"#, "sda"),
        (r#"{"model": "H740"}"#, "sdc"),
        (r#"{"vendor": "Dell"}"#, "sdb"),
        (r#"{"wwn": "0x6d09", "rotational": false}"#, "sdc"),
        (r#"{"wwnVendorExtension": "0x02"}"#, "sdc"),
        (r#"{"wwnWithExtension": "0x6d0902"}"#, "sdc"),
        (r#"{"minSizeGigabytes": 900}"#, "sdb"),
    ] {
        assert_eq!(chosen(hints, true), Ok(format!("/dev/{name}")), "{hints}");
    }
}

#[test]
fn without_hints_of_its_own_a_host_gets_no_remote_or_tiny_disk() {
    assert_eq!(chosen("{}", false).unwrap(), "/dev/sdc");
    assert!(chosen(r#"{"deviceName": "/dev/sda"}"#, false).unwrap_err().contains("5 GiB): it is reached over iSCSI"));
}

#[test]
fn a_remote_disk_is_not_chosen_by_size_or_kind_nor_before_a_local_one() {
    assert_eq!(chosen(r#"{"minSizeGigabytes": 4}"#, true).unwrap(), "/dev/sdb");
    assert_eq!(chosen(r#"{"rotational": false}"#, true).unwrap(), "/dev/sdc");
    let host = annotated(&[]);
    let disks = [("sda", Transport::FibreChannel), ("sdb", Transport::Local)]
        .map(|(name, transport)| Disk { vendor: "DELL".into(), ..disk(name, name, 9, transport) });
    let among = |disks: &[Disk], hints: &str| {
        let hints = serde_json::from_str(hints).unwrap();
        DiskRules::of(&host).unwrap().for_image(disks, &hints, true).map(|disk| disk.name.clone())
    };
    assert_eq!(among(&disks, r#"{"vendor": "Dell"}"#).unwrap(), "/dev/sdb");
    assert_eq!(among(&disks[..1], r#"{"vendor": "Dell"}"#).unwrap(), "/dev/sda");
    assert!(among(&disks[..1], r#"{"minSizeGigabytes": 4}"#).unwrap_err().contains("reached over Fibre Channel"));
}

#[test]
fn udevs_older_links_name_the_same_disk() {
    for (found, written, is_same) in [
        ("pci-0000:00:17.0-ata-2.0", "pci-0000:00:17.0-ata-2", true),
        ("pci-0000:00:04.0", "virtio-pci-0000:00:04.0", true),
        ("pci-0000:00:17.0-ata-2.1", "pci-0000:00:17.0-ata-2", false),
        ("pci-0000:00:04.0", "pci-0000:00:04", false),
    ] {
        let [by_path, device_name] = [found, written].map(|path| format!("/dev/disk/by-path/{path}"));
        let disks = [Disk { by_path, ..disk("sda", "only", 9, Transport::Local) }];
        let (plain, protecting) = (annotated(&[]), annotated(&[(PROTECT_DISKS, device_name.as_str())]));
        assert_eq!(DiskRules::of(&protecting).unwrap().for_cleaning(&disks).is_ok(), is_same, "{written}");
        let hints = RootDeviceHints { device_name, ..RootDeviceHints::default() };
        assert_eq!(DiskRules::of(&plain).unwrap().for_image(&disks, &hints, true).is_ok(), is_same, "{written}");
    }
}

#[test]
fn hints_that_match_nothing_give_each_disks_reason() {
    let error = chosen(r#"{"serialNumber": "big", "minSizeGigabytes": 901}"#, true).unwrap_err();
    assert!(error.contains("pci-sdb, 900 GiB): it has less than 901 GiB;"), "{error}");
    assert!(error.contains(r#"its serialNumber is "stick", not "big" and it has less"#), "{error}");
}

#[test]
fn whatever_an_agent_says_fits_in_a_host() {
    let long = "é\n\u{1b}".repeat(5000);
    let nic = Nic { name: long.clone(), mac: long.clone(), addresses: vec!["::1".into(); 99], ..Nic::default() };
    let disk = Disk { name: long.clone(), model: long.clone(), size_bytes: u64::MAX, ..Disk::default() };
    let inventory = Inventory { hostname: long, nics: vec![nic; 200], disks: vec![disk; 300], ..Inventory::default() };
    let details = hardware_details(&inventory, None);
    let text = serde_json::to_string(&details).unwrap();
    assert!(text.len() < 1 << 20 && !text.contains('\\') && details.nics[0].mac.is_empty(), "{}", text.len());
}
