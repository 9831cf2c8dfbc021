//! Has the API server ask the daemon before it stores a host.

use serde_json::{Value, json};

use super::{Install, NAME, NAME_LABEL, object};
use crate::resources::admission;
use crate::webhook::PATH;

const SERVICE: &str = "metald-webhook";

/// The rules read nothing else, so labels, owners and finalizers can be changed while no daemon runs.
const CHANGES_WHAT_IS_CHECKED: &str = "request.operation != 'UPDATE' || object.?spec != oldObject.?spec \
                                       || object.metadata.?annotations != oldObject.metadata.?annotations";

/// The name that the API server expects in the daemon's certificate.
pub(super) fn service_host(install: &Install) -> String {
    format!("{SERVICE}.{}.svc", install.namespace)
}

pub(super) fn objects(install: &Install) -> Vec<Value> {
    match &install.webhook_url {
        Some(url) => vec![configuration(install, json!({"url": url}))],
        None if install.has_webhook() => {
            // Any replica of any shard can answer, since they share their CA.
            let port = json!({"name": "https", "port": 443, "targetPort": "api"});
            let spec = json!({"spec": {"selector": {NAME_LABEL: NAME}, "ports": [port]}});
            let target = json!({"service": {"name": SERVICE, "namespace": install.namespace, "path": PATH}});
            vec![object("v1", "Service", SERVICE, Some(&install.namespace), spec), configuration(install, target)]
        }
        None => Vec::new(),
    }
}

/// It leaves `caBundle` out, so that applying it again keeps what the daemon has filled in.
fn configuration(install: &Install, client_config: Value) -> Value {
    let rules = admission::KINDS.map(|kind| {
        let info = kind.info();
        json!({
            "apiGroups": [info.group],
            "apiVersions": [info.version],
            "resources": [info.plural],
            "operations": ["CREATE", "UPDATE"],
        })
    });
    // The daemon must not depend on being reachable. It may create none of these kinds.
    let is_by_another = format!("request.userInfo.username != 'system:serviceaccount:{}:{NAME}'", install.namespace);
    let mut webhook = json!({
        "name": "validate.metald.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config,
        "rules": rules,
        "matchConditions": [
            {"name": "not-by-metald", "expression": is_by_another},
            {"name": "changes-spec-or-annotations", "expression": CHANGES_WHAT_IS_CHECKED},
        ],
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "timeoutSeconds": 10,
    });
    if !install.watched.is_empty() {
        let test = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": install.watched});
        webhook["namespaceSelector"] = json!({"matchExpressions": [test]});
    }
    let rest = json!({"webhooks": [webhook]});
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", NAME, None, rest)
}
