//! DataImage and BMCEventSubscription.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::SECRETS;

async fn create(lab: &Lab, kind: &str, name: &str, spec: Value) -> String {
    let collection = format!("{METAL3}/{}s", kind.to_lowercase());
    let object = json!({"apiVersion": "metal3.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    lab.api().create(&collection, &object).await;
    format!("{collection}/{name}")
}

#[tokio::test]
async fn a_data_image_is_attached_and_detached_only_at_a_power_on() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    let url = lab.images.add("config.img", "not an ISO, and need not be");
    let image = create(&lab, "DataImage", "a", json!({"url": url})).await;
    let held = lab
        .api()
        .wait_for(&image, "the finalizer", |image| image["metadata"]["finalizers"][0] == "dataimage.metal3.io")
        .await;
    assert_eq!((text(&held["metadata"]["ownerReferences"][0]["name"]), lab.bmc.machine(0).data_drive), ("a", None));

    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.booted(0, &["FIRST", "FIRST"]).await;
    assert_eq!(lab.api().get(&image).await["status"]["attachedImage"]["url"], url);
    assert_eq!(media_status(&lab.bmc.machine(0).data_drive.unwrap()).await, 200);

    lab.api().delete(&image).await;
    lab.patch("a", json!({"spec": {"description": "looked at"}})).await;
    lab.settled("a", "provisioned").await;
    assert!(lab.api().find(&image).await.is_some() && lab.bmc.machine(0).data_drive.is_some());
    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.api().wait_until_gone(&image).await;
    assert_eq!(lab.bmc.machine(0).data_drive, None);
}

#[tokio::test]
async fn a_data_image_that_cannot_be_fetched_says_why_and_goes_with_its_host() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    let image = create(&lab, "DataImage", "a", json!({"url": lab.images.url("missing.iso")})).await;
    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.api().wait_for(&image, "the error", |image| text(&image["status"]["error"]["message"]).contains("404")).await;
    assert_eq!(lab.bmc.resets(0), ["On"], "a reboot stopped a machine that could not start again");
    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(&image).await;
}

#[tokio::test]
async fn a_subscription_waits_for_its_host_is_made_once_and_is_withdrawn() {
    let mut lab = Lab::start().await;
    lab.api().create(SECRETS, &secret("headers", json!({"Authorization": "Bearer events"}))).await;
    let destination = "https://events.example/redfish";
    let spec =
        json!({"hostName": "a", "destination": destination, "context": "rack", "httpHeadersRef": {"name": "headers"}});
    let subscription = create(&lab, "BMCEventSubscription", "alerts", spec).await;
    lab.api().wait_for(&subscription, "the wait", |it| text(&it["status"]["error"]).contains("does not exist")).await;

    lab.add_available("a", 0).await;
    let made = lab.api().wait_for(&subscription, "the ID", |it| it["status"]["subscriptionID"].is_string()).await;
    assert_eq!(made["status"].get("error"), None);
    lab.daemon.kill().await;
    lab.daemon.start_again().await;
    let [sent] = &lab.bmc.subscriptions()[..] else { panic!("{:?}", lab.bmc.subscriptions()) };
    assert!(sent["Destination"] == destination && sent["HttpHeaders"].to_string().contains("Bearer events"), "{sent}");

    lab.api().delete(&subscription).await;
    lab.api().wait_until_gone(&subscription).await;
    assert!(lab.bmc.subscriptions().is_empty());
}
