//! Works out patches that change what we changed and nothing else.

use serde_json::{Value, json};

/// `after`, with all that `stored` has and our types cannot hold. `before` is what they made of `stored`.
pub(super) fn merged(stored: &Value, before: &Value, after: Value) -> Value {
    match (stored, after) {
        (Value::Object(stored), Value::Object(after)) => {
            let unknown = stored.iter().filter(|(name, _)| before.get(name).is_none() && !after.contains_key(*name));
            let mut fields: serde_json::Map<_, _> = unknown.map(|(name, it)| (name.clone(), it.clone())).collect();
            for (name, value) in after {
                let value = match (stored.get(&name), value) {
                    (Some(Value::Array(items)), Value::Array(after)) => {
                        merged_items(items, &before[&name], after, name == "conditions")
                    }
                    (Some(stored), value) => merged(stored, &before[&name], value),
                    (None, value) => value,
                };
                fields.insert(name, value);
            }
            fields.into()
        }
        (_, after) if *before == after && !stored.is_null() => stored.clone(),
        (_, after) => after,
    }
}

fn merged_items(stored: &[Value], before: &Value, after: Vec<Value>, by_type: bool) -> Value {
    let before = before.as_array().map_or(&[][..], Vec::as_slice);
    let merge = |(index, item): (usize, Value)| {
        let is_same = |old: &Value| if by_type { old["type"] == item["type"] } else { *old == item };
        let index = Some(index).filter(|&index| before.get(index).is_some_and(is_same));
        match index.or_else(|| before.iter().position(is_same)).filter(|&index| index < stored.len()) {
            Some(index) => merged(&stored[index], &before[index], item),
            None => item,
        }
    };
    after.into_iter().enumerate().map(merge).collect()
}

/// A JSON patch, since a merge patch cannot write a null. The server applies it only to the version `stored`.
pub(super) fn conditional_patch(stored: &Value, wanted: &Value) -> Value {
    let metadata = &stored["metadata"];
    let mut steps = vec![
        json!({"op": "test", "path": "/metadata/uid", "value": metadata["uid"]}),
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]}),
    ];
    add_steps(&mut steps, "", stored, wanted);
    steps.into()
}

fn add_steps(steps: &mut Vec<Value>, path: &str, stored: &Value, wanted: &Value) {
    match (stored, wanted) {
        _ if stored == wanted => {}
        (Value::Object(stored), Value::Object(wanted)) => {
            let gone = stored.keys().filter(|name| !wanted.contains_key(*name));
            steps.extend(gone.map(|name| json!({"op": "remove", "path": pointer(path, name)})));
            for (name, value) in wanted {
                match stored.get(name) {
                    Some(old) => add_steps(steps, &pointer(path, name), old, value),
                    None => steps.push(json!({"op": "add", "path": pointer(path, name), "value": value})),
                }
            }
        }
        _ => steps.push(json!({"op": "add", "path": path, "value": wanted})),
    }
}

fn pointer(parent: &str, name: &str) -> String {
    format!("{parent}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// Older CRDs require some text fields that we leave out when they are empty. Returns whether `field` was one.
pub(super) fn add_empty_text(object: &mut Value, schema: &Value, field: &str) -> bool {
    let Some((parent, name)) = field.rsplit_once('.') else { return false };
    let is_text = field.split('.').fold(schema, |schema, name| &schema["properties"][name])["type"] == "string";
    let parent = parent.split('.').try_fold(object, |value, name| value.get_mut(name)).and_then(Value::as_object_mut);
    let Some(parent) = parent.filter(|parent| is_text && !parent.contains_key(name)) else { return false };
    parent.insert(name.to_owned(), "".into());
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::kind::Kind;

    fn after_edit(stored: Value, edit: impl FnOnce(&mut Value)) -> Value {
        let before = Kind::BareMetalHost.known_part(&json!({"status": stored})).unwrap()["status"].take();
        let mut after = before.clone();
        edit(&mut after);
        merged(&stored, &before, after)
    }

    #[test]
    fn what_our_types_cannot_hold_survives_a_status_write() {
        let stored = json!({
            "newer": {"a": 1},
            "errorType": "inspection error",
            "provisioning": {"state": "dreaming", "newer": 2},
            "conditions": [{"type": "Old"}, {"type": "Ready", "status": "False", "newer": 3}],
            "hardware": {"nics": [{"name": "a", "newer": 4}, {"name": "b", "newer": 5}]},
        });
        let status = after_edit(stored, |status| {
            status.as_object_mut().unwrap().remove("errorType");
            status["provisioning"]["ID"] = "id".into();
            status["conditions"].as_array_mut().unwrap().remove(0);
            status["conditions"][0]["status"] = "True".into();
            status["hardware"]["nics"][0]["name"] = "c".into();
        });
        assert_eq!((&status["newer"], status.get("errorType")), (&json!({"a": 1}), None));
        assert_eq!(status["provisioning"], json!({"ID": "id", "state": "dreaming", "newer": 2}));
        let ready = &status["conditions"][0];
        assert_eq!((&ready["status"], &ready["newer"]), (&json!("True"), &json!(3)));
        assert_eq!(status["hardware"]["nics"], json!([{"name": "c"}, {"name": "b", "newer": 5}]));
    }

    #[test]
    fn required_fields_are_written_even_at_their_defaults() {
        let status = after_edit(json!({"provisioning": {}}), |_| {});
        assert_eq!((&status["errorMessage"], &status["provisioning"]["ID"]), (&json!(""), &json!("")));
    }

    #[test]
    fn a_patch_writes_nulls_and_leaves_what_is_unchanged_alone() {
        let metadata = json!({"uid": "u", "resourceVersion": "7", "annotations": {"a/b~": "1"}});
        let mut stored = json!({"metadata": metadata, "spec": {"same": 1}, "status": {"end": "then", "list": [1, 2]}});
        let mut wanted = stored.clone();
        wanted["metadata"]["annotations"] = json!({"c/d": "2"});
        wanted["status"] = json!({"end": null, "list": [2], "new": {"end": null}});
        let patch = conditional_patch(&stored, &wanted);
        assert!(!patch.to_string().contains("spec"));
        let patch: json_patch::Patch = serde_json::from_value(patch).unwrap();
        let mut successor = stored.clone();
        successor["metadata"]["uid"] = "another".into();
        assert!(json_patch::patch(&mut successor, &patch).is_err());
        json_patch::patch(&mut stored, &patch).unwrap();
        assert_eq!(stored, wanted);
    }

    #[test]
    fn only_a_missing_text_field_is_filled_in() {
        let mut host = json!({"status": {"errorMessage": "kept"}});
        let fields =
            ["status.hardwareProfile", "status.errorMessage", "status.hardware", "status.newer", "spec.description"];
        let added = fields.map(|field| add_empty_text(&mut host, Kind::BareMetalHost.schema(), field));
        assert_eq!(added, [true, false, false, false, false]);
        assert_eq!(host, json!({"status": {"errorMessage": "kept", "hardwareProfile": ""}}));
    }
}
