//! OpenAPI v3 documents, from which kubectl explains fields and learns how to patch them.

use serde_json::{Map, Value, json};

use super::discovery::{kinds_beside, one_kind_per_group};
use super::request::group_version_path;
use super::write::patch_types;
use crate::resources::kind::Kind;
use crate::resources::validation::metadata_schema;

const ROOT: &str = "/openapi/v3";

pub fn document(path: &str) -> Option<Value> {
    match path.strip_prefix(ROOT)? {
        "" => {
            let entry = |path: String| (path[1..].to_owned(), json!({"serverRelativeURL": format!("{ROOT}{path}")}));
            Some(json!({"paths": one_kind_per_group().map(group_version_path).map(entry).collect::<Value>()}))
        }
        group => one_kind_per_group().find(|kind| group_version_path(*kind) == group).map(group_document),
    }
}

fn group_document(member: Kind) -> Value {
    json!({
        "openapi": "3.0.0",
        "info": {"title": "metald", "version": env!("CARGO_PKG_VERSION")},
        "paths": kinds_beside(member).flat_map(paths).collect::<Value>(),
        "components": {"schemas": kinds_beside(member).map(|kind| (schema_name(kind), schema(kind))).collect::<Value>()},
    })
}

fn schema_name(kind: Kind) -> String {
    let group = if kind.is_custom() { kind.info().group } else { "core.api.k8s.io" };
    group.rsplit('.').chain([kind.info().version, kind.name()]).collect::<Vec<_>>().join(".")
}

fn group_version_kind(kind: Kind) -> Value {
    json!({"group": kind.info().group, "version": kind.info().version, "kind": kind.name()})
}

fn schema(kind: Kind) -> Value {
    let mut metadata = metadata_schema().clone();
    metadata["properties"]["finalizers"]["x-kubernetes-patch-strategy"] = "merge".into();
    metadata["properties"]["ownerReferences"]["x-kubernetes-patch-strategy"] = "merge".into();
    metadata["properties"]["ownerReferences"]["x-kubernetes-patch-merge-key"] = "uid".into();
    let mut schema = kind.schema().clone();
    schema["properties"]["metadata"] = metadata;
    schema["x-kubernetes-group-version-kind"] = json!([group_version_kind(kind)]);
    schema
}

fn paths(kind: Kind) -> Vec<(String, Value)> {
    let info = kind.info();
    let scope = if info.namespaced { "/namespaces/{namespace}" } else { "" };
    let collection = format!("{}{scope}/{}", group_version_path(kind), info.plural);
    let mut paths = vec![
        path_item(kind, collection.clone(), &["get", "post"]),
        path_item(kind, format!("{collection}/{{name}}"), &["get", "put", "patch", "delete"]),
    ];
    if info.has_status {
        paths.push(path_item(kind, format!("{collection}/{{name}}/status"), &["get", "put", "patch"]));
    }
    paths
}

fn path_item(kind: Kind, path: String, methods: &[&str]) -> (String, Value) {
    let variables = ["namespace", "name"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
    let variables =
        variables.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let mut item: Map<_, _> = methods.iter().map(|method| ((*method).to_owned(), operation(kind, method))).collect();
    item.insert("parameters".to_owned(), variables.collect());
    (path, item.into())
}

fn operation(kind: Kind, method: &str) -> Value {
    let mut operation = json!({
        "responses": {"200": {"description": "OK"}},
        "x-kubernetes-group-version-kind": group_version_kind(kind),
    });
    let content = match method {
        "post" | "put" => {
            json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{}", schema_name(kind))}}})
        }
        "patch" => patch_types(kind).iter().map(|media_type| (*media_type, json!({}))).collect(),
        _ => return operation,
    };
    let option = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
    operation["parameters"] = json!(["dryRun", "fieldManager", "fieldValidation"].map(option));
    operation["requestBody"] = json!({"required": true, "content": content});
    operation
}
