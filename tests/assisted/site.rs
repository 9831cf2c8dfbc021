//! A daemon with the image service on, its assisted-service, and a server of base ISOs.

use reqwest::{Client, Method, Response};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::Daemon;
use crate::support::simulator::ImageServer;
use crate::support::simulator::assisted::{AssistedService, InfraEnv};
use crate::support::simulator::coreos::{self, LiveIso};

pub const ID: &str = "0b5f6a52-3c1e-4d7a-9f10-2a4b6c8d0e1f";
pub const FULL: &str = "/byid/0b5f6a52-3c1e-4d7a-9f10-2a4b6c8d0e1f/4.17/x86_64/full.iso";
pub const IGNITION: &str = r#"{"ignition":{"version":"3.1.0"}}"#;
pub const UPDATED: &str = "Tue, 14 Nov 2023 22:13:20 GMT";

pub struct Site {
    pub daemon: Daemon,
    pub service: AssistedService,
    pub images: ImageServer,
    client: Client,
    _list: NamedTempFile,
}

pub fn infra_env() -> InfraEnv {
    InfraEnv { ignition: IGNITION.to_owned(), updated: Some(1_700_000_000), ..InfraEnv::default() }
}

pub fn entry(release: &str, arch: &str, url: &str) -> Value {
    json!({"openshift_version": release, "cpu_architecture": arch, "url": url, "version": format!("os-{release}")})
}

pub fn add_base(images: &ImageServer, name: &str) -> String {
    images.add(&format!("{name}.iso"), LiveIso::new(name).build())
}

impl Site {
    /// Lists `rhcos-a` as 4.17.
    pub async fn start(flags: &[&str]) -> Self {
        Self::listing(flags, |images| vec![entry("4.17", "x86_64", &add_base(images, "rhcos-a"))]).await
    }

    pub async fn listing(flags: &[&str], entries: impl FnOnce(&ImageServer) -> Vec<Value>) -> Self {
        let (service, images) = (AssistedService::start().await.unwrap(), ImageServer::start().await.unwrap());
        service.set(ID, infra_env());
        let list = NamedTempFile::new().unwrap();
        std::fs::write(&list, json!(entries(&images)).to_string()).unwrap();
        let own = ["--assisted-service-url", &service.url(), "--os-images", list.path().to_str().unwrap()];
        let daemon = Daemon::start_with(&[&own, flags].concat()).await;
        let client = Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        Self { daemon, service, images, client, _list: list }
    }

    pub fn url(&self, scheme: &str, path: &str) -> String {
        let field = if scheme == "https" { "media_tls=" } else { "media=" };
        let log = self.daemon.log();
        format!("{scheme}://{}{path}", log.split_whitespace().find_map(|word| word.strip_prefix(field)).unwrap())
    }

    pub async fn ask(&self, method: Method, path: &str, headers: &[(&str, &str)]) -> Response {
        let request = self.client.request(method, self.url("https", path));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Response {
        self.ask(Method::GET, path, &[]).await
    }

    pub async fn plain(&self, path: &str) -> Response {
        self.client.get(self.url("http", path)).send().await.unwrap()
    }

    pub async fn download(&self, path: &str) -> Vec<u8> {
        body(self.get(path).await).await
    }

    pub async fn refusal(&self, path: &str) -> (u16, String) {
        let response = self.get(path).await;
        (response.status().as_u16(), response.text().await.unwrap())
    }
}

pub async fn body(response: Response) -> Vec<u8> {
    assert!(response.status().is_success(), "{}: {:?}", response.status(), response.text().await);
    response.bytes().await.unwrap().into()
}

pub fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

pub fn ignition_of(iso: &[u8]) -> String {
    String::from_utf8(coreos::embedded(iso).unwrap().remove("config.ign").unwrap()).unwrap()
}
