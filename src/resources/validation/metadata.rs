//! The rules for `metadata`, which are the same for every kind.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use super::fault::{FieldFault, FieldPath, Reason};
use super::names::{self, Verdict};
use crate::resources::kind::Kind;
use crate::resources::meta::ObjectMeta;
use crate::resources::schema::schema_of;

/// Holds a deleted object until its dependents no longer name it.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// Holds a deleted object until its blocking dependents are gone.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub fn metadata_schema() -> &'static Value {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
        let text = |description: &str| json!({"type": "string", "description": description});
        let mut schema = schema_of::<ObjectMeta>();
        let fields = &mut schema["properties"];
        fields["finalizers"]["x-kubernetes-list-type"] = "set".into();
        fields["ownerReferences"]["x-kubernetes-list-type"] = "map".into();
        fields["ownerReferences"]["x-kubernetes-list-map-keys"] = json!(["uid"]);
        fields["selfLink"] = text("No longer used.");
        fields["managedFields"] = json!({
            "type": "array",
            "description": "Which client set which fields, for server-side apply.",
            "items": {"type": "object", "properties": {
                "apiVersion": text("The version in which the fields are named."),
                "fieldsType": text("Always `FieldsV1`."),
                "fieldsV1": {"type": "object", "description": "The fields.", "x-kubernetes-preserve-unknown-fields": true},
                "manager": text("The client's name."),
                "operation": text("`Apply` or `Update`."),
                "subresource": text("The subresource that was written, if any."),
                "time": {"type": "string", "format": "date-time", "description": "When the client last changed them."},
            }},
        });
        schema
    });
    &SCHEMA
}

pub(super) fn drop_empty_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, value| name != "selfLink" && !is_empty(value));
    }
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

pub(super) fn faults(kind: Kind, object: &Value) -> Vec<FieldFault> {
    let metadata = parse(object);
    let path = FieldPath::of("metadata");
    let mut faults = Vec::new();
    let mut judge = |path: FieldPath, text: &str, verdict: Verdict| {
        faults.extend(verdict.err().map(|rule| FieldFault::invalid(path, text, rule)));
    };
    let name_rule = match kind {
        Kind::Namespace => names::dns_label,
        Kind::Event => names::path_segment,
        _ => names::dns_subdomain,
    };
    let ObjectMeta { name, generate_name, namespace, .. } = &metadata;
    if !name.is_empty() {
        judge(path.field("name"), name, name_rule(name));
    }
    if !generate_name.is_empty() {
        judge(path.field("generateName"), generate_name, name_rule(&format!("{generate_name}x")));
    }
    if !namespace.is_empty() {
        judge(path.field("namespace"), namespace, names::dns_label(namespace));
    }
    for (key, value) in &metadata.labels {
        judge(path.field("labels").key(key), key, names::qualified_name(key));
        judge(path.field("labels").key(key), value, names::label_value(value));
    }
    for key in metadata.annotations.keys() {
        judge(path.field("annotations").key(key), key, names::qualified_name(&key.to_lowercase()));
    }
    for (index, finalizer) in metadata.finalizers.iter().enumerate() {
        judge(path.field("finalizers").index(index), finalizer, finalizer_name(kind, finalizer));
    }

    if name.is_empty() && generate_name.is_empty() {
        faults.push(FieldFault::new(path.field("name"), Reason::Required, "name or generateName is required"));
    }
    if metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        let detail = format!("may not be more than {MAX_ANNOTATION_BYTES} bytes");
        faults.push(FieldFault::new(path.field("annotations"), Reason::TooLong, detail));
    }
    if metadata.has_finalizer(ORPHAN_FINALIZER) && metadata.has_finalizer(FOREGROUND_FINALIZER) {
        let detail = format!("{ORPHAN_FINALIZER} and {FOREGROUND_FINALIZER} cannot both be set");
        faults.push(FieldFault::new(path.field("finalizers"), Reason::Invalid, detail));
    }
    faults.extend(owner_faults(&metadata, object));
    faults
}

pub(super) fn update_faults(next: &Value, stored: &Value) -> Vec<FieldFault> {
    let path = FieldPath::of("metadata");
    let (next, stored) = (parse(next), parse(stored));
    let immutable = |name| FieldFault::new(path.field(name), Reason::Invalid, "field is immutable");
    let mut faults = Vec::new();
    if !next.uid.is_empty() && next.uid != stored.uid {
        faults.push(immutable("uid"));
    }
    if next.is_deleting() && !stored.is_deleting() {
        faults.push(immutable("deletionTimestamp"));
    }
    let held_by: HashSet<_> = stored.finalizers.iter().collect();
    if stored.is_deleting() && !next.finalizers.iter().all(|name| held_by.contains(name)) {
        let detail = "no new finalizers can be added if the object is being deleted";
        faults.push(FieldFault::new(path.field("finalizers"), Reason::Forbidden, detail));
    }
    faults
}

fn parse(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

fn finalizer_name(kind: Kind, name: &str) -> Verdict {
    names::qualified_name(name)?;
    if kind.is_custom() || name.contains('/') || ["kubernetes", ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name)
    {
        return Ok(());
    }
    Err("must have a prefix such as 'example.com/'")
}

fn owner_faults(metadata: &ObjectMeta, object: &Value) -> Vec<FieldFault> {
    let path = FieldPath::of("metadata.ownerReferences");
    let mut faults = Vec::new();
    for (index, owner) in metadata.owner_references.iter().enumerate() {
        for name in ["apiVersion", "kind", "name", "uid"] {
            if object["metadata"]["ownerReferences"][index][name] == "" {
                faults.push(FieldFault::new(path.index(index).field(name), Reason::Invalid, "must not be empty"));
            }
        }
        if Kind::from_type(&owner.api_version, &owner.kind) == Some(Kind::Event) {
            faults.push(FieldFault::new(path.index(index), Reason::Invalid, "an Event cannot be an owner"));
        }
    }
    if metadata.owner_references.iter().filter(|owner| owner.controller == Some(true)).count() > 1 {
        faults.push(FieldFault::new(path, Reason::Invalid, "only one reference can have controller set to true"));
    }
    faults
}
