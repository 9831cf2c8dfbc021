//! Profiles at work, where the simulator's BMCs are too well behaved to show it.

use serde_json::json;

use super::media::{with_slots, written_paths};
use super::scripted::*;
use super::*;

const IMPORT: &str = "/bmc/import";

/// Its manager has no attributes from which to read the import back.
async fn importing(model: &str, firmware: &str) -> Scripted {
    let server = Scripted::start(json!({"Manufacturer": "Dell Inc.", "Links": {"ManagedBy": [link("/bmc")]}})).await;
    let actions = json!({"Oem": {"#OemManager.ImportSystemConfiguration": {"target": IMPORT}}});
    server.put("/bmc", json!({"Model": model, "FirmwareVersion": firmware, "Actions": actions}));
    server
}

async fn profile(bmc: &mut Bmc) -> String {
    bmc.read_system().await.unwrap().profile.unwrap().name
}

#[tokio::test]
async fn an_import_that_cannot_be_read_back_counts_until_a_boot_uses_it_up() {
    let server = importing("13G", "2.75").await;
    let mut bmc = server.connect();
    for (wanted, afterwards) in
        [(BootOverride::CdOnce, BootOverride::None), (BootOverride::CdAlways, BootOverride::CdAlways)]
    {
        bmc.set_boot(wanted, None).await.unwrap();
        assert_eq!(written_paths(&server), [IMPORT]);
        for (power, expected) in [("Off", wanted), ("Off", wanted), ("On", afterwards), ("Off", afterwards)] {
            server.put(SYSTEM, json!({"PowerState": power}));
            assert_eq!(bmc.read_system().await.unwrap().boot_override, expected, "{wanted:?} {power}");
        }
    }
}

#[tokio::test]
async fn a_standard_override_is_cleared_before_an_import_and_the_mode_is_changed_after_it() {
    let server = importing("13G", "2.75").await;
    server.put(SYSTEM, json!({"Boot": {"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Once"}}));
    server.connect().set_boot(BootOverride::CdOnce, Some(FirmwareMode::Uefi)).await.unwrap();
    let writes = server.take_writes();
    assert_eq!((&writes[0].1["Boot"]["BootSourceOverrideTarget"], &*writes[1].0), (&json!("None"), IMPORT));
    assert_eq!(writes[2..], [(SYSTEM.to_owned(), json!({"Boot": {"BootSourceOverrideMode": "UEFI"}}))]);
}

#[tokio::test]
async fn the_profile_follows_a_firmware_update() {
    let server = importing("14G", "5.10").await;
    let mut bmc = server.connect();
    assert_eq!(profile(&mut bmc).await, "dell-idrac9-early");
    server.put("/bmc", json!({"FirmwareVersion": "6.10"}));
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert_eq!((written_paths(&server), &*profile(&mut bmc).await), (vec![SYSTEM.to_owned()], "dell-idrac9"));
}

#[tokio::test]
async fn a_manager_that_cannot_be_read_holds_up_a_boot_change_but_not_the_power() {
    let server = importing("13G", "2.75").await;
    server.script(|call, _| (call.path == "/bmc").then(|| reply(503, "")));
    let mut bmc = server.connect();
    bmc.reset(Reset::ForceOff).await.unwrap();
    assert_fault(bmc.set_boot(BootOverride::CdOnce, None).await, FaultKind::Transient, &["manager"]);
    server.script(|_, _| None);
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert_eq!(written_paths(&server), [RESET, IMPORT]);
}

#[tokio::test]
async fn the_manager_of_a_vendor_that_no_profile_names_is_not_read() {
    let server = with_slots(&["1"]).await;
    server.put(SYSTEM, json!({"Manufacturer": "Acme", "Links": {"ManagedBy": [link("/bmc")]}}));
    let mut bmc = server.connect();
    bmc.insert(Drive::Boot, ISO).await.unwrap();
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert!(server.take_calls().iter().all(|call| call.path != "/bmc"));
}

#[tokio::test]
async fn a_pin_wins_and_an_unknown_one_lists_the_profiles() {
    let server = importing("13G", "2.75").await;
    let pinned = |name: &str| bmcs().connect(Access { profile: Some(name.into()), ..access(&server.address()) });
    pinned("generic").unwrap().set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert_eq!(written_paths(&server), [SYSTEM]);
    let message = pinned("dell").err().unwrap().message;
    assert!(message.contains("\"dell\"") && message.contains("dell-idrac9"), "{message}");
}

#[tokio::test]
async fn a_profile_may_give_a_message_id_whole_and_in_any_case() {
    let folder = tempfile::tempdir().unwrap();
    let profile = "evidence = 'reports'\n[redfish]\nbusy-messages = ['Acme.1.0.warming']\n\
                   remedies = {'Acme.1.0.Jammed' = 'oil it'}";
    std::fs::write(folder.path().join("acme.toml"), profile).unwrap();
    let server = Scripted::start(json!({})).await;
    let bmcs = Bmcs::new(loopback(), None, Profiles::load(Some(folder.path())).unwrap()).unwrap();
    let mut bmc = bmcs.connect(Access { profile: Some("acme".into()), ..access(&server.address()) }).unwrap();
    for (id, kind, words) in [("Warming", FaultKind::Transient, "not ready"), ("Jammed", FaultKind::Refused, "oil it")]
    {
        server.script(move |call, _| call.is_write().then(|| error(400, id, "No.")));
        assert_fault(bmc.reset(Reset::On).await, kind, &[words]);
    }
}
