//! CustomResourceDefinitions, from our types.

use serde_json::{Value, json};

use super::object;
use crate::resources::kind::{Column, Kind};

const CLUSTERCTL: &str = "clusterctl.cluster.x-k8s.io";

pub(super) fn all() -> impl Iterator<Item = Value> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_custom()).map(definition)
}

fn definition(kind: Kind) -> Value {
    let info = kind.info();
    let mut version =
        json!({"name": info.version, "served": true, "storage": true, "schema": {"openAPIV3Schema": kind.schema()}});
    if info.has_status {
        version["subresources"] = json!({"status": {}});
    }
    if !info.columns.is_empty() {
        version["additionalPrinterColumns"] = info.columns.iter().map(column).collect();
    }
    let names = json!({
        "kind": info.name,
        "listKind": format!("{}List", info.name),
        "plural": info.plural,
        "singular": info.name.to_lowercase(),
        "shortNames": Some(info.short_names).filter(|names| !names.is_empty()),
    });
    let labels: Value = move_labels(kind).iter().map(|suffix| (format!("{CLUSTERCTL}{suffix}"), "")).collect();
    let rest = json!({
        "metadata": {"labels": labels},
        "spec": {"group": info.group, "names": names, "scope": "Namespaced", "versions": [version]},
    });
    let name = format!("{}.{}", info.plural, info.group);
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, None, rest)
}

/// `clusterctl move` sees only kinds with these labels. A HostProgress holds for one host's UID, so it has none.
fn move_labels(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::BareMetalHost => &["", "/move", "/move-hierarchy"],
        Kind::HardwareData => &["", "/move"],
        _ => &[],
    }
}

fn column(Column { name, json_path, r#type, wide, description }: &Column) -> Value {
    let mut column = json!({"name": name, "jsonPath": json_path, "type": r#type, "description": description});
    if *wide {
        column["priority"] = 1.into();
    }
    column
}
