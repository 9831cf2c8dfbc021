//! The second set-up: daemons that keep their objects in a Kubernetes cluster, which `integration/run` provides.
//!
//! `METALD_TEST_ADMIN_KUBECONFIG` is the tests' login, and `METALD_TEST_DAEMON_KUBECONFIG` that of the ServiceAccount
//! which `metald manifests` has put in `metald-system`. Without them daemons use the embedded store.

use std::env;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Certificate, Client};
use serde_json::json;

use super::Api;

const WATCHED: &str = "default";
const OWN: &str = "metald-system";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/metald-system";

/// Lets a test say `default` and `metald-system` for the namespaces that it was given, which have a suffix.
#[derive(Clone, Default)]
pub struct Aliases {
    suffix: String,
}

impl Aliases {
    /// For a path or for JSON, which may hold more JSON in a string.
    pub fn expand(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for name in [WATCHED, OWN] {
            for (before, after) in [("/namespaces/", "/"), (r#""namespace":""#, "\""), (r#"\"namespace\":\""#, "\\")] {
                text = text.replace(&format!("{before}{name}{after}"), &format!("{before}{}{after}", self.real(name)));
            }
        }
        text
    }

    pub fn shorten(&self, text: &str) -> String {
        text.replace(&self.suffix, "")
    }

    fn real(&self, name: &str) -> String {
        format!("{name}{}", self.suffix)
    }
}

/// One daemon's share of the cluster: a namespace to watch, and one of its own.
pub struct Tenancy {
    pub api: Api,
    daemon_kubeconfig: String,
}

impl Tenancy {
    pub async fn from_environment() -> Option<Self> {
        let admin = Api::from_kubeconfig(Path::new(&env::var_os("METALD_TEST_ADMIN_KUBECONFIG")?));
        let aliases = Aliases { suffix: format!("-{:016x}", rand::random::<u64>()) };
        for name in [WATCHED, OWN] {
            admin.create_namespace(&aliases.real(name)).await;
        }
        // The ServiceAccount gets the rights here that it has in the installed namespace.
        for plural in ["roles", "rolebindings"] {
            let installed = format!("{RBAC}/{plural}");
            for mut object in admin.list(&installed).await {
                object["metadata"] = json!({"name": object["metadata"]["name"]});
                admin.create(&aliases.expand(&installed), &object).await;
            }
        }
        let daemon_kubeconfig = env::var("METALD_TEST_DAEMON_KUBECONFIG").unwrap();
        Some(Self { api: Api { aliases, ..admin }, daemon_kubeconfig })
    }

    pub fn flags(&self) -> Vec<String> {
        vec![
            format!("--kubeconfig={}", self.daemon_kubeconfig),
            format!("--watch-namespace={}", self.api.aliases.real(WATCHED)),
            format!("--own-namespace={}", self.api.aliases.real(OWN)),
        ]
    }

    /// Trusts the daemon's own listener.
    pub async fn daemon_client(&self) -> Client {
        let keys = self.api.get("/api/v1/namespaces/metald-system/secrets/metald-keys").await;
        let authority = BASE64_STANDARD.decode(keys["data"]["ca.crt"].as_str().unwrap()).unwrap();
        Client::builder().no_proxy().tls_certs_only(Certificate::from_pem_bundle(&authority).unwrap()).build().unwrap()
    }
}
