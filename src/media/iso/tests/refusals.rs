use super::*;

#[track_caller]
fn assert_says<T>(result: Result<T>, expected: &str) {
    let message = result.err().expect("should have been refused").to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn arguments_fit_to_the_last_byte_and_no_further() {
    let iso = open(&base());
    assert_eq!(iso.summary().kernel_arguments.unwrap().1, 1022);
    let full = bytes(&layout(&iso, &with_arguments(&[&"a".repeat(1022)])).unwrap());
    assert!(coreos::kernel_arguments(&full).unwrap()[0].ends_with(&"a".repeat(1022)));
    assert_says(layout(&iso, &with_arguments(&[&"a".repeat(1023)])), "take 1023 bytes, but the ISO has room for 1022");
}

#[test]
fn an_archive_fits_to_the_last_byte_and_no_further_except_in_an_initrd() {
    let iso = open(&base());
    let of_size = |form, size| iso.layout(&Patches { form, archive: noise(size).into(), ..Default::default() }, None);
    for form in all_forms() {
        assert!(of_size(form.clone(), 262_144).is_ok());
        match form {
            Form::Initrd => assert!(of_size(form, 262_145).is_ok()),
            _ => assert_says(
                of_size(form, 262_145),
                "take 262145 bytes when compressed, but the ISO has room for 262144",
            ),
        }
    }
}

#[test]
fn an_argument_that_could_alter_the_boot_entry_is_refused_without_its_value() {
    let iso = open(&base());
    for (argument, expected) in [
        ("a=secret\nreboot", "argument 2 (a) has '\\n'"),
        ("a=secret\rb", "has '\\r'"),
        ("a=\"secret\n\"", "has '\\n'"),
        ("a=secret\0", "has '\\0'"),
        ("a=$secret", "has '$'"),
        ("a=secret\\", "has '\\\\'"),
        ("a=\"secret", "has '\"'"),
        ("a=\"x\";secret;\"y\"", "has '\"'"),
        ("a=\u{201c}secret\u{201d}", "has '\u{201c}'"),
        ("a;secret", "has ';'"),
        ("} secret", "has '}'"),
        ("#secret", "has '#'"),
        ("=secret", "has no name"),
        ("initrd=secret", "would change what isolinux loads"),
        ("a=\"x initrd=secret\"", "would change what isolinux loads"),
        ("\"a=x initrd+=secret\"", "would change what isolinux loads"),
    ] {
        let message = layout(&iso, &with_arguments(&["quiet", argument])).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("secret"), "{argument:?}: {message}");
    }
}

#[test]
fn a_rootfs_url_that_would_not_arrive_whole_is_refused() {
    let long = format!("http://h/{}", "a".repeat(504));
    for url in ["http://h/a b", "http://h/$a", "http://h/\"", "http://h/\n", "h/rootfs.img", "", &long] {
        for form in [Form::Minimal { rootfs_url: Some(url.into()) }, Form::AssistedMinimal { rootfs_url: url.into() }] {
            assert_says(layout(&open(&base()), &Customisation { form, ..Default::default() }), "the rootfs URL");
        }
    }
}

#[test]
fn what_a_base_or_form_cannot_do_is_named() {
    let no_miniso = coreos::LiveIso { has_miniso: false, ..base() };
    let keyfile = |name: &str| Customisation { keyfiles: [(name.into(), String::new())].into(), ..Default::default() };
    for (base, wanted, expected) in [
        (no_miniso, everything(assisted()), "has no coreos/miniso.dat"),
        (base().without("coreos/kargs.json"), everything(Form::Full), "no area for kernel arguments"),
        (base().without("coreos/kargs.json"), everything(assisted()), "no area for kernel arguments"),
        (base().without("coreos/features.json"), everything(Form::Full), "would ignore embedded keyfiles"),
        (base(), Customisation { form: Form::Full, ..everything(assisted()) }, "can carry a ramdisk"),
        (base(), Customisation { form: Form::Initrd, ..everything(assisted()) }, "put them in the boot script"),
        (base(), keyfile("eth0"), "call it NAME.nmconnection"),
        (base(), keyfile("a/../../b.nmconnection"), "call it NAME.nmconnection"),
    ] {
        assert_says(layout(&open(&base), &wanted), expected);
    }
    assert_says(open(&base()).artifact(Artifact::InsFile), "has no generic.ins");
    assert_says(open(&base()).extract_nmstate("base.iso".as_ref(), &mut Vec::new()), "neither root.squashfs nor");
}

#[test]
fn what_a_base_already_holds_is_dropped_only_on_request() {
    let used = LiveIso::open(bytes(&layout(&open(&base()), &everything(Form::Full)).unwrap())).unwrap();
    let mut wanted = Customisation { ignition: Some("{}".into()), ..Default::default() };
    assert_says(layout(&used, &wanted), "already holds");
    wanted.replace_embedded = true;
    let files = coreos::embedded(&bytes(&layout(&used, &wanted).unwrap())).unwrap();
    assert_eq!(files, [("config.ign".to_owned(), b"{}".to_vec())].into());
    let kept = bytes(&layout(&used, &with_arguments(&["more"])).unwrap());
    assert_eq!(coreos::embedded(&kept).unwrap().len(), 2);
    assert!(coreos::kernel_arguments(&kept).unwrap()[0].ends_with("console=ttyS0 more"));
    assert_says(layout(&used, &Customisation { form: assisted(), ..wanted }), "start from the original");
}

#[test]
fn a_file_that_is_no_live_iso_or_is_damaged_says_which() {
    let with = |path, content: &str| base().with(path, content).build();
    let kargs = |size: u64, offset: u64| {
        let file = format!(r#"{{"path":"images/ignition.img","offset":{offset},"pad":"\u0000"}}"#);
        with("coreos/kargs.json", &format!(r#"{{"default":"","size":{size},"files":[{file}]}}"#))
    };
    let grub = String::from_utf8(base().files["EFI/redhat/grub.cfg"].clone()).unwrap();
    for (file, expected) in [
        (vec![], "no ISO 9660 signature"),
        (noise(100_000), "no ISO 9660 signature"),
        (base().build()[..100_000].to_vec(), "it has 100000 bytes, but its header says"),
        (base().without("coreos/igninfo.json").without("images/ignition.img").build(), "no embed area for Ignition"),
        (base().without("images/ignition.img").build(), "should hold an embed area"),
        (with("coreos/igninfo.json", r#"{"file":"images/ignition.img","length":262145}"#), "outside its file"),
        (with("coreos/kargs.json", "{"), "coreos/kargs.json cannot be read"),
        (with("EFI/redhat/grub.cfg", &grub.replace("metal", "metaL")), "different kernel arguments"),
        (kargs(2049, 0), "at most 2048"),
        (kargs(8, u64::MAX), "cannot hold"),
    ] {
        assert_says(LiveIso::open(file), expected);
    }
    assert_says(layout(&LiveIso::open(kargs(100, 0)).unwrap(), &everything(Form::Full)), "overlap");
}

#[test]
fn a_changed_kernel_fails_the_minimal_isos_checksum() {
    assert!(open(&base()).verify_minimal().is_ok());
    let mut image = base().build();
    let kernel = image.windows(9).position(|bytes| bytes == b"kernel of").unwrap();
    image[kernel] ^= 1;
    assert_says(LiveIso::open(image).unwrap().verify_minimal(), "do not match the checksum");
}
