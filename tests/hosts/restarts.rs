//! Stops, crashes and moves, none of which a machine may notice.

use std::time::Duration;

use serde_json::json;

use crate::lab::*;
use crate::support::simulator::{Power, tiny_iso};
use crate::support::{Daemon, HOSTS, SECRETS, eventually};

#[tokio::test]
async fn a_stop_logs_out_and_the_iso_keeps_its_url_and_its_count() {
    let mut lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.wait_for("a", "the read", |host| condition(host, "ImageRead")["status"] == "True").await;
    assert_eq!(lab.bmc.open_sessions(), 1);
    assert!(lab.daemon.terminate().await.success());
    assert_eq!(lab.bmc.open_sessions(), 0);

    lab.bmc.clear_writes();
    lab.daemon.start_again().await;
    lab.patch("a", json!({"spec": {"description": "restarted"}})).await;
    assert_eq!(condition(&lab.settled("a", "provisioned").await, "ImageRead")["status"], "True");
    lab.bmc.reboot(0);
    lab.booted(0, &["FIRST", "FIRST"]).await;
    assert!(lab.bmc.machine_writes().is_empty());
}

#[tokio::test]
async fn an_iso_that_is_gone_from_the_cache_and_its_source_is_reported_and_a_reboot_attaches_the_new_one() {
    let mut lab = Lab::start().await;
    let url = lab.images.add("live.iso", tiny_iso("OLD"));
    lab.add("a", 0, booting(&url)).await;
    lab.booted(0, &["OLD"]).await;
    lab.settled("a", "provisioned").await;
    lab.daemon.kill().await;
    std::fs::remove_dir_all(lab.daemon.data_dir().join("cache")).unwrap();
    lab.images.add("live.iso", tiny_iso("NEW"));
    lab.daemon.start_again().await;
    eventually("the failed fetch", async || {
        lab.daemon.log().contains("other bytes").then_some(()).ok_or(lab.daemon.log())
    })
    .await;
    lab.annotate("a", "example.com/poke", "").await;
    lab.wait_for("a", "the loss", |host| condition(host, "ImageRead")["reason"] == "NotServed").await;
    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.booted(0, &["OLD", "NEW"]).await;
}

#[tokio::test]
async fn a_kill_while_the_machine_powers_on_sends_no_second_command() {
    let mut lab = Lab::start().await;
    lab.bmc.set_faults(|faults| faults.power_transition = Duration::from_hours(1));
    lab.add("a", 0, booting(&lab.images.add_iso("FIRST"))).await;
    eventually("the power-on", async || {
        (lab.bmc.machine(0).power == Power::PoweringOn).then_some(()).ok_or(String::new())
    })
    .await;
    lab.daemon.kill().await;
    lab.bmc.set_power(0, Power::On);
    lab.daemon.start_again().await;
    lab.settled("a", "provisioned").await;
    assert_eq!(lab.bmc.resets(0), ["On"]);
}

#[tokio::test]
async fn a_pivot_sends_the_bmc_no_write_and_the_next_boot_uses_the_new_daemons_copy() {
    let mut lab = Lab::start().await;
    let source = lab.add_provisioned("a", 0).await;
    let inventory = lab.api().get(&format!("{METAL3}/hardwaredata/a")).await;
    let old_url = lab.bmc.machine(0).cd;
    lab.daemon.terminate().await;
    lab.bmc.clear_writes();

    // As `clusterctl move` leaves it: paused, with a new UID, and with a status annotation that has no hardware.
    lab.daemon = Daemon::start().await;
    let mut status = source["status"].clone();
    status.as_object_mut().unwrap().remove("hardware");
    let annotations = json!({"baremetalhost.metal3.io/paused": "metal3.io/capm3", "baremetalhost.metal3.io/status": status.to_string()});
    let metadata = json!({"annotations": annotations, "finalizers": source["metadata"]["finalizers"]});
    let host =
        lab.api().create(HOSTS, &lab.manifest("a", 0, &json!({"metadata": metadata, "spec": source["spec"]}))).await;
    let owners =
        json!([{"apiVersion": host["apiVersion"], "kind": host["kind"], "name": "a", "uid": host["metadata"]["uid"]}]);
    let mut login = secret("login", json!({"username": "admin", "password": lab.bmc.password()}));
    login["metadata"]["ownerReferences"] = owners.clone();
    lab.api().create(SECRETS, &login).await;
    let mut moved_inventory = inventory.clone();
    moved_inventory["metadata"] = json!({"name": "a", "ownerReferences": owners});
    lab.api().create(&format!("{METAL3}/hardwaredata"), &moved_inventory).await;
    lab.annotate("a", "baremetalhost.metal3.io/paused", ()).await;

    let host = lab.wait_for("a", "the adoption", |host| condition(host, "ImageRead")["reason"] == "ForeignImage").await;
    assert_eq!((state(&host), &host["status"]["hardware"]), ("provisioned", &inventory["spec"]["hardware"]));
    assert_eq!(host["metadata"].get("annotations").filter(|left| **left != json!({})), None);
    assert!(lab.bmc.machine_writes().is_empty());

    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.booted(0, &["FIRST", "FIRST"]).await;
    assert_ne!(lab.bmc.machine(0).cd, old_url);
}

#[tokio::test]
async fn the_iso_of_a_host_that_left_is_served_until_it_has_gone_unread() {
    let mut lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    let url = lab.bmc.machine(0).cd.unwrap();
    lab.annotate("a", "baremetalhost.metal3.io/detached", "").await;
    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(&path("a")).await;
    lab.daemon.kill().await;
    lab.daemon.start_again().await;
    assert_eq!((media_status(&url).await, lab.bmc.machine(0).power), (200, Power::On));

    lab.daemon.kill().await;
    lab.daemon.flags.push("--orphan-lifetime=1s".to_owned());
    lab.daemon.start_again().await;
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    eventually("the URL end", async || {
        let status = client.head(&url).send().await.unwrap().status();
        (status == 404).then_some(()).ok_or(status.to_string())
    })
    .await;
}
