use std::io::{Seek, Write};

use super::*;

fn text(iso: &[u8], path: &str) -> String {
    String::from_utf8(coreos::file(iso, path).unwrap().to_vec()).unwrap()
}

#[test]
fn nothing_asked_gives_the_base() {
    assert!(bytes(&layout(&open(&base()), &Customisation::default()).unwrap()) == base().build());
}

#[test]
fn every_iso_carries_the_config_keyfiles_and_arguments() {
    let expected = [
        format!("coreos.liveiso=rhcos-test {USUAL} console=ttyS0"),
        format!("{USUAL} coreos.live.rootfs_url=\"{URL}\" console=ttyS0"),
        format!("{USUAL} console=ttyS0"),
    ];
    for (form, arguments) in all_forms().into_iter().zip(expected) {
        let has_rootfs = form == Form::Full;
        let iso = bytes(&layout(&open(&base()), &everything(form)).unwrap());
        let files = coreos::embedded(&iso).unwrap();
        assert_eq!(files["config.ign"], CONFIG.as_bytes());
        assert_eq!(files["etc/coreos-firstboot-network/a.nmconnection"], b"[connection]\n");
        assert_eq!(coreos::kernel_arguments(&iso).unwrap(), [arguments.clone(), arguments.clone()]);
        assert_eq!(coreos::file(&iso, "images/pxeboot/rootfs.img").is_some(), has_rootfs);
        assert_eq!(LiveIso::open(iso).unwrap().summary().kernel_arguments.unwrap().0, arguments);
    }
}

#[test]
fn both_loaders_of_the_assisted_iso_get_the_ramdisks_and_the_url_in_their_own_spelling() {
    let iso = bytes(&layout(&open(&base()), &everything(assisted())).unwrap());
    let initrds = ["pxeboot/initrd.img", "ignition.img", "assisted_installer_custom.img", "nmstate.img"];
    let initrds = initrds.map(|name| format!("/images/{name}"));
    let (grub, isolinux) = (text(&iso, "EFI/redhat/grub.cfg"), text(&iso, "isolinux/isolinux.cfg"));
    assert!(grub.contains(&format!("vmlinuz coreos.live.rootfs_url=\"{URL}\" {USUAL}")), "{grub}");
    assert!(grub.ends_with(&format!("\tinitrd {}\n}}\n", initrds.join(" "))), "{grub}");
    assert!(isolinux.contains(&format!("initrd={} coreos.live.rootfs_url={URL} {USUAL}", initrds.join(","))));
    let ramdisk = text(&iso, "images/assisted_installer_custom.img");
    assert_eq!((ramdisk.trim_end_matches('\0'), ramdisk.len()), ("ramdisk", 1 << 20));
    assert_eq!(text(&iso, "images/nmstate.img"), "nmstate");
}

#[test]
fn the_ramdisk_slot_grows_and_nmstate_is_listed_only_when_given() {
    let wanted = Customisation { form: assisted(), ramdisk: noise(1 << 20 | 1).into(), ..Default::default() };
    let iso = bytes(&layout(&open(&base()), &wanted).unwrap());
    assert!(coreos::file(&iso, "images/assisted_installer_custom.img").unwrap() == wanted.ramdisk);
    assert!(coreos::file(&iso, "images/nmstate.img").is_none());
    assert!(!text(&iso, "EFI/redhat/grub.cfg").contains("nmstate"));
}

#[test]
fn the_parts_of_a_pxe_initrd_follow_in_order_on_multiples_of_four() {
    let iso = open(&base().s390x().with("images/pxeboot/initrd.img", "12345"));
    let initrd = layout(&iso, &everything(Form::Initrd)).unwrap();
    let all = bytes(&initrd);
    let archive = all.strip_prefix(b"12345\0\0\0").unwrap().strip_suffix(b"ramdisk\0nmstate").unwrap();
    assert_eq!((coreos::unpack(archive).unwrap()["config.ign"].as_slice(), archive.len() % 4), (CONFIG.as_bytes(), 0));
    let expected = [0x0200_0000, all.len() as u64].map(u64::to_be_bytes).concat();
    assert_eq!(bytes(&iso.addrsize(&initrd).unwrap()), expected);
    assert_eq!(bytes(&iso.artifact(Artifact::Rootfs).unwrap()), b"rootfs of rhcos-test");
}

#[test]
fn a_config_that_only_xz_can_fit_is_embedded() {
    // The repeat lies further back than gzip can see.
    let config = noise(140_000).repeat(2);
    let wanted = Customisation { ignition: Some(config.clone().into()), ..Default::default() };
    let iso = bytes(&layout(&open(&base()), &wanted).unwrap());
    assert!(coreos::embedded(&iso).unwrap()["config.ign"] == config);
}

#[test]
fn the_legacy_header_is_used_when_there_is_no_json() {
    let area = format!("quiet\n{}", "#".repeat(20));
    let mut old = base().without("coreos/kargs.json").with("a.cfg", area.clone()).with("b.cfg", area).build();
    let start = |path| (coreos::file(&old, path).unwrap().as_ptr().addr() - old.as_ptr().addr()) as u64;
    let header =
        [*b"coreKarg", 26_u64.to_le_bytes(), start("a.cfg").to_le_bytes(), start("b.cfg").to_le_bytes()].concat();
    old[32672..][..header.len()].copy_from_slice(&header);
    let iso = bytes(&layout(&LiveIso::open(old).unwrap(), &with_arguments(&["a=1"])).unwrap());
    assert_eq!(text(&iso, "b.cfg"), format!("quiet a=1\n{}", "#".repeat(16)));
    assert!(text(&iso, "a.cfg").starts_with("quiet\n"));
}

#[test]
fn values_that_grub_would_act_on_are_quoted() {
    let given = [" a=1  b \n", "url=http://h/?a&b", "x=};reboot", "d=\"f x\"", "\"e=f x\"", "ip=[::1]:#", "empty="];
    let expected = r#"a=1 b url="http://h/?a&b" x="};reboot" d="f x" e="f x" ip=[::1]:# empty="#;
    assert_eq!(open(&base()).patches(&with_arguments(&given)).unwrap().arguments, expected);
}

#[test]
fn the_nmstate_archive_unpacks_and_never_changes() {
    let (mut program, mut archive) = (tempfile::tempfile().unwrap(), Vec::new());
    program.write_all(&noise(150_001)).unwrap();
    program.rewind().unwrap();
    nmstate::pack(&mut program, &mut archive).unwrap();
    assert!(coreos::unpack(&archive).unwrap()["usr/bin/nmstatectl"] == noise(150_001));
    assert_eq!(
        ExtraFile::new(archive).unwrap().digest(),
        "bc10330093d06a26ba25c30f5bec4faf21ec81710fbd33a1efd54e9a1e4c7197"
    );
}
