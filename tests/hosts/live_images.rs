//! Hosts that boot a LiveImage.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::isos::{self, arguments, download, file, ignition, inserted};
use crate::lab::*;
use crate::support::simulator::coreos::{self, LiveIso};
use crate::support::simulator::{Boot, Options, Power};
use crate::support::{SECRETS, eventually};

const IMAGES: &str = "/apis/metald.io/v1alpha1/namespaces/default/liveimages";
const IMAGE: &str = "/apis/metald.io/v1alpha1/namespaces/default/liveimages/rescue";
const URL: &str = "liveimage://rescue";
const BASE: &str = "fedora-coreos-1";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== ops";
const PASSWORD: &str = "correct-horse";

/// A config that writes one file.
fn config(path: &str, content: &str) -> String {
    let file = json!({"path": path, "mode": 0o600, "contents": {"source": format!("data:,{content}")}});
    json!({"ignition": {"version": "3.4.0"}, "storage": {"files": [file]}}).to_string()
}

async fn create_image(lab: &Lab, changes: Value) {
    let mut spec = json!({"url": lab.images.add("base.iso", LiveIso::new(BASE).build())});
    json_patch::merge(&mut spec, &changes);
    let image =
        json!({"apiVersion": "metald.io/v1alpha1", "kind": "LiveImage", "metadata": {"name": "rescue"}, "spec": spec});
    lab.api().create(IMAGES, &image).await;
}

async fn edit_image(lab: &Lab, spec: Value) {
    lab.api().patch(IMAGE, &json!({"spec": spec})).await;
}

async fn edit_secret(lab: &Lab, name: &str, values: Value) {
    lab.api().patch(&format!("{SECRETS}/{name}"), &json!({"stringData": values})).await;
}

async fn image_says(lab: &Lab, reason: &str, words: &str) -> Value {
    let holds = |image: &Value| {
        let ready = condition(image, "Ready");
        let is_current = ready["observedGeneration"] == image["metadata"]["generation"];
        is_current && ready["reason"] == reason && text(&ready["message"]).contains(words)
    };
    lab.api().wait_for(IMAGE, &format!("{reason}: {words}"), holds).await
}

async fn revision_is(lab: &Lab, reason: &str) -> String {
    let host = lab.wait_for("a", reason, |host| condition(host, "LiveImageCurrent")["reason"] == reason).await;
    text(&condition(&host, "LiveImageCurrent")["message"]).to_owned()
}

fn with_data(fields: Value) -> Value {
    let mut patch = booting(URL);
    json_patch::merge(&mut patch["spec"], &fields);
    patch
}

