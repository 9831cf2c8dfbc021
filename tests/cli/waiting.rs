use serde_json::json;

use crate::shell::{Shell, host, line_with, lines, machine};
use crate::support::Daemon;
use crate::support::simulator::{ImageServer, Options, SimulatedBmc};

#[tokio::test]
async fn a_timeout_says_what_the_host_is_waiting_for() {
    let shell = Shell::start().await;
    shell.apply(host("a", json!({}))).await;
    shell.wait("bmh a", "condition=Waiting").await;
    let message = shell.run("wait bmh a --for=condition=Provisioned --timeout=0").await.error();
    assert!(message.contains("timed out\n  BareMetalHost default/a: unmanaged; the host has no BMC"), "{message}");
    let message = shell.run("wait bmh a --for=condition=Provisoned --timeout=0").await.error();
    assert!(message.contains("it has no condition Provisoned"), "{message}");
}

#[tokio::test]
async fn waiting_for_nothing_is_an_error_except_for_a_deletion() {
    let shell = Shell::start().await;
    assert!(shell.run("wait bmh a --for=condition=Ready").await.error().contains("not found"));
    assert!(shell.run("wait bmh --all --for=condition=Ready").await.error().contains("nothing matches"));
    assert_eq!(shell.run("wait bmh a --for=delete").await.ok(), "");
}

#[tokio::test]
async fn progress_is_plain_lines_off_a_terminal() {
    let (shell, images) = (Shell::start().await, ImageServer::start().await.unwrap());
    let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
    let [host, login] = machine("a", &bmc, &images.add_iso("ONE"));
    shell.apply(host).await;
    let mut wait = shell.command("wait bmh a --for=condition=Provisioned --timeout=90s").spawn().unwrap();
    let mut progress = lines(wait.stderr.take());
    line_with(&mut progress, "Secret").await;
    shell.apply(login).await;
    assert!(line_with(&mut progress, "provisioning").await.starts_with("a: provisioning"));
    assert_eq!(wait.wait_with_output().await.unwrap().stdout, b"baremetalhost.metal3.io/a condition met\n");
}

#[tokio::test]
async fn a_wait_outlasts_a_restart_of_the_daemon() {
    // A loopback address of its own, so that nothing takes the port during the restart.
    let address = format!("127.1.{}.{}:7443", rand::random::<u8>(), rand::random_range(1..255));
    let mut shell = Shell { daemon: Daemon::start_with(&["--api-listen", &address]).await };
    shell.apply(host("a", json!({}))).await;
    let mut wait = shell.command("wait bmh a --for=jsonpath={.spec.online}=false --timeout=90s").spawn().unwrap();
    let mut progress = lines(wait.stderr.take());
    line_with(&mut progress, "a: ").await;
    shell.daemon.kill().await;
    line_with(&mut progress, "trying again").await;
    shell.daemon.start_again().await;
    shell.apply(host("a", json!({"spec": {"online": false}}))).await;
    assert!(wait.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_host_that_is_deleted_ends_the_wait_for_it() {
    let shell = Shell::start().await;
    shell.apply(host("a", json!({}))).await;
    let mut wait = shell.command("wait bmh a --for=condition=Provisioned --timeout=90s").spawn().unwrap();
    let mut progress = lines(wait.stderr.take());
    line_with(&mut progress, "a: ").await;
    shell.run("delete bmh a").await.ok();
    line_with(&mut progress, "was deleted during the wait").await;
    assert_eq!(wait.wait().await.unwrap().code(), Some(1));
}
