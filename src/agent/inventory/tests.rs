use tempfile::TempDir;

use super::*;
use crate::machine::Machine;
use crate::proto::Transport;
use crate::simulated::{Bus, Sysfs};

const PCI: &str = "sys/devices/pci0000:00";
const GIB: u64 = 1 << 30;

fn machine() -> (TempDir, Sysfs) {
    let folder = tempfile::tempdir().unwrap();
    let tree = Sysfs::new(folder.path(), "4C4C4544-0042-3510-8052-B4C04F4E3532", "4B5RN52");
    (folder, tree)
}

/// Attributes of a class, which sysfs keeps in `DEVICE/CLASS/NAME`.
fn class(tree: &Sysfs, device: &str, class: &str, attributes: &[(&str, &str)]) {
    tree.files(&format!("{PCI}/{device}/{class}/{}", device.rsplit('/').next().unwrap()), attributes);
}

fn name_unit(tree: &Sysfs, device: &str, wwn: &str) {
    let (port, unit) = ([0x61, 0x93, 0, 8, 0x60, 1, 1, 1, 1, 1, 1, 1], hex::decode(wwn).unwrap());
    tree.page(device, 0x83, &[&port[..], &[1, 3, 0, unit.len() as u8], &unit].concat());
}

#[test]
fn the_system_is_read_from_dmi_and_procfs() {
    let (_folder, tree) = machine();
    let usable = read(tree.root(), &NetworkFacts::default());
    let cpu = usable.cpu.unwrap();
    assert_eq!(
        (&*cpu.model, cpu.threads, cpu.megahertz, &*cpu.flags.join(" ")),
        ("Simulated CPU", 2, 2400.0, "fpu sse2 vmx")
    );
    assert_eq!((usable.memory_mebibytes, usable.uefi, &*usable.hostname), (4096, false, "simulated"));
    assert_eq!(identity(tree.root()).uuid, "4c4c4544-0042-3510-8052-b4c04f4e3532");

    // 16 GiB, an empty slot, 64 GiB in the extended field, and a flash chip.
    for (index, (size, form)) in [(16384_u16, 0x1a), (0, 2), (0x7fff, 0x1a), (16, 9)].into_iter().enumerate() {
        let mut raw = [0; 0x28];
        raw[0x0c..0x0e].copy_from_slice(&size.to_le_bytes());
        (raw[0x12], raw[0x1e]) = (form, 1);
        tree.file(&format!("sys/firmware/dmi/entries/17-{index}/raw"), &raw);
    }
    tree.files("sys/devices/system/cpu/cpu0/cpufreq", &[("cpuinfo_max_freq", "3900000")]);
    tree.uefi();
    let fitted = read(tree.root(), &NetworkFacts::default());
    assert_eq!((fitted.memory_mebibytes, fitted.cpu.unwrap().megahertz, fitted.uefi), (80 * 1024, 3900.0, true));
}

#[test]
fn cards_get_udevs_names() {
    let (_folder, tree) = machine();
    let cases = [
        ("0000:00:03.0/virtio0", "ens3"),
        ("0000:00:19.0", "eno1"),
        ("0000:00:1a.0", "eth2"),
        ("0000:00:02.0/0000:3b:00.0", "enp59s0f0np0"),
        ("0000:00:02.0/0000:3b:00.1", "enp59s0f1"),
        ("0001:02:00.0", "enP1p2s0d1"),
        ("0000:00:14.0/usb1/1-2/1-2:1.0", "enx525400000006"),
    ];
    for (index, (device, _)) in cases.iter().enumerate() {
        tree.nic_at(&format!("{PCI}/{device}"), &format!("eth{index}"), &format!("52:54:00:00:00:0{index}"));
    }
    tree.files("sys/bus/pci/slots/3", &[("address", "0000:00:03")]);
    tree.files(&format!("{PCI}/0000:00:19.0"), &[("acpi_index", "1")]);
    tree.files(&format!("{PCI}/0000:00:1a.0"), &[("index", "1")]);
    tree.file(&format!("{PCI}/0000:00:02.0/0000:3b:00.0/config"), &[0x80; 64]);
    tree.files("sys/class/net/eth3", &[("phys_port_name", "p0")]);
    tree.files("sys/class/net/eth5", &[("dev_port", "1"), ("speed", "-1")]);
    tree.files("sys/class/net/lo", &[("type", "772")]);
    let nics = read(tree.root(), &NetworkFacts::default()).nics;
    assert_eq!(nics.iter().map(|nic| &*nic.name).collect::<Vec<_>>(), cases.map(|(_, name)| name));
    assert_eq!(
        (&*nics[0].pci_address, nics[0].megabits_per_second, nics[5].megabits_per_second),
        ("0000:00:03.0", 10000, 0)
    );
}

