use serde_json::{Value, json};

use super::scripted::*;
use super::*;

/// CD slots under `/media`, whose actions are at `/insert` and `/eject` below them.
pub async fn with_slots(ids: &[&'static str]) -> Scripted {
    let server = Scripted::start(json!({"VirtualMedia": link("/media")})).await;
    let slot = |id: &str| {
        let target = |action: &str| json!({"target": format!("/media/{id}/{action}")});
        let actions =
            json!({"#VirtualMedia.InsertMedia": target("insert"), "#VirtualMedia.EjectMedia": target("eject")});
        json!({"MediaTypes": ["DVD"], "Inserted": false, "Actions": actions})
    };
    server.put_collection("/media", ids.iter().map(|id| (*id, slot(id))));
    server.script(change_media);
    server
}

pub fn change_media(call: &Call, tree: &mut Tree) -> Option<Reply> {
    if call.is_write() {
        let slot = tree.get_mut(call.path.trim_end_matches("/insert").trim_end_matches("/eject"))?;
        (slot["Image"], slot["Inserted"]) = (call.body["Image"].clone(), call.body["Image"].is_string().into());
    }
    None
}

pub fn written_paths(server: &Scripted) -> Vec<String> {
    server.take_writes().into_iter().map(|(path, _)| path).collect()
}

#[tokio::test]
async fn the_two_drives_are_filled_and_emptied_apart_under_the_system_or_the_manager() {
    for under_manager in [false, true] {
        let (simulator, mut bmc) = simulated().await;
        simulator.set_faults(|faults| faults.media_only_under_manager = under_manager);
        bmc.insert(Drive::Data, OTHER_ISO).await.unwrap();
        assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(DriveReading::Empty));
        bmc.insert(Drive::Boot, ISO).await.unwrap();
        assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(holding(ISO)));
        assert_eq!(simulator.machine(0).cd.as_deref(), Some(ISO));
        for _ in 0..2 {
            bmc.eject(Drive::Boot).await.unwrap();
        }
        assert_eq!(bmc.read_drive(Drive::Data).await, Ok(holding(OTHER_ISO)));
        assert_eq!((simulator.machine(0).cd, simulator.machine_writes().len()), (None, 3));
        assert_eq!(simulator.machine_writes()[0].path.contains("Managers"), under_manager);
    }
}

#[tokio::test]
async fn slots_are_chosen_by_name_whatever_the_order_of_members() {
    for ids in [["CD2", "CD10", "CD1"], ["CD10", "CD1", "CD2"]] {
        let server = with_slots(&ids).await;
        server.connect().insert(Drive::Boot, ISO).await.unwrap();
        server.connect().insert(Drive::Data, OTHER_ISO).await.unwrap();
        assert_eq!(written_paths(&server), ["/media/CD1/insert", "/media/CD2/insert"]);
    }
}

#[tokio::test]
async fn a_medium_in_a_fallback_slot_is_found_after_a_restart_and_never_taken_for_data() {
    let server = with_slots(&["1", "2", "3"]).await;
    server.script(
        |call, tree| if call.path == "/media/1/insert" { Some(reply(400, "")) } else { change_media(call, tree) },
    );
    server.connect().insert(Drive::Boot, ISO).await.unwrap();

    let mut restarted = server.connect();
    assert_eq!(restarted.read_drive(Drive::Boot).await, Ok(holding(ISO)));
    assert_eq!(restarted.read_drive(Drive::Data).await, Ok(DriveReading::Empty));
    restarted.eject(Drive::Data).await.unwrap();
    restarted.eject(Drive::Boot).await.unwrap();
    assert_eq!(written_paths(&server), ["/media/1/insert", "/media/3/insert", "/media/3/eject"]);
}

#[tokio::test]
async fn a_slot_that_filled_unseen_leads_to_no_second_mount() {
    for (image, succeeds) in [(ISO, true), (OTHER_ISO, false)] {
        let server = with_slots(&["1", "2", "3"]).await;
        let mut bmc = server.connect();
        bmc.read_drive(Drive::Boot).await.unwrap();
        server.put("/media/1", json!({"Inserted": true, "Image": image}));
        server.script(|call, _| call.is_write().then(|| error(400, "ResourceInUse", "In use.")));
        assert_eq!(bmc.insert(Drive::Boot, ISO).await.is_ok(), succeeds);
        assert_eq!(written_paths(&server), ["/media/1/insert"]);
    }
}

