use serde_json::{Value, json};

use super::scripted::*;
use super::*;

fn patch(path: &str, target: &str, enabled: &str) -> (String, Value) {
    (path.to_owned(), json!({"Boot": {"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled}}))
}

#[tokio::test]
async fn every_override_and_mode_reads_back_in_spite_of_stale_etags() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_faults(|faults| faults.require_if_match = true);
    for (wanted, mode) in [
        (BootOverride::CdOnce, FirmwareMode::Legacy),
        (BootOverride::None, FirmwareMode::Uefi),
        (BootOverride::CdAlways, FirmwareMode::Legacy),
    ] {
        simulator.edit_machine(0, |machine| machine.serial.push('1'));
        bmc.set_boot(wanted, Some(mode)).await.unwrap();
        let reading = bmc.read_system().await.unwrap();
        assert_eq!((reading.boot_override, reading.firmware_mode), (wanted, Some(mode)));
    }
}

#[tokio::test]
async fn a_refused_continuous_override_becomes_once() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_faults(|faults| faults.refuse_continuous = true);
    bmc.set_boot(BootOverride::CdAlways, None).await.unwrap();
    assert_eq!(bmc.read_system().await.unwrap().boot_override, BootOverride::CdOnce);
}

#[tokio::test]
async fn only_listed_values_are_sent() {
    let boot = json!({
        "BootSourceOverrideTarget@Redfish.AllowableValues": ["Hdd", "UsbCd"],
        "BootSourceOverrideEnabled@Redfish.AllowableValues": ["Once", "Disabled"],
    });
    let server = Scripted::start(json!({"Boot": boot})).await;
    let mut bmc = server.connect();
    bmc.set_boot(BootOverride::CdAlways, None).await.unwrap();
    bmc.set_boot(BootOverride::None, None).await.unwrap();
    assert_eq!(server.take_writes(), [patch(SYSTEM, "UsbCd", "Once"), patch(SYSTEM, "Hdd", "Disabled")]);
}

#[tokio::test]
async fn the_disk_stands_in_for_a_target_of_none_that_fails() {
    let server = Scripted::start(json!({})).await;
    server.script(|call, _| (call.body["Boot"]["BootSourceOverrideTarget"] == "None").then(|| reply(500, "")));
    server.connect().set_boot(BootOverride::None, None).await.unwrap();
    assert_eq!(server.take_writes().pop(), Some(patch(SYSTEM, "Hdd", "Disabled")));
}

#[tokio::test]
async fn each_form_of_if_match_is_tried() {
    let forms = [Some(r#"W/"1""#), Some(r#""1""#), None, Some("*")];
    for (tries, accepted) in forms.into_iter().enumerate() {
        let server = Scripted::start(json!({"@odata.etag": forms[0]})).await;
        server.script(move |call, _| (call.is_write() && call.header("if-match") != accepted).then(|| reply(412, "")));
        server.connect().set_boot(BootOverride::CdOnce, None).await.unwrap();
        assert_eq!(server.take_writes().len(), tries + 1);
    }
}

async fn with_settings(pending: Value) -> Scripted {
    let boot = json!({"BootSourceOverrideTarget": "None", "BootSourceOverrideMode": "UEFI"});
    let server = Scripted::start(json!({"Boot": boot, "@Redfish.Settings": {"SettingsObject": link("/next")}})).await;
    server.put("/next", json!({"Boot": pending}));
    server.script(|call, tree| {
        if call.is_write() {
            json_patch::merge(tree.get_mut(&call.path)?, &call.body);
        }
        None
    });
    server
}

#[tokio::test]
async fn an_override_in_a_settings_object_is_written_and_read_there() {
    let server = with_settings(json!({"BootSourceOverrideTarget": "None"})).await;
    let mut bmc = server.connect();
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert_eq!(server.take_writes(), [patch("/next", "Cd", "Once")]);
    assert_eq!(bmc.read_system().await.unwrap().boot_override, BootOverride::CdOnce);
}

#[tokio::test]
async fn a_settings_object_that_takes_only_the_mode_is_polled_only_while_one_is_pending() {
    let server = with_settings(json!({"BootSourceOverrideMode": ""})).await;
    let mut bmc = server.connect();
    bmc.set_boot(BootOverride::CdOnce, Some(FirmwareMode::Legacy)).await.unwrap();
    let mode = json!({"Boot": {"BootSourceOverrideMode": "Legacy"}});
    assert_eq!(server.take_writes(), [patch(SYSTEM, "Cd", "Once"), ("/next".to_owned(), mode.clone())]);
    for _ in 0..2 {
        assert_eq!(bmc.read_system().await.unwrap().firmware_mode, Some(FirmwareMode::Legacy));
    }
    server.put(SYSTEM, mode);
    bmc.read_system().await.unwrap();
    server.take_calls();
    bmc.read_system().await.unwrap();
    assert_eq!(server.take_calls().len(), 1);
}

#[tokio::test]
async fn secure_boot_is_set_and_read() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_faults(|faults| faults.require_if_match = true);
    for enabled in [true, false] {
        bmc.set_secure_boot(enabled).await.unwrap();
        assert_eq!(bmc.read_secure_boot().await, Ok(Some(enabled)));
    }
}

#[tokio::test]
async fn secure_boot_that_is_absent_or_unlicensed_is_unknown_and_cannot_be_set() {
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    assert_fault(bmc.set_secure_boot(true).await, FaultKind::Refused, &["no control of secure boot"]);
    server.take_calls();
    assert_eq!(bmc.read_secure_boot().await, Ok(None));
    assert!(server.take_calls().is_empty());

    server.put(SYSTEM, json!({"SecureBoot": link("/secure")}));
    server.script(|call, _| (call.path == "/secure").then(|| reply(403, "")));
    let mut bmc = server.connect();
    assert_eq!(bmc.read_secure_boot().await, Ok(None));
    assert_fault(bmc.set_secure_boot(true).await, FaultKind::Refused, &["licence"]);
}

#[tokio::test]
async fn the_network_is_a_target_and_the_disk_is_no_override() {
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    for (wanted, target, enabled) in [
        (BootOverride::PxeOnce, "Pxe", "Once"),
        (BootOverride::HttpAlways, "UefiHttp", "Continuous"),
        (BootOverride::Disk, "None", "Disabled"),
    ] {
        bmc.set_boot(wanted, None).await.unwrap();
        assert_eq!(server.take_writes(), [patch(SYSTEM, target, enabled)]);
    }
}
