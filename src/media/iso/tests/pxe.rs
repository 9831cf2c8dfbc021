use super::*;

const OURS: &str = "http://192.0.2.1:7180/rootfs.img";

fn holds(whole: &[u8], part: &[u8]) -> bool {
    whole.windows(part.len()).any(|window| window == part)
}

#[test]
fn every_form_boots_with_the_same_config_and_our_rootfs() {
    let iso = open(&base());
    for form in [Form::Full, Form::Minimal { rootfs_url: Some(URL.to_owned()) }, assisted()] {
        let wanted = everything(form);
        let patches = iso.patches(&wanted).unwrap();
        let boot = iso.pxe_boot(&patches, wanted.nmstate.as_ref(), OURS).unwrap();
        assert_eq!(boot.arguments, format!("{USUAL} coreos.live.rootfs_url={OURS} console=ttyS0"));
        assert_eq!(bytes(&boot.kernel), bytes(&iso.artifact(Artifact::Kernel).unwrap()));
        let initrd = Customisation { form: Form::Initrd, kernel_arguments: Vec::new(), ..wanted };
        assert!(bytes(&boot.initrd) == bytes(&layout(&iso, &initrd).unwrap()));
    }
}

#[test]
fn an_iso_that_was_customised_elsewhere_keeps_its_config_ramdisks_and_rootfs_url() {
    let (base, wanted) = (open(&base()), everything(Form::Minimal { rootfs_url: Some(URL.to_owned()) }));
    let archive = base.patches(&wanted).unwrap().archive;
    let boot_of = |wanted| {
        let iso = LiveIso::open(bytes(&layout(&base, &wanted).unwrap())).unwrap();
        iso.pxe_boot(&Patches::default(), None, OURS).unwrap()
    };
    let minimal = boot_of(wanted);
    assert_eq!(minimal.arguments, format!("{USUAL} coreos.live.rootfs_url=\"{URL}\" console=ttyS0"));
    assert!(holds(&bytes(&minimal.initrd), &archive));
    let assisted = boot_of(everything(assisted()));
    assert!(assisted.arguments.contains(URL), "{}", assisted.arguments);
    assert!([&archive[..], b"ramdisk", b"nmstate"].iter().all(|part| holds(&bytes(&assisted.initrd), part)));
}
