//! The ways round a refusal that the simulator's quirks do not reach.

use serde_json::{Value, json};

use super::media::{change_media, with_slots, written_paths};
use super::scripted::*;
use super::*;

/// Applies every PATCH that `refusal` lets through.
fn patching(server: &Scripted, refusal: impl Fn(&Call) -> Option<Reply> + Send + 'static) {
    server.script(move |call, tree| {
        if !call.is_write() {
            return None;
        }
        refusal(call).or_else(|| {
            json_patch::merge(tree.get_mut(&call.path)?, &call.body);
            None
        })
    });
}

fn target(call: &Call) -> &Value {
    &call.body["Boot"]["BootSourceOverrideTarget"]
}

#[tokio::test]
async fn what_worked_is_tried_first_until_the_firmware_changes() {
    let server = Scripted::start(json!({"@odata.etag": "1", "Links": {"ManagedBy": [link("/bmc")]}})).await;
    server.put(ROOT, json!({"Vendor": "Acme"}));
    server.put("/bmc", json!({"FirmwareVersion": "1.0"}));
    patching(&server, |call| match call.header("if-match") {
        Some(_) => Some(reply(412, "")),
        None => (call.body["Boot"]["BootSourceOverrideEnabled"] == "Continuous").then(|| reply(400, "")),
    });
    let mut bmc = server.connect();
    for (firmware, writes) in [("1.0", 3), ("1.0", 1), ("2.0", 3), ("2.0", 1)] {
        server.put("/bmc", json!({"FirmwareVersion": firmware}));
        bmc.set_boot(BootOverride::CdAlways, None).await.unwrap();
        assert_eq!(server.take_writes().len(), writes, "{firmware}");
    }
}

#[tokio::test]
async fn an_override_is_written_and_read_wherever_it_is_taken() {
    for (refusing, pending) in [(SYSTEM, json!({})), ("/next", json!({"BootSourceOverrideTarget": "None"}))] {
        let server = Scripted::start(json!({"@Redfish.Settings": {"SettingsObject": link("/next")}})).await;
        server.put("/next", json!({"Boot": pending}));
        patching(&server, move |call| (call.path == refusing).then(|| reply(400, "")));
        let mut bmc = server.connect();
        for wanted in [BootOverride::CdAlways, BootOverride::None] {
            bmc.set_boot(wanted, None).await.unwrap();
            assert_eq!(bmc.read_system().await.unwrap().boot_override, wanted, "{refusing}");
        }
    }
}

#[tokio::test]
async fn an_unchanged_enabled_is_left_out_where_it_is_refused() {
    let boot = json!({"BootSourceOverrideTarget": "Pxe", "BootSourceOverrideEnabled": "Once"});
    let server = Scripted::start(json!({"Boot": boot})).await;
    patching(&server, |call| (call.body["Boot"]["BootSourceOverrideEnabled"] == "Once").then(|| reply(400, "")));
    let mut bmc = server.connect();
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    assert_eq!(bmc.read_system().await.unwrap().boot_override, BootOverride::CdOnce);
}

#[tokio::test]
async fn a_refused_mode_is_set_in_the_bios_or_else_is_an_error() {
    let server = Scripted::start(json!({"Boot": {"BootSourceOverrideMode": "UEFI"}, "Bios": link("/bios")})).await;
    server.put("/bios", json!({"@Redfish.Settings": {"SettingsObject": link("/bios/next")}}));
    patching(&server, |call| call.body["Boot"].get("BootSourceOverrideMode").map(|_| reply(400, "")));
    let set = async || server.connect().set_boot(BootOverride::CdOnce, Some(FirmwareMode::Legacy)).await;
    assert_fault(set().await, FaultKind::Refused, &["spec.bootMode"]);

    server.put("/bios", json!({"Attributes": {"BootMode": "Uefi"}}));
    server.take_calls();
    set().await.unwrap();
    let writes: Vec<_> = server.take_calls().into_iter().filter(Call::is_write).collect();
    assert_eq!((&*writes[1].path, &writes[1].body), ("/bios/next", &json!({"Attributes": {"BootMode": "LegacyBios"}})));
    assert_eq!((writes.len(), target(&writes[2])), (3, &json!("Cd")));
}

