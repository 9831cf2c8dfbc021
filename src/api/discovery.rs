//! Tells clients which groups, versions and resources there are.

use serde_json::{Value, json};

use super::request::group_version_path;
use crate::resources::kind::Kind;

/// The release of Kubernetes whose behaviour the API is compared with.
const KUBERNETES_MINOR: &str = "34";

pub fn document(path: &str) -> Option<Value> {
    match path {
        "/version" => Some(version()),
        "/api" => Some(json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})),
        "/apis" => {
            let groups: Vec<_> = one_kind_per_group().filter(|kind| kind.is_custom()).map(group).collect();
            Some(json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups}))
        }
        _ => one_kind_per_group().find_map(|kind| {
            if path == group_version_path(kind) {
                return Some(resource_list(kind));
            }
            (kind.is_custom() && path.strip_prefix("/apis/") == Some(kind.info().group)).then(|| group(kind))
        }),
    }
}

/// Each group has one version, so any of its kinds can stand for it.
pub fn one_kind_per_group() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kinds_beside(*kind).next() == Some(*kind))
}

pub fn kinds_beside(kind: Kind) -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(move |other| other.info().group == kind.info().group)
}

fn version() -> Value {
    json!({
        "major": "1",
        "minor": KUBERNETES_MINOR,
        "gitVersion": format!("v1.{KUBERNETES_MINOR}.0+metald-{}", env!("CARGO_PKG_VERSION")),
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
        // Generated clients require these.
        "compiler": "rustc", "buildDate": "", "gitCommit": "", "gitTreeState": "", "goVersion": "",
    })
}

fn group(kind: Kind) -> Value {
    let version = json!({"groupVersion": kind.api_version(), "version": kind.info().version});
    json!({
        "apiVersion": "v1", "kind": "APIGroup",
        "name": kind.info().group, "versions": [version], "preferredVersion": version,
    })
}

fn resource_list(member: Kind) -> Value {
    let mut resources = Vec::new();
    for kind in kinds_beside(member) {
        let info = kind.info();
        let mut verbs = vec!["create", "delete", "get", "list", "patch", "update", "watch"];
        verbs.extend(info.namespaced.then_some("deletecollection"));
        resources.push(json!({
            "name": info.plural, "singularName": info.name.to_lowercase(), "kind": info.name,
            "namespaced": info.namespaced, "shortNames": info.short_names, "verbs": verbs,
        }));
        if kind == Kind::BareMetalHost {
            resources.push(json!({
                "name": format!("{}/log", info.plural), "singularName": "", "kind": info.name,
                "namespaced": true, "verbs": ["get"],
            }));
        }
        if info.has_status {
            resources.push(json!({
                "name": format!("{}/status", info.plural), "singularName": "", "kind": info.name,
                "namespaced": info.namespaced, "verbs": ["get", "patch", "update"],
            }));
        }
    }
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": member.api_version(), "resources": resources})
}
