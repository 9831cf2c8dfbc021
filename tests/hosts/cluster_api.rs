//! The reads, writes and waits of Cluster API's Metal3 provider, step by step.

use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::simulator::{Options, Power};
use crate::support::{HOSTS, SECRETS};

const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const NODE_REUSE: &str = "infrastructure.cluster.x-k8s.io/node-reuse";

/// The hosts that the provider would choose among.
async fn candidates(lab: &Lab, selector: &str) -> Vec<String> {
    let hosts = lab.api().list(&format!("{HOSTS}?labelSelector={selector}")).await;
    let free = hosts.iter().filter(|host| {
        let (metadata, annotations) = (&host["metadata"], &host["metadata"]["annotations"]);
        state(host) == "available"
            && text(&host["status"]["errorMessage"]).is_empty()
            && host["spec"]["consumerRef"].is_null()
            && metadata["deletionTimestamp"].is_null()
            && annotations["baremetalhost.metal3.io/paused"].is_null()
            && annotations["capm3.metal3.io/unhealthy"].is_null()
    });
    free.map(|host| text(&host["metadata"]["name"]).to_owned()).collect()
}

fn consumer(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": kind, "name": name, "namespace": "default"})
}

async fn associate_and_provision(lab: &Lab) -> Value {
    let label = json!({"labels": {CLUSTER_NAME: "prod"}});
    lab.patch("a", json!({"metadata": label, "spec": {"consumerRef": consumer("Metal3Machine", "m")}})).await;
    lab.api().patch(LOGIN, &json!({"metadata": label})).await;
    let mut request = booting(&lab.images.add_iso("FIRST"));
    let spec = json!({"userData": {"name": "bootstrap", "namespace": "default"}, "automatedCleaningMode": "disabled"});
    json_patch::merge(&mut request["spec"], &spec);
    lab.patch("a", request).await;
    lab.settled("a", "provisioned").await
}

async fn release(lab: &Lab) -> Value {
    lab.patch("a", json!({"spec": {"image": null, "customDeploy": null, "userData": null, "online": false}})).await;
    lab.settled("a", "available").await
}

#[tokio::test]
async fn choose_finds_healthy_hosts_even_through_a_passing_bmc_fault() {
    let lab = Lab::with(Options { systems: 3, ..Options::default() }, &[]).await;
    for (system, (name, pool)) in [("a", "x"), ("unhealthy", "x"), ("elsewhere", "y")].into_iter().enumerate() {
        lab.add(name, system, json!({"metadata": {"labels": {"pool": pool}}})).await;
        lab.settled(name, "available").await;
    }
    lab.annotate("unhealthy", "capm3.metal3.io/unhealthy", "").await;
    lab.bmc.set_faults(|faults| faults.unavailable = usize::MAX);
    lab.annotate("a", "example.com/poke", "").await;
    lab.waiting("a", "Retrying").await;
    assert_eq!(candidates(&lab, "pool=x").await, ["a"]);
}

#[tokio::test]
async fn associate_provision_and_delete_take_a_host_and_give_it_back() {
    let lab = Lab::start().await;
    lab.api().create(SECRETS, &secret("bootstrap", json!({"value": "#cloud-config"}))).await;
    lab.add_available("a", 0).await;
    associate_and_provision(&lab).await;
    assert!(candidates(&lab, "").await.is_empty());
    lab.booted(0, &["FIRST"]).await;
    lab.patch("a", json!({"spec": {"online": true, "automatedCleaningMode": "disabled"}})).await;
    let events = lab.events("a").await;
    let started = events.iter().find(|event| event["reason"] == "ProvisioningStarted").unwrap();
    assert_eq!(started["related"], consumer("Metal3Machine", "m"));
    assert_eq!(lab.api().get(LOGIN).await["metadata"]["labels"][CLUSTER_NAME], "prod");

    assert_eq!(release(&lab).await["status"]["poweredOn"], false);
    lab.patch("a", json!({"metadata": {"labels": {CLUSTER_NAME: null}}, "spec": {"consumerRef": null}})).await;
    assert_eq!(candidates(&lab, "").await, ["a"]);
    assert_eq!(lab.bmc.resets(0), ["On", "ForceOff"]);
}

#[tokio::test]
async fn delete_of_an_externally_provisioned_host_waits_for_the_power_only() {
    let lab = Lab::start().await;
    lab.bmc.set_power(0, Power::On);
    lab.add("a", 0, json!({"spec": {"online": true, "externallyProvisioned": true}})).await;
    assert_eq!(lab.settled("a", "externally provisioned").await["status"]["poweredOn"], true);
    lab.patch("a", json!({"spec": {"online": false}})).await;
    assert_eq!(lab.settled("a", "externally provisioned").await["status"]["poweredOn"], false);
    assert_eq!(lab.bmc.resets(0), ["GracefulShutdown"]);
}

