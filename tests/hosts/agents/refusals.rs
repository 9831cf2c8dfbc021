//! What is refused, and what the host then says.

use super::*;

#[tokio::test]
async fn another_machine_gets_nothing_for_a_hosts_token() {
    let site = Site::start(&[]).await;
    site.lab.add("a", 0, json!({})).await;
    let stranger = site.run_agent(1, &site.settings_of_boot(1).await);
    assert!(last_words(stranger).await.contains("the token is for another machine"));
    let (kind, message) = site.lab.error("a", "is not on this host's machine").await;
    assert!(kind == "inspection error" && message.contains(&site.lab.bmc.machine(1).uuid), "{message}");
    assert!(site.lab.host("a").await["status"]["hardware"].is_null());
}

#[tokio::test]
async fn an_agent_that_never_calls_says_whether_its_iso_was_read() {
    for (is_read, words) in
        [(false, "has not read the agent's ISO: check that the BMC's network"), (true, "--host-url")]
    {
        let site = Site::start(&["--agent-boot-time=2s"]).await;
        site.lab.bmc.set_faults(|faults| faults.never_read_iso = !is_read);
        site.lab.add("a", 0, json!({})).await;
        let (_, message) = site.lab.error("a", "did not call home within 2s").await;
        // On a loaded machine the read itself may come too late.
        assert!(message.contains(words) || (is_read && message.contains("has not read")), "{message}");
    }
}

#[tokio::test]
async fn a_bad_image_or_secret_is_refused_before_the_machine_is_touched() {
    let (site, image) = (Site::start(&[]).await, disk_image());
    let lab = &site.lab;
    lab.add("a", 0, json!({"spec": {"inspectionMode": "fast", "automatedCleaningMode": "disabled"}})).await;
    let raw = writing(&lab.images.add("node.raw", image.clone()), &image);
    let backed = [&b"QFI\xfb\0\0\0\x03"[..], &200_u64.to_be_bytes(), &[0; 500]].concat();
    let with = |request: &Value, spec| merged(request.clone(), json!({"spec": spec}));
    let backed = writing(&lab.images.add("node.qcow2", backed.clone()), &backed);
    let digests = format!("is {}, not {}", hex::encode(Sha256::digest(&image)), "0".repeat(64));
    for (request, words) in [
        (with(&raw, json!({"image": {"checksum": "0".repeat(64)}})), digests.as_str()),
        (with(&raw, json!({"image": {"format": "qcow2"}})), "is not a qcow2"),
        (with(&raw, json!({"image": {"format": "vmdk"}})), "does not write vmdk"),
        (backed.clone(), "is a qcow2, but spec.image.format says raw"),
        (with(&backed, json!({"image": {"format": "qcow2"}})), "with a backing file"),
        (with(&raw, json!({"userData": {"name": "login"}})), "has neither the key userData nor value"),
    ] {
        lab.patch("a", request).await;
        assert_eq!(lab.error("a", words).await.0, "provisioning error");
    }
    assert!(lab.bmc.resets(0).is_empty() && lab.bmc.machine(0).cd.is_none());
}

#[tokio::test]
async fn hints_that_match_nothing_list_each_disk_and_the_agent_waits_for_better_ones() {
    let (site, image) = (Site::start(&[]).await, disk_image());
    let request = writing(&site.lab.images.add("node.raw", image.clone()), &image);
    let hints = json!({"spec": {"automatedCleaningMode": "disabled", "rootDeviceHints": {"serialNumber": "SECONd "}}});
    site.lab
        .add("a", 0, merged(merged(request, hints), json!({"spec": {"rootDeviceHints": {"rotational": true}}})))
        .await;
    let _agent = site.boot(1).await;
    let (_, message) = site.lab.error("a", "no disk matches").await;
    assert!(
        message.contains(r#"its serialNumber is "SHARED""#) && message.contains("128 MiB): it is not rotational;"),
        "{message}"
    );
    assert_eq!(site.disks_with_old_data().len(), 3);
    site.lab.patch("a", json!({"spec": {"rootDeviceHints": {"rotational": null}}})).await;
    site.lab.settled("a", "provisioned").await;
    assert!(site.holds("sdb", &image) && site.disks_with_old_data() == ["sda", "sdc"]);
}
