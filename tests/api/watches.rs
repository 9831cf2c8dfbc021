//! Watches and pages at the edges of the store's history.

use super::*;
use crate::support::{HOSTS, SECRETS};

#[tokio::test]
async fn versions_from_before_a_restart_have_expired() {
    let mut daemon = Daemon::start().await;
    daemon.api.create(HOSTS, &paused_host("a")).await;
    daemon.api.create(HOSTS, &paused_host("b")).await;
    let page = daemon.api.get(&format!("{HOSTS}?limit=1")).await;
    daemon.api.create(HOSTS, &paused_host("c")).await;
    daemon.kill().await;
    daemon.start_again().await;

    let [version, next] = ["resourceVersion", "continue"].map(|name| page["metadata"][name].as_str().unwrap());
    assert_eq!(code_of(daemon.api.request(Method::GET, &format!("{HOSTS}?continue={next}"))).await, 410);
    for version in [version, "999999"] {
        let mut watch = Watch::open(&daemon.api, HOSTS, &format!("resourceVersion={version}")).await;
        let event = watch.next().await.unwrap();
        assert_eq!((&event["type"], &event["object"]["code"]), (&json!("ERROR"), &json!(410)));
        assert_eq!(watch.next().await, None);
    }
}

#[tokio::test]
async fn later_pages_show_the_first_pages_revision() {
    let daemon = Daemon::start().await;
    let api = &daemon.api;
    for name in ["a", "b", "d"] {
        api.create(SECRETS, &secret(name, "x")).await;
    }
    let (all, first) = (api.list(SECRETS).await, api.get(&format!("{SECRETS}?limit=1")).await);
    api.patch(&format!("{SECRETS}/b"), &secret("b", "y")).await;
    api.create(SECRETS, &secret("c", "x")).await;
    api.delete(&format!("{SECRETS}/d")).await;
    let next = first["metadata"]["continue"].as_str().unwrap();
    assert_eq!(api.list(&format!("{SECRETS}?continue={next}")).await, all[1..]);
}

#[tokio::test]
async fn bookmarks_end_the_initial_events_and_the_watch() {
    let daemon = Daemon::start().await;
    daemon.api.create(HOSTS, &paused_host("a")).await;
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=1";
    let mut watch = Watch::open(&daemon.api, HOSTS, query).await;
    assert_eq!(watch.next().await.unwrap()["type"], "ADDED");
    let marker = watch.next().await.unwrap();
    assert_eq!(marker["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");
    assert_eq!(watch.next().await.unwrap()["type"], "BOOKMARK");
    assert_eq!(watch.next().await, None);
}

#[tokio::test]
async fn a_watcher_that_does_not_read_holds_up_no_write_and_expires() {
    let daemon = Daemon::start().await;
    let mut watch = Watch::open(&daemon.api, HOSTS, "").await;
    daemon.api.create(HOSTS, &paused_host("a")).await;
    // Together, more than the history and the sockets' buffers hold.
    daemon.api.patch(&format!("{HOSTS}/a"), &json!({"spec": {"description": "x".repeat(1 << 20)}})).await;
    for round in 0..40 {
        daemon.api.patch(&format!("{HOSTS}/a"), &json!({"spec": {"online": round % 2 == 0}})).await;
    }
    let mut last = Value::Null;
    while let Some(event) = watch.next().await {
        last = event;
    }
    assert_eq!(last["object"]["code"], 410);
}

#[tokio::test]
async fn stopping_ends_watches_in_good_order() {
    let mut daemon = Daemon::start().await;
    let mut watch = Watch::open(&daemon.api, HOSTS, "").await;
    assert!(daemon.terminate().await.success());
    assert_eq!(watch.next().await, None);
}