#[tokio::test]
async fn an_insert_in_doubt_tries_no_other_slot() {
    let server = with_slots(&["1", "2", "3"]).await;
    server.script(|call, _| call.is_write().then(|| reply(500, "")));
    assert_fault(server.connect().insert(Drive::Boot, ISO).await, FaultKind::Unanswered, &["http://127.0.0.1:9,"]);
    assert_eq!(written_paths(&server), ["/media/1/insert"]);
}

#[tokio::test]
async fn a_slot_that_fails_to_show_does_not_shift_the_others() {
    let server = with_slots(&["1", "2"]).await;
    server.script(|call, _| (call.path == "/media/1").then(|| reply(500, "")));
    assert_fault(server.connect().read_drive(Drive::Boot).await, FaultKind::Transient, &["virtual media"]);
}

#[tokio::test]
async fn slots_without_actions_are_patched_unless_another_has_them() {
    let server = with_slots(&["1", "2"]).await;
    server.put("/media/1", json!({"Actions": null}));
    let mut bmc = server.connect();
    bmc.insert(Drive::Boot, ISO).await.unwrap();
    bmc.eject(Drive::Boot).await.unwrap();
    assert_eq!(written_paths(&server), ["/media/2/insert", "/media/2/eject"]);

    server.put("/media/2", json!({"Actions": null}));
    let mut bmc = server.connect();
    bmc.insert(Drive::Boot, ISO).await.unwrap();
    bmc.eject(Drive::Boot).await.unwrap();
    let bodies =
        [json!({"Image": ISO, "Inserted": true, "WriteProtected": true}), json!({"Image": null, "Inserted": false})];
    assert_eq!(server.take_writes(), bodies.map(|body| ("/media/1".to_owned(), body)));
}

#[tokio::test]
async fn parameters_are_added_as_the_bmc_asks_for_them() {
    let server = with_slots(&["1"]).await;
    server.script(|call, _| {
        let needed = ["TransferProtocolType", "UserName", "TransferMethod"];
        let missing = needed.into_iter().find(|name| call.is_write() && call.body[name].is_null())?;
        let details =
            json!([{"MessageId": "Base.1.5.ActionParameterMissing", "MessageArgs": ["InsertMedia", missing]}]);
        Some(reply(400, json!({"error": {"@Message.ExtendedInfo": details}})))
    });
    server.connect().insert(Drive::Boot, ISO).await.unwrap();
    let bodies: Vec<Value> = server.take_writes().into_iter().map(|(_, body)| body).collect();
    let full = json!({"Image": ISO, "TransferProtocolType": "HTTP", "TransferMethod": "Stream", "UserName": "none", "Password": "none"});
    assert_eq!((bodies.len(), &bodies[0], &bodies[3]), (4, &json!({"Image": ISO}), &full));

    server.script(|call, _| call.is_write().then(|| error(400, "PropertyMissing", "TransferMethod is missing.")));
    assert_fault(server.connect().insert(Drive::Boot, ISO).await, FaultKind::Refused, &["TransferMethod is missing."]);
    assert_eq!(server.take_writes().len(), 2);
}

#[tokio::test]
async fn an_echoed_url_or_password_is_blanked() {
    let server = with_slots(&["1"]).await;
    let said = format!("No {ISO} nor live-fedcba98.iso in m%2F0123456789abcdef for {PASSWORD}");
    server.script(move |call, _| call.is_write().then(|| error(400, "GeneralError", &said)));
    let blanked = ["\"No http://127.0.0.1:9 nor * in m%2F* for *\""];
    assert_fault(server.connect().insert(Drive::Boot, ISO).await, FaultKind::Refused, &blanked);
    server.put("/media/1", json!({"Inserted": true, "Image": ISO}));
    assert_fault(server.connect().eject(Drive::Boot).await, FaultKind::Refused, &blanked);
}

#[tokio::test]
async fn a_missing_drive_is_noticed_once_it_is_turned_on() {
    let server = with_slots(&[]).await;
    let mut bmc = server.connect();
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(DriveReading::Missing));
    assert_eq!(bmc.eject(Drive::Boot).await, Ok(()));
    assert_fault(bmc.insert(Drive::Boot, ISO).await, FaultKind::Refused, &["no virtual CD drive", "licence"]);

    server.put_collection("/media", [("1", json!({"MediaTypes": ["CD"], "ImageName": "a.iso"}))]);
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(holding("a.iso")));
    assert_eq!(bmc.read_drive(Drive::Data).await, Ok(DriveReading::Missing));
}
