//! The ServiceAccount, and roles that grant it [`permissions`].

use serde_json::{Value, json};

use super::{Install, NAME, Permission, Place, object, permissions};

const GROUP: &str = "rbac.authorization.k8s.io";

pub(super) fn objects(install: &Install) -> Vec<Value> {
    let own = Some(install.namespace.as_str());
    let mut objects = vec![object("v1", "ServiceAccount", NAME, own, json!({}))];
    let mut grant = |purpose, namespace, wanted: fn(&Permission) -> bool| {
        objects.extend(role_and_binding(install, purpose, namespace, permissions().iter().filter(|it| wanted(it))));
    };
    grant("state", own, |it| it.place == Place::Own);
    let everywhere = install.watched.is_empty().then_some(None);
    for namespace in install.watched.iter().map(|name| Some(name.as_str())).chain(everywhere) {
        grant("hosts", namespace, |it| it.place == Place::Watched);
    }
    grant("takeover", None, |it| it.place == Place::Cluster && !it.is_for_webhook());
    if install.has_webhook() {
        grant("webhook", None, Permission::is_for_webhook);
    }
    objects
}

fn role_and_binding<'a>(
    install: &Install,
    purpose: &str,
    namespace: Option<&str>,
    granted: impl Iterator<Item = &'a Permission>,
) -> [Value; 2] {
    let (api_version, name) = (format!("{GROUP}/v1"), format!("{NAME}-{purpose}"));
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({
        "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": install.namespace}],
    });
    // An install in another namespace must not take this one's rights away.
    let binding_name = format!("{name}-{}", install.namespace);
    [
        object(&api_version, kind, &name, namespace, json!({"rules": granted.map(rule).collect::<Value>()})),
        object(&api_version, &format!("{kind}Binding"), &binding_name, namespace, binding),
    ]
}

fn rule(Permission { group, resource, verbs, names, .. }: &Permission) -> Value {
    let mut rule = json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    if !names.is_empty() {
        rule["resourceNames"] = json!(names);
    }
    rule
}
