//! What failures mean, and what may be sent again.

use serde_json::json;

use super::scripted::*;
use super::*;
use crate::simulator::TaskOutcome;

#[tokio::test]
async fn a_reset_is_sent_once_and_its_fault_says_whether_it_may_have_landed() {
    use FaultKind::*;
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    let cases = [(400, Refused), (403, Refused), (409, Transient), (429, Transient), (503, Transient), (501, Refused)];
    for (status, kind) in cases.into_iter().chain([302, 500, 502, 504].map(|status| (status, Unanswered))) {
        server
            .script(move |call, _| call.is_write().then(|| with_header(error(status, "Odd", "No."), "location", "/x")));
        let words = ["power the machine on", &format!("HTTP {status}: \"Odd: No.\"")];
        assert_fault(bmc.reset(Reset::On).await, kind, &words);
        assert_eq!(server.take_writes().len(), 1, "{status}");
    }
}

#[tokio::test]
async fn a_write_that_is_cut_off_is_unanswered_and_not_repeated() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_faults(|faults| faults.drop_after_write = 3);
    assert_fault(bmc.insert(Drive::Boot, ISO).await, FaultKind::Unanswered, &["insert the image"]);
    assert_fault(bmc.set_boot(BootOverride::CdAlways, None).await, FaultKind::Unanswered, &["boot device"]);
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Unanswered, &["power the machine on"]);
    assert_eq!(simulator.machine_writes().len(), 3);
}

#[tokio::test]
async fn silence_is_transient_for_a_read_and_unanswered_for_a_write() {
    let (simulator, mut bmc) = simulated().await;
    bmc.read_system().await.unwrap();
    simulator.set_faults(|faults| faults.hang = true);
    let outwait = async |seconds| {
        let before = simulator.requests();
        until(|| simulator.requests() > before).await;
        skip_seconds(seconds).await;
    };
    assert_fault(tokio::join!(outwait(31), bmc.read_system()).1, FaultKind::Transient, &["within 30 s"]);
    assert_fault(tokio::join!(outwait(61), bmc.reset(Reset::On)).1, FaultKind::Unanswered, &["within 60 s"]);
}

#[tokio::test]
async fn a_busy_bmc_is_retried_twice() {
    let (simulator, mut bmc) = simulated().await;
    bmc.read_system().await.unwrap();
    simulator.set_faults(|faults| faults.unavailable = 2);
    bmc.set_boot(BootOverride::CdOnce, None).await.unwrap();
    simulator.set_faults(|faults| faults.unavailable = 3);
    assert_fault(bmc.read_system().await, FaultKind::Transient, &["too busy", "The service is not ready."]);
}

#[tokio::test]
async fn a_long_retry_after_uses_up_the_retries() {
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    bmc.read_system().await.unwrap();
    server.take_calls();
    server.script(|_, _| Some(with_header(reply(429, ""), "retry-after", "86400")));
    assert_fault(bmc.read_system().await, FaultKind::Transient, &["HTTP 429"]);
    assert_eq!(server.take_calls().len(), 2);
}

#[tokio::test]
async fn a_write_waits_for_its_task() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_faults(|faults| {
        (faults.tasks, faults.task_duration) = (Some(TaskOutcome::Succeed), Duration::from_millis(150))
    });
    bmc.insert(Drive::Boot, ISO).await.unwrap();
    assert_eq!(simulator.machine(0).cd.as_deref(), Some(ISO));
    simulator.set_faults(|faults| faults.tasks = Some(TaskOutcome::Fail));
    assert_fault(bmc.eject(Drive::Boot).await, FaultKind::Refused, &["The simulated task failed."]);
}

#[tokio::test]
async fn a_task_that_fails_is_refused_and_one_that_is_lost_or_endless_is_unanswered() {
    let server = Scripted::start(json!({})).await;
    server.script(|call, _| call.is_write().then(|| reply(202, link("/task"))));
    let mut bmc = server.connect();
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Unanswered, &["task was lost"]);

    server.put(
        "/task",
        json!({"TaskState": "Completed", "TaskStatus": "Critical", "Messages": [{"Message": "No PSU."}]}),
    );
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Refused, &["No PSU."]);

    server.put("/task", json!({"TaskState": "Running"}));
    server.take_calls();
    let outwait = async {
        until(|| server.take_calls().iter().any(|call| call.path == "/task")).await;
        skip_seconds(61).await;
    };
    assert_fault(tokio::join!(outwait, bmc.reset(Reset::On)).1, FaultKind::Unanswered, &["job queue"]);
}

#[tokio::test]
async fn an_error_from_the_task_of_an_accepted_reset_never_has_it_sent_again() {
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    for (status, id) in [(400, "ResourceMissingAtURI"), (400, "PreconditionFailed"), (409, "Conflict"), (422, "Odd")] {
        server.script(move |call, _| match &*call.path {
            RESET => Some(reply(202, link("/task"))),
            "/task" => Some(error(status, id, "No.")),
            _ => None,
        });
        assert_fault(bmc.reset(Reset::ForceRestart).await, FaultKind::Unanswered, &["accepted", id]);
        assert_eq!(server.take_writes().len(), 1, "{id}");
    }
}

#[tokio::test]
async fn error_bodies_of_every_shape_are_quoted_as_one_line() {
    let cases = [
        (r#"{"error":{"@Message.ExtendedInfo":{"MessageID":"iLO.0.10.Busy"}}}"#, r#"(HTTP 400: "Busy")"#),
        (r#"{"error":{"code":"Base.1.0.GeneralError","message":"Not\n\u001bnow"}}"#, r#"(HTTP 400: "Not now")"#),
        (r#"{"error":"plain"}"#, r#"(HTTP 400: "plain")"#),
        ("just text", r#"(HTTP 400: "just text")"#),
        ("<html><body>Oops</body></html>", "(HTTP 400)"),
        (r#"{"error":{"@Message.Ext"#, "(HTTP 400)"),
        ("", "(HTTP 400)"),
    ];
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    for (body, expected) in cases {
        server.script(move |call, _| call.is_write().then(|| reply(400, body)));
        assert_fault(bmc.reset(Reset::On).await, FaultKind::Refused, &[expected]);
    }
}

#[tokio::test]
async fn garbage_fails_one_request() {
    let cases = [
        ("<html>".to_owned(), FaultKind::Transient, "other than JSON"),
        (r#"{"PowerState": "O"#.to_owned(), FaultKind::Transient, "other than JSON"),
        ("[".repeat(100_000), FaultKind::Transient, "other than JSON"),
        (" ".repeat(3 << 20), FaultKind::Refused, "limit of 2 MiB"),
    ];
    let server = Scripted::start(json!({})).await;
    let mut bmc = server.connect();
    bmc.read_system().await.unwrap();
    for (body, kind, words) in cases {
        server.script(move |_, _| Some(reply(200, &body)));
        assert_fault(bmc.read_system().await, kind, &[words]);
    }
    server.script(|_, _| Some(with_header(reply(302, ""), "location", SYSTEM)));
    assert_fault(bmc.read_system().await, FaultKind::Access, &["loop"]);
    server.script(|_, _| None);
    bmc.read_system().await.unwrap();
}
