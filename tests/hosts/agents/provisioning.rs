//! Inspection, cleaning and disk images, when all goes well.

use md5::Md5;
use sha2::Sha512;

use super::*;
use crate::support::SECRETS;

#[tokio::test]
async fn cluster_api_takes_a_host_writes_its_image_fences_it_and_gives_it_back() {
    const FENCE: &str = "reboot.metal3.io/metal3-remediation-5f0c";
    let (site, image) = (Site::start(&[]).await, disk_image());
    let lab = &site.lab;
    lab.add("a", 0, json!({})).await;
    let first = site.boot(1).await;
    let host = lab.settled("a", "available").await;
    let (hardware, mac) = (&host["status"]["hardware"], &host["spec"]["bootMACAddress"]);
    assert_eq!((text(&host["status"]["errorMessage"]), &host["status"]["poweredOn"]), ("", &json!(false)));
    assert_eq!(
        (&hardware["hostname"], &hardware["ramMebibytes"], &hardware["cpu"]["count"]),
        (&json!("simulated"), &json!(4096), &json!(2))
    );
    assert_eq!((text(&hardware["nics"][0]["name"]), &hardware["nics"][0]["mac"]), ("enp0s1", mac));
    assert_eq!(&lab.api().get(&format!("{METAL3}/hardwaredata/a")).await["spec"]["hardware"], hardware);
    assert_eq!(site.disks_with_old_data(), ["sdc"]);
    assert!(last_words(first).await.contains("its boot is over"));

    let secrets = [
        ("bootstrap", json!({"value": "#cloud-config\n"})),
        ("network", json!({"networkData": format!("links:\r\n- id: eth0\r\n  ethernet_mac_address: {mac}\r\n")})),
        ("meta", json!({"metaData": "name: machine-0\nproviderid: default/a/m"})),
    ];
    for (name, values) in secrets {
        lab.api().create(SECRETS, &secret(name, values)).await;
    }
    let url = lab.images.add("node.raw", image.clone());
    let sums = lab.images.add("SHA512SUMS", format!("{}  node.raw\n", hex::encode(Sha512::digest(&image))));
    let request = json!({"spec": {
        "consumerRef": {"kind": "Metal3Machine", "name": "m", "namespace": "default"},
        "image": {"checksum": sums, "checksumType": "auto"},
        "userData": {"name": "bootstrap"}, "networkData": {"name": "network"}, "metaData": {"name": "meta"},
    }});
    lab.patch("a", merged(writing(&url, &image), request)).await;
    let _second = site.boot(2).await;
    let host = lab.settled("a", "provisioned").await;
    assert!(site.holds("sdb", &image) && condition(&host, "FieldsIgnored").is_null(), "{host}");
    let parsed = |name| serde_json::from_str::<Value>(&site.config_file("sdb", name)).unwrap();
    let meta_data = parsed("meta_data.json");
    assert_eq!(
        (&meta_data["uuid"], text(&meta_data["name"]), text(&meta_data["metal3-name"])),
        (&host["metadata"]["uid"], "machine-0", "a")
    );
    assert_eq!(parsed("network_data.json"), json!({"links": [{"id": "eth0", "ethernet_mac_address": mac}]}));
    assert_eq!(site.config_file("sdb", "user_data"), "#cloud-config\n");
    let chosen = site.messages("DiskChosen").await;
    assert!(chosen.len() == 1 && chosen[0].contains("/dev/sdb (serial SECOND, path /dev/disk/by-path/"), "{chosen:?}");

    lab.annotate("a", FENCE, r#"{"mode":"hard"}"#).await;
    assert_eq!(lab.waiting("a", "KeptOff").await["status"]["poweredOn"], false);
    lab.annotate("a", FENCE, ()).await;
    site.await_power(Power::On).await;
    let machine = lab.bmc.machine(0);
    assert_eq!((machine.booted_labels().len(), machine.boots.len(), machine.cd), (2, 4, None));

    let release = json!({"image": null, "userData": null, "networkData": null, "metaData": null, "online": false});
    lab.patch("a", json!({"spec": release})).await;
    let _third = site.boot(3).await;
    assert_eq!(lab.settled("a", "available").await["status"]["poweredOn"], false);
    assert_eq!((site.read("sdb", 0, 512), site.disks_with_old_data()), (vec![0; 512], vec!["sdc"]));
    let cleaned = site.messages("CleaningComplete").await.pop().unwrap();
    let (erased, spared) = cleaned.split_once("Spared: ").unwrap();
    assert!(
        erased.contains("serial SECOND") && spared.contains("SHARED") && spared.contains("Fibre Channel"),
        "{cleaned}"
    );
    assert!(
        lab.api()
            .list("/api/v1/namespaces/metald-system/secrets")
            .await
            .iter()
            .all(|it| it["type"] != "metald.io/attachment")
    );
}

#[tokio::test]
async fn one_boot_does_all_three_jobs_by_every_delivery() {
    let image = disk_image();
    // The agent asks for ranges, so whole downloads are the daemon's.
    for (delivery, downloads) in [("https", 1), ("direct", 1), ("direct-unchecked", 0)] {
        let site = Site::start(&[]).await;
        let url = site.lab.images.add("node.raw", image.clone());
        let annotations = json!({"metald.io/image-delivery": delivery, "metald.io/protect-disks": "FIRST", "metald.io/erase-disks": "SHARED"});
        let sum = site.lab.images.add("node.md5", hex::encode(Md5::digest(&image)));
        let request = json!({"metadata": {"annotations": annotations}, "spec": {"image": {"checksum": sum}}});
        site.lab.add("a", 0, merged(writing(&url, &image), request)).await;
        let _agent = site.boot(1).await;
        site.lab.settled("a", "provisioned").await;
        assert!(site.holds("sdb", &image), "{delivery}");
        assert_eq!(
            (site.disks_with_old_data(), site.lab.images.downloads("node.raw")),
            (vec!["sda"], downloads),
            "{delivery}"
        );
        assert_eq!(site.lab.bmc.resets(0), ["On", "ForceOff", "On"]);
    }
}

#[tokio::test]
async fn the_agent_gets_its_network_and_its_log_is_shown_without_secrets() {
    let site = Site::start(&[]).await;
    let lab = &site.lab;
    lab.add("a", 0, json!({"spec": {"preprovisioningNetworkDataName": "network"}})).await;
    lab.error("a", "which spec.preprovisioningNetworkDataName names, does not exist").await;
    assert!(lab.bmc.resets(0).is_empty());
    lab.api().create(SECRETS, &secret("network", json!({"networkData": "links: [{id: uplink}]"}))).await;
    lab.annotate("a", "example.com/poke", "").await;
    let settings = site.settings_of_boot(1).await;
    let packed = String::from_utf8_lossy(&fs::read(&settings).unwrap()).into_owned();
    assert!(packed.contains(r#"{"links":[{"id":"uplink"}]}"#));
    let _agent = site.run_agent(0, &settings);
    let mut shown = vec![lab.settled("a", "available").await, lab.events("a").await.into(), lab.daemon.log().into()];
    shown.push(lab.api().get("/apis/metald.io/v1alpha1/namespaces/default/hostprogresses/a").await);
    // In a cluster the log is at the daemon's own port.
    if let Some(log) = lab.api().find(&format!("{}/log", path("a"))).await {
        assert!(log.to_string().contains("cleaning /dev/sdb"), "{log}");
        shown.push(log);
    }
    let token = &packed.split_once("agent-boot-").unwrap().1.split_once('.').unwrap().1[..24];
    assert!(!Value::from(shown).to_string().contains(token));
}

#[tokio::test]
async fn turning_the_agent_on_leaves_earlier_hosts_alone() {
    let mut site = Site::start(&[]).await;
    let lab = &mut site.lab;
    let flags = std::mem::take(&mut lab.daemon.flags);
    lab.daemon.terminate().await;
    lab.daemon.start_again().await;
    lab.add_provisioned("a", 0).await;
    lab.add_available("b", 1).await;
    lab.daemon.terminate().await;
    lab.daemon.flags = flags;
    lab.daemon.start_again().await;
    for (name, state) in [("a", "provisioned"), ("b", "available")] {
        lab.patch(name, json!({"spec": {"description": "edited"}})).await;
        assert_eq!(condition(&lab.settled(name, state).await, "Cleaned")["reason"], "NoAgent");
    }
    assert_eq!((lab.bmc.resets(0).len(), lab.bmc.resets(1).len()), (1, 0));
}