#[tokio::test]
async fn each_host_gets_the_live_image_with_its_own_data_from_one_download() {
    let lab = Lab::with(Options { systems: 2, ..Options::default() }, &[]).await;
    let network = json!({
        "links": [{"id": "eth0", "type": "phy", "ethernet_mac_address": lab.bmc.machine(0).macs[0]}],
        "networks": [{"id": "n", "link": "eth0", "type": "ipv4", "ip_address": "192.0.2.7", "netmask": "255.255.255.0"}],
    });
    let mut binary = secret("binary", json!({}));
    binary["data"] = json!({"blob": BASE64_STANDARD.encode([0, 255, 10])});
    let own = secret("own", json!({"value": config("/etc/motd", PASSWORD), "networkData": network.to_string()}));
    lab.api().create(SECRETS, &binary).await;
    lab.api().create(SECRETS, &own).await;
    let files = json!([
        {"path": "/etc/inline", "inline": "text\n"},
        {"path": "/opt/blob", "mode": "0755", "secretRef": {"name": "binary"}},
    ]);
    let shared = json!({"inline": config("/etc/motd", "shared")});
    create_image(&lab, json!({"ignition": shared, "files": files, "sshKeys": [KEY], "kernelArguments": ["a=1 b"]}))
        .await;
    image_says(&lab, "Ready", "").await;
    lab.add("a", 0, with_data(json!({"userData": {"name": "own"}, "networkData": {"name": "own"}}))).await;
    lab.add("b", 1, booting(URL)).await;

    for (system, name, motd) in [(0, "a", PASSWORD), (1, "b", "shared")] {
        lab.booted(system, &[BASE]).await;
        let host = lab.settled(name, "provisioned").await;
        assert_eq!(
            (condition(&host, "FieldsIgnored"), &condition(&host, "LiveImageCurrent")["status"]),
            (&Value::Null, &json!("True"))
        );
        let iso = inserted(&lab, system).await;
        let config = ignition(&iso);
        assert_eq!(file(&config, "/etc/motd"), (motd.into(), 0o600));
        assert_eq!(file(&config, "/etc/hostname"), (format!("{name}\n").into(), 0o644));
        assert_eq!(file(&config, "/etc/inline"), (b"text\n".into(), 0o644));
        assert_eq!(file(&config, "/opt/blob"), (vec![0, 255, 10], 0o755));
        assert_eq!(config["passwd"]["users"], json!([{"name": "core", "sshAuthorizedKeys": [KEY]}]));
        assert!(arguments(&iso).ends_with("ignition.platform.id=metal a=1 b"));
        let has_address = |file: &Vec<u8>| String::from_utf8_lossy(file).contains("192.0.2.7/24");
        assert_eq!(coreos::embedded(&iso).unwrap().values().any(has_address), name == "a");
    }
    assert_eq!(lab.images.downloads("base.iso"), 1);
    let own = lab.api().get(&format!("{SECRETS}/own")).await["metadata"].take();
    assert_eq!((&own["labels"]["environment.metal3.io"], own.get("ownerReferences")), (&json!("baremetal"), None));
    let public = format!("{:?}{}{}", lab.events("a").await, lab.host("a").await, lab.daemon.log());
    assert!(!public.contains(PASSWORD));
}

#[tokio::test]
async fn edits_and_deletion_leave_a_running_host_its_bytes_until_its_url_is_changed() {
    let mut lab = Lab::start().await;
    lab.api().create(SECRETS, &secret("config", json!({"config.ign": config("/etc/motd", "first")}))).await;
    create_image(&lab, json!({"ignition": {"secretRef": {"name": "config", "key": "config.ign"}}})).await;
    lab.add("a", 0, booting(URL)).await;
    revision_is(&lab, "Current").await;
    let first = inserted(&lab, 0).await;
    lab.bmc.clear_writes();

    edit_image(&lab, json!({"kernelArguments": ["quiet"]})).await;
    revision_is(&lab, "OlderRevision").await;
    edit_image(&lab, json!({"kernelArguments": null})).await;
    revision_is(&lab, "Current").await;
    edit_secret(&lab, "config", json!({"config.ign": config("/etc/motd", "second")})).await;
    assert!(revision_is(&lab, "OlderRevision").await.ends_with("set spec.image.url to liveimage://rescue#2"));
    lab.api().delete(IMAGE).await;
    assert!(revision_is(&lab, "Unavailable").await.contains("LiveImage default/rescue"));

    lab.daemon.terminate().await;
    std::fs::remove_dir_all(lab.daemon.data_dir().join("cache")).unwrap();
    lab.daemon.start_again().await;
    let url = lab.bmc.machine(0).cd.unwrap();
    eventually("the base come back", async || (media_status(&url).await == 200).then_some(()).ok_or(String::new()))
        .await;
    assert!(lab.bmc.machine_writes().is_empty());
    lab.annotate("a", "reboot.metal3.io", "").await;
    lab.booted(0, &[BASE; 2]).await;
    assert!(inserted(&lab, 0).await == first);

    create_image(&lab, json!({"ignition": {"secretRef": {"name": "config"}}})).await;
    lab.patch("a", booting("liveimage://rescue#2")).await;
    lab.booted(0, &[BASE; 3]).await;
    revision_is(&lab, "Current").await;
    assert_eq!(file(&ignition(&inserted(&lab, 0).await), "/etc/motd").0, b"second");
    assert_eq!(media_status(&url).await, 404);
}

