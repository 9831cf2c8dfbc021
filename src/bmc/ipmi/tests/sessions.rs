use futures_util::future::join_all;
use tokio::time::timeout;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_session_ends_between_polls_and_when_it_is_dropped() {
    let (simulator, mut bmc) = simulated(|_| ()).await;
    bmc.read_system().await.unwrap();
    assert_eq!(simulator.logins().open, 1);
    pass_seconds(5).await;
    assert_no_session(&simulator);
    bmc.read_system().await.unwrap();
    drop(bmc);
    pass_seconds(1).await;
    assert_no_session(&simulator);
}

#[tokio::test(start_paused = true)]
async fn a_request_at_any_moment_of_an_idle_session_is_carried_out_once() {
    let (simulator, mut bmc) = simulated(|_| ()).await;
    let pauses = (3950..4100).step_by(10);
    for milliseconds in pauses.clone() {
        bmc.reset(Reset::On).await.unwrap();
        sleep(Duration::from_millis(milliseconds)).await;
    }
    assert_eq!(simulator.chassis().controls.len(), pauses.count());
}

#[tokio::test(start_paused = true)]
async fn a_logout_is_resent() {
    let (simulator, mut bmc) = simulated(|faults| faults.befall(CLOSE, [Mishap::RequestLost; 5])).await;
    bmc.read_system().await.unwrap();
    bmc.close().await;
    assert_no_session(&simulator);
}

#[tokio::test(start_paused = true)]
async fn a_command_that_is_cancelled_at_any_moment_is_not_sent_later_and_leaves_no_session() {
    let mut were_sent = Vec::new();
    for milliseconds in (0..900).step_by(50) {
        let (simulator, mut bmc) = simulated(|faults| faults.delay = Duration::from_millis(100)).await;
        drop(timeout(Duration::from_millis(milliseconds), bmc.reset(Reset::On)).await);
        // Time for a packet that has already left.
        sleep(Duration::from_millis(30)).await;
        let sent = simulator.chassis().controls;
        pass_seconds(6).await;
        assert_eq!(simulator.chassis().controls, sent, "{milliseconds}");
        assert_no_session(&simulator);
        were_sent.push(!sent.is_empty());
    }
    assert!(were_sent.contains(&true) && were_sent.contains(&false));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_closes_idle_sessions_and_those_being_opened_and_allows_no_more() {
    let (simulator, _) = simulated(|faults| faults.delay = Duration::from_millis(100)).await;
    let bmcs = bmcs();
    let [mut idle, mut opening] = [(); 2].map(|()| bmcs.connect(access(&simulator.address())).unwrap());
    idle.read_system().await.unwrap();
    timeout(Duration::from_millis(200), opening.read_system()).await.unwrap_err();
    bmcs.log_out_all().await;
    assert_no_session(&simulator);
    assert_fault(idle.read_system().await, FaultKind::Transient, &["stopping"]);
    assert_eq!(simulator.logins().attempts, 2);
}

#[tokio::test(start_paused = true)]
async fn hosts_that_share_a_socket_get_their_own_answers_and_do_not_wait_for_silent_ones() {
    pace_the_clock();
    let (bmcs, mut simulators) = (bmcs(), Vec::new());
    for number in 0..150 {
        let simulator = IpmiBmc::start(IpmiOptions::default()).await.unwrap();
        simulator.set_power(number % 3 == 1);
        simulator.set_faults(|faults| faults.loss = if number % 3 == 0 { 1.0 } else { 0.0 });
        simulators.push(simulator);
    }
    let readings = simulators.iter().map(async |simulator| {
        let mut bmc = bmcs.connect(access(&simulator.address())).unwrap();
        timeout(Duration::from_secs(10), bmc.read_system()).await.ok().map(|reading| reading.unwrap().power)
    });
    assert_eq!(join_all(readings).await, [None, Some(Power::On), Some(Power::Off)].repeat(50));
}
