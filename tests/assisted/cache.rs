//! `metald image list` and `metald image prune`.

use std::fs;

use serde_json::json;

use crate::site::*;
use crate::support::simulator::{Options, SimulatedBmc};
use crate::support::{HOSTS, SECRETS, eventually, metald};

async fn image(site: &Site, action: &str) -> Result<String, String> {
    let output = metald().args(["image", action, "--data-dir"]).arg(site.daemon.data_dir()).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Each row is whether the image is needed, and its volume ID.
async fn lists(site: &Site, expected: &[&str]) {
    eventually(&format!("the images {expected:?}"), async || {
        let table = image(site, "list").await?;
        let last_two = |row: &str| row.split_whitespace().skip(4).collect::<Vec<_>>().join(" ");
        let mut rows: Vec<_> = table.lines().skip(1).map(last_two).collect();
        rows.sort();
        (rows == expected).then_some(()).ok_or(table)
    })
    .await;
}

async fn boot(site: &Site, bmc: &SimulatedBmc, labels: &[&str]) {
    let image = json!({"url": site.images.add_iso(labels[labels.len() - 1]), "format": "live-iso"});
    site.daemon.api.patch(&format!("{HOSTS}/a"), &json!({"spec": {"online": true, "image": image}})).await;
    eventually("the boot", async || (bmc.machine(0).booted_labels() == labels).then_some(()).ok_or(String::new()))
        .await;
}

#[tokio::test]
async fn prune_keeps_attached_images_and_listed_bases_whether_or_not_the_daemon_runs() {
    let (mut site, bmc) =
        (Site::start(&["--os-images-on-demand"]).await, SimulatedBmc::start(Options::default()).await.unwrap());
    site.download(FULL).await;
    let login = json!({"username": "admin", "password": bmc.password()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": login});
    site.daemon.api.create(SECRETS, &secret).await;
    let access = json!({"address": bmc.address(0), "credentialsName": "login"});
    let spec = json!({"online": false, "bootMACAddress": bmc.machine(0).macs[0], "bmc": access});
    let host =
        json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": {"name": "a"}, "spec": spec});
    site.daemon.api.create(HOSTS, &host).await;
    boot(&site, &bmc, &["OLD"]).await;
    boot(&site, &bmc, &["OLD", "NEW"]).await;
    lists(&site, &["no OLD", "yes NEW", "yes rhcos-a"]).await;

    let report = image(&site, "prune").await.unwrap();
    assert!(report.starts_with("removed ") && report.contains("freed 64 KiB"), "{report}");
    lists(&site, &["yes NEW", "yes rhcos-a"]).await;

    site.daemon.terminate().await;
    assert!(image(&site, "prune").await.unwrap().starts_with("freed 0 B"));
    let pinned = site.daemon.data_dir().join("cache/pinned.json");
    fs::remove_file(&pinned).unwrap();
    assert!(image(&site, "prune").await.unwrap_err().contains("start `metald serve`"));

    site.daemon.start_again().await;
    lists(&site, &["yes NEW", "yes rhcos-a"]).await;
    // As if the list lagged behind the daemon, which has both files open by the end of this download.
    site.download(FULL).await;
    bmc.reboot(0);
    boot(&site, &bmc, &["OLD", "NEW", "NEW"]).await;
    fs::write(&pinned, "[]").unwrap();
    assert!(image(&site, "prune").await.unwrap().starts_with("freed 0 B"));
}