#[tokio::test]
async fn a_borrowed_slot_is_known_by_its_url_after_a_restart() {
    let server = with_slots(&["1", "2"]).await;
    server.script(|call, tree| match &*call.path {
        "/media/1/insert" => Some(reply(400, "")),
        _ => change_media(call, tree),
    });
    server.connect().insert(Drive::Boot, ISO).await.unwrap();

    let mut other_host = server.connect();
    other_host.expect_boot_image(Some(OTHER_ISO));
    assert_eq!(other_host.read_drive(Drive::Boot).await, Ok(DriveReading::Empty));
    assert_fault(other_host.insert(Drive::Boot, OTHER_ISO).await, FaultKind::Refused, &["HTTP 400"]);

    let mut restarted = server.connect();
    restarted.expect_boot_image(Some(ISO));
    assert_eq!(restarted.read_drive(Drive::Data).await, Ok(DriveReading::Missing));
    assert_eq!(restarted.read_drive(Drive::Boot).await, Ok(holding(ISO)));
    restarted.eject(Drive::Boot).await.unwrap();
    assert_eq!(written_paths(&server), ["/media/1/insert", "/media/2/insert", "/media/1/insert", "/media/2/eject"]);
}

#[tokio::test]
async fn a_parameter_that_is_unknown_is_dropped_and_one_that_is_listed_as_required_is_added() {
    let server = with_slots(&["1"]).await;
    server.put("/media/1", json!({"Actions": {"#VirtualMedia.InsertMedia": {"@Redfish.ActionInfo": "/info"}}}));
    server.put("/info", json!({"Parameters": [{"Name": "TransferMethod", "Required": true}, {"Name": "UserName"}]}));
    server.script(|call, _| (call.is_write() && call.body["TransferMethod"].is_null()).then(|| reply(400, "")));
    server.connect().insert(Drive::Boot, ISO).await.unwrap();
    assert_eq!(server.take_writes().pop().unwrap().1, json!({"Image": ISO, "TransferMethod": "Stream"}));

    server.put("/media/1", json!({"Actions": null}));
    server.script(|call, _| call.body.get("WriteProtected").map(|_| error(400, "PropertyUnknown", "WriteProtected")));
    server.connect().insert(Drive::Boot, ISO).await.unwrap();
    assert_eq!(server.take_writes().pop().unwrap().1, json!({"Image": ISO, "Inserted": true}));
}

#[tokio::test]
async fn an_ejected_image_that_still_shows_is_gone_once_its_slot_disconnects() {
    let server = with_slots(&["1"]).await;
    server.put("/media/1", json!({"Inserted": true, "Image": ISO, "ConnectedVia": "URI"}));
    server.script(|_, _| None);
    let mut bmc = server.connect();
    bmc.eject(Drive::Boot).await.unwrap();
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(holding(ISO)));
    server.put("/media/1", json!({"ConnectedVia": "NotConnected"}));
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(DriveReading::Empty));
    bmc.insert(Drive::Boot, ISO).await.unwrap();
    assert_eq!(written_paths(&server), ["/media/1/eject", "/media/1/insert"]);
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(holding(ISO)));
}

#[tokio::test]
async fn https_is_asked_for_once_and_given_up_if_it_is_refused_too() {
    let server = with_slots(&["1"]).await;
    server.script(|call, _| call.is_write().then(|| error(400, "GeneralError", "Unsupported protocol.")));
    let mut bmc = server.connect();
    let secure = ISO.replace("http", "https");
    for (url, kind, asks) in
        [(ISO, FaultKind::Transient, true), (ISO, FaultKind::Refused, true), (&secure, FaultKind::Refused, false)]
    {
        assert_fault(bmc.insert(Drive::Boot, url).await, kind, &["Unsupported protocol."]);
        assert_eq!(bmc.read_system().await.unwrap().profile.unwrap().needs_https_images, asks);
    }
}

#[tokio::test]
async fn no_words_make_a_power_command_that_may_have_landed_safe_to_repeat() {
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    for words in ["The BMC is not ready.", "No licence.", "Precondition failed."] {
        server.script(move |call, _| call.is_write().then(|| error(500, "InternalError", words)));
        assert_fault(bmc.reset(Reset::ForceRestart).await, FaultKind::Unanswered, &[words]);
        assert_eq!(server.take_writes().len(), 1);
    }
}

#[tokio::test]
async fn a_login_that_needs_a_licence_is_not_blamed_on_the_password() {
    let server = Scripted::start(json!({})).await;
    server.put(ROOT, json!({"Links": {"Sessions": link("/sessions")}}));
    server.script(|call, _| call.is_write().then(|| error(403, "OemLicenseNotPassed", "No.")));
    let message = assert_fault(server.connect().read_system().await, FaultKind::Access, &["lacks the licence"]);
    assert!(!message.contains("password"), "{message}");
}
