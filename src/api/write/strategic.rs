//! Strategic merge patch: a merge patch that merges some lists too, and obeys directives that start with `$`.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value, json};

use crate::api::error::{ApiError, ApiResult};
use crate::api::ownership::Shape;

pub fn merge(shape: Shape, target: &mut Value, patch: &Value) -> ApiResult<()> {
    match patch {
        Value::Object(changes) => {
            let mut fields = target.as_object_mut().map(std::mem::take).unwrap_or_default();
            merge_fields(shape, &mut fields, changes)?;
            *target = fields.into();
        }
        Value::Array(changes) if shape.is_associative() => {
            let items = target.as_array_mut().map(std::mem::take).unwrap_or_default();
            *target = merged_items(shape, items, changes)?.into();
        }
        _ => *target = patch.clone(),
    }
    Ok(())
}

fn merge_fields(shape: Shape, fields: &mut Map<String, Value>, changes: &Map<String, Value>) -> ApiResult<()> {
    match changes.get("$patch") {
        None => {}
        Some(directive) if directive == "replace" => fields.clear(),
        Some(directive) if directive == "delete" => {
            fields.clear();
            return Ok(());
        }
        Some(_) => return Err(ApiError::bad_request("$patch must be replace or delete")),
    }
    if let Some(kept) = changes.get("$retainKeys") {
        let kept: HashSet<_> = list(kept)?.iter().filter_map(Value::as_str).collect();
        fields.retain(|name, _| kept.contains(name.as_str()));
    }
    let mut directives = Vec::new();
    for (name, change) in changes {
        match name.split_once('/') {
            _ if name == "$patch" || name == "$retainKeys" => {}
            Some((directive @ ("$deleteFromPrimitiveList" | "$setElementOrder"), name)) => {
                directives.push((directive, name, list(change)?));
            }
            _ if change.is_null() => drop(fields.remove(name)),
            _ => merge(shape.field(name), fields.entry(name).or_insert(Value::Null), change)?,
        }
    }
    for (directive, name, named) in directives {
        let (shape, Some(Value::Array(items))) = (shape.field(name), fields.get_mut(name)) else { continue };
        if directive == "$setElementOrder" {
            let before = places(shape, items);
            *items = ordered(shape, std::mem::take(items), named, &before);
        } else {
            let unwanted = places(shape, named);
            items.retain(|item| !unwanted.contains_key(&shape.identify(item)));
        }
    }
    Ok(())
}

fn merged_items(shape: Shape, mut items: Vec<Value>, changes: &[Value]) -> ApiResult<Vec<Value>> {
    let (directives, changes): (Vec<_>, Vec<_>) = changes.iter().cloned().partition(|it| it.get("$patch").is_some());
    if directives.contains(&json!({"$patch": "replace"})) {
        return Ok(changes);
    }
    if directives.iter().any(|directive| directive["$patch"] != "delete") {
        return Err(ApiError::bad_request("$patch in a list must be replace or delete"));
    }
    let unwanted = places(shape, &directives);
    items.retain(|item| !unwanted.contains_key(&shape.identify(item)));
    let before = places(shape, &items);
    let mut now = before.clone();
    for change in &changes {
        let place = *now.entry(shape.identify(change)).or_insert(items.len());
        items.resize(items.len().max(place + 1), Value::Null);
        merge(shape.item(), &mut items[place], change)?;
    }
    Ok(ordered(shape, items, &changes, &before))
}

/// The named items take the given order. Another item goes before one of them only if it did so before.
fn ordered(shape: Shape, items: Vec<Value>, order: &[Value], before: &HashMap<String, usize>) -> Vec<Value> {
    let order = places(shape, order);
    let (mut named, others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|it| order.contains_key(&shape.identify(it)));
    named.sort_by_cached_key(|item| order.get(&shape.identify(item)).copied());
    let old_place = |item: &Value| before.get(&shape.identify(item)).copied();
    let (mut others, mut result) = (VecDeque::from(others), Vec::new());
    for item in named {
        while let Some(other) = others.pop_front_if(|other| old_place(other) < old_place(&item)) {
            result.push(other);
        }
        result.push(item);
    }
    result.extend(others);
    result
}

fn places(shape: Shape, items: &[Value]) -> HashMap<String, usize> {
    items.iter().enumerate().map(|(place, item)| (shape.identify(item), place)).collect()
}

fn list(directive: &Value) -> ApiResult<&[Value]> {
    directive.as_array().map(Vec::as_slice).ok_or_else(|| ApiError::bad_request("a patch directive needs a list"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::kind::Kind;

    #[test]
    fn lists_merge_and_directives_are_obeyed() {
        let before = json!({"finalizers": ["a", "b"], "labels": {"x": "1"}, "ownerReferences": [{"uid": "1"}]});
        let cases = [
            (json!({"finalizers": ["c", "b"]}), "finalizers", json!(["c", "a", "b"])),
            (json!({"$deleteFromPrimitiveList/finalizers": ["a"]}), "finalizers", json!(["b"])),
            (json!({"$setElementOrder/finalizers": ["b", "a"]}), "finalizers", json!(["b", "a"])),
            (json!({"labels": {"x": null, "y": "2"}}), "labels", json!({"y": "2"})),
            (json!({"labels": {"$patch": "replace", "y": "2"}}), "labels", json!({"y": "2"})),
            (
                json!({"ownerReferences": [{"uid": "1", "name": "n"}]}),
                "ownerReferences",
                json!([{"uid": "1", "name": "n"}]),
            ),
            (json!({"ownerReferences": [{"uid": "1", "$patch": "delete"}]}), "ownerReferences", json!([])),
        ];
        for (patch, field, expected) in cases {
            let mut secret = json!({"metadata": before});
            merge(Shape::of(Kind::Secret), &mut secret, &json!({"metadata": patch})).unwrap();
            assert_eq!(secret["metadata"][field], expected, "{patch}");
        }
    }
}
