//! Hosts with an IPMI address.

use serde_json::{Value, json};

use crate::lab::{LOGIN, Lab, booting, condition, path, text};
use crate::support::eventually;
use crate::support::simulator::ipmi::{IpmiBmc, IpmiOptions, Mishap};

const REBOOT: &str = "reboot.metal3.io";
const OFF: u8 = 0;
const ON: u8 = 1;
const RESET: u8 = 3;
const SOFT_OFF: u8 = 5;

async fn start(options: IpmiOptions, mut patch: Value) -> (Lab, IpmiBmc) {
    let (lab, bmc) = (Lab::start().await, IpmiBmc::start(options).await.unwrap());
    bmc.set_power(patch["spec"]["externallyProvisioned"] == true);
    patch["spec"]["bmc"] = json!({"address": bmc.address()});
    lab.add("a", 0, patch).await;
    (lab, bmc)
}

async fn controls(bmc: &IpmiBmc, expected: &[u8]) {
    eventually(&format!("power commands {expected:?}"), async || {
        let controls = bmc.chassis().controls;
        (controls == expected).then_some(()).ok_or(format!("{controls:?}"))
    })
    .await;
}

#[tokio::test]
async fn a_host_is_powered_fenced_rebooted_and_deleted() {
    let (mut lab, bmc) = start(IpmiOptions::default(), json!({})).await;
    let host = lab.settled("a", "available").await;
    let inspected = condition(&host, "Inspected");
    assert_eq!((text(&inspected["status"]), text(&inspected["reason"])), ("False", "NoAgent"));

    lab.patch("a", json!({"spec": {"online": true, "externallyProvisioned": true}})).await;
    assert_eq!(lab.settled("a", "externally provisioned").await["status"]["poweredOn"], true);
    lab.annotate("a", "reboot.metal3.io/fence", r#"{"mode": "hard"}"#).await;
    assert_eq!(lab.waiting("a", "KeptOff").await["status"]["poweredOn"], false);
    lab.annotate("a", "reboot.metal3.io/fence", Value::Null).await;
    lab.settled("a", "externally provisioned").await;
    lab.annotate("a", REBOOT, "").await;
    controls(&bmc, &[ON, OFF, ON, SOFT_OFF, ON]).await;

    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(&path("a")).await;
    lab.daemon.terminate().await;
    assert_eq!((bmc.chassis().is_on, bmc.logins().open), (false, 0));
}

#[tokio::test]
async fn a_reset_whose_reply_is_lost_is_reported_and_not_repeated() {
    let spec = json!({"online": true, "externallyProvisioned": true, "disablePowerOff": true});
    let (lab, bmc) = start(IpmiOptions::default(), json!({"spec": spec})).await;
    lab.settled("a", "externally provisioned").await;
    bmc.set_faults(|faults| faults.befall([0x00, 0x02], [Mishap::ReplyLost]));
    lab.annotate("a", REBOOT, "").await;
    lab.wait_for("a", "the annotation to go", |host| host["metadata"]["annotations"][REBOOT].is_null()).await;
    lab.settled("a", "externally provisioned").await;
    assert_eq!(bmc.chassis().controls, [RESET]);
    assert!(lab.events("a").await.iter().any(|event| event["reason"] == "ResetUnconfirmed"));
}

#[tokio::test]
async fn an_image_is_an_error_that_touches_nothing() {
    let (lab, bmc) = start(IpmiOptions::default(), booting("http://127.0.0.1:9/live.iso")).await;
    assert_eq!(lab.error("a", "boots over the network").await.0, "provisioning error");
    lab.patch("a", json!({"spec": {"online": false, "image": null}})).await;
    lab.settled("a", "available").await;
    assert!(bmc.chassis().controls.is_empty());
}

#[tokio::test]
async fn a_wrong_password_costs_one_login_and_a_corrected_one_is_tried_at_once() {
    let (lab, bmc) = start(IpmiOptions { password: "other".into(), ..IpmiOptions::default() }, json!({})).await;
    assert_eq!(lab.error("a", "another password").await.0, "registration error");
    lab.api().patch(LOGIN, &json!({"stringData": {"password": "other"}})).await;
    lab.settled("a", "available").await;
    assert_eq!(bmc.logins().failed, 1);
}

#[tokio::test]
async fn another_machine_at_the_address_is_not_powered() {
    let (lab, bmc) = start(IpmiOptions::default(), json!({})).await;
    lab.settled("a", "available").await;
    bmc.set_guid(IpmiOptions::default().guid);
    lab.patch("a", json!({"spec": {"online": true}})).await;
    lab.error("a", "another machine").await;
    assert!(bmc.chassis().controls.is_empty());
}
