use serde_json::json;

use crate::identities::{link, openbmc, stock_openbmc};
use crate::lab::text;
use crate::rig::{HOST, both_ways};
use crate::support::simulator::Quirk::*;

#[tokio::test]
async fn a_build_without_virtual_media_says_so_and_is_left_running() {
    both_ways(stock_openbmc().running(), &[], async |rig| {
        rig.ask_for_iso(json!({})).await;
        rig.complaint("no virtual").await;
        assert_eq!(rig.bmc.machine_writes(), []);
    })
    .await;
}

#[tokio::test]
async fn a_slot_for_browsers_only_is_passed_over() {
    both_ways(openbmc(), &[], async |rig| {
        assert_eq!(rig.twin().await.insert("Slot_0").await, 404);
        rig.provision().await;
        rig.assert_booted_from("Slot_2");
    })
    .await;
}

#[tokio::test]
async fn a_bmc_that_refuses_http_is_served_over_https() {
    both_ways(openbmc(), &[HttpsImagesOnly], async |rig| {
        assert_eq!(rig.twin().await.insert("Slot_2").await, 400);
        rig.provision().await;
    })
    .await;
}

#[tokio::test]
async fn the_hosts_own_delivery_wins_over_the_bmcs_need_for_https() {
    both_ways(openbmc(), &[HttpsImagesOnly], async |rig| {
        rig.ask_for_iso(json!({"metadata": {"annotations": {"metald.io/image-delivery": "http"}}})).await;
        rig.error(HOST, "it needs HTTPS").await;
        let inserts = rig.writes_to("InsertMedia");
        assert!(!inserts.is_empty() && inserts.iter().all(|write| text(&write.body["Image"]).starts_with("http:")));
    })
    .await;
}

#[tokio::test]
async fn the_host_is_the_system_that_can_be_reset() {
    let (identity, baseboard) = (openbmc(), "/redfish/v1/Systems/HGX_Baseboard_0");
    let members = json!({"Members": [link(baseboard), link(&identity.system)], "Members@odata.count": 2});
    let identity = identity
        .patch("/redfish/v1/Systems", members)
        .patch(baseboard, json!({"PowerState": "On", "Bios": link(format!("{baseboard}/Bios"))}));
    both_ways(identity, &[], async |rig| {
        assert_eq!(rig.twin().await.get("/redfish/v1/Systems").await["Members"][0], link(baseboard));
        let whole_bmc = format!("redfish-virtualmedia+{}", rig.bmc.origin());
        rig.provision_with(json!({"spec": {"bmc": {"address": whole_bmc}}})).await;
    })
    .await;
}

#[tokio::test]
async fn a_system_without_identity_nics_or_mode_is_named_by_its_chassis_and_boots_from_a_slot_named_usb() {
    let chassis = "/redfish/v1/Chassis/BMC_0";
    let bare = json!({
        "Manufacturer": null, "Model": null, "SerialNumber": null, "UUID": null, "EthernetInterfaces": null,
        "Boot": {"BootSourceOverrideMode": null, "BootSourceOverrideMode@Redfish.AllowableValues": null},
        "Links": {"Chassis": [link(chassis)]},
    });
    let identity = stock_openbmc()
        .manager_slots(&[("USB0", &["USBStick"]), ("USB1", &["CD", "USBStick"])])
        .system(bare)
        .patch(chassis, json!({"Manufacturer": "NVIDIA", "Model": "GB200 NVL", "SerialNumber": "42"}));
    both_ways(identity, &[], async |rig| {
        let vendor = &rig.provision().await["status"]["hardware"]["systemVendor"];
        assert_eq!(vendor, &json!({"manufacturer": "NVIDIA", "productName": "GB200 NVL", "serialNumber": "42"}));
        rig.assert_booted_from("USB1");
    })
    .await;
}
