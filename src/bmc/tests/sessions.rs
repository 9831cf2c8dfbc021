use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::json;

use super::scripted::*;
use super::*;
use crate::simulator::Listener;

async fn chassis(systems: usize, sessions: bool) -> SimulatedBmc {
    SimulatedBmc::start(Options { systems, sessions, ..Options::default() }).await.unwrap()
}

fn hosts(bmcs: &Bmcs, simulator: &SimulatedBmc, count: usize) -> Vec<Bmc> {
    (0..count).map(|system| bmcs.connect(access(&simulator.address(system))).unwrap()).collect()
}

async fn read_all(hosts: &mut [Bmc]) -> Vec<Result<SystemReading, Fault>> {
    join_all(hosts.iter_mut().map(Bmc::read_system)).await
}

#[tokio::test]
async fn hosts_share_one_session_until_the_last_closes() {
    let simulator = chassis(100, true).await;
    let mut hosts = hosts(&bmcs(), &simulator, 100);
    assert!(read_all(&mut hosts).await.iter().all(Result::is_ok));
    simulator.expire_sessions();
    assert!(read_all(&mut hosts).await.iter().all(Result::is_ok));
    assert_eq!((simulator.login_attempts(), simulator.open_sessions()), (2, 1));

    let last = hosts.pop().unwrap();
    join_all(hosts.into_iter().map(Bmc::close)).await;
    assert_eq!(simulator.open_sessions(), 1);
    last.close().await;
    assert_eq!(simulator.open_sessions(), 0);
}

#[tokio::test]
async fn another_password_or_tls_policy_never_rides_on_a_session() {
    let (simulator, bmcs) = (chassis(1, true).await, bmcs());
    let right = access(&simulator.address(0));
    let mut first = bmcs.connect(right.clone()).unwrap();
    first.read_system().await.unwrap();
    let mut wrong = bmcs.connect(Access { password: "wrong".into(), ..right.clone() }).unwrap();
    assert_fault(wrong.read_system().await, FaultKind::Access, &["refused the login"]);
    let mut unverified = bmcs.connect(Access { trust: Trust::Unchecked, ..right }).unwrap();
    unverified.read_system().await.unwrap();
    assert_eq!(simulator.open_sessions(), 2);
}

#[tokio::test]
async fn a_wrong_password_costs_one_login_and_an_edit_one_more() {
    for sessions in [true, false] {
        let (simulator, bmcs) = (chassis(20, sessions).await, bmcs());
        simulator.set_password("other");
        for _reconnection in 0..2 {
            for result in read_all(&mut hosts(&bmcs, &simulator, 20)).await {
                assert_fault(result, FaultKind::Access, &["refused the login", "HTTP 401", "Secret lab/login"]);
            }
        }
        assert_eq!(simulator.failed_logins(), 1);

        let mut hosts = hosts(&bmcs, &simulator, 20);
        for host in &mut hosts {
            host.forget_refusal();
            assert!(host.read_system().await.is_err());
        }
        assert_eq!(simulator.failed_logins(), 2);

        simulator.set_password(PASSWORD);
        skip_seconds(6).await;
        hosts[0].forget_refusal();
        hosts[0].read_system().await.unwrap();
    }
}

#[tokio::test]
async fn a_refusal_is_remembered_for_thirty_seconds() {
    let (simulator, mut bmc) = simulated().await;
    simulator.set_password("other");
    assert!(bmc.read_system().await.is_err());
    simulator.set_password(PASSWORD);
    skip_seconds(20).await;
    assert!(bmc.read_system().await.is_err());
    skip_seconds(10).await;
    bmc.read_system().await.unwrap();
}

#[tokio::test]
async fn a_password_changed_on_the_bmc_costs_one_login() {
    for sessions in [true, false] {
        let simulator = chassis(20, sessions).await;
        let mut hosts = hosts(&bmcs(), &simulator, 20);
        assert!(read_all(&mut hosts).await.iter().all(Result::is_ok));
        simulator.set_password("other");
        simulator.expire_sessions();
        // With basic login, each request in flight is a login.
        if !sessions {
            assert!(hosts[0].read_system().await.is_err());
        }
        assert!(read_all(&mut hosts).await.iter().all(Result::is_err));
        assert_eq!(simulator.failed_logins(), 1);
    }
}

#[tokio::test]
async fn a_reset_that_meets_an_expired_session_is_carried_out_once() {
    let (simulator, mut bmc) = simulated().await;
    bmc.read_system().await.unwrap();
    simulator.expire_sessions();
    bmc.reset(Reset::On).await.unwrap();
    assert_eq!(simulator.machine_writes().iter().map(|write| write.status).collect::<Vec<_>>(), [401, 204]);
}

#[tokio::test]
async fn a_caller_dropped_during_the_login_leaks_no_session() {
    for comes_back in [true, false] {
        let (simulator, mut bmc) = simulated().await;
        simulator.set_faults(|faults| faults.latency = Duration::from_millis(50));
        tokio::select! {
            _ = bmc.read_system() => {}
            () = until(|| simulator.requests() >= 2) => {}
        }
        if comes_back {
            bmc.read_system().await.unwrap();
        }
        drop(bmc);
        until(|| simulator.login_attempts() > 0 && simulator.open_sessions() == 0).await;
        assert_eq!(simulator.login_attempts(), 1);
    }
}

#[tokio::test]
async fn shutdown_logs_out_in_spite_of_a_hung_bmc_and_allows_no_new_login() {
    let (hung, healthy, bmcs) = (chassis(1, true).await, chassis(1, true).await, bmcs());
    let mut hosts = [&hung, &healthy].map(|simulator| bmcs.connect(access(&simulator.address(0))).unwrap());
    assert!(read_all(&mut hosts).await.iter().all(Result::is_ok));
    hung.set_faults(|faults| faults.hang = true);
    bmcs.log_out_all().await;
    assert_fault(hosts[1].read_system().await, FaultKind::Transient, &["stopping"]);
    assert_eq!((healthy.open_sessions(), healthy.login_attempts()), (0, 1));
}

