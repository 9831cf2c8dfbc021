//! A client that makes each standard request once, to show what a defect does when nothing handles it.

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::identities::Identity;
use crate::support::eventually;
use crate::support::simulator::{Boot, ImageServer, Options, Quirk, SimulatedBmc};

pub struct Naive {
    pub bmc: SimulatedBmc,
    pub iso: String,
    identity: Identity,
    _images: ImageServer,
}

pub fn request(bmc: &SimulatedBmc, method: Method, path: &str) -> RequestBuilder {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.request(method, format!("{}{path}", bmc.origin())).basic_auth(bmc.username(), Some(bmc.password()))
}

pub async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

pub fn override_to(target: &str, enabled: &str) -> Value {
    json!({"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": enabled})
}

impl Naive {
    pub async fn start(identity: &Identity, quirks: &[Quirk]) -> Self {
        let bmc = SimulatedBmc::replay(Options::default(), identity.tree.clone(), quirks).await.unwrap();
        let images = ImageServer::start().await.unwrap();
        Self { bmc, iso: images.add_iso("NAIVE"), identity: identity.clone(), _images: images }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        request(&self.bmc, method, path)
    }

    pub async fn get(&self, path: &str) -> Value {
        self.request(Method::GET, path).send().await.unwrap().json().await.unwrap()
    }

    pub async fn insert(&self, slot: &str) -> u16 {
        self.insert_with(slot, json!({"Image": self.iso})).await
    }

    pub async fn insert_with(&self, slot: &str, body: Value) -> u16 {
        let action = format!("{}/Actions/VirtualMedia.InsertMedia", self.identity.slot(slot));
        status(self.request(Method::POST, &action).json(&body)).await
    }

    pub async fn set_boot(&self, boot: Value) -> u16 {
        status(self.request(Method::PATCH, &self.identity.system).json(&json!({"Boot": boot}))).await
    }

    pub async fn reset(&self, kind: &str) -> u16 {
        let action = format!("{}/Actions/ComputerSystem.Reset", self.identity.system);
        status(self.request(Method::POST, &action).json(&json!({"ResetType": kind}))).await
    }

    pub async fn power_on(&self) -> Boot {
        assert_eq!(self.reset("On").await, 204);
        eventually("a boot", async || self.bmc.machine(0).boots.pop().ok_or("none".into())).await
    }

    /// Every request is accepted; the result is what the machine makes of them.
    pub async fn boot(&self, slot: &str, target: &str) -> Boot {
        assert_eq!((self.insert(slot).await, self.set_boot(override_to(target, "Once")).await), (204, 204));
        self.power_on().await
    }
}
