//! Oddities that no vendor is known to combine, on a BMC that no profile knows.

use serde_json::json;

use crate::identities::{ANY, link, unknown};
use crate::rig::{Rig, iso};
use crate::support::simulator::Quirk::{self, *};

async fn boots_two_images_and_meets(rig: &Rig, quirks: &[Quirk]) {
    rig.provision().await;
    rig.change_image().await;
    quirks.iter().for_each(|quirk| rig.assert_met(*quirk));
}

#[tokio::test]
async fn an_insert_that_needs_several_parameters_on_a_later_slot_of_a_paged_collection() {
    let quirks = [OneMemberPages, FirstSlotReserved, InsertNeedsProtocol, InsertNeedsLogin];
    let rig = Rig::start(unknown().manager_slots(&[("A", ANY), ("B", ANY)]), &quirks).await;
    boots_two_images_and_meets(&rig, &quirks).await;
    // What worked for the first image is remembered for the second.
    assert_eq!(rig.bmc.times_shown(FirstSlotReserved), 1);
}

#[tokio::test]
async fn a_whole_override_in_a_settings_object_that_takes_only_a_strong_etag() {
    let quirks = [WholeBootRequired, WeakEtagRefused, LinksDifferInCase, IfMatchRequired, OverrideOnlyInSettings];
    let rig = Rig::start(unknown().boot_in_settings("Next"), &quirks).await;
    boots_two_images_and_meets(&rig, &quirks[..3]).await;
}

#[tokio::test]
async fn a_slot_that_is_patched_and_needs_a_protocol_on_a_bmc_whose_etags_never_match() {
    let quirks = [EtagNeverMatches, InsertNeedsProtocol];
    let rig = Rig::start(unknown().without_actions(&["Stick", "Disc"]), &quirks).await;
    boots_two_images_and_meets(&rig, &quirks).await;
}

#[tokio::test]
async fn writes_that_are_tasks_which_appear_late() {
    let rig = Rig::start(unknown(), &[WritesAreTasks, TaskAppearsLate]).await;
    rig.provision().await;
    rig.assert_met(TaskAppearsLate);
    assert_eq!(rig.bmc.resets(0), ["On"]);
}

#[tokio::test]
async fn broken_parts_of_the_tree_and_fields_of_the_wrong_type_cost_only_themselves() {
    let identity = unknown()
        .system(json!({"VirtualMedia": link("/redfish/v1/Gone"), "MemorySummary": {"TotalSystemMemoryGiB": "N/A"}}))
        .system(json!({"Status": "fine", "BiosVersion": 7, "HostName": []}))
        .patch("/redfish/v1/Systems/1/Storage", json!({"Members": null}))
        .patch("/redfish/v1/Systems/1/Processors/1", json!({"MaxSpeedMHz": ""}));
    let hardware = &Rig::start(identity, &[]).await.provision().await["status"]["hardware"];
    assert_eq!((&hardware["cpu"]["count"], &hardware["ramMebibytes"]), (&json!(32), &json!(65536)));
}

#[tokio::test]
async fn writes_whose_answers_are_lost_take_effect_once() {
    let rig = Rig::start(unknown().running(), &[InsertNeedsProtocol]).await;
    rig.bmc.set_faults(|faults| faults.drop_after_write = 4);
    rig.ask_for_iso(json!({})).await;
    rig.expect_boots(&[iso("FIRST")]).await;
    assert_eq!(rig.bmc.resets(0), ["ForceOff", "On"]);
    rig.bmc.set_faults(|faults| assert_eq!(faults.drop_after_write, 0));
}
