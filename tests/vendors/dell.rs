use reqwest::Method;
use serde_json::json;

use crate::identities::{early_idrac9, idrac8, idrac9, idrac10};
use crate::lab::{booting, path};
use crate::naive::{override_to, request, status};
use crate::rig::{HOST, Rig, both_ways, iso};
use crate::support::eventually;
use crate::support::simulator::Boot;
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn where_the_cd_target_is_ignored_the_oem_selection_boots_the_iso_every_time() {
    let run = async |identity, quirks: &[_], slot| {
        let rig = Rig::start(identity, quirks).await;
        assert_eq!(rig.twin().await.boot(slot, "Cd").await, Boot::Disk);
        rig.provision().await;
        rig.reboot_into(iso("FIRST")).await;
    };
    tokio::join!(
        run(idrac8(), &[CdTargetIgnored, ImportTargetIsText], "CD"),
        run(early_idrac9(), &[CdTargetIgnored], "CD"),
        run(idrac10(), &[CdTargetIgnored, ImportTargetIsArray], "1"),
    );
}

#[tokio::test]
async fn the_oem_selection_of_an_installer_lasts_for_one_boot() {
    let rig = Rig::start(early_idrac9(), &[CdTargetIgnored]).await;
    rig.provision_with(json!({"metadata": {"annotations": {"metald.io/boot-once": "true"}}})).await;
    rig.bmc.reboot(0);
    rig.expect_boots(&[iso("FIRST"), Boot::Disk]).await;
}

#[tokio::test]
async fn the_systems_slots_are_preferred_to_the_managers() {
    both_ways(idrac9(), &[], async |rig| {
        rig.provision().await;
        rig.assert_booted_from("1");
        // The manager's slot is the same device, and would have worked.
        let twin = rig.twin().await;
        assert_eq!((twin.boot("CD", "Cd").await, twin.insert("1").await), (iso("NAIVE"), 400));
    })
    .await;
}

#[tokio::test]
async fn of_identical_slots_the_lowest_is_used_and_the_override_goes_to_the_settings_object() {
    both_ways(idrac10(), &[OnlyFirstSlotBoots, OverrideOnlyInSettings], async |rig| {
        let twin = rig.twin().await;
        assert_eq!(twin.set_boot(override_to("Cd", "Once")).await, 400);
        twin.bmc.switch_off(OverrideOnlyInSettings);
        assert_eq!(twin.boot("2", "Cd").await, Boot::Disk);
        rig.provision().await;
        rig.assert_booted_from("1");
    })
    .await;
}

#[tokio::test]
async fn a_conflict_on_powering_on_soon_after_off_is_retried() {
    both_ways(idrac10().running(), &[PowerOnConflict], async |rig| {
        rig.provision().await;
        rig.assert_met(PowerOnConflict);
    })
    .await;
}

#[tokio::test]
async fn exhausted_sessions_are_waited_out_and_metald_holds_only_one_and_returns_it() {
    both_ways(idrac9(), &[OneSession], async |rig| {
        let login = json!({"UserName": rig.bmc.username(), "Password": rig.bmc.password()});
        let sessions = "/redfish/v1/SessionService/Sessions";
        assert_eq!(status(request(&rig.bmc, Method::POST, sessions).json(&login)).await, 201);
        rig.ask_for_iso(json!({})).await;
        eventually("a refused login", async || {
            (rig.bmc.times_shown(OneSession) > 0).then_some(()).ok_or("none".into())
        })
        .await;
        rig.bmc.expire_sessions();
        let refusals = rig.bmc.times_shown(OneSession);
        rig.expect_boots(&[iso("FIRST")]).await;
        rig.api().delete(&path(HOST)).await;
        rig.api().wait_until_gone(&path(HOST)).await;
        eventually("the logout", async || (rig.bmc.open_sessions() == 0).then_some(()).ok_or("a session".into())).await;
        assert_eq!(rig.bmc.times_shown(OneSession), refusals);
    })
    .await;
}

#[tokio::test]
async fn a_bmc_that_is_not_ready_is_asked_again() {
    let run = |identity, quirk| async move {
        both_ways(identity, &[quirk], async |rig| {
            rig.provision().await;
            assert!(rig.bmc.times_shown(quirk) >= 3, "the insert, the override and the power-on each meet it");
        })
        .await;
    };
    tokio::join!(run(idrac9(), NotReady), run(idrac8(), Bodiless503));
}

#[tokio::test]
async fn an_insert_that_fails_after_an_eject_is_repeated() {
    both_ways(idrac9(), &[InsertFailsAfterEject, OnlyFirstSlotBoots], async |rig| {
        rig.provision().await;
        rig.change_image().await;
        rig.assert_met(InsertFailsAfterEject);
    })
    .await;
}

#[tokio::test]
async fn a_url_that_still_shows_after_its_eject_is_inserted_again() {
    both_ways(idrac9(), &[StaleAfterEject], async |rig| {
        // Only a direct URL is the same in two provisionings.
        rig.provision_with(json!({"metadata": {"annotations": {"metald.io/image-delivery": "direct"}}})).await;
        rig.patch(HOST, json!({"spec": {"online": false, "image": null}})).await;
        rig.settled(HOST, "available").await;
        rig.patch(HOST, booting(&rig.images.url("FIRST.iso"))).await;
        rig.expect_boots(&[iso("FIRST"), iso("FIRST")]).await;
        rig.assert_met(StaleAfterEject);
    })
    .await;
}

#[tokio::test]
async fn a_bmc_that_cannot_fetch_the_iso_points_to_the_media_address() {
    both_ways(idrac9(), &[CannotFetchImage], async |rig| {
        rig.ask_for_iso(json!({})).await;
        let message = rig.complaint("RAC0720").await;
        assert!(message.contains("--media-url") && !message.contains(".iso"), "{message}");
        assert_eq!(rig.bmc.machine(0).boots, []);
    })
    .await;
}

#[tokio::test]
async fn an_import_waits_for_a_running_job() {
    let rig = Rig::start(early_idrac9(), &[CdTargetIgnored, ImportBusy]).await;
    rig.provision().await;
    rig.assert_met(ImportBusy);
}

#[tokio::test]
async fn pending_settings_that_block_an_import_are_named_and_left_alone() {
    let rig = Rig::start(idrac8(), &[CdTargetIgnored, ImportBlocked]).await;
    rig.ask_for_iso(json!({})).await;
    let message = rig.complaint("LC068").await.to_lowercase();
    assert!(message.contains("reboot") || message.contains("restart"), "{message}");
    assert_eq!((rig.writes_to("DeleteJobQueue"), rig.bmc.machine(0).boots), (vec![], vec![]));
}

#[tokio::test]
async fn a_job_that_is_missing_at_first_is_still_waited_for() {
    let rig = Rig::start(idrac8(), &[CdTargetIgnored, TaskAppearsLate]).await;
    rig.provision().await;
    rig.assert_met(TaskAppearsLate);
}

#[tokio::test]
async fn detached_virtual_drives_are_attached() {
    let rig = Rig::start(idrac9(), &[MediaDetached]).await;
    assert_eq!(rig.twin().await.boot("1", "Cd").await, Boot::Disk);
    rig.provision().await;
}
