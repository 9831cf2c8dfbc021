//! A daemon, a BMC and an image server, with words for what a client does to a host.

use serde_json::{Value, json};

use crate::support::simulator::{ImageServer, Options, SimulatedBmc};
use crate::support::{Api, Daemon, HOSTS, SECRETS, eventually};

pub const METAL3: &str = "/apis/metal3.io/v1alpha1/namespaces/default";
pub const LOGIN: &str = "/api/v1/namespaces/default/secrets/login";

pub struct Lab {
    pub daemon: Daemon,
    pub bmc: SimulatedBmc,
    pub images: ImageServer,
}

impl Lab {
    pub async fn start() -> Self {
        Self::with(Options::default(), &[]).await
    }

    pub async fn with(options: Options, flags: &[&str]) -> Self {
        let (bmc, images) = (SimulatedBmc::start(options).await.unwrap(), ImageServer::start().await.unwrap());
        let lab = Self { daemon: Daemon::start_with(flags).await, bmc, images };
        lab.api().create(SECRETS, &secret("login", json!({"username": "admin", "password": lab.bmc.password()}))).await;
        lab
    }

    pub fn api(&self) -> &Api {
        &self.daemon.api
    }

    /// A host for one of the BMC's systems that is off and has no image, changed by a merge patch.
    pub fn manifest(&self, name: &str, system: usize, patch: &Value) -> Value {
        let mut host = json!({
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BareMetalHost",
            "metadata": {"name": name},
            "spec": {
                "online": false,
                "bootMACAddress": self.bmc.machine(system).macs[0],
                "bmc": {"address": self.bmc.address(system), "credentialsName": "login"},
            },
        });
        json_patch::merge(&mut host, patch);
        host
    }

    pub async fn add(&self, name: &str, system: usize, patch: Value) -> Value {
        self.api().create(HOSTS, &self.manifest(name, system, &patch)).await
    }

    pub async fn add_available(&self, name: &str, system: usize) -> Value {
        self.add(name, system, json!({})).await;
        self.settled(name, "available").await
    }

    /// Returns once the machine has booted the ISO with the label `FIRST`.
    pub async fn add_provisioned(&self, name: &str, system: usize) -> Value {
        self.add(name, system, booting(&self.images.add_iso("FIRST"))).await;
        self.booted(system, &["FIRST"]).await;
        self.settled(name, "provisioned").await
    }

    pub async fn host(&self, name: &str) -> Value {
        self.api().get(&path(name)).await
    }

    pub async fn patch(&self, name: &str, patch: Value) -> Value {
        self.api().patch(&path(name), &patch).await
    }

    /// Null removes the annotation.
    pub async fn annotate(&self, name: &str, key: &str, value: impl Into<Value>) {
        self.patch(name, json!({"metadata": {"annotations": {key: value.into()}}})).await;
    }

    pub async fn wait_for(&self, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.api().wait_for(&path(name), what, holds).await
    }

    /// Waits until metald has seen the latest spec and waits for this reason.
    pub async fn waiting(&self, name: &str, reason: &str) -> Value {
        self.wait_for(name, reason, |host| waits_for(host, reason)).await
    }

    pub async fn settled(&self, name: &str, wanted: &str) -> Value {
        self.wait_for(name, wanted, |host| state(host) == wanted && waits_for(host, "Settled")).await
    }

    /// Waits for an error whose message has these words, and returns its type and message.
    pub async fn error(&self, name: &str, words: &str) -> (String, String) {
        let host = self.wait_for(name, words, |host| text(&host["status"]["errorMessage"]).contains(words)).await;
        (text(&host["status"]["errorType"]).to_owned(), text(&host["status"]["errorMessage"]).to_owned())
    }

    pub async fn booted(&self, system: usize, labels: &[&str]) {
        eventually(&format!("boots of {labels:?}"), async || {
            let machine = self.bmc.machine(system);
            (machine.booted_labels() == labels).then_some(()).ok_or(format!("{:?}", machine.boots))
        })
        .await;
    }

    /// Oldest first.
    pub async fn events(&self, name: &str) -> Vec<Value> {
        let selector = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}");
        let mut events = self.api().list(&selector).await;
        events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
        events
    }
}

pub fn path(name: &str) -> String {
    format!("{HOSTS}/{name}")
}

pub fn secret(name: &str, values: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values})
}

pub fn booting(url: &str) -> Value {
    json!({"spec": {"online": true, "image": {"url": url, "format": "live-iso"}}})
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn state(host: &Value) -> &str {
    text(&host["status"]["provisioning"]["state"])
}

pub fn condition<'a>(host: &'a Value, name: &str) -> &'a Value {
    let mut conditions = host["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

fn waits_for(host: &Value, reason: &str) -> bool {
    let waiting = condition(host, "Waiting");
    waiting["reason"] == reason && waiting["observedGeneration"] == host["metadata"]["generation"]
}

/// The status of a GET, as a BMC would send it.
pub async fn media_status(url: &str) -> u16 {
    let response = reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
    let status = response.status().as_u16();
    // Only bytes that were sent count as read.
    response.bytes().await.unwrap();
    status
}