#[tokio::test]
async fn a_hung_bmc_gets_few_requests_and_holds_up_no_other() {
    let (hung, healthy, bmcs) = (chassis(30, true).await, chassis(1, true).await, bmcs());
    let mut stuck = hosts(&bmcs, &hung, 30);
    stuck[0].read_system().await.unwrap();
    hung.set_faults(|faults| faults.hang = true);
    let before = hung.requests();
    let reads = tokio::spawn(async move { read_all(&mut stuck).await });
    until(|| hung.requests() >= before + 8).await;
    hosts(&bmcs, &healthy, 1)[0].inspect().await.unwrap();
    assert_eq!(hung.requests(), before + 8);

    hung.set_faults(|faults| faults.hang = false);
    assert!(reads.await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test]
async fn inspections_that_hang_and_hold_every_shared_turn_do_not_stall_another() {
    let (bmcs, hung) = (bmcs(), Arc::new(AtomicUsize::new(0)));
    let mut held = Vec::new();
    for _ in 0..70 {
        let hung = hung.clone();
        let server = Listener::start(None, move |request| {
            let (hung, is_part) = (hung.clone(), request.uri().path() == "/part");
            async move {
                if is_part {
                    hung.fetch_add(1, Ordering::Relaxed);
                    std::future::pending::<()>().await;
                }
                let mut document = json!({"RedfishVersion": "1.0.0", "PowerState": "On"});
                for part in ["Storage", "Processors", "EthernetInterfaces"] {
                    document[part] = link("/part");
                }
                Some(reply(200, document).map(Into::into))
            }
        });
        let server = server.await.unwrap();
        let mut bmc = bmcs.connect(access(&format!("redfish+http://{}/sys", server.address()))).unwrap();
        held.push((server, tokio::spawn(async move { bmc.inspect().await })));
    }
    until(|| hung.load(Ordering::Relaxed) >= 70 + 128).await;
    let healthy = chassis(1, true).await;
    hosts(&bmcs, &healthy, 1)[0].inspect().await.unwrap();
    assert_eq!(hung.load(Ordering::Relaxed), 70 + 128);
}

#[tokio::test]
async fn two_users_of_one_system_write_in_turn() {
    let (simulator, bmcs) = (chassis(2, true).await, bmcs());
    let mut users = [0, 0, 1].map(|system| bmcs.connect(access(&simulator.address(system))).unwrap());
    read_all(&mut users).await;
    simulator.set_faults(|faults| faults.hang = true);
    let before = simulator.requests();
    let writes = users.map(|mut user| tokio::spawn(async move { user.reset(Reset::On).await }));
    until(|| simulator.requests() >= before + 2).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    assert_eq!(simulator.requests(), before + 2);
    simulator.set_faults(|faults| faults.hang = false);
    assert_eq!(join_all(writes).await.into_iter().flatten().flatten().count(), 1);
}

async fn with_sessions() -> Scripted {
    let server = Scripted::start(json!({})).await;
    server.put(ROOT, json!({"Links": {"Sessions": link("/sessions")}}));
    server
}

#[tokio::test]
async fn a_session_service_that_does_not_work_gives_way_to_basic_login() {
    for status in [201, 404, 405, 501] {
        let server = with_sessions().await;
        server.script(move |call, _| call.is_write().then(|| reply(status, "")));
        server.connect().read_system().await.unwrap();
        assert!(server.take_calls().pop().unwrap().header("authorization").unwrap().starts_with("Basic "));
    }
}

#[tokio::test]
async fn a_full_session_table_is_not_a_wrong_password() {
    for status in [400, 503] {
        let server = with_sessions().await;
        server.script(move |call, _| call.is_write().then(|| error(status, "SessionLimitExceeded", "Full.")));
        assert_fault(server.connect().read_system().await, FaultKind::Transient, &["no free session"]);
    }
}

#[tokio::test]
async fn a_bmc_that_rejects_its_own_tokens_gets_two_logins_and_two_logouts() {
    let server = with_sessions().await;
    let logouts = Arc::new(parking_lot::Mutex::new(0));
    let counted = logouts.clone();
    server.script(move |call, _| match (&*call.method, &*call.path) {
        ("POST", _) => Some(with_header(with_header(reply(201, ""), "location", "/s/1"), "x-auth-token", "t0ken")),
        ("GET", SYSTEM) => Some(error(401, "NoValidSession", "No session t0ken for sim-password.")),
        (method, _) => {
            *counted.lock() += usize::from(method == "DELETE");
            None
        }
    });
    let mut bmc = server.connect();
    for _ in 0..3 {
        assert_fault(bmc.read_system().await, FaultKind::Access, &["No session * for *."]);
    }
    until(|| *logouts.lock() == 2).await;
    assert_eq!(server.take_calls().iter().filter(|call| call.method == "POST").count(), 2);
}

/// A shutdown that counts as refused is followed by cutting the power.
#[tokio::test]
async fn a_failed_login_is_no_refusal_of_the_command_that_needed_it() {
    let server = with_sessions().await;
    server.script(|call, _| call.is_write().then(|| with_header(reply(201, ""), "x-auth-token", "token")));
    let mut bmc = server.connect();
    bmc.read_system().await.unwrap();
    server.script(|call, _| call.is_write().then(|| reply(if call.path == RESET { 401 } else { 409 }, "")));
    assert_fault(bmc.reset(Reset::GracefulShutdown).await, FaultKind::Access, &["open a session"]);
}
