use std::fs;

use serde_json::json;

use crate::shell::{Shell, host, machine, merged, secret};
use crate::support::simulator::{ImageServer, Options, SimulatedBmc};

#[tokio::test]
async fn a_folder_is_written_in_the_order_of_need_and_a_second_time_changes_nothing() {
    let (shell, folder) = (Shell::start().await, tempfile::tempdir().unwrap());
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "rack"}});
    fs::write(folder.path().join("1.json"), host("a", json!({})).to_string()).unwrap();
    fs::write(folder.path().join("2.yml"), format!("{}\n---\n{namespace}", secret("s", json!({"k": "v"})))).unwrap();
    fs::write(folder.path().join("README.md"), "not a manifest").unwrap();
    let words = format!("apply -n rack -f {}", folder.path().display());
    let expected = |verb| format!("namespace/rack {verb}\nsecret/s {verb}\nbaremetalhost.metal3.io/a {verb}\n");
    assert_eq!(shell.run(&format!("{words} --dry-run")).await.ok(), expected("created (server dry run)"));
    assert_eq!(shell.run(&words).await.ok(), expected("created"));
    assert_eq!(shell.run(&words).await.ok(), expected("unchanged"));
}

#[tokio::test]
async fn nothing_is_written_if_any_object_is_refused() {
    let shell = Shell::start().await;
    let with_mac = |mac| host("old", json!({"spec": {"bootMACAddress": mac}}));
    shell.apply(with_mac("52:54:00:00:00:01")).await;
    for (bad, cause) in [
        (host("b", json!({"spec": {"onlin": true}})), r#"did you mean "online""#),
        (with_mac("52:54:00:00:00:02"), "cannot be changed"),
        (host("b", json!({"metadata": {"namespace": "absent"}})), "absent"),
    ] {
        let message = shell.pipe("apply -f -", format!("{}\n---\n{bad}", secret("s", json!({})))).await.error();
        assert!(message.contains("standard input:3: ") && message.contains(cause), "{message}");
        assert_eq!(shell.run("get secret -o name").await.ok(), "");
    }
}

#[tokio::test]
async fn dropping_the_image_deprovisions_and_leaves_what_the_daemon_set() {
    let (shell, images) = (Shell::start().await, ImageServer::start().await.unwrap());
    let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
    let [host, login] = machine("a", &bmc, &images.add_iso("ONE"));
    shell.apply(json!([host, login])).await;
    shell.wait("bmh a", "condition=Provisioned").await;

    let applied = shell.apply(json!([merged(host, json!({"spec": {"image": null}})), login])).await;
    assert_eq!(applied, "secret/a unchanged\nbaremetalhost.metal3.io/a configured\n");
    shell.wait("bmh a", "jsonpath={.status.provisioning.state}=available").await;
    let live = shell.get("bmh a").await;
    assert_eq!((live["spec"].get("image"), bmc.machine(0).cd), (None, None));
    assert_eq!(live["spec"]["architecture"], "x86_64");
    assert_eq!(live["metadata"]["finalizers"], json!(["baremetalhost.metal3.io"]));
}

#[tokio::test]
async fn a_closed_pipe_does_not_stop_an_apply() {
    let (shell, folder) = (Shell::start().await, tempfile::tempdir().unwrap());
    let file = folder.path().join("all.json");
    fs::write(&file, json!([secret("s", json!({})), host("a", json!({}))]).to_string()).unwrap();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(shell.command("apply -f").arg(&file).stdout(writer).status().await.unwrap().success());
    assert_eq!(shell.get("bmh a").await["spec"]["online"], true);
}
