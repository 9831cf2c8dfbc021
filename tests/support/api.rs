//! A Kubernetes client with no more than tests need.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use super::cluster::Aliases;
use super::eventually;

pub const HOSTS: &str = "/apis/metal3.io/v1alpha1/namespaces/default/baremetalhosts";
pub const SECRETS: &str = "/api/v1/namespaces/default/secrets";

#[derive(Clone)]
pub struct Api {
    pub server: String,
    pub token: String,
    pub client: Client,
    pub aliases: Aliases,
}

impl Api {
    /// The file must be JSON, with its CA and token inline.
    pub fn from_kubeconfig(path: &Path) -> Self {
        let config: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let text = |pointer: &str| config.pointer(pointer).and_then(Value::as_str).unwrap().to_owned();
        let authority = BASE64_STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data")).unwrap();
        let client = Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(&authority).unwrap());
        Self {
            server: text("/clusters/0/cluster/server"),
            token: text("/users/0/user/token"),
            client: client.build().unwrap(),
            aliases: Aliases::default(),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{}", self.server, self.aliases.expand(path))).bearer_auth(&self.token)
    }

    pub async fn find(&self, path: &str) -> Option<Value> {
        let response = self.request(Method::GET, path).send().await.unwrap();
        if response.status() == StatusCode::NOT_FOUND { None } else { Some(self.succeeded(response).await) }
    }

    pub async fn get(&self, path: &str) -> Value {
        self.find(path).await.unwrap_or_else(|| panic!("{path} does not exist"))
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().cloned().unwrap()
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Value {
        self.write(Method::POST, collection, "application/json", object).await
    }

    pub async fn create_namespace(&self, name: &str) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.create("/api/v1/namespaces", &namespace).await;
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.write(Method::PATCH, path, "application/merge-patch+json", patch).await
    }

    pub async fn delete(&self, path: &str) {
        self.succeeded(self.request(Method::DELETE, path).send().await.unwrap()).await;
    }

    pub async fn wait_for(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(what, async || match self.find(path).await {
            Some(object) if holds(&object) => Ok(object),
            other => Err(format!("{:#}", other.unwrap_or_default())),
        })
        .await
    }

    pub async fn wait_until_gone(&self, path: &str) {
        eventually(&format!("{path} go"), async || {
            self.find(path).await.map_or(Ok(()), |object| Err(format!("{object:#}")))
        })
        .await;
    }

    async fn write(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Value {
        let request = self.request(method, path).header("content-type", content_type);
        self.succeeded(request.body(self.aliases.expand(&body.to_string())).send().await.unwrap()).await
    }

    async fn succeeded(&self, response: reqwest::Response) -> Value {
        let (status, url) = (response.status(), response.url().clone());
        let body = self.aliases.shorten(&response.text().await.unwrap());
        assert!(status.is_success(), "{url} answered {status}: {body}");
        serde_json::from_str(&body).unwrap()
    }
}
