//! assisted-service's non-converged flow, step by step.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::simulator::{Boot, Options, Power};

const DETAILS: &str = "inspect.metal3.io/hardwaredetails";
const DETACHED: &str = "baremetalhost.metal3.io/detached";
const PAUSED: &str = "baremetalhost.metal3.io/paused";
const FINALIZER: &str = "bmac.agent-install.openshift.io/deprovision";

fn setup() -> Value {
    json!({
        "metadata": {
            "labels": {"infraenvs.agent-install.openshift.io": "lab"},
            "annotations": {"inspect.metal3.io": "disabled"},
            "finalizers": [FINALIZER, "baremetalhost.metal3.io"],
        },
        "spec": {"automatedCleaningMode": "disabled"},
    })
}

async fn write_inventory(lab: &Lab) -> Value {
    lab.annotate("a", DETAILS, r#"{"hostname": "worker-0", "ramMebibytes": 16384}"#).await;
    lab.wait_for("a", "the annotation go", |host| host["metadata"]["annotations"][DETAILS].is_null()).await
}

#[tokio::test]
async fn setup_boot_new_iso_inventory_detach_and_unbind() {
    let lab = Lab::with(Options::default(), &["--boot-once"]).await;
    lab.add("a", 0, setup()).await;
    assert_eq!(lab.settled("a", "available").await["status"].get("hardware"), None);

    lab.patch("a", booting(&format!("{}?api_key=secret", lab.images.add_iso("DISCOVERY")))).await;
    lab.booted(0, &["DISCOVERY"]).await;

    lab.patch("a", json!({"spec": {"image": null}})).await;
    lab.wait_for("a", "available", |host| state(host) == "available").await;
    lab.patch("a", booting(&lab.images.add_iso("RENEWED"))).await;
    lab.booted(0, &["DISCOVERY", "RENEWED"]).await;

    assert_eq!(write_inventory(&lab).await["status"]["hardware"]["hostname"], "worker-0");

    lab.settled("a", "provisioned").await;
    lab.bmc.clear_writes();
    lab.annotate("a", DETACHED, "assisted-service-controller").await;
    let host = lab.wait_for("a", "detached", |host| host["status"]["operationalStatus"] == "detached").await;
    let backup =
        json!({PAUSED: "assisted-service-controller", "baremetalhost.metal3.io/status": host["status"].to_string()});
    lab.patch("a", json!({"metadata": {"annotations": backup}})).await;
    lab.bmc.reboot(0);
    assert!(lab.bmc.machine_writes().is_empty() && state(&host) == "provisioned");

    lab.patch("a", json!({"metadata": {"annotations": {DETACHED: null, PAUSED: null}}, "spec": {"image": null}})).await;
    assert_eq!(lab.settled("a", "available").await["status"]["operationalStatus"], "OK");
    assert_eq!(lab.bmc.machine(0).cd, None);
    assert!(lab.bmc.machine(0).boots.ends_with(&[Boot::Disk, Boot::Disk]));
    assert!(!format!("{:?}{}", lab.events("a").await, lab.daemon.log()).contains("api_key"));
}

#[tokio::test]
async fn the_inventory_loop_ends_even_if_our_inspection_came_first() {
    let lab = Lab::start().await;
    assert!(lab.add_available("a", 0).await["status"]["hardware"]["nics"].is_array());
    lab.patch("a", setup()).await;
    assert_eq!(write_inventory(&lab).await["status"]["hardware"]["hostname"], "worker-0");
    lab.patch("a", json!({"spec": {"description": "looked at"}})).await;
    assert_eq!(lab.settled("a", "available").await["status"]["hardware"]["hostname"], "worker-0");
}

#[tokio::test]
async fn a_restored_backup_comes_back_detached_once_its_pause_is_lifted() {
    let lab = Lab::start().await;
    let image = booting(&lab.images.add_iso("DISCOVERY"))["spec"]["image"].clone();
    let status = json!({
        "operationalStatus": "detached", "poweredOn": true, "errorMessage": "", "errorCount": 0,
        "provisioning": {"ID": "", "state": "provisioned", "image": image},
    });
    let annotations = json!({DETACHED: "assisted-service-controller", PAUSED: "", "baremetalhost.metal3.io/status": status.to_string()});
    lab.add("a", 0, json!({"metadata": {"annotations": annotations}, "spec": {"online": true, "image": image}})).await;
    // By the time that a later host has been dealt with, this one would have been too.
    lab.add("later", 0, json!({"spec": {"bmc": null}})).await;
    lab.waiting("later", "NoBmc").await;
    assert_eq!(state(&lab.host("a").await), "");
    lab.annotate("a", PAUSED, ()).await;
    assert_eq!((state(&lab.waiting("a", "Detached").await), lab.bmc.requests()), ("provisioned", 0));
}

#[tokio::test]
async fn a_deleted_host_waits_in_deleting_for_assisted_services_finalizer() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.patch("a", setup()).await;
    lab.api().delete(&path("a")).await;
    let host = lab.waiting("a", "DeletionDelayed").await;
    assert_eq!((state(&host), &host["metadata"]["finalizers"]), ("deleting", &json!([FINALIZER])));
    assert_eq!(lab.bmc.machine(0).power, Power::Off);
    lab.patch("a", json!({"metadata": {"finalizers": null}})).await;
    lab.api().wait_until_gone(&path("a")).await;
}

#[tokio::test]
async fn the_converged_flow_is_refused_with_the_setting_to_change() {
    let lab = Lab::start().await;
    lab.add("a", 0, json!({"spec": {"online": true, "customDeploy": {"method": "start_assisted_install"}}})).await;
    assert_eq!(lab.error("a", "ALLOW_CONVERGED_FLOW").await.0, "provisioning error");
    assert!(lab.bmc.machine_writes().is_empty());
}
