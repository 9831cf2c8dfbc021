//! The objects that install metald in a Kubernetes cluster.
//!
//! Shards share everything but what [`workload`] makes for each of them.

mod crds;
mod permissions;
mod rbac;
#[cfg(test)]
mod tests;
mod webhook;
mod workload;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use url::Url;

pub use self::permissions::{Permission, Place, permissions};
pub use self::workload::{MEDIA_URL_VARIABLE, Shard};

/// Of the ServiceAccount and the ValidatingWebhookConfiguration, and the start of every other name.
const NAME: &str = "metald";
const NAME_LABEL: &str = "app.kubernetes.io/name";

pub struct Install {
    pub namespace: String,
    /// Empty for all.
    pub watched: BTreeSet<String>,
    /// `None` for a daemon outside the cluster.
    pub shard: Option<Shard>,
    /// Where a daemon outside the cluster serves the webhook.
    pub webhook_url: Option<Url>,
}

impl Install {
    /// In an order in which they can be applied.
    pub fn objects(&self) -> Vec<Value> {
        let mut objects = vec![kept_when_pruning(object("v1", "Namespace", &self.namespace, None, json!({})))];
        objects.extend(crds::all().map(kept_when_pruning));
        objects.extend(rbac::objects(self));
        objects.extend(self.shard.iter().flat_map(|shard| workload::objects(self, shard)));
        objects.extend(webhook::objects(self));
        objects
    }

    fn has_webhook(&self) -> bool {
        self.shard.is_some() || self.webhook_url.is_some()
    }
}

fn object(api_version: &str, kind: &str, name: &str, namespace: Option<&str>, rest: Value) -> Value {
    let metadata = json!({"name": name, "labels": {NAME_LABEL: NAME}});
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    if let Some(namespace) = namespace {
        object["metadata"]["namespace"] = namespace.into();
    }
    // A merge also leaves out the fields that are null.
    json_patch::merge(&mut object, &rest);
    object
}

/// Deleting a CRD deletes its hosts, which deprovisions their machines. Flux must not do that on its own.
fn kept_when_pruning(mut object: Value) -> Value {
    object["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"] = "disabled".into();
    object
}
