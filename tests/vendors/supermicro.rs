use serde_json::json;

use crate::identities::{ANY, supermicro, supermicro_ars, supermicro_x10};
use crate::lab::text;
use crate::naive::override_to;
use crate::rig::{HOST, Rig, both_ways, iso};
use crate::support::eventually;
use crate::support::simulator::Quirk::*;
use crate::support::simulator::{Boot, tiny_iso};

#[tokio::test]
async fn the_usb_cd_target_is_used_where_it_is_listed() {
    both_ways(supermicro(), &[OnlyUsbCdBoots], async |rig| {
        assert_eq!(rig.twin().await.boot("CD1", "Cd").await, Boot::Disk);
        rig.provision().await;
    })
    .await;
}

/// Its documents are like those of the boards above, so only a profile can tell the two apart.
#[tokio::test]
async fn the_model_that_lists_usb_cd_but_needs_cd_gets_cd() {
    let rig = Rig::start(supermicro_ars(), &[UsbCdIgnored]).await;
    assert_eq!(rig.twin().await.boot("CD1", "UsbCd").await, Boot::Disk);
    rig.provision().await;
}

#[tokio::test]
async fn an_insert_sends_the_image_alone() {
    both_ways(supermicro(), &[InsertTakesImageOnly], async |rig| {
        let twin = rig.twin().await;
        assert_eq!(twin.insert_with("CD1", json!({"Image": twin.iso, "Inserted": true})).await, 400);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn a_lasting_override_is_restated_with_a_new_target() {
    let lasting = supermicro().system(json!({"Boot": override_to("Hdd", "Continuous")}));
    both_ways(lasting, &[TargetResetsEnabled], async |rig| {
        let twin = rig.twin().await;
        twin.set_boot(json!({"BootSourceOverrideTarget": "UsbCd"})).await;
        assert_eq!(twin.get(&rig.identity.system).await["Boot"]["BootSourceOverrideEnabled"], "Once");
        rig.provision().await;
        rig.bmc.reboot(0);
        rig.expect_boots(&[iso("FIRST"), iso("FIRST")]).await;
    })
    .await;
}

#[tokio::test]
async fn a_bmc_that_fails_on_https_is_served_over_http() {
    both_ways(supermicro(), &[HttpImagesOnly], async |rig| {
        assert_eq!(rig.twin().await.insert_with("CD1", json!({"Image": "https://127.0.0.1/a.iso"})).await, 400);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn an_image_url_with_a_query_reaches_the_bmc_as_a_plain_path() {
    both_ways(supermicro(), &[NoQueryInImage], async |rig| {
        let url = format!("{}?version=1", rig.images.add("download", tiny_iso("FIRST")));
        assert_eq!(rig.twin().await.insert_with("CD1", json!({"Image": url})).await, 400);
        rig.provision_with(json!({"spec": {"image": {"url": url}}})).await;
    })
    .await;
}

#[tokio::test]
async fn an_eject_action_that_appears_only_with_an_image_is_found() {
    let x13 = supermicro().manager_slots(&[("VirtualMedia1", ANY), ("VirtualMedia2", ANY), ("VirtualMedia3", ANY)]);
    both_ways(x13, &[NoEjectWhileEmpty], async |rig| {
        let empty = rig.twin().await.get(&rig.identity.slot("VirtualMedia1")).await;
        assert_eq!(empty["Actions"].as_object().unwrap().keys().collect::<Vec<_>>(), ["#VirtualMedia.InsertMedia"]);
        rig.provision().await;
        rig.change_image().await;
        assert_eq!((rig.writes_to("EjectMedia").len(), rig.bmc.mounts().len()), (1, 1));
    })
    .await;
}

#[tokio::test]
async fn a_bmc_with_no_slots_mounts_through_its_iso_form() {
    let rig = Rig::start(supermicro_x10(), &[]).await;
    assert_eq!(rig.twin().await.get("/redfish/v1/Managers/1/VM1").await.get("Members"), None);
    rig.provision().await;
    rig.change_image().await;
    assert_eq!((rig.writes_to("IsoConfig.Mount").len(), rig.bmc.mounts().len()), (2, 1));
}

#[tokio::test]
async fn a_licence_that_only_the_inventory_needs_is_reported_and_does_not_stop_a_boot() {
    both_ways(supermicro(), &[UnlicensedInventory], async |rig| {
        let host = rig.provision().await;
        rig.assert_met(UnlicensedInventory);
        assert_eq!(host["status"]["hardware"]["cpu"]["count"], 32);
        eventually("a word about the licence", async || {
            let said: Vec<String> = rig.events(HOST).await.iter().map(|it| text(&it["message"]).to_owned()).collect();
            said.iter().any(|message| message.contains("licence")).then_some(()).ok_or(format!("{said:?}"))
        })
        .await;
    })
    .await;
}
