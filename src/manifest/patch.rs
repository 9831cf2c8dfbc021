//! What `apply` sends: kubectl's three-way merge of the last manifest, this one and the live object.
//!
//! The last manifest is kept in kubectl's own annotation, so the two tools can take turns on an object.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::take;
use crate::resources::kind::Kind;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Maps in which others keep keys too. Dropping one from a manifest removes only the manifest's own keys.
const SHARED_MAPS: [&str; 3] = ["/metadata/labels", "/metadata/annotations", "/data"];
/// Lists that are merged entry by entry, for the same reason.
const SHARED_LISTS: [&str; 2] = ["finalizers", "ownerReferences"];

pub fn new_object(kind: Kind, manifest: &Value) -> Value {
    without_nulls(wanted(kind, manifest))
}

/// A JSON merge patch, or `None` if the live object is as the manifest asks.
pub fn changes(kind: Kind, manifest: &Value, live: &Value) -> Option<Value> {
    let last = live["metadata"]["annotations"][LAST_APPLIED].as_str().and_then(|text| serde_json::from_str(text).ok());
    let mut last = last.filter(|last: &Value| last["metadata"].is_object()).unwrap_or_else(|| json!({"metadata": {}}));
    fold_string_data(&mut last);
    // kubectl records a manifest whole, with fields that are not a manifest's to remove.
    take(&mut last, "status");
    if let Some(metadata) = last["metadata"].as_object_mut() {
        metadata.retain(|name, _| ["labels", "annotations"].contains(&&**name) || SHARED_LISTS.contains(&&**name));
    }

    let mut wanted = wanted(kind, manifest);
    for list in SHARED_LISTS {
        let merged = merge_list(&last["metadata"][list], &wanted["metadata"][list], &live["metadata"][list]);
        wanted["metadata"][list] = if merged.is_empty() { Value::Null } else { merged.into() };
    }
    let mut patch = difference("", &last, &wanted, live)?;
    // A list is replaced whole, so it must not have changed since we read it.
    let replaces_list = SHARED_LISTS.iter().any(|list| patch["metadata"].get(list).is_some());
    let read_version = replaces_list.then(|| &live["metadata"]["resourceVersion"]);
    if let Some(version) = manifest["metadata"].get("resourceVersion").filter(|it| it.is_string()).or(read_version) {
        patch["metadata"]["resourceVersion"] = version.clone();
    }
    Some(patch)
}

/// The manifest as a server would hold it, with its record of itself. Only nulls inside `spec` ask for a removal.
fn wanted(kind: Kind, manifest: &Value) -> Value {
    let mut wanted = without_nulls(manifest.clone());
    take(&mut wanted["metadata"], "resourceVersion");
    if let Some(annotations) = wanted["metadata"].get_mut("annotations") {
        take(annotations, LAST_APPLIED);
    }
    let mut record = wanted.clone();
    // kubectl always records the map, and ends the text with a line end.
    if record["metadata"].get("annotations").is_none() {
        record["metadata"]["annotations"] = json!({});
    }
    if kind == Kind::Secret {
        // Only the keys are needed later, and annotations are shown where values are not.
        for field in ["data", "stringData"] {
            let values = record.get_mut(field).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = json!(""));
        }
    }
    wanted["metadata"]["annotations"][LAST_APPLIED] = json!(format!("{record}\n"));
    if manifest["spec"].is_object() {
        wanted["spec"] = manifest["spec"].clone();
    }
    fold_string_data(&mut wanted);
    wanted
}

fn fold_string_data(object: &mut Value) {
    let Some(Value::Object(plain)) = take(object, "stringData") else { return };
    let mut data = object["data"].as_object().cloned().unwrap_or_default();
    for (key, text) in plain {
        data.insert(key, BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into());
    }
    object["data"] = data.into();
}

pub(super) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(kept.map(|(name, value)| (name, without_nulls(value))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

fn merge_list(last: &Value, wanted: &Value, live: &Value) -> Vec<Value> {
    fn items(list: &Value) -> &[Value] {
        list.as_array().map_or(&[], Vec::as_slice)
    }
    fn find<'a>(list: &'a Value, item: &Value) -> Option<&'a Value> {
        items(list).iter().find(|other| other.get("uid").unwrap_or(other) == item.get("uid").unwrap_or(item))
    }
    let kept = items(live).iter().filter_map(|item| find(wanted, item).or(find(last, item).is_none().then_some(item)));
    let added = items(wanted).iter().filter(|item| find(live, item).is_none());
    kept.chain(added).cloned().collect()
}

