//! Tells the API server which CA to expect from the webhook, so that no certificate manager is needed.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

const PAUSE: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs until it is dropped, and writes only when the bundle is wrong. The configuration may appear later.
pub async fn keep_ca_bundle(client: kube::Client, name: String, ca_pem: String) {
    let configurations = Api::all(client);
    let mut last_problem = None;
    loop {
        let problem = match tokio::time::timeout(REQUEST_TIMEOUT, fill_in(&configurations, &name, &ca_pem)).await {
            // Another replica was quicker.
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => None,
            Ok(result) => result.err().map(|error| error.to_string()),
            Err(_) => Some("the API server did not answer".to_owned()),
        };
        if let Some(error) = problem.as_ref().filter(|_| problem != last_problem) {
            tracing::warn!(webhook = %name, %error, "cannot keep the webhook's caBundle up to date");
        }
        last_problem = problem;
        tokio::time::sleep(PAUSE).await;
    }
}

async fn fill_in(configurations: &Api<ValidatingWebhookConfiguration>, name: &str, ca_pem: &str) -> kube::Result<()> {
    let stored = configurations.get(name).await?;
    let outdated =
        stored.webhooks.iter().flatten().filter(|webhook| {
            webhook.client_config.ca_bundle.as_ref().is_none_or(|bundle| bundle.0 != ca_pem.as_bytes())
        });
    let client_config = json!({"caBundle": BASE64_STANDARD.encode(ca_pem)});
    let changes: Vec<_> =
        outdated.map(|webhook| json!({"name": webhook.name, "clientConfig": client_config})).collect();
    if !changes.is_empty() {
        let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "webhooks": changes});
        let params = PatchParams { field_manager: Some("metald".to_owned()), ..PatchParams::default() };
        configurations.patch(name, &params, &Patch::Strategic(patch)).await?;
        tracing::info!(webhook = %name, "filled in the webhook's caBundle");
    }
    Ok(())
}
