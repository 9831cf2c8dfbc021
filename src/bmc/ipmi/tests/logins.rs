use super::*;
use crate::bmc::Bmcs;
use crate::bmc::tests::built_in;
use crate::net::guard::NetworkGuard;

#[tokio::test(start_paused = true)]
async fn suite_17_is_tried_first() {
    let (_simulator, mut bmc) = simulated(|faults| _ = faults.refused_suites.insert(3, Some(0x11))).await;
    let survey = survey(&mut bmc).await;
    assert_eq!(
        (survey.suite, survey.manufacturer_id, &*survey.firmware, survey.has_boot_flags),
        (17, 32473, "1.20", true)
    );
}

#[tokio::test(start_paused = true)]
async fn however_suite_17_is_turned_down_suite_3_follows_and_is_remembered() {
    for refusal in [Some(0x11), Some(0x09), Some(0x04), Some(0x01), None] {
        let (simulator, mut bmc) = simulated(|faults| _ = faults.refused_suites.insert(17, refusal)).await;
        bmc.read_system().await.unwrap();
        let first = simulator.logins();
        pass_seconds(10).await;
        bmc.read_system().await.unwrap();
        let second = simulator.logins();
        assert_eq!(
            (second.attempts - first.attempts, second.last_suite, second.failed),
            (1, Some(3), 0),
            "{refusal:?}"
        );

        simulator.set_faults(|faults| faults.refused_suites = [(3, Some(0x11))].into());
        pass_seconds(10).await;
        assert_eq!(survey(&mut bmc).await.suite, 17);
    }
}

#[tokio::test(start_paused = true)]
async fn odd_bmcs_are_logged_in_to_at_the_first_attempt() {
    let oddities: [fn(&mut IpmiFaults); 4] = [
        |faults| faults.imposed_suite = Some(3),
        |faults| faults.hashes_opening_privilege = true,
        |faults| faults.bad_checksums = true,
        |faults| faults.loses_only_confirmation = true,
    ];
    for oddity in oddities {
        let (simulator, _) = simulated(oddity).await;
        let mut bmc = bmcs().connect(access(&format!("{}?privilegelevel=operator", simulator.address()))).unwrap();
        bmc.read_system().await.unwrap();
        bmc.close().await;
        assert_eq!(simulator.logins().attempts, 1);
        assert_no_session(&simulator);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_bmc_is_soon_given_time_to_answer() {
    let (simulator, mut bmc) = simulated(|faults| faults.delay = Duration::from_millis(1500)).await;
    bmc.read_system().await.unwrap();
    let first = simulator.logins().attempts;
    pass_seconds(10).await;
    bmc.read_system().await.unwrap();
    assert_eq!((simulator.logins().attempts - first, simulator.logins().failed), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn each_failure_names_its_cause_and_remedy() {
    use FaultKind::{Access, Transient};
    type Case = (fn(&mut IpmiOptions), fn(&mut IpmiFaults), FaultKind, &'static [&'static str]);
    let cases: [Case; 11] = [
        (|_| (), |faults| faults.loss = 1.0, Transient, &["disabled or filtered", "UDP port"]),
        (|_| (), |faults| faults.babble = Some(b"<html>".into()), Transient, &["is not IPMI"]),
        (|_| (), |faults| faults.babble = Some(vec![6, 0, 255, 7, 6, 0]), Transient, &["cut short"]),
        (|_| (), |faults| faults.has_no_free_session = true, Transient, &["no free session"]),
        (|_| (), |faults| faults.only_version_1_5 = true, Access, &["only IPMI 1.5"]),
        (|_| (), |faults| faults.refused_suites = [(3, Some(17)), (17, Some(4))].into(), Access, &["17 nor 3"]),
        (|bmc| bmc.username = "root".into(), |_| (), Access, &["username", "Secret lab/login"]),
        (|bmc| bmc.username = "root".into(), |faults| faults.ignores_unknown_users = true, Access, &["username"]),
        (|bmc| bmc.password = "other".into(), |_| (), Access, &["another password", "Secret lab/login"]),
        (|bmc| bmc.privilege = 3, |_| (), Access, &["ADMINISTRATOR", "?privilegelevel=OPERATOR"]),
        (|bmc| bmc.key = Some("key".into()), |_| (), Access, &["BMC key"]),
    ];
    for (edit, faults, kind, words) in cases {
        let mut options = IpmiOptions::default();
        edit(&mut options);
        let (simulator, mut bmc) = simulated_with(options).await;
        simulator.set_faults(faults);
        assert!(!assert_fault(bmc.read_system().await, kind, words).contains("sim-password"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_login_that_does_not_fit_is_never_sent() {
    let (username, password) = ("u".repeat(16), "é".repeat(10));
    let options = IpmiOptions { username: username.clone(), password: password.clone(), ..IpmiOptions::default() };
    let (simulator, _) = simulated_with(options).await;
    let read = async |username: String, password: String| {
        let access = Access { username, password: password.into(), ..access(&simulator.address()) };
        bmcs().connect(access).unwrap().read_system().await
    };
    assert_fault(read(username.clone() + "u", password.clone()).await, FaultKind::Access, &["username", "16 bytes"]);
    assert_fault(read(username.clone(), password.clone() + "p").await, FaultKind::Access, &["password", "20 bytes"]);
    assert_eq!(simulator.logins().attempts, 0);
    read(username, password).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_shown_once_until_time_passes_or_the_host_is_edited() {
    let (simulator, mut bmc) = simulated_with(IpmiOptions { password: "other".into(), ..IpmiOptions::default() }).await;
    for (seconds, is_edited, failures) in [(0, false, 1), (1, true, 1), (5, true, 2), (25, false, 2), (5, false, 3)] {
        pass_seconds(seconds).await;
        if is_edited {
            bmc.forget_refusal();
        }
        assert_fault(bmc.read_system().await, FaultKind::Access, &["password"]);
        sleep(Duration::from_millis(100)).await;
        assert_eq!((simulator.logins().attempts, simulator.logins().failed), (failures, failures));
        assert_no_session(&simulator);
    }
}

#[tokio::test(start_paused = true)]
async fn the_address_chooses_the_privilege() {
    let (simulator, _) = simulated_with(IpmiOptions { privilege: 3, ..IpmiOptions::default() }).await;
    let connect = |level| bmcs().connect(access(&format!("{}?privilegelevel={level}", simulator.address())));
    connect("OPERATOR").unwrap().reset(Reset::On).await.unwrap();
    let mut user = connect("USER").unwrap();
    assert!(!survey(&mut user).await.may_control);
    assert_fault(user.reset(Reset::ForceOff).await, FaultKind::Refused, &["insufficient privilege", "OPERATOR"]);
    assert_fault(connect("root").map(drop), FaultKind::Access, &["=root", "ADMINISTRATOR"]);
}

#[tokio::test]
async fn the_guard_applies_to_addresses_and_names() {
    let simulator = IpmiBmc::start(IpmiOptions::default()).await.unwrap();
    let elsewhere = Bmcs::new(NetworkGuard::new(&["127.9.0.0/16".parse().unwrap()]), None, built_in()).unwrap();
    let by_name = format!("ipmi://localhost:{}", simulator.socket_address().port());
    for address in [&simulator.address(), &by_name] {
        let fault = elsewhere.connect(access(address)).unwrap().reset(Reset::On).await.unwrap_err();
        assert!(fault.kind == FaultKind::Access && fault.message.contains("--allow-network"), "{fault}");
    }
    assert_eq!(simulator.logins().attempts, 0);
    bmcs().connect(access(&by_name)).unwrap().reset(Reset::On).await.unwrap();
}
