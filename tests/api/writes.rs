//! Writes that race, exceed a limit, or meet the controller's own.

use futures_util::future::join_all;

use super::*;
use crate::support::{HOSTS, SECRETS, eventually};

const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[tokio::test]
async fn patches_at_the_same_time_all_land() {
    let daemon = Daemon::start().await;
    daemon.api.create(HOSTS, &paused_host("a")).await;
    let path = format!("{HOSTS}/a");
    let patches: Vec<_> = (0..30).map(|index| json!({"metadata": {"labels": {format!("l{index}"): ""}}})).collect();
    join_all(patches.iter().map(|patch| daemon.api.patch(&path, patch))).await;
    assert_eq!(daemon.api.get(&path).await["metadata"]["labels"].as_object().unwrap().len(), 30);
}

#[tokio::test]
async fn bodies_past_a_limit_are_refused_and_change_nothing() {
    let daemon = Daemon::start().await;
    let host = daemon.api.create(HOSTS, &paused_host("a")).await;
    let laughs: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
    let cases = [
        (MERGE_PATCH, json!({"spec": {"description": "x".repeat(2 << 20)}}).to_string(), 413),
        (MERGE_PATCH, " ".repeat((3 << 20) + 1), 413),
        (MERGE_PATCH, r#"{"a":"#.repeat(10_000), 400),
        (APPLY_PATCH, "- ".repeat(10_000), 400),
        (APPLY_PATCH, format!("a0: &a0 x\n{laughs}"), 400),
    ];
    for (media_type, body, expected) in cases {
        let request = daemon.api.request(Method::PATCH, &format!("{HOSTS}/a?fieldManager=test"));
        assert_eq!(code_of(request.header("content-type", media_type).body(body)).await, expected);
    }
    assert_eq!(daemon.api.get(&format!("{HOSTS}/a")).await, host);
}

#[tokio::test]
async fn a_refusal_reaches_a_client_that_is_still_sending() {
    let daemon = Daemon::start().await;
    let stranger = Api { token: "wrong".to_owned(), ..daemon.api.clone() };
    assert_eq!(code_of(stranger.request(Method::POST, SECRETS).body(vec![b' '; 2 << 20])).await, 401);
}

#[tokio::test]
async fn a_web_page_cannot_write_with_the_browsers_login() {
    let daemon = Daemon::start().await;
    let post = || daemon.api.request(Method::POST, SECRETS).body(secret("a", "x").to_string());
    assert_eq!(code_of(post().header("origin", "https://other.example")).await, 415);
    assert_eq!(code_of(post().header("content-type", "text/plain")).await, 415);
    assert_eq!(code_of(post()).await, 201);
}

#[tokio::test]
async fn an_unknown_field_is_dropped_with_a_warning() {
    let daemon = Daemon::start().await;
    let mut host = paused_host("a");
    host["spec"]["descripton"] = "é".into();
    let response = daemon.api.request(Method::POST, HOSTS).json(&host).send().await.unwrap();
    let expected = r#"299 - "unknown field \"spec.descripton\" (did you mean \"description\"?)""#;
    assert_eq!(response.headers()["warning"], expected);
    assert_eq!(response.json::<Value>().await.unwrap()["spec"].get("descripton"), None);
}

#[tokio::test]
async fn an_apply_leaves_the_controllers_finalizer_in_place() {
    let daemon = Daemon::start().await;
    let apply = async |metadata: Value| {
        let mut host = paused_host("a");
        host["metadata"] = metadata;
        let request = daemon.api.request(Method::PATCH, &format!("{HOSTS}/a?fieldManager=test"));
        let response = request.header("content-type", APPLY_PATCH).body(host.to_string()).send().await.unwrap();
        response.json::<Value>().await.unwrap()
    };
    apply(json!({"name": "a", "finalizers": ["example.com/mine"]})).await;
    daemon
        .api
        .wait_for(&format!("{HOSTS}/a"), "a state", |host| host["status"]["provisioning"]["state"] == "unmanaged")
        .await;
    assert_eq!(apply(json!({"name": "a"})).await["metadata"]["finalizers"], json!(["baremetalhost.metal3.io"]));
}

#[tokio::test]
async fn applying_the_same_plain_text_again_leaves_a_secrets_version() {
    let daemon = Daemon::start().await;
    let path = format!("{SECRETS}/a?fieldManager=test");
    let apply = || {
        let request = daemon.api.request(Method::PATCH, &path).header("content-type", APPLY_PATCH);
        code_of(request.body("{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: v}}"))
    };
    assert_eq!(apply().await, 201);
    let first = daemon.api.get(&path).await;
    // Managers' times are in whole seconds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_eq!(apply().await, 200);
    assert_eq!(daemon.api.get(&path).await, first);
}

#[tokio::test]
async fn events_expire() {
    let daemon = Daemon::start_with(&["--event-lifetime", "1s"]).await;
    let events = "/api/v1/namespaces/default/events";
    daemon.api.create(events, &json!({"metadata": {"name": "a"}, "involvedObject": {}})).await;
    eventually("no events", async || daemon.api.list(events).await.pop().map_or(Ok(()), |left| Err(left.to_string())))
        .await;
}
