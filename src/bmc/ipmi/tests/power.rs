use tokio::time::Instant;

use super::*;

#[tokio::test(start_paused = true)]
async fn power_commands_show_in_the_next_reading() {
    let (simulator, mut bmc) = simulated(|_| ()).await;
    for (reset, power) in [
        (Reset::On, Power::On),
        (Reset::ForceRestart, Power::On),
        (Reset::GracefulShutdown, Power::Off),
        (Reset::On, Power::On),
        (Reset::ForceOff, Power::Off),
    ] {
        bmc.reset(reset).await.unwrap();
        assert_eq!(bmc.read_system().await.unwrap().power, power, "{reset:?}");
    }
    assert_fault(bmc.reset(Reset::GracefulRestart).await, FaultKind::Refused, &["IPMI"]);
    assert_eq!((simulator.chassis().controls, simulator.logins().completed), (vec![1, 3, 5, 1, 0], 1));
}

#[tokio::test(start_paused = true)]
async fn a_power_command_is_sent_once_whatever_becomes_of_it() {
    use FaultKind::*;
    let cases = [
        (Mishap::ReplyLost, Unanswered, 1),
        (Mishap::Tampered, Unanswered, 1),
        (Mishap::RequestLost, Unanswered, 0),
        (Mishap::Code(0xc3), Unanswered, 0),
        (Mishap::Code(0xff), Unanswered, 0),
        (Mishap::Code(0xc0), Transient, 0),
        (Mishap::Code(0xd5), Transient, 0),
        (Mishap::Code(0xcc), Refused, 0),
    ];
    for reset in [Reset::On, Reset::ForceOff, Reset::ForceRestart, Reset::GracefulShutdown] {
        for (mishap, kind, times) in cases {
            let (simulator, mut bmc) = simulated(|faults| faults.befall(CONTROL, [mishap])).await;
            simulator.set_power(true);
            assert_fault(bmc.reset(reset).await, kind, &["the machine"]);
            bmc.close().await;
            assert_eq!(simulator.chassis().controls.len(), times, "{reset:?} {mishap:?}");
            assert_no_session(&simulator);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_fifth_of_all_packets_lost_readings_succeed_and_no_reset_happens_twice() {
    let (simulator, mut bmc) = simulated(|faults| faults.loss = 0.2).await;
    simulator.set_power(true);
    let mut unanswered = 0;
    for _ in 0..40 {
        assert_eq!(bmc.read_system().await.unwrap().power, Power::On);
        let before = simulator.chassis().controls.len();
        let outcome = bmc.reset(Reset::ForceRestart).await.map_err(|fault| fault.kind);
        pass_seconds(8).await;
        let resets = simulator.chassis().controls.len() - before;
        assert!(matches!((outcome, resets), (Ok(()), 1) | (Err(FaultKind::Unanswered), 0 | 1)), "{outcome:?} {resets}");
        unanswered += usize::from(outcome.is_err());
    }
    let logins = simulator.logins();
    assert!(unanswered > 0 && (logins.open, logins.expired, logins.failed) == (0, 0, 0), "{unanswered} {logins:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reading_outlasts_a_busy_bmc_and_bad_packets() {
    let mishaps = [Mishap::Code(0xc0), Mishap::Code(0xc3), Mishap::Code(0xd2), Mishap::Tampered, Mishap::ReplyLost];
    let (simulator, mut bmc) = simulated(|faults| faults.befall(STATUS, mishaps)).await;
    bmc.read_system().await.unwrap();
    for (mishaps, words) in [
        (vec![Mishap::Code(0xc0); 4], "busy"),
        (vec![Mishap::Code(0)], "cut short"),
        (vec![Mishap::Tampered; 8], "signature"),
        (vec![Mishap::Replayed; 8], "did not answer"),
    ] {
        simulator.set_faults(|faults| faults.befall(STATUS, mishaps));
        assert_fault(bmc.read_system().await, FaultKind::Transient, &["report the power", words]);
        bmc.read_system().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_reading_asks_which_machine_it_is() {
    let (simulator, mut bmc) = simulated(|_| ()).await;
    let uuid = uuid::uuid!("6f1c2a90-55d1-4b7e-9a30-0123456789ab");
    for (guid, expected) in [(Some(uuid.to_bytes_le()), Some(uuid.to_string())), (Some([0; 16]), None), (None, None)] {
        simulator.set_guid(guid);
        assert_eq!(bmc.read_system().await.unwrap().uuid, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_packet_changes_the_machine_once_the_permit_has_lapsed() {
    let (simulator, _) = simulated(|faults| faults.befall(SET_BOOT, [Mishap::Code(0), Mishap::RequestLost])).await;
    let connect = |permit: &Permit| bmcs().under(permit.clone()).connect(access(&simulator.address())).unwrap();

    // Between a packet and its resend.
    let permit = Permit::until(Instant::now() + Duration::from_secs(3600));
    let mut bmc = connect(&permit);
    bmc.read_system().await.unwrap();
    permit.extend(Instant::now() + Duration::from_millis(400));
    assert_fault(bmc.set_boot_device(PXE_ONCE).await, FaultKind::Unanswered, &["set the boot device"]);

    // During the login.
    simulator.set_faults(|faults| faults.delay = Duration::from_millis(200));
    let mut bmc = connect(&Permit::until(Instant::now() + Duration::from_millis(400)));
    assert_fault(bmc.reset(Reset::On).await, FaultKind::Transient, &["no longer leads"]);
    assert_eq!(bmc.read_system().await.unwrap().power, Power::Off);

    bmcs().connect(access(&simulator.address())).unwrap().reset(Reset::On).await.unwrap();
    assert_eq!((simulator.chassis().controls, simulator.chassis().booted_with), (vec![1], None));
}

#[tokio::test(start_paused = true)]
async fn exchanges_are_logged_with_their_outcome() {
    let (simulator, _) = simulated(|faults| faults.befall(CONTROL, [Mishap::Code(0xc0), Mishap::ReplyLost])).await;
    let access = access(&simulator.address());
    let mut bmc = bmcs().connect(access.clone()).unwrap();
    for _ in 0..2 {
        bmc.reset(Reset::On).await.unwrap_err();
    }
    bmc.close().await;
    let logged = access.exchanges.entries().into_iter().map(|it| [it.request, it.body, it.status, it.said].join("|"));
    let expected = [
        "Open Session||0x00|cipher suite 17",
        "Chassis Control|power the machine on|0xc0|busy",
        "Chassis Control|power the machine on|no answer|",
        "Close Session||0x00|",
    ];
    assert_eq!(Vec::from_iter(logged), expected);
}
