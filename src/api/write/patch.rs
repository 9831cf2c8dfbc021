//! The four kinds of patch.

use json_patch::{CopyOperation, MoveOperation, PatchOperation};
use serde_json::Value;

use super::strategic;
use crate::api::body::{Document, MAX_BODY_BYTES, MAX_DEPTH, MAX_VALUES, Payload};
use crate::api::error::{ApiError, ApiResult};
use crate::api::ownership::Shape;
use crate::api::request::Action;
use crate::resources::kind::Kind;

const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const MAX_OPERATIONS: usize = 1000;

pub enum Patch {
    Edit(Edit),
    Apply { config: Value, force: bool },
}

pub enum Edit {
    Operations(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

pub fn patch_types(kind: Kind) -> &'static [&'static str] {
    if kind.is_custom() {
        &[JSON_PATCH, MERGE_PATCH, APPLY_PATCH]
    } else {
        &[JSON_PATCH, MERGE_PATCH, APPLY_PATCH, STRATEGIC_PATCH]
    }
}

impl Patch {
    /// Also returns the names that the body repeats.
    pub fn parse(action: &Action, payload: &Payload) -> ApiResult<(Self, Vec<String>)> {
        let (media_type, query) = (payload.media_type.as_str(), &action.query);
        if !patch_types(action.key.kind).contains(&media_type) {
            return Err(ApiError::unsupported_media_type(patch_types(action.key.kind)));
        }
        if media_type == APPLY_PATCH && query.text("fieldManager").is_none() {
            return Err(ApiError::unprocessable("fieldManager is required for an apply patch"));
        }
        if media_type != APPLY_PATCH && query.text("force").is_some() {
            return Err(ApiError::unprocessable("force is only for apply patches"));
        }
        let Document { value, duplicates } =
            if media_type == APPLY_PATCH { payload.yaml()? } else { payload.json()? };
        let patch = match media_type {
            JSON_PATCH => Self::Edit(Edit::Operations(operations(value)?)),
            _ if !value.is_object() => return Err(ApiError::bad_request("the patch must be an object")),
            MERGE_PATCH => Self::Edit(Edit::Merge(value)),
            STRATEGIC_PATCH => Self::Edit(Edit::Strategic(value)),
            _ => Self::Apply { config: apply_config(action, value)?, force: query.flag("force") },
        };
        Ok((patch, duplicates))
    }
}

impl Edit {
    pub fn apply(&self, kind: Kind, mut object: Value) -> ApiResult<Value> {
        match self {
            Self::Operations(operations) => run(operations, &mut object)?,
            Self::Merge(patch) => json_patch::merge(&mut object, patch),
            Self::Strategic(patch) => strategic::merge(Shape::of(kind), &mut object, patch)?,
        }
        Ok(object)
    }
}

fn apply_config(action: &Action, mut config: Value) -> ApiResult<Value> {
    if !config["apiVersion"].is_string() || !config["kind"].is_string() {
        return Err(ApiError::bad_request("an apply patch needs apiVersion and kind"));
    }
    if !config["metadata"]["managedFields"].is_null() {
        return Err(ApiError::bad_request("an apply patch cannot have metadata.managedFields"));
    }
    if (config["metadata"].is_object() || config["metadata"].is_null()) && config["metadata"]["name"].is_null() {
        config["metadata"]["name"] = action.key.name.as_str().into();
    }
    Ok(config)
}

fn operations(patch: Value) -> ApiResult<Vec<PatchOperation>> {
    if patch.as_array().is_some_and(|operations| operations.len() > MAX_OPERATIONS) {
        return Err(ApiError::too_large(format!("a JSON patch may have at most {MAX_OPERATIONS} operations")));
    }
    serde_json::from_value(patch).map_err(|error| ApiError::bad_request(format!("this is not a JSON patch: {error}")))
}

/// Copies can double an object at each step, and moves can deepen it, so both draw on one allowance.
fn run(operations: &[PatchOperation], object: &mut Value) -> ApiResult<()> {
    let mut moved = Extent::default();
    for (index, operation) in operations.iter().enumerate() {
        if let PatchOperation::Copy(CopyOperation { from, path }) | PatchOperation::Move(MoveOperation { from, path }) =
            operation
            && let Some(source) = object.pointer(from.as_str())
        {
            moved.add(source, path.count());
        }
        moved.depth = moved.depth.max(operation.path().count());
        if moved.depth > MAX_DEPTH || moved.values > MAX_VALUES || moved.bytes > MAX_BODY_BYTES {
            return Err(ApiError::too_large("the JSON patch copies or nests more than a body may hold"));
        }
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            ApiError::unprocessable(format!(
                "operation {index} of the JSON patch failed at {}: {}",
                error.path, error.kind
            ))
        })?;
    }
    Ok(())
}

#[derive(Default)]
struct Extent {
    depth: usize,
    values: usize,
    bytes: usize,
}

impl Extent {
    fn add(&mut self, value: &Value, depth: usize) {
        self.depth = self.depth.max(depth);
        self.values += 1;
        match value {
            Value::String(text) => self.bytes += text.len(),
            Value::Array(items) => items.iter().for_each(|item| self.add(item, depth + 1)),
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.bytes += name.len();
                    self.add(field, depth + 1);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_json_patch_cannot_blow_an_object_up() {
        let doubling = json!({"op": "copy", "from": "/a", "path": "/a/-"});
        let deepening = [
            json!({"op": "add", "path": "/b", "value": []}),
            json!({"op": "move", "from": "/a", "path": "/b/-"}),
            json!({"op": "move", "from": "/b", "path": "/a"}),
        ];
        for steps in [vec![doubling; 60], deepening.iter().cycle().take(900).cloned().collect()] {
            let refusal = run(&operations(steps.into()).unwrap(), &mut json!({"a": []})).unwrap_err();
            assert_eq!(refusal.code, StatusCode::PAYLOAD_TOO_LARGE);
        }
    }
}
