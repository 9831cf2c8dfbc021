//! Hosts whose image is an ISO of metald's own image service.

use serde_json::json;
use tempfile::NamedTempFile;

use crate::isos::{self, arguments, download, ignition, inserted};
use crate::lab::*;
use crate::support::simulator::assisted::{self, AssistedService, InfraEnv};
use crate::support::simulator::coreos::{self, LiveIso};
use crate::support::simulator::{Boot, ImageServer, Options, SimulatedBmc};
use crate::support::{Daemon, SECRETS, eventually};

const ID: &str = "5d1a2f0e-8c1b-4f57-9a55-0c1d2e3f4a5b";
const BASE: &str = "rhcos-418";

struct Site {
    lab: Lab,
    service: AssistedService,
    _list: NamedTempFile,
}

impl Site {
    async fn start() -> Self {
        let (images, service) = (ImageServer::start().await.unwrap(), AssistedService::start().await.unwrap());
        let (list, url) = (NamedTempFile::new().unwrap(), images.add("base.iso", LiveIso::new(BASE).build()));
        let entry = json!({"openshift_version": "4.17", "cpu_architecture": "x86_64", "url": url, "version": "417.1"});
        std::fs::write(&list, json!([entry]).to_string()).unwrap();
        let flags =
            [format!("--assisted-service-url={}", service.url()), format!("--os-images={}", list.path().display())];
        let daemon = Daemon::start_with(&[&flags[0], &flags[1], "--assisted-plain-http"]).await;
        let lab = Lab { daemon, images, bmc: SimulatedBmc::start(Options::default()).await.unwrap() };
        lab.api().create(SECRETS, &secret("login", json!({"username": "admin", "password": lab.bmc.password()}))).await;
        Self { lab, service, _list: list }
    }

    fn describe(&self, mark: &str, ramdisk: Vec<u8>) {
        let ignition = json!({"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": mark}]}}).to_string();
        let (kernel_arguments, credential) = (vec![format!("mark={mark}")], Some(assisted::token(ID)));
        self.service.set(ID, InfraEnv { ignition, ramdisk, kernel_arguments, credential, ..InfraEnv::default() });
    }

    fn url(&self, file: &str) -> String {
        let log = self.lab.daemon.log();
        let media = log.split_whitespace().find_map(|field| field.strip_prefix("media=")).unwrap();
        format!("http://{media}/byapikey/{}/4.17/x86_64/{file}", assisted::token(ID))
    }

    async fn expect_no_token(&self) {
        let status = self.lab.host("a").await["status"].take();
        let events = self.lab.events("a").await;
        let said = format!("{events:?}{}{}{}", status["conditions"], status["errorMessage"], self.lab.daemon.log());
        assert!(!said.contains(&assisted::token(ID)), "{said}");
    }
}

#[tokio::test]
async fn a_snapshot_boots_once_and_outlasts_edits_a_restart_and_assisted_service() {
    let mut site = Site::start().await;
    site.describe("first", Vec::new());
    let url = site.url("full.iso");
    site.lab.add("a", 0, booting(&url)).await;
    site.lab.booted(0, &[BASE]).await;
    site.lab.settled("a", "provisioned").await;
    let iso = inserted(&site.lab, 0).await;
    assert!(ignition(&iso)["passwd"]["users"][0]["name"] == "first" && arguments(&iso).ends_with(" mark=first"));
    assert!(iso == download(&url).await);
    site.expect_no_token().await;

    site.describe("second", Vec::new());
    site.service.set_down(true);
    site.lab.daemon.terminate().await;
    std::fs::remove_dir_all(site.lab.daemon.data_dir().join("cache")).unwrap();
    site.lab.daemon.start_again().await;
    let attached = site.lab.bmc.machine(0).cd.unwrap();
    eventually("the base come back", async || {
        (media_status(&attached).await == 200).then_some(()).ok_or(String::new())
    })
    .await;
    assert!(iso == download(&attached).await);

    site.lab.annotate("a", "reboot.metal3.io", "").await;
    eventually("a boot from disk", async || {
        let boots = site.lab.bmc.machine(0).boots;
        (boots.len() == 2 && boots[1] == Boot::Disk).then_some(()).ok_or(format!("{boots:?}"))
    })
    .await;
    site.expect_no_token().await;
}

#[tokio::test]
async fn faults_of_an_infra_env_show_while_the_old_image_still_runs() {
    let site = Site::start().await;
    let lab = &site.lab;
    lab.add_provisioned("a", 0).await;
    lab.bmc.clear_writes();
    site.service.set_down(true);
    lab.patch("a", booting(&site.url("minimal.iso"))).await;
    lab.waiting("a", "Retrying").await;
    site.expect_no_token().await;

    site.describe("large", isos::noise(1 << 20));
    site.service.set_down(false);
    let (kind, message) = lab.error("a", "has room for 992").await;
    assert!(kind == "provisioning error" && message.contains("metald.io/image-delivery"), "{message}");
    assert!(lab.bmc.machine_writes().is_empty());
    site.expect_no_token().await;

    lab.annotate("a", "metald.io/image-delivery", "direct").await;
    lab.booted(0, &["FIRST", BASE]).await;
    assert_eq!(lab.bmc.machine(0).cd, Some(site.url("minimal.iso")));
}

#[tokio::test]
async fn a_ramdisk_that_nearly_fills_a_secret_is_kept() {
    let mut site = Site::start().await;
    let ramdisk = isos::noise(950 << 10);
    site.describe("large", ramdisk.clone());
    site.lab.add("a", 0, booting(&site.url("minimal.iso"))).await;
    site.lab.settled("a", "provisioned").await;
    site.lab.daemon.terminate().await;
    site.service.set_down(true);
    site.lab.daemon.start_again().await;
    let iso = inserted(&site.lab, 0).await;
    assert!(coreos::file(&iso, "images/assisted_installer_custom.img").unwrap().starts_with(&ramdisk));
}