fn difference(pointer: &str, last: &Value, wanted: &Value, live: &Value) -> Option<Value> {
    let no_fields = Map::new();
    let wanted_fields = match wanted {
        Value::Object(fields) if live.is_object() => fields,
        Value::Null if SHARED_MAPS.contains(&pointer) => &no_fields,
        Value::Object(fields) if fields.is_empty() && SHARED_MAPS.contains(&pointer) => return None,
        _ => return Some(without_nulls(wanted.clone())).filter(|wanted| wanted != live),
    };
    let dropped = last.as_object().unwrap_or(&no_fields).keys().filter(|name| !wanted_fields.contains_key(*name));
    let changed = wanted_fields.keys().chain(dropped).filter_map(|name| {
        Some((name.clone(), difference(&format!("{pointer}/{name}"), &last[name], &wanted[name], &live[name])?))
    });
    Some(changed.collect::<Map<_, _>>()).filter(|patch| !patch.is_empty()).map(Value::Object)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Kind = Kind::BareMetalHost;

    fn applied(kind: Kind, manifest: &Value, mut live: Value) -> Value {
        let patch = changes(kind, manifest, &live).unwrap();
        json_patch::merge(&mut live, &patch);
        assert_eq!(changes(kind, manifest, &live), None, "a second apply changes nothing");
        take(&mut live["metadata"]["annotations"], LAST_APPLIED);
        live
    }

    fn edited(mut live: Value, patch: Value) -> Value {
        json_patch::merge(&mut live, &patch);
        live
    }

    #[test]
    fn a_dropped_field_goes_and_what_others_set_stays() {
        let first = json!({
            "metadata": {"name": "a", "labels": {"mine": "1"}, "finalizers": ["mine"]},
            "spec": {"online": true, "image": {"url": "http://a/a.iso"}},
        });
        let others = json!({
            "metadata": {"labels": {"theirs": "1"}, "finalizers": ["mine", "theirs"], "resourceVersion": "7"},
            "spec": {"consumerRef": {"name": "m"}, "image": {"checksum": "abc"}},
        });
        let second = json!({"metadata": {"name": "a"}, "spec": {"online": true}});
        let live = applied(HOST, &second, edited(new_object(HOST, &first), others));
        assert_eq!(live["spec"], json!({"online": true, "consumerRef": {"name": "m"}}));
        assert_eq!(live["metadata"]["labels"], json!({"theirs": "1"}));
        assert_eq!(live["metadata"]["finalizers"], json!(["theirs"]));
    }

    #[test]
    fn an_image_that_another_client_set_goes_only_on_an_explicit_null() {
        let plain = json!({"metadata": {"name": "a"}, "spec": {"online": true}});
        let live = edited(new_object(HOST, &plain), json!({"spec": {"image": {"url": "http://a/a.iso"}}}));
        assert_eq!(changes(HOST, &plain, &live), None);
        let null = json!({"metadata": {"name": "a", "labels": null}, "spec": {"online": true, "image": null}});
        assert_eq!(applied(HOST, &null, live)["spec"], json!({"online": true}));
    }

    #[test]
    fn kubectls_record_of_server_fields_removes_none_of_them() {
        let record = json!({"metadata": {"name": "a", "uid": "1", "creationTimestamp": null}, "status": {"a": 1}});
        let metadata = json!({"name": "a", "uid": "1", "annotations": {LAST_APPLIED: record.to_string()}});
        let live = json!({"metadata": metadata, "status": {"a": 1}});
        let live = applied(HOST, &json!({"metadata": {"name": "a"}}), live);
        assert_eq!(live, json!({"metadata": {"name": "a", "uid": "1", "annotations": {}}, "status": {"a": 1}}));
    }

    #[test]
    fn a_secret_is_recorded_without_its_values_and_still_loses_dropped_keys() {
        let first = json!({"metadata": {"name": "s"}, "stringData": {"password": "hunter2", "old": "x"}});
        let live = new_object(Kind::Secret, &first);
        let record: Value =
            serde_json::from_str(live["metadata"]["annotations"][LAST_APPLIED].as_str().unwrap()).unwrap();
        assert_eq!(record["stringData"], json!({"password": "", "old": ""}));
        let second = json!({"metadata": {"name": "s"}, "stringData": {"password": "new"}});
        assert_eq!(applied(Kind::Secret, &second, live)["data"], json!({"password": "bmV3"}));
    }

    #[test]
    fn a_version_in_the_manifest_guards_the_patch() {
        let live = json!({"metadata": {"name": "a", "resourceVersion": "9"}});
        let patch = changes(HOST, &json!({"metadata": {"name": "a", "resourceVersion": "3"}}), &live).unwrap();
        assert_eq!(patch["metadata"]["resourceVersion"], "3");
    }
}
