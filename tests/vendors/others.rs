//! Cisco, Fujitsu, Huawei, Nokia and sushy-tools.

use serde_json::json;

use crate::identities::{cimc, ibmc, ibmc_without_insert, irmc, link, nokia, sushy_tools};
use crate::lab::path;
use crate::naive::override_to;
use crate::rig::{HOST, Rig, both_ways};
use crate::support::simulator::Boot;
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn a_reserved_dvd_slot_is_passed_over_and_the_boot_mac_is_trusted_without_nics() {
    both_ways(cimc().running().system(json!({"EthernetInterfaces": null})), &[FirstSlotReserved], async |rig| {
        rig.provision_with(json!({"spec": {"bootMACAddress": "02:00:00:00:00:01"}})).await;
        rig.assert_met(FirstSlotReserved);
    })
    .await;
}

#[tokio::test]
async fn slots_that_lack_insert_or_answer_405_are_passed_over() {
    both_ways(cimc().without_actions(&["1"]), &[FirstSlotNotAllowed], async |rig| {
        rig.provision().await;
        rig.assert_met(FirstSlotNotAllowed);
        rig.assert_booted_from("2");
    })
    .await;
}

#[tokio::test]
async fn a_slow_mount_in_slot_zero_is_waited_for() {
    both_ways(irmc(), &[SlowMount, OnlyFirstSlotBoots, InsertNeedsProtocol, IfMatchRequired], async |rig| {
        let twin = rig.twin().await;
        assert_eq!((twin.insert("0").await, twin.set_boot(override_to("Cd", "Once")).await), (400, 428));
        rig.provision().await;
        rig.assert_met(SlowMount);
        rig.assert_booted_from("0");
    })
    .await;
}

#[tokio::test]
async fn a_bmc_that_mounts_only_file_shares_says_so() {
    let rig = Rig::start(ibmc_without_insert(), &[ShareImagesOnly]).await;
    assert_eq!(rig.twin().await.insert("CD").await, 404);
    rig.ask_for_iso(json!({})).await;
    rig.complaint("NFS").await;
    assert_eq!(rig.bmc.machine(0).boots, []);
}

#[tokio::test]
async fn a_bmc_without_insert_that_takes_https_is_driven_by_its_own_action() {
    let rig = Rig::start(ibmc_without_insert(), &[HttpsImagesOnly]).await;
    rig.provision().await;
    rig.change_image().await;
    assert_eq!(rig.writes_to("VmmControl").len(), 3);
}

#[tokio::test]
async fn a_manager_is_found_without_managed_by() {
    // The first of the BMC's managers is not this system's.
    let (own, other) = (ibmc().manager, "/redfish/v1/Managers/Enclosure");
    let identity = ibmc()
        .system(json!({"Links": {"ManagedBy": null, "Managers": [link(&own)]}}))
        .patch(other, json!({"ManagerType": "EnclosureManager"}))
        .patch("/redfish/v1/Managers", json!({"Members": [link(other), link(own)]}));
    both_ways(identity, &[], async |rig| {
        rig.provision().await;
        rig.assert_booted_from("CD");
    })
    .await;
}

#[tokio::test]
async fn a_missing_protocol_is_added_and_a_refused_override_goes_to_the_settings_object() {
    both_ways(nokia(), &[InsertNeedsProtocol, OverrideOnlyInSettings], async |rig| {
        let twin = rig.twin().await;
        assert_eq!((twin.insert("CD1").await, twin.set_boot(override_to("Cd", "Once")).await), (400, 400));
        rig.provision().await;
        rig.change_image().await;
    })
    .await;
}

#[tokio::test]
async fn a_bmc_without_sessions_whose_override_always_reads_continuous_boots_and_is_emptied() {
    both_ways(sushy_tools(), &[AlwaysContinuous, EnabledAloneRefused, InsertReadsImage], async |rig| {
        assert_eq!(rig.twin().await.set_boot(json!({"BootSourceOverrideEnabled": "Disabled"})).await, 400);
        rig.provision_with(json!({"metadata": {"annotations": {"metald.io/boot-once": "true"}}})).await;
        rig.assert_met(AlwaysContinuous);
        assert_eq!((rig.bmc.times_shown(InsertReadsImage), rig.bmc.login_attempts()), (1, 0));
        rig.api().delete(&path(HOST)).await;
        rig.api().wait_until_gone(&path(HOST)).await;
        rig.bmc.reboot(0);
        assert_eq!((rig.bmc.mounts().len(), rig.bmc.machine(0).boots.pop()), (0, Some(Boot::Disk)));
    })
    .await;
}
