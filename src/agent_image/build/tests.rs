use std::io::Write;

use tempfile::TempDir;

use super::*;

/// An x86-64 ELF file with one section, `.modinfo`, and one program header of the type `segment`.
fn elf(info: &str, segment: u32) -> Vec<u8> {
    let names = b"\0.modinfo\0";
    let mut file = vec![0; 64 + 56 + 3 * 64];
    let mut set = |at: usize, bytes: &[u8]| file[at..][..bytes.len()].copy_from_slice(bytes);
    set(0, b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x01\0\x3e\0\x01");
    set(32, &[64, 0, 0, 0, 0, 0, 0, 0, 120]);
    set(52, &[64, 0, 56, 0, 1, 0, 64, 0, 3, 0, 2, 0]);
    set(64, &segment.to_le_bytes());
    for (header, name, kind, start, size) in [(184, 1, 1, 312 + names.len(), info.len()), (248, 0, 3, 312, names.len())]
    {
        set(header, &[name, 0, 0, 0, kind]);
        set(header + 24, &[start as u64, size as u64].map(u64::to_le_bytes).concat());
    }
    [&file, &names[..], info.as_bytes()].concat()
}

fn root(versions: &[&str]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for version in versions {
        put(root.path(), &format!("boot/vmlinuz-{version}"), &[&[0; 0x202][..], b"HdrS"].concat()).unwrap();
        put(root.path(), &format!("lib/modules/{version}/modules.builtin"), b"kernel/fs/ext4/ext4.ko\n").unwrap();
    }
    root
}

fn failure<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().unwrap())
}

#[test]
fn the_newest_kernel_is_chosen_unless_one_is_named() {
    let several = root(&["6.1.0-9-amd64", "6.1.0-10-cloud-amd64", "6.1.0-10-amd64"]);
    let find = |wanted| Kernel::find(several.path(), wanted);
    assert_eq!(find(None).unwrap().version, "6.1.0-10-amd64");
    assert_eq!(find(Some("6.1.0-9-amd64")).unwrap().version, "6.1.0-9-amd64");
    assert!(failure(find(Some("6.2"))).ends_with("it has 6.1.0-10-amd64, 6.1.0-10-cloud-amd64, 6.1.0-9-amd64"));
    assert!(failure(Kernel::find(root(&[]).path(), None)).contains("install the Debian package linux-image-amd64"));
}

#[test]
fn drivers_come_unpacked_with_what_they_need_and_their_firmware() {
    let root = root(&["6.1"]);
    let add = |path: &str, content: &[u8]| put(&root.path().join("lib"), path, content).unwrap();
    let card = elf("depends=mdio-bus\0softdep=pre: helper crc32c\0alias=pci:v1*\0firmware=bnx2x/*.fw\0", 0);
    let mut xz = lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    xz.write_all(&card).unwrap();
    add("modules/6.1/kernel/drivers/net/ethernet/bnx2x.ko.xz", &xz.finish().unwrap());
    for other in ["lib/mdio-bus", "lib/helper", "drivers/scsi/qla2xxx", "drivers/scsi/st", "sound/snd", "fs/xfs"] {
        add(&format!("modules/6.1/kernel/{other}.ko"), &elf("depends=\0", 0));
    }
    add("firmware/bnx2x/e2.fw.zst", &zstd::encode_all(&b"code"[..], 1).unwrap());
    add("firmware/other.fw", b"");

    let kernel = Kernel::find(root.path(), None).unwrap();
    let modules = modules::select(&kernel, &["xfs".to_owned(), "ext4".to_owned()]).unwrap();
    let [needs, soft, aliases] = modules::index(&modules).unwrap().map(|(_, list)| list);
    assert_eq!(needs, "bnx2x.ko: mdio_bus.ko\nhelper.ko:\nmdio_bus.ko:\nqla2xxx.ko:\nxfs.ko:\n");
    assert_eq!((&*soft, &*aliases), ("softdep bnx2x pre: helper crc32c\n", "alias pci:v1* bnx2x\n"));
    assert_eq!(modules[0].content, card);
    let (firmware, warnings) = kernel.firmware_for(&modules);
    assert_eq!(Vec::from_iter(firmware.keys()), ["bnx2x/e2.fw"]);
    assert_eq!(kernel::read_unpacked(&firmware["bnx2x/e2.fw"]).unwrap(), b"code");
    assert!(warnings[0].contains("drivers qla2xxx; if a machine has such a card, install firmware-qlogic from"));
    assert_eq!(failure(modules::select(&kernel, &["zfs".to_owned()])), "Linux 6.1 has no module zfs");
}

#[test]
fn only_a_static_agent_is_taken() {
    const INTERPRETER: u32 = 3;
    let folder = tempfile::tempdir().unwrap();
    let take = |content: &[u8]| {
        put(folder.path(), "agent", content).unwrap();
        ramdisk::read_agent(&folder.path().join("agent"))
    };
    assert!(take(&elf("", 1)).is_ok());
    assert!(failure(take(&elf("", INTERPRETER))).contains("needs shared libraries, and the ramdisk has none; install"));
    assert!(failure(take(b"#!/bin/sh")).contains("is not a program for Linux on x86-64"));
}

#[test]
fn kernel_arguments_stay_text_in_every_boot_loader() {
    let line = |added: &str| command_line(&[added.to_owned()]);
    assert_eq!(line(" a=1\nb ").unwrap(), "console=tty0 console=ttyS0,115200 quiet scsi_mod.scan=sync a=1 b");
    assert_eq!(line("console=ttyS1").unwrap(), "quiet scsi_mod.scan=sync console=ttyS1");
    for odd in ["a;halt", "$root", "a=\"b\"", "#", "a||b"] {
        assert!(failure(line(odd)).contains("may hold only"), "{odd}");
    }
    assert!(failure(line(&"a".repeat(1500))).contains("and 1500 fit"));
}
