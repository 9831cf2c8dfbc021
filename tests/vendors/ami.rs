use serde_json::json;

use crate::identities::{megarac, megarac_without_remote_media};
use crate::lab::METAL3;
use crate::naive::override_to;
use crate::rig::{HOST, Rig, both_ways};
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn a_patch_carries_if_match() {
    both_ways(megarac(), &[IfMatchRequired], async |rig| {
        assert_eq!(rig.twin().await.set_boot(override_to("Cd", "Once")).await, 428);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn target_enabled_and_mode_are_sent_together_where_a_part_is_refused() {
    both_ways(megarac(), &[WholeBootRequired], async |rig| {
        assert_eq!(rig.twin().await.set_boot(override_to("Cd", "Once")).await, 400);
        rig.provision().await;
        rig.change_image().await;
    })
    .await;
}

#[tokio::test]
async fn disabled_remote_media_is_enabled() {
    let rig = Rig::start(megarac_without_remote_media(), &[]).await;
    assert_eq!(rig.twin().await.insert("CD1").await, 404);
    rig.provision().await;
    rig.assert_booted_from("CD1");
    assert_eq!(rig.writes_to("EnableRMedia").len(), 1);
}

#[tokio::test]
async fn an_insert_that_needs_a_login_gets_a_dummy_and_never_the_bmcs_password() {
    both_ways(megarac(), &[InsertNeedsLogin], async |rig| {
        assert_eq!(rig.twin().await.insert("CD1").await, 400);
        rig.provision().await;
        assert!(rig.writes_to("InsertMedia").iter().all(|write| write.body["Password"] != rig.bmc.password()));
    })
    .await;
}

#[tokio::test]
async fn an_expansion_that_drops_fields_costs_no_inventory() {
    both_ways(megarac().expanding(), &[ExpandDropsFields], async |rig| {
        let expanded = rig.twin().await.get(&format!("{}/Processors?$expand=.($levels=1)", rig.identity.system)).await;
        assert_eq!((&expanded["Members"][0]["Id"], expanded["Members"][0].get("TotalThreads")), (&json!("1"), None));
        let hardware = &rig.provision().await["status"]["hardware"];
        assert_eq!((&hardware["cpu"]["count"], hardware["nics"].as_array().map(Vec::len)), (&json!(32), Some(2)));
    })
    .await;
}

#[tokio::test]
async fn a_subscription_given_as_its_collection_and_a_number_can_be_withdrawn() {
    both_ways(megarac(), &[SubscriptionUriLacksId], async |rig| {
        rig.provision().await;
        let subscription = json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BMCEventSubscription",
            "metadata": {"name": "alerts"},
            "spec": {"hostName": HOST, "destination": "https://events.example/redfish"},
        });
        rig.api().create(&format!("{METAL3}/bmceventsubscriptions"), &subscription).await;
        let path = format!("{METAL3}/bmceventsubscriptions/alerts");
        rig.api().wait_for(&path, "the ID", |it| it["status"]["subscriptionID"].is_string()).await;
        rig.assert_met(SubscriptionUriLacksId);
        assert_eq!(rig.bmc.subscriptions().len(), 1);
        rig.api().delete(&path).await;
        rig.api().wait_until_gone(&path).await;
        assert!(rig.bmc.subscriptions().is_empty());
    })
    .await;
}
