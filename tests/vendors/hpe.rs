use reqwest::Method;
use serde_json::json;

use crate::identities::{ilo5, ilo6};
use crate::lab::path;
use crate::naive::{override_to, status};
use crate::rig::{HOST, both_ways, iso};
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn the_override_is_never_written_during_post() {
    both_ways(ilo5(), &[BootLockedInPost], async |rig| {
        let twin = rig.twin().await;
        twin.power_on().await;
        assert_eq!(twin.set_boot(override_to("Cd", "Once")).await, 400);
        rig.provision().await;
        rig.change_image().await;
        assert_eq!(rig.bmc.times_shown(BootLockedInPost), 0);
    })
    .await;
}

#[tokio::test]
async fn a_reset_that_is_refused_just_after_a_power_change_is_retried() {
    both_ways(ilo6().running(), &[ResetRefusedAfterChange], async |rig| {
        rig.provision().await;
        rig.assert_met(ResetRefusedAfterChange);
    })
    .await;
}

#[tokio::test]
async fn an_unchanged_boot_mode_is_left_out() {
    both_ways(ilo5(), &[BootModeRefused], async |rig| {
        assert_eq!(rig.twin().await.set_boot(json!({"BootSourceOverrideMode": "UEFI"})).await, 400);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn an_eject_has_a_body() {
    both_ways(ilo6(), &[EjectNeedsBody], async |rig| {
        let eject = format!("{}/Actions/VirtualMedia.EjectMedia", rig.identity.slot("2"));
        let twin = rig.twin().await;
        assert_eq!(status(twin.request(Method::POST, &eject)).await, 415);
        rig.provision().await;
        rig.change_image().await;
    })
    .await;
}

#[tokio::test]
async fn links_that_differ_in_case_and_slash_name_the_same_resource() {
    both_ways(ilo5(), &[LinksDifferInCase], async |rig| {
        rig.provision().await;
        rig.assert_met(LinksDifferInCase);
        let address = format!("redfish-virtualmedia+{}/redfish/v1/systems/1/", rig.bmc.origin());
        rig.add_named("rival", json!({"spec": {"bmc": {"address": address}}})).await;
        rig.error("rival", "default/a").await;
        rig.reboot_into(iso("FIRST")).await;
        rig.api().delete(&path(HOST)).await;
        rig.api().wait_until_gone(&path(HOST)).await;
        assert!(rig.bmc.mounts().is_empty());
    })
    .await;
}
