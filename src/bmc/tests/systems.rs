use serde_json::json;

use super::scripted::*;
use super::*;
use crate::resources::machine::{Health, Power, ProfileInUse};
use crate::simulator::ImageServer;

#[tokio::test]
async fn a_machine_boots_an_iso_and_a_routine_poll_is_one_request() {
    let ((simulator, mut bmc), images) = (simulated().await, ImageServer::start().await.unwrap());
    let expected = SystemReading {
        path: "/redfish/v1/systems/1".into(),
        uuid: Some(simulator.machine(0).uuid),
        serial_number: Some(simulator.machine(0).serial),
        power: Power::Off,
        health: Some(Health::Ok),
        boot_override: BootOverride::None,
        firmware_mode: Some(FirmwareMode::Uefi),
        offers_graceful_shutdown: true,
        offers_graceful_restart: true,
        profile: Some(ProfileInUse {
            name: "generic".into(),
            evidence: "the standard alone".into(),
            pinned: false,
            needs_https_images: false,
        }),
    };
    assert_eq!(bmc.read_system().await.as_ref(), Ok(&expected));
    assert_eq!(bmc.read_drive(Drive::Boot).await, Ok(DriveReading::Empty));

    let before = simulator.requests();
    bmc.insert(Drive::Boot, &images.add_iso("LIVE")).await.unwrap();
    bmc.set_boot(BootOverride::CdAlways, None).await.unwrap();
    bmc.reset(Reset::On).await.unwrap();
    let running = SystemReading { power: Power::On, boot_override: BootOverride::CdAlways, ..expected };
    assert_eq!(bmc.read_system().await, Ok(running));
    assert_eq!(simulator.requests(), before + 4);
    until(|| simulator.machine(0).booted_labels() == ["LIVE"]).await;
}

#[tokio::test]
async fn a_wrong_or_missing_path_lists_the_systems() {
    let simulator = SimulatedBmc::start(Options { systems: 2, ..Options::default() }).await.unwrap();
    let cases = [
        ("", "several systems"),
        ("/redfish/v1/Systems/7", "no system at /redfish/v1/Systems/7"),
        ("/redfish/v1/Managers/1", "no system at"),
        ("/redfish/v1/Systems", "no system at"),
    ];
    for (path, words) in cases {
        let result = connect(&format!("redfish+{}{path}", simulator.origin())).read_system().await;
        assert_fault(result, FaultKind::Access, &[words, "/redfish/v1/Systems/1, /redfish/v1/Systems/2"]);
    }
}

#[tokio::test]
async fn the_only_system_that_can_be_powered_is_the_host_on_whichever_page() {
    let server = Scripted::start(json!({})).await;
    server.put("/systems", json!({"Members": [link("/gpus")], "Members@odata.nextLink": "/systems?$skip=1"}));
    server.put("/systems?$skip=1", json!({"Members": [link(SYSTEM), link("/SYS/")]}));
    server.put("/gpus", json!({"PowerState": "On"}));
    assert_eq!(connect(&server.address()).read_system().await.unwrap().path, SYSTEM);
}

#[tokio::test]
async fn endless_and_huge_collections_are_refused() {
    let server = Scripted::start(json!({"VirtualMedia": link("/a")})).await;
    server.put("/a", json!({"Members@odata.nextLink": "/b"}));
    server.put("/b", json!({"Members@odata.nextLink": "/a"}));
    assert_fault(server.connect().read_drive(Drive::Boot).await, FaultKind::Refused, &["loops"]);
    server.put("/a", json!({"Members": (0..2049).map(|id| link(&format!("/{id}"))).collect::<Vec<_>>()}));
    assert_fault(server.connect().read_drive(Drive::Boot).await, FaultKind::Refused, &["limit of 2048"]);
}

#[tokio::test]
async fn odd_fields_read_as_unknown() {
    let odd = json!({"PowerState": "Paused", "UUID": 7, "Status": "fine", "Boot": [], "Links": 1, "Actions": "x"});
    let server = Scripted::start(odd).await;
    let mut bmc = server.connect();
    let reading = bmc.read_system().await.unwrap();
    assert_eq!(
        (reading.power, reading.uuid, reading.health, reading.firmware_mode),
        (Power::Unknown, None, None, None)
    );
    assert!(reading.offers_graceful_shutdown);
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Refused, &["no way to power the machine on"]);
}

#[tokio::test]
async fn reset_types_behind_a_link_are_read_once_and_obeyed() {
    let server = Scripted::start(json!({"Actions": {"#ComputerSystem.Reset": {"@Redfish.ActionInfo": "/info"}}})).await;
    server.put(
        "/info",
        json!({"Parameters": [{"Name": "ResetType", "AllowableValues": ["ForceOn", "GracefulShutdown"]}]}),
    );
    let mut bmc = server.connect();
    bmc.read_system().await.unwrap();
    server.take_calls();
    let reading = bmc.read_system().await.unwrap();
    assert!(reading.offers_graceful_shutdown && !reading.offers_graceful_restart);
    assert_eq!(server.take_calls().len(), 1);
    bmc.reset(Reset::On).await.unwrap();
    assert_eq!(server.take_writes(), [(RESET.to_owned(), json!({"ResetType": "ForceOn"}))]);
}
