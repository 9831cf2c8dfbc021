//! Writes kubeconfigs that need no other file.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// Where the API is, and how a client knows it.
pub struct Cluster(Value);

impl Cluster {
    pub fn new(server: &str, tls_server_name: Option<&str>, ca_pem: Option<&[u8]>) -> Self {
        let mut cluster = json!({"server": server});
        if let Some(name) = tls_server_name {
            cluster["tls-server-name"] = name.into();
        }
        if let Some(pem) = ca_pem {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
        }
        Self(cluster)
    }

    pub fn kubeconfig(&self, user: &str, token: &str, namespace: &str) -> String {
        let user = format!("metald-{user}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "metald", "cluster": self.0}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": user, "context": {"cluster": "metald", "user": user, "namespace": namespace}}],
            "current-context": user,
        });
        format!("{config:#}\n")
    }
}
