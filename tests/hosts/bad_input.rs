//! Each mistake gets its own message, and none changes a machine.

use serde_json::json;

use crate::lab::*;
use crate::support::simulator::{Options, SimulatedBmc, tiny_iso};
use crate::support::{HOSTS, SECRETS};

#[tokio::test]
async fn a_wrong_password_costs_at_most_two_logins_and_editing_the_secret_retries_at_once() {
    for sessions in [true, false] {
        let lab = Lab::with(Options { sessions, systems: 4, ..Options::default() }, &[]).await;
        lab.bmc.set_password("changed");
        for system in 0..4 {
            lab.add(&format!("h{system}"), system, json!({})).await;
        }
        for system in 0..4 {
            let (kind, message) = lab.error(&format!("h{system}"), "password").await;
            assert!(kind == "registration error" && message.contains("default/login"), "{kind}: {message}");
        }
        assert!(lab.bmc.failed_logins() <= 2, "{} failed logins", lab.bmc.failed_logins());

        lab.api().patch(LOGIN, &json!({"stringData": {"password": "changed\n"}})).await;
        let host = lab.settled("h0", "available").await;
        assert_eq!((&host["status"]["errorCount"], &host["status"]["errorMessage"]), (&json!(0), &json!("")));
    }
}

#[tokio::test]
async fn a_missing_or_empty_secret_is_named_until_it_is_put_right() {
    let lab = Lab::start().await;
    lab.add("a", 0, json!({"spec": {"bmc": {"credentialsName": "late"}}})).await;
    assert_eq!(lab.error("a", "Secret default/late does not exist").await.0, "registration error");
    lab.api().create(SECRETS, &secret("late", json!({"username": "admin", "password": " \n"}))).await;
    lab.error("a", "Secret default/late has no password").await;
    assert_eq!(lab.bmc.requests(), 0);
    lab.api().patch(&format!("{SECRETS}/late"), &json!({"stringData": {"password": lab.bmc.password()}})).await;
    lab.settled("a", "available").await;
}

#[tokio::test]
async fn a_refused_connection_is_a_wait_with_a_deadline_and_not_yet_an_error() {
    let lab = Lab::start().await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = format!("redfish-virtualmedia+http://{}", closed.local_addr().unwrap());
    lab.add("a", 0, json!({"spec": {"bmc": {"address": address}}})).await;
    let host = lab.waiting("a", "Retrying").await;
    let message = text(&condition(&host, "Waiting")["message"]);
    assert!(message.contains("refused") && message.contains("becomes an error at 20"), "{message}");
    assert_eq!(host["status"]["errorMessage"], "");

    lab.patch("a", json!({"spec": {"bmc": {"address": lab.bmc.address(0)}}})).await;
    lab.settled("a", "available").await;
}

#[tokio::test]
async fn an_untrusted_certificate_gets_no_password_until_a_bundle_vouches_for_it() {
    let mut lab = Lab::with(Options { tls: true, ..Options::default() }, &[]).await;
    lab.add("a", 0, json!({})).await;
    let (kind, message) = lab.error("a", "certificate").await;
    assert!(kind == "registration error" && message.contains("--bmc-ca-file"), "{kind}: {message}");
    assert_eq!(lab.bmc.login_attempts(), 0);

    let bundle = lab.daemon.data_dir().join("bmcs.pem");
    std::fs::write(&bundle, lab.bmc.certificate_pem().unwrap()).unwrap();
    lab.daemon.terminate().await;
    lab.daemon.flags.push(format!("--bmc-ca-file={}", bundle.display()));
    lab.daemon.start_again().await;
    lab.settled("a", "available").await;
}

#[tokio::test]
async fn a_bmc_with_several_systems_lists_them() {
    let lab = Lab::with(Options { systems: 2, ..Options::default() }, &[]).await;
    lab.add(
        "a",
        0,
        json!({"spec": {"online": true, "bmc": {"address": format!("redfish-virtualmedia+{}", lab.bmc.origin())}}}),
    )
    .await;
    let second_system = lab.bmc.address(1).split_once("/redfish").unwrap().1.to_owned();
    assert_eq!(lab.error("a", &second_system).await.0, "registration error");
    assert!(lab.bmc.machine_writes().is_empty());
}

#[tokio::test]
async fn a_bad_image_leaves_the_running_one_alone() {
    let lab = Lab::with(Options::default(), &["--cache-limit", "1MiB"]).await;
    let good = lab.add_provisioned("a", 0).await["spec"]["image"].clone();
    lab.bmc.clear_writes();
    let large = [tiny_iso("LARGE"), vec![0; 2 << 20]].concat();
    let cases = [
        (lab.images.url("mistyped.iso"), None, "404"),
        (lab.images.add("page.iso", "<!DOCTYPE html><html>Sign in</html>"), None, "web page"),
        (lab.images.add_iso("SECOND"), Some("0".repeat(64)), "checksum"),
        (lab.images.add("large.iso", large), None, "--cache-limit"),
    ];
    for (url, checksum, words) in cases {
        lab.patch("a", json!({"spec": {"image": {"url": url, "checksum": checksum}}})).await;
        let (kind, message) = lab.error("a", words).await;
        assert!(kind == "provisioning error" && !message.contains(".iso"), "{kind}: {message}");
    }
    lab.patch("a", json!({"spec": {"image": good}})).await;
    assert_eq!(lab.settled("a", "provisioned").await["status"]["errorMessage"], "");
    assert!(lab.bmc.machine_writes().is_empty());
}

#[tokio::test]
async fn a_second_host_for_the_same_machine_is_refused_and_its_deletion_changes_nothing() {
    let mut lab = Lab::start().await;
    lab.add_provisioned("owner", 0).await;
    lab.bmc.clear_writes();
    let other = SimulatedBmc::start(Options::default()).await.unwrap();
    let whole_bmc = format!("redfish-virtualmedia+{}", lab.bmc.origin());
    let rivals = [
        (
            "a-same-system",
            json!({"spec": {"bootMACAddress": null, "bmc": {"address": whole_bmc}}}),
            "manages this system",
        ),
        ("a-same-mac", json!({"spec": {"online": true, "bmc": {"address": other.address(0)}}}), "boot MAC"),
    ];
    for (name, patch, _) in &rivals {
        lab.api().create(HOSTS, &lab.manifest(name, 0, patch)).await;
    }
    // The owner keeps its machine even if a rival is the first to reach it after a restart.
    lab.annotate("owner", "baremetalhost.metal3.io/paused", "").await;
    lab.daemon.kill().await;
    lab.daemon.start_again().await;
    for (name, _, words) in rivals {
        let (kind, message) = lab.error(name, words).await;
        assert!(kind == "registration error" && message.contains("default/owner"), "{kind}: {message}");
        lab.api().delete(&path(name)).await;
        lab.api().wait_until_gone(&path(name)).await;
    }
    assert!(lab.bmc.machine_writes().is_empty() && other.machine_writes().is_empty());
}

#[tokio::test]
async fn a_held_host_keeps_its_machine_from_a_newcomer() {
    let lab = Lab::start().await;
    lab.add("held", 0, json!({"metadata": {"annotations": {"metald.io/hold": "imported"}}})).await;
    lab.waiting("held", "Held").await;
    lab.add("newcomer", 0, json!({"spec": {"online": true, "bootMACAddress": null}})).await;
    lab.error("newcomer", "default/held already manages this system").await;
    assert!(lab.bmc.machine_writes().is_empty());
}
