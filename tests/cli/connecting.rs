use std::fs;

use serde_json::json;

use crate::shell::{Shell, finish, host, metald};

#[tokio::test]
async fn the_daemons_kubeconfig_is_found_by_itself() {
    let shell = Shell::start().await;
    let (data_dir, home) = (&*shell.daemon.data_dir(), tempfile::tempdir().unwrap());
    fs::create_dir_all(home.path().join(".local/state")).unwrap();
    std::os::unix::fs::symlink(data_dir, home.path().join(".local/state/metald")).unwrap();
    let state_home = home.path().join(".local/state");
    for (variable, folder) in [("STATE_DIRECTORY", data_dir), ("XDG_STATE_HOME", &state_home), ("HOME", home.path())] {
        let found = finish(metald("get ns default -o name").env(variable, folder), "").await.ok();
        assert_eq!(found, "namespace/default\n", "{variable}");
    }
}

#[tokio::test]
async fn the_users_own_kubeconfig_is_used_only_when_asked_for() {
    let (shell, home) = (Shell::start().await, tempfile::tempdir().unwrap());
    let config = home.path().join(".kube/config");
    fs::create_dir(home.path().join(".kube")).unwrap();
    fs::copy(shell.daemon.data_dir().join("admin.kubeconfig"), &config).unwrap();
    let mut command = metald("get ns");
    command.env("HOME", home.path()).env("KUBECONFIG", &config).env("METALD_DATA_DIR", home.path());
    assert!(finish(&mut command, "").await.error().contains("there is no admin.kubeconfig"));
    assert!(finish(command.arg("--kubeconfig").arg(&config), "").await.ok().contains("default"));
}

#[tokio::test]
async fn a_stopped_daemon_is_named_as_the_cause() {
    let mut shell = Shell::start().await;
    shell.daemon.kill().await;
    let message = shell.pipe("apply -f -", host("a", json!({}))).await.error();
    assert!(message.contains("is `metald serve` running?") && message.lines().count() == 1, "{message}");
    assert_eq!(shell.run("get bmh -w").await.error(), message);
    let checked = shell.pipe("apply -f - --dry-run=client", host("a", json!({}))).await.ok();
    assert_eq!(checked, "baremetalhost.metal3.io/a valid (dry run)\n");
}
