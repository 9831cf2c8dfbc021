//! The annotations that say whom to trust as a host's BMC, and which profile to use for it.

use reqwest::Method;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::*;
use crate::support::simulator::{Options, Power, SimulatedBmc};
use crate::support::{HOSTS, SECRETS};

const CA_SECRET: &str = "metald.io/bmc-ca-secret";
const FINGERPRINT: &str = "metald.io/bmc-fingerprint";
const PROFILE: &str = "metald.io/bmc-profile";

fn with_tls(systems: usize) -> Options {
    Options { tls: true, systems, ..Options::default() }
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[tokio::test]
async fn a_pin_admits_one_certificate_and_lends_its_session_to_no_other_host() {
    let lab = Lab::with(with_tls(3), &[]).await;
    let certificate = CertificateDer::from_pem_slice(lab.bmc.certificate_pem().unwrap().as_bytes()).unwrap();
    let pin = hex::encode_upper(Sha256::digest(certificate));
    lab.add("right", 0, annotated(FINGERPRINT, &pin)).await;
    lab.settled("right", "available").await;

    lab.add("wrong", 1, annotated(FINGERPRINT, &"ab".repeat(32))).await;
    lab.add("none", 2, json!({})).await;
    let (kind, message) = lab.error("wrong", "not the pinned one").await;
    assert!(kind == "registration error" && message.replace(':', "").contains(&pin), "{message}");
    lab.error("none", "not trusted").await;

    lab.annotate("wrong", FINGERPRINT, format!("sha256 Fingerprint={pin}")).await;
    lab.settled("wrong", "available").await;
    assert_eq!(lab.bmc.login_attempts(), 1);
}

#[tokio::test]
async fn a_ca_secret_is_followed_and_outlasts_its_host() {
    let (lab, stranger) = (Lab::with(with_tls(1), &[]).await, SimulatedBmc::start(with_tls(1)).await.unwrap());
    let ca = format!("{SECRETS}/ca");
    lab.add("a", 0, annotated(CA_SECRET, "ca")).await;
    lab.error("a", "does not exist").await;
    lab.api().create(SECRETS, &secret("ca", json!({"tls.crt": "misplaced"}))).await;
    lab.error("a", "has no text in ca.crt").await;
    for (pem, words) in [("not PEM", "holds no certificate"), (stranger.certificate_pem().unwrap(), "did not sign")] {
        lab.api().patch(&ca, &json!({"stringData": {"ca.crt": pem}})).await;
        lab.error("a", words).await;
    }
    assert_eq!(lab.bmc.requests(), 0);

    // The back-off after that failure is longer than a test waits.
    lab.api().patch(&ca, &json!({"stringData": {"ca.crt": lab.bmc.certificate_pem()}})).await;
    lab.settled("a", "available").await;
    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(LOGIN).await;
    let kept = lab.api().wait_for(&ca, "the release", |secret| secret["metadata"]["finalizers"][0].is_null()).await;
    assert!(kept["metadata"]["ownerReferences"][0].is_null());
}

#[tokio::test]
async fn a_host_deleted_together_with_its_ca_is_still_powered_off() {
    let lab = Lab::with(with_tls(1), &[]).await;
    lab.api().create(SECRETS, &secret("ca", json!({"ca.crt": lab.bmc.certificate_pem()}))).await;
    lab.add("a", 0, annotated(CA_SECRET, "ca")).await;
    lab.patch("a", booting(&lab.images.add_iso("FIRST"))).await;
    lab.settled("a", "provisioned").await;
    lab.api().delete(&format!("{SECRETS}/ca")).await;
    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(&format!("{SECRETS}/ca")).await;
    assert_eq!((lab.bmc.machine(0).power, lab.bmc.machine(0).cd), (Power::Off, None));
}

#[tokio::test]
async fn a_pin_beside_disabled_verification_never_reaches_the_bmc() {
    let lab = Lab::with(with_tls(1), &[]).await;
    let mut host = lab.manifest("a", 0, &annotated(FINGERPRINT, &"ab".repeat(32)));
    host["spec"]["bmc"]["disableCertificateVerification"] = true.into();
    let answer = lab.api().request(Method::POST, HOSTS).json(&host).send().await.unwrap();
    // A cluster without the webhook stores it.
    let message = match answer.status().is_success() {
        true => lab.error("a", FINGERPRINT).await.1,
        false => answer.text().await.unwrap(),
    };
    assert!(message.contains("contradicts spec.bmc.disableCertificateVerification"), "{message}");
    assert_eq!(lab.bmc.requests(), 0);
}

#[tokio::test]
async fn the_profile_is_shown_and_changing_it_leaves_a_running_machine_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy("firmware-profiles/bmc/openbmc.toml", folder.path().join("ours.toml")).unwrap();
    let lab = Lab::with(Options::default(), &["--bmc-profiles", folder.path().to_str().unwrap()]).await;
    let host = lab.add_provisioned("a", 0).await;
    assert!(text(&condition(&host, "BmcProfile")["message"]).starts_with("profile generic is chosen"), "{host}");
    lab.bmc.clear_writes();

    lab.annotate("a", PROFILE, "idrac").await;
    let (_, message) = lab.error("a", "unknown profile").await;
    assert!(message.contains("dell-idrac9") && message.contains("ours"), "{message}");
    for name in ["ours", "generic"] {
        lab.annotate("a", PROFILE, name).await;
        let is_shown = |host: &Value| {
            text(&condition(host, "BmcProfile")["message"]).starts_with(&format!("profile {name} is pinned"))
        };
        lab.wait_for("a", name, is_shown).await;
        assert_eq!(lab.settled("a", "provisioned").await["status"]["operationalStatus"], "OK");
    }
    assert!(lab.bmc.machine_writes().is_empty());
}

#[tokio::test]
async fn a_bad_profile_stops_the_start_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ours.toml"), "# ours\nmistyped = true\n").unwrap();
    let mut serve = crate::support::metald();
    serve.args(["serve", "--api-listen=127.0.0.1:0", "--media-listen=127.0.0.1:0", "--allow-network=127.0.0.0/8"]);
    serve.arg("--data-dir").arg(folder.path().join("data")).arg("--bmc-profiles").arg(folder.path());
    let output = tokio::time::timeout(crate::support::PATIENCE, serve.output()).await.unwrap().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && ["ours.toml", "2", "mistyped"].iter().all(|it| said.contains(it)), "{said}");
}

#[tokio::test]
async fn a_profile_that_needs_https_gets_it_unless_the_host_says_otherwise() {
    let lab = Lab::with(Options { systems: 2, ..Options::default() }, &[]).await;
    for (system, (name, delivery, scheme)) in
        [("a", None, "https://"), ("b", Some("http"), "http://")].into_iter().enumerate()
    {
        let mut patch = booting(&lab.images.add_iso("FIRST"));
        patch["metadata"]["annotations"] = json!({PROFILE: "openbmc", "metald.io/image-delivery": delivery});
        lab.add(name, system, patch).await;
        lab.settled(name, "provisioned").await;
        assert!(lab.bmc.machine(system).cd.unwrap().starts_with(scheme), "{name}");
    }
}
