use serde_json::json;

use crate::shell::{Shell, annotations, finish, host, line_with, lines, machine, secret};
use crate::support::simulator::{ImageServer, Options, SimulatedBmc};

#[tokio::test]
async fn get_prints_tables_names_and_templates() {
    let shell = Shell::start().await;
    shell.apply(json!([host("a", json!({"metadata": {"labels": {"rack": "1"}}})), host("b", json!({}))])).await;
    shell.wait("bmh --all", "jsonpath={.status.provisioning.state}=unmanaged").await;

    let table = shell.run("get bmh -A -l rack=1").await.ok();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAMESPACE", "NAME", "STATE", "CONSUMER", "ONLINE", "ERROR", "AGE"]);
    assert_eq!((rows.len(), &rows[1][..4]), (2, &["default", "a", "unmanaged", "true"][..]));
    assert_eq!(shell.run("get bmh/b ns/default -o name").await.ok(), "baremetalhost.metal3.io/b\nnamespace/default\n");
    assert_eq!(shell.run("get bmh -o jsonpath={.items[*].metadata.name}").await.ok(), "a b");
    assert_eq!(shell.run("get bmh c").await.error(), "error: not found: BareMetalHost default/c\n");
}

#[tokio::test]
async fn a_list_of_several_pages_comes_whole() {
    let shell = Shell::start().await;
    shell.apply(json!((0..520).map(|number| secret(&format!("s{number}"), json!({}))).collect::<Vec<_>>())).await;
    assert_eq!(shell.run("get secret -o name").await.ok().lines().count(), 520);
}

#[tokio::test]
async fn yaml_output_reads_back_as_the_same_values() {
    let (source, copy) = (Shell::start().await, Shell::start().await);
    let awkward = json!({
        "a": "null", "b": "", "c": "0123", "d": " x: y #z ", "e": "one\n\n two\n\n", "f": "word ".repeat(99), "g": "\u{1b}\r",
    });
    source.apply(host("a", annotations(awkward.clone()))).await;
    copy.apply(source.run("get bmh -o yaml").await.ok()).await;
    let copied = copy.get("bmh a").await;
    for (key, value) in awkward.as_object().unwrap() {
        assert_eq!(&copied["metadata"]["annotations"][key], value);
    }
}

#[tokio::test]
async fn a_secrets_values_are_shown_only_when_asked_for() {
    let shell = Shell::start().await;
    let mut shown = shell.apply(secret("s", json!({"password": "hunter2"}))).await;
    for words in ["get secret", "get secret s -o wide", "describe secret s", "get secret s -o jsonpath={.metadata}"] {
        shown += &shell.run(words).await.ok();
    }
    assert!(
        shown.contains("password: 7 bytes") && !shown.contains("hunter2") && !shown.contains("aHVudGVy"),
        "{shown}"
    );
    assert_eq!(shell.run("get secret s -o jsonpath={.data.password}").await.ok(), "aHVudGVyMg==");
}

#[tokio::test]
async fn describe_opens_with_the_wait_and_ends_with_the_events() {
    let (shell, images) = (Shell::start().await, ImageServer::start().await.unwrap());
    let bmc = SimulatedBmc::start(Options::default()).await.unwrap();
    shell.apply(json!(machine("a", &bmc, &images.url("absent.iso")))).await;
    shell.wait("bmh a", "jsonpath={.status.errorType}").await;
    shell.wait("events --field-selector reason=Registered", "jsonpath={.reason}").await;

    let page = shell.run("describe bmh a").await.ok();
    let first_line = page.lines().next().unwrap();
    assert!(first_line.starts_with("Waiting:") && first_line.contains("404"), "{page}");
    assert!(first_line.rsplit(' ').next().unwrap().parse::<jiff::Timestamp>().is_ok(), "{page}");
    assert!(page.contains(&bmc.machine(0).macs[0]), "{page}");
    assert!(page.split_once("\nEvents:").unwrap().1.contains("Registered"), "{page}");
}

#[tokio::test]
async fn describe_says_who_paused_a_host_and_prints_no_escape_codes() {
    let shell = Shell::start().await;
    shell.apply(host("a", annotations(json!({"baremetalhost.metal3.io/paused": "metal3.io/capm3\u{1b}[2J"})))).await;
    let page = shell.run("describe bmh a").await.ok();
    assert!(page.lines().next().unwrap().contains("paused by metal3.io/capm3") && !page.contains('\u{1b}'), "{page}");
}

#[tokio::test]
async fn a_watch_prints_changes_and_ends_quietly_when_its_reader_goes() {
    let shell = Shell::start().await;
    shell.apply(secret("first", json!({}))).await;
    let mut watch = shell.command("get secret -w").spawn().unwrap();
    let mut rows = lines(watch.stdout.take());
    line_with(&mut rows, "first").await;
    shell.apply(secret("second", json!({}))).await;
    line_with(&mut rows, "second").await;

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = finish(shell.command("get secret -w").stdout(writer), "").await;
    assert_eq!((ran.code, ran.stderr.as_str()), (Some(0), ""));
}

#[tokio::test]
async fn describe_masks_the_login_and_query_of_a_url() {
    let shell = Shell::start().await;
    let url = "http://ann:hunter2@127.0.0.1:9/a.iso?token=hunter3";
    let image = json!({"url": url, "checksum": "http://127.0.0.1:9/sum?a b=hunter4", "format": "live-iso"});
    let status = json!({"provisioning": {"state": "provisioned", "image": {"url": url}}}).to_string();
    let notes = json!({"baremetalhost.metal3.io/status": status, "copy": status, "metald.io/hold": "to look at"});
    shell.apply(host("a", json!({"metadata": {"annotations": notes}, "spec": {"image": image}}))).await;
    shell.wait("bmh a", "jsonpath={.status.provisioning.image.url}").await;
    let page = shell.run("describe bmh a").await.ok();
    assert!(!page.contains("hunter") && page.matches("http://***@127.0.0.1:9/a.iso?***").count() == 3, "{page}");
    assert!(shell.run("get bmh a -o yaml").await.ok().contains(url));
}
