use serde_json::json;

use crate::shell::{Shell, finish, host, machine, secret};
use crate::support::eventually;
use crate::support::simulator::{ImageServer, Options, Power, SimulatedBmc};

#[tokio::test]
async fn deleting_a_manifest_returns_once_the_machine_is_off_and_empty() {
    let (shell, images) = (Shell::start().await, ImageServer::start().await.unwrap());
    let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
    let [host, login] = machine("a", &bmc, &images.add_iso("ONE"));
    let manifest = json!([login, host]);
    shell.apply(&manifest).await;
    shell.wait("bmh a", "condition=Provisioned").await;

    let deleted = shell.pipe("delete -f -", &manifest).await.ok();
    assert_eq!(deleted, "baremetalhost.metal3.io \"a\" deleted\nsecret \"a\" deleted\n");
    assert_eq!((bmc.machine(0).power, bmc.machine(0).cd), (Power::Off, None));
    assert!(shell.pipe("delete -f -", &manifest).await.error().contains("not found"));
    shell.pipe("delete -f - --ignore-not-found", &manifest).await.ok();
}

#[tokio::test]
async fn only_a_deliberate_command_deletes_every_host() {
    let shell = Shell::start().await;
    shell.apply(json!([host("a", json!({})), host("b", json!({}))])).await;
    for rest in [&[][..], &[""], &["."], &["-l", ""], &["-l", " "], &["--all", "-n", ""], &["a", "--all"], &["-A"]] {
        assert_ne!(finish(shell.command("delete bmh").args(rest), "").await.code, Some(0), "{rest:?}");
    }
    assert_eq!(shell.run("delete bmh --all --dry-run").await.ok().lines().count(), 2);
    assert_eq!(shell.run("get bmh -o jsonpath={.items[*].metadata.deletionTimestamp}").await.ok(), "");
    assert_eq!(shell.run("delete bmh --all").await.ok().lines().count(), 2);
    assert_eq!(shell.run("get bmh -o name").await.ok(), "");
}

#[tokio::test]
async fn each_object_of_a_deleted_namespace_is_named_in_the_log() {
    let shell = Shell::start().await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "rack"}});
    shell.pipe("apply -n rack -f -", json!([namespace, host("a", json!({})), secret("s", json!({}))])).await.ok();
    shell.run("delete ns rack").await.ok();
    for object in ["BareMetalHost rack/a", "Secret rack/s"] {
        let line = format!(r#"its namespace is being deleted author="collector" verb=delete object="{object}""#);
        eventually(&line, async || Some(shell.daemon.log()).filter(|log| !log.contains(&line)).map_or(Ok(()), Err))
            .await;
    }
}
