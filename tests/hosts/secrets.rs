//! What metald does to the Secret that a host logs in with.

use serde_json::{Value, json};

use crate::lab::*;
use crate::support::SECRETS;
use crate::support::simulator::{Options, Power};

fn owners(secret: &Value) -> Vec<&str> {
    let owners = secret["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.map(|owner| text(&owner["name"])).collect()
}

#[tokio::test]
async fn a_shared_secret_is_marked_and_goes_with_its_last_host() {
    let lab = Lab::with(Options { systems: 2, ..Options::default() }, &[]).await;
    lab.add_available("a", 0).await;
    let host = lab.add_available("b", 1).await;
    let secret = lab.api().get(LOGIN).await;
    assert_eq!(owners(&secret), ["a", "b"]);
    assert_eq!(secret["metadata"]["labels"], json!({"environment.metal3.io": "baremetal"}));
    assert_eq!(secret["metadata"]["finalizers"], json!(["baremetalhost.metal3.io/secret"]));
    let version = &secret["metadata"]["resourceVersion"];
    let credentials = json!({"credentials": {"name": "login", "namespace": "default"}, "credentialsVersion": version});
    assert_eq!((&host["status"]["goodCredentials"], &host["status"]["triedCredentials"]), (&credentials, &credentials));

    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(&path("a")).await;
    let secret = lab.api().get(LOGIN).await;
    assert_eq!((owners(&secret), &secret["metadata"]["deletionTimestamp"]), (vec!["b"], &Value::Null));
    lab.api().delete(&path("b")).await;
    lab.api().wait_until_gone(LOGIN).await;
}

#[tokio::test]
async fn new_credentials_are_tested_in_place_and_the_old_secret_is_let_go() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.bmc.clear_writes();
    lab.api().create(SECRETS, &secret("next", json!({"username": "admin", "password": "not yet"}))).await;
    lab.patch("a", json!({"spec": {"bmc": {"credentialsName": "next"}}})).await;
    assert_eq!(lab.error("a", "default/next").await.0, "registration error");
    let host = lab.host("a").await;
    let name_in = |field: &str| text(&host["status"][field]["credentials"]["name"]);
    assert_eq!(
        (state(&host), name_in("triedCredentials"), name_in("goodCredentials")),
        ("provisioned", "next", "login")
    );

    let released = |secret: &Value| owners(secret).is_empty() && secret["metadata"]["finalizers"][0].is_null();
    lab.api().wait_for(LOGIN, "the release", released).await;
    assert!(lab.bmc.machine_writes().is_empty());
}

#[tokio::test]
async fn a_host_deleted_together_with_its_secret_is_still_deprovisioned() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.api().delete(LOGIN).await;
    lab.api().delete(&path("a")).await;
    lab.api().wait_until_gone(LOGIN).await;
    assert_eq!((lab.bmc.machine(0).power, lab.bmc.machine(0).cd), (Power::Off, None));
}

#[tokio::test]
async fn deleting_a_namespace_deprovisions_its_hosts_first() {
    let mut lab = Lab::start().await;
    lab.daemon.add_namespace("rack").await;
    let login = secret("login", json!({"username": "admin", "password": lab.bmc.password()}));
    lab.api().create("/api/v1/namespaces/rack/secrets", &login).await;
    let host = lab.manifest("a", 0, &booting(&lab.images.add_iso("FIRST")));
    lab.api().create("/apis/metal3.io/v1alpha1/namespaces/rack/baremetalhosts", &host).await;
    lab.booted(0, &["FIRST"]).await;

    lab.api().delete("/api/v1/namespaces/rack").await;
    lab.api().wait_until_gone("/api/v1/namespaces/rack").await;
    assert_eq!((lab.bmc.machine(0).power, lab.bmc.machine(0).cd), (Power::Off, None));
}
