use reqwest::Method;
use serde_json::json;

use crate::identities::xcc;
use crate::naive::{override_to, status};
use crate::rig::{both_ways, iso};
use crate::support::simulator::Boot;
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn among_slots_without_actions_one_that_takes_urls_is_patched() {
    both_ways(xcc(), &[OnlyExtSlotsMount], async |rig| {
        let twin = rig.twin().await;
        let patch = |slot, body| status(twin.request(Method::PATCH, &rig.identity.slot(slot)).json(&body));
        assert_eq!(twin.insert("EXT1").await, 404);
        assert_eq!(patch("RDOC1", json!({"Image": twin.iso, "Inserted": true})).await, 400);
        assert_eq!(patch("EXT1", json!({"Image": twin.iso})).await, 400);
        rig.provision().await;
        rig.change_image().await;
        rig.assert_booted_from("EXT1");
    })
    .await;
}

#[tokio::test]
async fn without_continuous_the_override_is_set_on_the_system_before_each_power_on() {
    both_ways(xcc(), &[], async |rig| {
        let twin = rig.twin().await;
        assert_eq!(twin.set_boot(override_to("Cd", "Continuous")).await, 400);
        let pending = twin.request(Method::PATCH, "/redfish/v1/Systems/1/Pending");
        assert_eq!(status(pending.json(&json!({"Boot": override_to("Cd", "Once")}))).await, 400);
        rig.provision().await;
        rig.reboot_into(iso("FIRST")).await;
    })
    .await;
}

#[tokio::test]
async fn an_etag_that_never_matches_is_left_out() {
    both_ways(xcc(), &[EtagNeverMatches], async |rig| {
        let (twin, system) = (rig.twin().await, &rig.identity.system);
        let current = twin.get(system).await["@odata.etag"].as_str().unwrap().to_owned();
        let patch = twin.request(Method::PATCH, system).header("If-Match", current);
        assert_eq!(status(patch.json(&json!({"Boot": override_to("Cd", "Once")}))).await, 412);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn the_disk_is_not_forced_after_an_install() {
    both_ways(xcc(), &[DiskOverrideHangs], async |rig| {
        let twin = rig.twin().await;
        twin.set_boot(override_to("Hdd", "Once")).await;
        assert!(matches!(twin.power_on().await, Boot::Failed(_)));
        rig.provision_with(json!({"metadata": {"annotations": {"metald.io/boot-once": "true"}}})).await;
        rig.reboot_into(Boot::Disk).await;
    })
    .await;
}