#[tokio::test]
async fn link_node_finds_the_addresses_and_the_uid_unchanged_by_provisioning() {
    let lab = Lab::start().await;
    let hardware =
        json!({"hostname": "node-1", "nics": [{"name": "eno1", "ip": "192.0.2.21", "mac": "02:00:00:00:00:01"}]});
    let inventory = json!({"apiVersion": "metal3.io/v1alpha1", "kind": "HardwareData", "metadata": {"name": "a"}, "spec": {"hardware": hardware}});
    lab.api().create(&format!("{METAL3}/hardwaredata"), &inventory).await;
    let uid = lab.add_available("a", 0).await["metadata"]["uid"].clone();
    let host = associate_and_provision(&lab).await;
    assert_eq!((&host["status"]["hardware"], &host["metadata"]["uid"]), (&hardware, &uid));
}

#[tokio::test]
async fn node_reuse_keeps_a_released_host_for_its_group() {
    let lab = Lab::start().await;
    lab.add_available("a", 0).await;
    associate_and_provision(&lab).await;
    lab.booted(0, &["FIRST"]).await;
    release(&lab).await;
    lab.patch("a", json!({"metadata": {"labels": {NODE_REUSE: "md-workers"}}, "spec": {"consumerRef": consumer("Cluster", "prod")}})).await;
    assert!(candidates(&lab, "").await.is_empty());
    assert_eq!(lab.api().list(&format!("{HOSTS}?labelSelector={NODE_REUSE}=md-workers")).await.len(), 1);
    associate_and_provision(&lab).await;
    lab.booted(0, &["FIRST", "FIRST"]).await;
}

#[tokio::test]
async fn remediate_sees_the_power_off_only_after_the_bmc_does() {
    const KEY: &str = "reboot.metal3.io/metal3-remediation-5f0c";
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.bmc.set_faults(|faults| faults.power_transition = Duration::from_hours(1));
    lab.annotate("a", KEY, r#"{"mode":"hard"}"#).await;
    let host = lab.waiting("a", "BmcEffect").await;
    assert_eq!((&host["status"]["poweredOn"], lab.bmc.machine(0).power), (&json!(true), Power::PoweringOff));

    lab.bmc.set_faults(|faults| faults.power_transition = Duration::ZERO);
    lab.bmc.set_power(0, Power::Off);
    let host = lab.waiting("a", "KeptOff").await;
    assert!(host["status"]["poweredOn"] == false && host["metadata"]["annotations"][KEY].is_string(), "{host}");
    lab.annotate("a", KEY, ()).await;
    lab.wait_for("a", "the power", |host| host["status"]["poweredOn"] == true).await;
    assert_eq!(lab.bmc.resets(0), ["On", "ForceOff", "On"]);
}

#[tokio::test]
async fn label_sync_finds_the_labels_as_their_owner_set_them() {
    let lab = Lab::start().await;
    let labels = json!({"rack.example.com/row": "7"});
    lab.add("a", 0, json!({"metadata": {"labels": labels}})).await;
    lab.settled("a", "available").await;
    lab.patch("a", booting(&lab.images.add_iso("FIRST"))).await;
    assert_eq!(lab.settled("a", "provisioned").await["metadata"]["labels"], labels);
}

#[tokio::test]
async fn data_templates_and_ipam_fill_their_secrets_before_the_image_is_written() {
    let lab = Lab::start().await;
    let host = lab.add_available("a", 0).await;
    let nic = &host["status"]["hardware"]["nics"][0];
    assert!(nic["mac"] == host["spec"]["bootMACAddress"] && !text(&nic["name"]).is_empty(), "{nic}");
    let rendered = json!({"networkData": format!("mac: {}\nip: 192.0.2.21", nic["mac"])});
    let network_data = lab.api().create(SECRETS, &secret("a-pool", rendered)).await;
    lab.patch("a", json!({"spec": {"networkData": {"name": "a-pool"}, "metaData": {"name": "a-pool"}}})).await;
    assert_eq!(lab.settled("a", "available").await["status"]["poweredOn"], false);

    let host = associate_and_provision(&lab).await;
    assert!(text(&condition(&host, "FieldsIgnored")["message"]).contains("spec.networkData"), "{host}");
    assert_eq!(lab.api().get(&format!("{SECRETS}/a-pool")).await, network_data);
}
