use std::fs;

use super::super::loader::ARCHITECTURE;
use super::*;

const GLOBAL: &str = "8be4df61-93ca-11d2-aa0d-00e098032b8c";

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// `@` in a path stands for the architecture.
fn written_with(files: &[(&str, &str)]) -> Written {
    let mut image = gpt_image(512, &[[1; 16], uuid::uuid!("c12a7328-f81f-11d2-ba4b-00a0c93ec93b").to_bytes_le()]);
    let files = files.iter().map(|(path, text)| (path.replace('@', ARCHITECTURE), utf16(text))).collect();
    let esp = fat::lay_out(&fat::Volume { start: 0, size: MIB, sector: 512, label: *b"ESP        " }, &files).unwrap();
    image[2 * M..][..esp.len()].copy_from_slice(&esp);
    Bench::new(4 * MIB).write(&image).unwrap()
}

#[test]
fn a_list_wins_over_the_removable_path_and_that_over_a_vendors_loader() {
    let (removable, grub, own) = (("efi/boot/boot@.efi", ""), ("efi/os/grub@.efi", ""), ("efi/os/own.efi", ""));
    let list = ("efi/os/boot@.csv", "\u{feff}own.efi,Some OS,,A comment\r\n");
    let cases: [(&[_], _, _); 3] = [
        (&[removable, grub, own, list], "efi/os/own.efi", "Some OS"),
        (&[removable, grub, list], removable.0, "metald"),
        (&[grub], grub.0, "metald"),
    ];
    for (files, path, label) in cases {
        let program = written_with(files).loader.unwrap().program;
        assert_eq!((program.path.to_lowercase(), &*program.label), (path.replace('@', ARCHITECTURE), label));
    }
}

#[test]
fn an_image_with_no_loader_is_written_and_gets_no_entry() {
    let efivars = tempfile::tempdir().unwrap();
    let complaint = |written| add_boot_entry(efivars.path(), &written).unwrap_err().to_string();
    assert!(
        complaint(written_with(&[("efi/notes", "")])).contains("no boot loader was found on EFI system partition 2")
    );
    assert!(complaint(Bench::new(2 * MIB).write(&mbr_image(M)).unwrap()).contains("no EFI system partition"));
    assert_eq!(fs::read_dir(efivars.path()).unwrap().count(), 0);
}

#[test]
fn the_entry_replaces_those_of_its_label_and_comes_first() {
    let efivars = tempfile::tempdir().unwrap();
    let path = |name: &str| efivars.path().join(format!("{name}-{GLOBAL}"));
    let entry = |label: &str| [&[7, 0, 0, 0, 1, 0, 0, 0, 0, 0][..], &utf16(label), &[0, 0]].concat();
    for (name, label) in [("Boot0000", "OS 2"), ("Boot000A", "OS"), ("Boot0002", "PXE")] {
        fs::write(path(name), entry(label)).unwrap();
    }
    fs::write(path("BootOrder"), [7, 0, 0, 0, 2, 0, 10, 0, 0, 0]).unwrap();
    let written = written_with(&[("EFI/o/a.efi", ""), ("EFI/o/BOOT.CSV", "a.efi,OS,,")]);
    for _ in 0..2 {
        add_boot_entry(efivars.path(), &written).unwrap();
        assert_eq!(fs::read(path("BootOrder")).unwrap(), [7, 0, 0, 0, 1, 0, 2, 0, 0, 0]);
    }
    assert!(!path("Boot000A").exists());
    assert_eq!(fs::read(path("Boot0000")).unwrap(), entry("OS 2"));
    let expected = [
        "07000000 01000000 4c00 4f005300 0000",
        "04012a00 02000000 0010000000000000 0008000000000000 02020202020202020202020202020202 0202",
        "04041e00 5c004500460049005c006f005c0061002e00650066006900 0000",
        "7fff0400",
    ];
    assert_eq!(hex::encode(fs::read(path("Boot0001")).unwrap()), expected.concat().replace(' ', ""));
}