#[tokio::test]
async fn every_fault_shows_while_the_old_image_still_runs_and_each_edit_retries() {
    let lab = Lab::start().await;
    lab.add_provisioned("a", 0).await;
    lab.bmc.clear_writes();
    let fails = async |words: &str| assert_eq!(lab.error("a", words).await.0, "provisioning error");

    lab.patch("a", with_data(json!({"userData": {"name": "own"}, "networkData": {"name": "own"}}))).await;
    fails("LiveImage default/rescue, which spec.image.url names, does not exist; create it").await;
    create_image(&lab, json!({"url": lab.images.url("mistyped.iso")})).await;
    fails("Secret default/own, which spec.userData names, does not exist; create it").await;
    lab.api().create(SECRETS, &secret("own", json!({"user-data": "{}"}))).await;
    fails("has neither the key userData nor value").await;
    for (user_data, words) in [
        ("#cloud-config\n".to_owned(), "key userData of Secret default/own: this is cloud-init"),
        ("variant: fcos\nversion: 1.5.0\n".to_owned(), "this is Butane"),
        (config("etc/motd", PASSWORD), "storage.files[0].path"),
        (config("/etc/motd", PASSWORD), "404"),
    ] {
        edit_secret(&lab, "own", json!({"userData": user_data})).await;
        fails(words).await;
    }
    image_says(&lab, "Failed", "404").await;
    edit_secret(&lab, "own", json!({"networkData": "interfaces: []"})).await;
    fails("key networkData of Secret default/own: this is nmstate").await;
    edit_secret(&lab, "own", json!({"networkData": ""})).await;

    let large = json!([{"path": "/opt/large", "inline": BASE64_STANDARD.encode(isos::noise(270 << 10))}]);
    for (edit, words) in [
        (json!({"url": lab.images.add_iso("PLAIN")}), "not a CoreOS live ISO"),
        (json!({"url": lab.images.url("base.iso"), "checksum": "0".repeat(64)}), "sha256"),
        (json!({"checksum": null, "kernelArguments": [format!("a={}", "b".repeat(1100))]}), "take 1102 bytes"),
        (json!({"kernelArguments": null, "files": large}), "has room for 262144"),
        (json!({"files": [{"path": "/a", "secretRef": {"name": "own"}}]}), "set secretRef.key"),
    ] {
        edit_image(&lab, edit).await;
        fails(words).await;
        image_says(&lab, "Failed", words).await;
    }
    assert!(lab.bmc.machine_writes().is_empty() && lab.bmc.machine(0).power == Power::On);
    assert!(!format!("{:?}{}", lab.events("a").await, lab.daemon.log()).contains(PASSWORD));

    edit_image(&lab, json!({"files": null})).await;
    lab.booted(0, &["FIRST", BASE]).await;
    assert_eq!(lab.settled("a", "provisioned").await["status"]["errorMessage"], "");
}

#[tokio::test]
async fn files_replace_the_configs_own_whole_and_the_status_tells_of_a_misspelt_field_and_of_too_much() {
    let lab = Lab::start().await;
    let packed = |path| json!({"path": path, "contents": {"source": "data:;base64,H4sI", "compression": "gzip"}});
    let storage = json!({"files": [packed("/etc/motd"), packed("/etc/hostname")]});
    let inline = json!({"ignition": {"version": "3.4.0"}, "storage": storage, "paswd": {}}).to_string();
    create_image(&lab, json!({"ignition": {"inline": inline}, "files": [{"path": "/etc/motd", "inline": "a"}]})).await;
    image_says(&lab, "Ready", "Warning: paswd: is not a field").await;
    lab.add("a", 0, booting(URL)).await;
    lab.booted(0, &[BASE]).await;
    let config = ignition(&inserted(&lab, 0).await);
    assert!(file(&config, "/etc/motd").0 == b"a" && !config.to_string().contains("gzip"), "{config}");

    lab.api().create(SECRETS, &secret("large", json!({"value": "a".repeat(1_000_000)}))).await;
    let files = (0..256).map(|index| json!({"path": format!("/{index}"), "secretRef": {"name": "large"}}));
    edit_image(&lab, json!({"files": files.collect::<Vec<_>>()})).await;
    image_says(&lab, "Failed", "over 8 MiB").await;
}