#[test]
fn a_bonded_card_keeps_its_own_mac_and_has_the_addresses_above_it() {
    let (_folder, mut tree) = machine();
    tree.nic("52:54:00:00:00:01");
    tree.files("sys/class/net/eth1/bonding_slave", &[("perm_hwaddr", "52:54:00:00:00:02")]);
    tree.files("sys/class/net/eth1/upper_bond", &[]);
    tree.files("sys/class/net/bond", &[("type", "1"), ("upper_vlan", "")]);
    let addresses = [("bond", "2001:db8::1"), ("vlan", "192.0.2.1"), ("other", "192.0.2.2")];
    let addresses = addresses.map(|(link, address)| (link.to_owned(), vec![address.parse().unwrap()])).into();
    let [nic] = &read(tree.root(), &NetworkFacts { addresses, ..NetworkFacts::default() }).nics[..] else { panic!() };
    assert_eq!((&*nic.mac, &*nic.addresses.join(" ")), ("52:54:00:00:00:02", "192.0.2.1 2001:db8::1"));
}

#[test]
fn disks_get_udevs_paths_and_are_local_only_if_that_is_known() {
    use Transport::*;
    let (_folder, tree) = machine();
    let expander = "0000:00:05.0/host5/port-5:0/expander-5:0";
    let end_device = format!("{expander}/port-5:0:1/end_device-5:0:1");
    let cases = [
        ("sda", "0000:00:17.0/ata3/host2/target2:0:0/2:0:0:0", "pci-0000:00:17.0-ata-2.0", Local),
        ("sdb", "0000:00:01.0/0000:18:00.0/host4/target4:2:1/4:2:1:0", "pci-0000:18:00.0-scsi-0:2:1:0", Local),
        ("sdc", &format!("{end_device}/target5:0:1/5:0:1:0"), "pci-0000:00:05.0-sas-exp0x500a-phy7-lun-0", Local),
        (
            "sdd",
            "0000:00:06.0/host6/rport-6:0-2/target6:0:0/6:0:0:257",
            "pci-0000:00:06.0-fc-0x2001-lun-0x0101000000000000",
            FibreChannel,
        ),
        (
            "sde",
            "0000:00:07.0/host7/session1/target7:0:0/7:0:0:1",
            "pci-0000:00:07.0-ip-192.0.2.1:3260-iscsi-iqn.a-lun-1",
            Iscsi,
        ),
        (
            "sdf",
            "0000:00:14.0/usb2/2-3/2-3:1.0/host8/target8:0:0/8:0:0:0",
            "pci-0000:00:14.0-usb-0:3:1.0-scsi-0:0:0:0",
            Usb,
        ),
        ("sdg", "0000:00:09.0/host9/target9:0:0/9:0:0:0", "pci-0000:00:09.0-scsi-0:0:0:0", Unspecified),
        ("sdh", "0000:00:01.0/0000:18:00.0/host4/target4:2:2/4:2:2:0", "pci-0000:18:00.0-scsi-0:2:2:0", Unspecified),
        ("vda", "0000:00:04.0/virtio1", "pci-0000:00:04.0", Local),
        (
            "nvme0n1",
            "0000:00:0e.0/pci10000:e0/10000:e1:00.0/nvme/nvme0",
            "pci-0000:00:0e.0-pci-10000:e1:00.0-nvme-1",
            Nvme,
        ),
    ];
    cases.iter().for_each(|(name, device, ..)| drop(tree.disk_at(&format!("{PCI}/{device}"), name, GIB)));
    class(&tree, "0000:00:17.0/ata3", "ata_port", &[("port_no", "2")]);
    class(&tree, "0000:00:01.0/0000:18:00.0/host4", "scsi_host", &[("proc_name", "megaraid_sas")]);
    class(&tree, "0000:00:05.0/host5", "scsi_host", &[("proc_name", "mpt3sas")]);
    class(&tree, expander, "sas_device", &[("sas_address", "0x500a")]);
    class(&tree, &format!("{expander}/port-5:0:1"), "sas_port", &[("num_phys", "1")]);
    class(&tree, &end_device, "sas_device", &[("phy_identifier", "7")]);
    class(&tree, "0000:00:06.0/host6/rport-6:0-2/target6:0:0", "fc_transport", &[("port_name", "0x2001")]);
    class(&tree, "0000:00:07.0/host7/session1", "iscsi_session", &[("targetname", "iqn.a")]);
    let portal = [("persistent_address", "192.0.2.1"), ("persistent_port", "3260")];
    class(&tree, "0000:00:07.0/host7/session1/connection1:0", "iscsi_connection", &portal);
    tree.files(&format!("{PCI}/0000:00:14.0/usb2/2-3/2-3:1.0"), &[("bInterfaceNumber", "00")]);
    class(&tree, "0000:00:09.0/host9", "scsi_host", &[("proc_name", "ib_srp")]);
    tree.file("sys/block/sdh/device/inquiry", &[0, 0, 6, 2, 31, 0x10]);
    tree.files("sys/block/nvme0n1", &[("nsid", "1"), ("device/transport", "pcie")]);
    let found: Vec<_> = disks(tree.root()).iter().map(|disk| (disk.by_path.clone(), disk.transport())).collect();
    assert_eq!(found, cases.map(|(.., path, transport)| (format!("/dev/disk/by-path/{path}"), transport)));
}

