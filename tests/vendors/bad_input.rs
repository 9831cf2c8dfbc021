//! A bad answer fails one request, with a message, and sends nobody elsewhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::Response;
use serde_json::json;
use tokio::net::TcpListener;

use crate::identities::{supermicro, unknown};
use crate::lab::{path, text};
use crate::rig::{HOST, Rig, both_ways, iso};
use crate::support::simulator::Quirk::*;

/// The complaint has the words, and the same daemon boots the machine once the BMC is itself again.
async fn fails_and_recovers(answer: Response<Bytes>, words: &str) {
    let rig = Rig::start(unknown(), &[]).await;
    rig.bmc.script(&rig.identity.system, answer);
    rig.ask_for_iso(json!({})).await;
    let message = rig.complaint(words).await;
    assert!(message.len() < 2000, "{message}");
    assert!(rig.bmc.end_scripts() > 0 && rig.bmc.machine_writes().is_empty());
    rig.patch(HOST, json!({"spec": {"description": "retry at once"}})).await;
    rig.booted(0, &["FIRST"]).await;
}

fn answer(content_type: &str, body: impl Into<Bytes>) -> Response<Bytes> {
    Response::builder().header("Content-Type", content_type).body(body.into()).unwrap()
}

#[tokio::test]
async fn a_web_page_is_not_taken_for_json() {
    fails_and_recovers(answer("text/html", "<!DOCTYPE html><html><body>Sign in</body></html>"), "JSON").await;
}

#[tokio::test]
async fn truncated_json_is_named() {
    fails_and_recovers(answer("application/json", r#"{"PowerState": "Off", "Boot": {"BootSou"#), "JSON").await;
}

#[tokio::test]
async fn a_huge_body_is_refused_at_the_limit() {
    let huge = format!(r#"{{"PowerState": "Off", "Description": "{}"}}"#, "x".repeat(64 << 20));
    fails_and_recovers(answer("application/json", huge), "MiB").await;
}

#[tokio::test]
async fn pages_that_loop_or_never_end_are_given_up() {
    let systems = "/redfish/v1/Systems";
    let looping = unknown().patch(systems, json!({"Members@odata.nextLink": format!("{systems}?page=2")}));
    for (identity, quirks) in [(looping, &[][..]), (unknown(), &[EndlessPages])] {
        let rig = Rig::start(identity, quirks).await;
        let whole_bmc = format!("redfish-virtualmedia+{}", rig.bmc.origin());
        rig.ask_for_iso(json!({"spec": {"bmc": {"address": whole_bmc}}})).await;
        rig.complaint("page").await;
        assert!(rig.bmc.requests() < 2000, "{} requests", rig.bmc.requests());
    }
}

#[tokio::test]
async fn a_part_of_the_inventory_that_loops_is_named_and_does_not_stop_a_boot() {
    let storage = "/redfish/v1/Systems/1/Storage";
    let rig = Rig::start(unknown().patch(storage, json!({"Members@odata.nextLink": storage})), &[]).await;
    assert_eq!(rig.provision().await["status"]["hardware"]["cpu"]["count"], 32);
    let events = rig.events(HOST).await;
    let warning = events.iter().find(|event| event["reason"] == "InventoryIncomplete").unwrap();
    assert!(text(&warning["message"]).starts_with(storage), "{warning}");
}

/// The origin of a listener, and how many connections it has had.
async fn bystander() -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (origin, count) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicUsize::new(0)));
    let counted = count.clone();
    tokio::spawn(async move {
        while listener.accept().await.is_ok() {
            counted.fetch_add(1, Ordering::Relaxed);
        }
    });
    (origin, count)
}

#[tokio::test]
async fn links_and_locations_that_name_another_host_are_followed_on_the_bmc() {
    let (origin, connections) = bystander().await;
    for prefix in [&origin, origin.trim_start_matches("http:")] {
        let mut identity = unknown();
        identity.tree.relink(|path| format!("{prefix}{path}"));
        let rig = Rig::start(identity, &[WritesAreTasks]).await;
        rig.bmc.set_faults(|faults| faults.location_origin = prefix.to_owned());
        rig.provision().await;
        assert!(rig.bmc.boot_slot().unwrap().starts_with(prefix));
        rig.annotate(HOST, "baremetalhost.metal3.io/detached", "").await;
        rig.api().delete(&path(HOST)).await;
        rig.api().wait_until_gone(&path(HOST)).await;
    }
    assert_eq!(connections.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn a_redirect_to_another_host_is_not_taken() {
    let (origin, connections) = bystander().await;
    let redirect = Response::builder().status(307).header("Location", format!("{origin}/redfish/v1/Systems/1"));
    fails_and_recovers(redirect.body(Bytes::new()).unwrap(), "redirect").await;
    assert_eq!(connections.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn a_missing_media_licence_is_reported_as_a_licence_and_not_as_a_login() {
    both_ways(supermicro(), &[UnlicensedMedia], async |rig| {
        rig.ask_for_iso(json!({})).await;
        let message = rig.complaint("licence").await;
        assert!(!message.contains("password"), "{message}");
        rig.assert_met(UnlicensedMedia);
        rig.bmc.switch_off(UnlicensedMedia);
        rig.patch(HOST, json!({"spec": {"description": "retry at once"}})).await;
        rig.booted(0, &["FIRST"]).await;
        assert_eq!(rig.bmc.machine(0).boots.pop(), Some(iso("FIRST")));
    })
    .await;
}