#[tokio::test]
async fn a_minimal_installer_boots_once_and_gets_its_rootfs_from_metald() {
    let lab = Lab::start().await;
    create_image(&lab, json!({"type": "minimal", "kernelArguments": ["coreos.inst.install_dev=/dev/sda"]})).await;
    lab.add("a", 0, booting(URL)).await;
    lab.settled("a", "provisioned").await;
    let iso = inserted(&lab, 0).await;
    assert_eq!(coreos::file(&iso, "images/pxeboot/rootfs.img"), None);
    let arguments = arguments(&iso);
    let rootfs = arguments.split(' ').find_map(|word| word.strip_prefix("coreos.live.rootfs_url=")).unwrap();
    assert_eq!(download(rootfs).await, format!("rootfs of {BASE}").into_bytes());

    lab.bmc.reboot(0);
    eventually("a boot from disk", async || {
        let boots = lab.bmc.machine(0).boots;
        (boots.len() == 2 && boots[1] == Boot::Disk).then_some(()).ok_or(format!("{boots:?}"))
    })
    .await;
}

#[tokio::test]
async fn a_ready_live_image_is_neither_written_nor_downloaded_after_a_restart() {
    let mut lab = Lab::start().await;
    create_image(&lab, json!({})).await;
    let ready = image_says(&lab, "Ready", "").await;
    lab.daemon.terminate().await;
    std::fs::remove_dir_all(lab.daemon.data_dir().join("cache")).unwrap();
    lab.daemon.start_again().await;
    // By the time that a later host has been dealt with, the LiveImage would have been too.
    lab.add_provisioned("a", 0).await;
    assert_eq!((lab.api().get(IMAGE).await, lab.images.downloads("base.iso")), (ready, 1));
}

#[tokio::test]
async fn a_hosts_success_ends_the_live_images_error() {
    let lab = Lab::start().await;
    create_image(&lab, json!({"url": lab.images.url("late.iso")})).await;
    image_says(&lab, "Failed", "404").await;
    lab.images.add("late.iso", LiveIso::new(BASE).build());
    lab.add("a", 0, booting(URL)).await;
    lab.booted(0, &[BASE]).await;
    image_says(&lab, "Ready", "").await;
}

/// Serves five eighths of the file, and the rest once `go_on` is cancelled.
async fn serve_in_two_parts(listener: TcpListener, file: Vec<u8>, go_on: CancellationToken) {
    let (first, rest) = file.split_at(file.len() / 8 * 5);
    let header = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", file.len());
    loop {
        let (mut socket, mut request) = (listener.accept().await.unwrap().0, [0; 4096]);
        let length = socket.read(&mut request).await.unwrap();
        socket.write_all(header.as_bytes()).await.unwrap();
        if request[..length].starts_with(b"GET") {
            socket.write_all(first).await.unwrap();
            go_on.cancelled().await;
            socket.write_all(rest).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_download_shows_its_progress_on_the_live_image_and_on_the_host() {
    let (lab, mut iso, go_on) = (Lab::start().await, LiveIso::new(BASE).build(), CancellationToken::new());
    // Large enough that what the daemon has yet to write does not count.
    iso.resize(64 << 20, 0);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/slow.iso", listener.local_addr().unwrap());
    tokio::spawn(serve_in_two_parts(listener, iso, go_on.clone()));
    create_image(&lab, json!({"url": url})).await;
    image_says(&lab, "Downloading", "60% of 64").await;
    lab.add("a", 0, booting(URL)).await;
    let shows_progress = |host: &Value| text(&condition(host, "Waiting")["message"]).contains("rescue: 60%");
    lab.wait_for("a", "the progress", shows_progress).await;
    go_on.cancel();
    image_says(&lab, "Ready", "").await;
    lab.booted(0, &[BASE]).await;
}