#[test]
fn an_nvme_subsystem_is_local_only_if_all_its_controllers_are() {
    let (_folder, tree) = machine();
    let subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys0";
    tree.disk_at(subsystem, "nvme0n1", GIB);
    tree.files(subsystem, &[("serial", "S4EV  "), ("block/nvme0n1/wwid", "eui.0025"), ("block/nvme0n1/nsid", "1")]);
    let only = || disks(tree.root()).remove(0);
    assert_eq!(
        (only().transport(), &*only().serial_number, &*only().wwn),
        (Transport::Unspecified, "S4EV", "eui.0025")
    );
    for (index, (transport, expected)) in
        [("pcie", Transport::Nvme), ("tcp", Transport::NvmeOverFabrics)].iter().enumerate()
    {
        let controller = format!("{PCI}/0000:00:05.0/nvme/nvme{index}");
        tree.files(&controller, &[("transport", transport)]);
        tree.link(&format!("{subsystem}/nvme{index}"), &controller);
        assert_eq!(only().transport(), *expected);
    }
}

#[test]
fn a_disk_with_several_paths_is_listed_once_by_one_that_works() {
    let (_folder, mut tree) = machine();
    for (name, wwn) in [
        ("sda", "600a098038303053453f463045727a4f"),
        ("sdb", "600a098038303053453f463045727a4f"),
        ("sdc", "5000c500a1b2c3d4"),
    ] {
        tree.disk(name, GIB, "  80P0SE\0", Bus::Raid);
        name_unit(&tree, &format!("sys/block/{name}/device"), wwn);
    }
    tree.files("sys/block/sda/device", &[("access_state", "standby")]);
    let [shared, own] = &disks(tree.root())[..] else { panic!() };
    assert_eq!(
        (&*shared.name, &*shared.serial_number, shared.transport()),
        ("/dev/sdb", "80P0SE", Transport::Unspecified)
    );
    assert_eq!((&*shared.wwn, &*shared.wwn_vendor_extension), ("0x600a098038303053", "0x453f463045727a4f"));
    assert_eq!(
        (&*own.wwn_with_extension, &*own.hctl, own.transport()),
        ("0x5000c500a1b2c3d4", "3:0:0:0", Transport::Local)
    );
}

#[test]
fn virtual_media_and_what_cannot_be_written_are_left_out() {
    let (_folder, mut tree) = machine();
    for (name, bytes) in [("sda", GIB), ("sr0", GIB), ("sdb", 0), ("sdc", GIB), ("nvme0c0n1", GIB)] {
        tree.disk(name, bytes, name, Bus::Raid);
    }
    tree.disk_at(&format!("{PCI}/0000:00:14.0/usb1/1-1/1-1:1.0/host9/target9:0:0/9:0:0:0"), "sdd", GIB);
    let attributes = [("sda/device/model", "VIRTUAL DISK"), ("sdd/device/model", "Virtual HDisk0"), ("sdc/ro", "1")];
    tree.files("sys/block", &attributes);
    tree.files("sys/block", &[("nvme0c0n1/hidden", "1")]);
    tree.files("sys/block/loop0", &[("size", "2048")]);
    assert_eq!(disks(tree.root()).iter().map(|disk| &*disk.name).collect::<Vec<_>>(), ["/dev/sda"]);
}

#[test]
fn a_disk_is_opened_only_while_it_is_the_same_and_in_the_lab_only_if_it_is_a_file() {
    let (_folder, mut tree) = machine();
    let file = tree.disk("sda", GIB, "ONE", Bus::Raid).canonicalize().unwrap();
    let (machine, meant) = (Machine::made_up(tree.root()).unwrap(), disks(tree.root()).remove(0));
    let refusal = || machine.locate(&meant).unwrap_err().to_string();
    assert_eq!(machine.locate(&meant).unwrap(), file);
    std::fs::remove_file(&file).unwrap();
    std::os::unix::fs::symlink("/dev/null", &file).unwrap();
    assert!(refusal().contains("must be a regular file"), "{}", refusal());
    tree.page("sys/block/sda/device", 0x80, b"TWO");
    assert!(refusal().ends_with(r#"its serial number is "TWO", and was "ONE""#), "{}", refusal());
    tree.files("sys/block/sda", &[("size", "0")]);
    assert_eq!(refusal(), "the disk /dev/sda is gone");
}
