//! A failure here means that an upgrade would change an attached ISO under its BMC. Keep the old output for stored
//! patches, and give the new behaviour a new form or field.

use sha2::{Digest, Sha256};

use super::*;

#[test]
fn stored_patches_give_the_bytes_and_digest_that_they_always_gave() {
    let nmstate = ExtraFile::new(b"nmstate".to_vec()).unwrap();
    let ramdisks = format!(r#""ramdisk":"cmFtZGlzaw==","nmstateSha256":"{}""#, nmstate.digest());
    let embedded = r#""archive":"YXJjaGl2ZQ==","arguments":"a=1 b""#;
    // The packed miniso.dat depends on the xz library, and only the full ISO contains it.
    let (plain, packed) = (open(&coreos::LiveIso { has_miniso: false, ..base() }), open(&base()));
    let cases = [
        (&plain, format!(r#"{{"form":"full",{embedded}}}"#)),
        (&packed, format!(r#"{{"form":{{"minimal":{{"rootfsUrl":"{URL}"}}}},{embedded}}}"#)),
        (&packed, format!(r#"{{"form":{{"assistedMinimal":{{"rootfsUrl":"{URL}"}}}},{embedded},{ramdisks}}}"#)),
        (&packed, format!(r#"{{"form":"initrd","archive":"YXJjaGl2ZQ==",{ramdisks}}}"#)),
    ];
    let found = cases.map(|(iso, json)| {
        let patches: Patches = serde_json::from_str(&json).unwrap();
        assert_eq!(serde_json::to_string(&patches).unwrap(), json);
        let layout = iso.layout(&patches, Some(&nmstate)).unwrap();
        format!("{:.24} {:.24}", hex::encode(Sha256::digest(bytes(&layout))), layout.digest())
    });
    let pinned = [
        "ee46841b06ce6750ec99572c 6608091e45dd5bfe73ebd628",
        "ee19b42e3d5abf8d0cfc2f0b 997c58284593c703d99617f8",
        "307cab7521802fcf0e9bdf48 bdf8fa2992c6464ebec0d62e",
        "ff65c87b2079e149bbf3443b 9bff79c1f33bfb2b752e6b37",
    ];
    assert_eq!(found, pinned);
}

#[test]
fn patches_refuse_any_nmstate_but_their_own() {
    let iso = open(&base());
    let patches = iso.patches(&everything(assisted())).unwrap();
    assert!(iso.layout(&patches, None).is_err());
    assert!(iso.layout(&patches, Some(&ExtraFile::new(b"another".to_vec()).unwrap())).is_err());
}

#[test]
fn the_digest_changes_with_each_part_and_with_nothing_else() {
    let iso = open(&base());
    let changes: [fn(&mut Customisation); 7] = [
        |_| {},
        |wanted| wanted.ignition = Some("{}".into()),
        |wanted| wanted.kernel_arguments = vec!["console=ttyS1".into()],
        |wanted| wanted.keyfiles.clear(),
        |wanted| wanted.ramdisk = "ramdisc".into(),
        |wanted| wanted.nmstate = ExtraFile::new(b"nmstatf".to_vec()).ok(),
        |wanted| wanted.form = Form::AssistedMinimal { rootfs_url: URL.replace("=1", "=2") },
    ];
    let digest = |iso: &LiveIso, change: fn(&mut Customisation)| {
        let mut wanted = everything(assisted());
        change(&mut wanted);
        layout(iso, &wanted).unwrap().digest().to_owned()
    };
    let digests: std::collections::BTreeSet<_> = changes.map(|change| digest(&iso, change)).into();
    assert_eq!(digests.len(), changes.len());
    assert_eq!(digest(&iso, changes[0]), digest(&open(&base()), changes[0]));
}
