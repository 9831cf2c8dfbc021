use serde_json::json;

use super::scripted::*;
use super::*;

const DESTINATION: &str = "https://127.0.0.1:9/events";

#[tokio::test]
async fn subscribing_and_unsubscribing_can_be_repeated() {
    let (simulator, mut bmc) = simulated().await;
    let headers = [("X-Key".to_owned(), "s3cret".into())];
    let id = bmc.subscribe(DESTINATION, "a", &headers).await.unwrap();
    assert_eq!(bmc.subscribe(DESTINATION, "a", &headers).await.as_ref(), Ok(&id));
    assert_eq!(simulator.subscriptions()[0]["HttpHeaders"], json!([{"X-Key": "s3cret"}]));
    assert_ne!(bmc.subscribe(DESTINATION, "b", &[]).await.unwrap(), id);

    for id in [&id, &id, "", "../../SessionService/Sessions/1"] {
        bmc.unsubscribe(id).await.unwrap();
    }
    assert_eq!(simulator.subscriptions().iter().map(|left| &left["Context"]).collect::<Vec<_>>(), ["b"]);
    assert_eq!(simulator.machine_writes().len(), 3);
    assert_eq!(simulator.login_attempts(), 1);
}

async fn with_event_service() -> Scripted {
    let server = Scripted::start(json!({})).await;
    server.put(ROOT, json!({"EventService": link("/events")}));
    server.put("/events", json!({"Subscriptions": link("/subscriptions")}));
    server.put_collection("/subscriptions", []);
    server
}

#[tokio::test]
async fn an_old_service_gets_event_types_and_need_not_name_the_result() {
    let server = with_event_service().await;
    server.script(|call, tree| {
        if call.is_write() && call.body["EventTypes"] != json!(["Alert"]) {
            return Some(error(400, "PropertyMissing", "EventTypes is required."));
        }
        if call.is_write() {
            tree.insert("/subscriptions".into(), json!({"Members": [link("/subscriptions/7/")]}));
            tree.insert("/subscriptions/7/".into(), json!({"Destination": DESTINATION}));
        }
        None
    });
    assert_eq!(server.connect().subscribe(DESTINATION, "a", &[]).await.unwrap(), "7");
}

#[tokio::test]
async fn a_refusal_does_not_repeat_a_header() {
    let server = with_event_service().await;
    server.script(|call, _| call.is_write().then(|| error(400, "GeneralError", "Bad token s3cret.")));
    let headers = [("Authorization".to_owned(), "Bearer s3cret".into())];
    assert_fault(server.connect().subscribe(DESTINATION, "a", &headers).await, FaultKind::Refused, &["Bad token *."]);
}

#[tokio::test]
async fn a_bmc_without_events_says_so() {
    let server = Scripted::start(json!({})).await;
    assert_fault(server.connect().subscribe(DESTINATION, "a", &[]).await, FaultKind::Refused, &["no event service"]);
    assert_eq!(server.connect().unsubscribe("1").await, Ok(()));
}
