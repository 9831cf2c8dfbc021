//! Fetching the listed base ISOs, and the settings that turn the service on.

use serde_json::json;

use crate::site::*;
use crate::support::{eventually, metald};

fn kernel(release: &str) -> String {
    format!("/boot-artifacts/kernel?version={release}")
}

async fn answers(site: &Site, path: &str, status: u16) {
    eventually(&format!("{status} at {path}"), async || {
        let found = site.get(path).await.status();
        (found == status).then_some(()).ok_or(found.to_string())
    })
    .await;
}

#[tokio::test]
async fn a_bad_base_harms_no_other_and_is_served_once_it_is_mended() {
    let site = Site::listing(&[], |images| {
        let urls = [images.url("rhcos-late.iso?key=SECRET"), "no URL".to_owned(), images.add_iso("PLAIN")];
        let bad = urls.iter().enumerate().map(|(index, url)| entry(&format!("4.{index}"), "x86_64", url));
        bad.chain([entry("4.17", "x86_64", &add_base(images, "rhcos-a"))]).collect()
    })
    .await;
    assert_eq!(ignition_of(&site.download(FULL).await), IGNITION);
    assert_eq!(site.get("/health").await.status(), 200);
    for release in ["4.0", "4.1", "4.2"] {
        let response = site.get(&kernel(release)).await;
        assert_eq!((response.status().as_u16(), header(&response, "Retry-After")), (503, "5"));
    }
    let log = site.daemon.log();
    assert!(["404", "URL is invalid", "not a CoreOS live ISO"].iter().all(|words| log.contains(words)), "{log}");
    assert!(!log.contains("SECRET"));
    add_base(&site.images, "rhcos-late");
    answers(&site, &kernel("4.0"), 200).await;
}

#[tokio::test]
async fn it_is_live_at_once_and_healthy_with_its_first_base() {
    let site = Site::listing(&[], |images| vec![entry("4.17", "x86_64", &images.url("rhcos-a.iso"))]).await;
    assert_eq!([site.refusal("/live").await, site.refusal("/health").await], [(200, "".into()), (503, "".into())]);
    add_base(&site.images, "rhcos-a");
    answers(&site, "/health", 200).await;
}

#[tokio::test]
async fn on_demand_only_a_base_that_is_asked_for_is_fetched() {
    let site = Site::listing(&["--os-images-on-demand"], |images| {
        vec![
            entry("4.16", "x86_64", &add_base(images, "rhcos-old")),
            entry("4.17", "x86_64", &add_base(images, "rhcos-a")),
        ]
    })
    .await;
    assert_eq!(site.get("/health").await.status(), 200);
    assert_eq!(ignition_of(&site.download(FULL).await), IGNITION);
    assert_eq!(["rhcos-old.iso", "rhcos-a.iso"].map(|name| site.images.downloads(name)), [0, 1]);
}

#[tokio::test]
async fn a_restart_serves_the_same_bytes_from_the_cache_although_the_mirror_has_lost_the_base() {
    let mut site = Site::start(&[]).await;
    let iso = site.download(FULL).await;
    site.daemon.kill().await;
    site.images.remove("rhcos-a.iso");
    site.daemon.start_again().await;
    assert!(site.download(FULL).await == iso);
}

#[tokio::test]
async fn half_a_configuration_or_a_bad_list_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("list.json"), json!([{"url": "a"}]).to_string()).unwrap();
    let service = "--assisted-service-url=http://127.0.0.1:1";
    let cases: [(&[&str], _); 4] = [
        (&[service], "must be given together"),
        (&["--os-images=list.json"], "must be given together"),
        (&[service, "--os-images=absent.json"], "cannot use absent.json"),
        (&[service, "--os-images=list.json"], "missing field `openshift_version`"),
    ];
    for (flags, words) in cases {
        let listeners = ["--api-listen=127.0.0.1:0", "--media-listen=127.0.0.1:0", "--allow-network=127.0.0.0/8"];
        let mut serve = metald();
        let output = serve.current_dir(&folder).args(["serve", "--data-dir=data"]).args(listeners).args(flags).output();
        let said = String::from_utf8(output.await.unwrap().stderr).unwrap();
        assert!(said.contains(words), "{said}");
    }
}
