//! What each write does to an object, by Kubernetes' rules.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::resources::kind::Kind;
use crate::resources::meta::{ObjectMeta, Time};
use crate::store::{Key, Object, Part, StoreError};

/// Only the store sets these.
const SERVER_FIELDS: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"];

pub enum Write<'a> {
    /// The status of a custom kind with a status subresource is dropped.
    Create {
        kind: Kind,
        object: Value,
    },
    Update {
        current: &'a Object,
        next: Value,
        part: Part,
    },
    Delete {
        current: &'a Object,
    },
}

#[derive(Clone, Debug)]
pub struct Written {
    /// The object after the write, or as it last was.
    pub object: Arc<Object>,
    pub removed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Put,
    Remove,
    Nothing,
}

/// A write worked out on the caller's thread, which only lacks its version.
pub(super) struct Prepared {
    pub key: Key,
    pub effect: Effect,
    expected_version: Option<String>,
    object: Value,
}

impl Write<'_> {
    pub(super) fn prepare(self) -> Result<Prepared, StoreError> {
        let (current, before, object) = match self {
            Self::Create { kind, object } => return created(kind, object),
            Self::Update { current, next, part } => {
                let before = current.to_value()?;
                let object = updated(current, &before, next, part)?;
                (current, before, object)
            }
            Self::Delete { current } => {
                let before = current.to_value()?;
                let object = marked_deleted(current, before.clone());
                (current, before, object)
            }
        };
        let metadata = ObjectMeta::deserialize(&object["metadata"])?;
        let (effect, object) = if !metadata.is_deleting() || is_held(current.kind, &object) {
            (if object == before { Effect::Nothing } else { Effect::Put }, object)
        } else if current.metadata.is_deleting() {
            (Effect::Remove, object)
        } else {
            (Effect::Remove, before)
        };
        let expected_version = Some(current.metadata.resource_version.clone());
        Ok(Prepared { key: current.key(), effect, expected_version, object })
    }
}

impl Prepared {
    pub fn check(&self, latest: Option<&Object>) -> Result<(), StoreError> {
        match (&self.expected_version, latest) {
            (None, None) => Ok(()),
            (None, Some(_)) => Err(StoreError::AlreadyExists(self.key.clone())),
            (Some(_), None) => Err(StoreError::NotFound(self.key.clone())),
            (Some(expected), Some(latest)) if *expected == latest.metadata.resource_version => Ok(()),
            (Some(_), Some(_)) => Err(StoreError::Conflict(self.key.clone())),
        }
    }

    pub fn written(mut self, revision: Option<u64>) -> Result<Written, StoreError> {
        if let Some(revision) = revision {
            self.object["metadata"]["resourceVersion"] = revision.to_string().into();
        }
        let object = Arc::new(Object::from_value(self.key.kind, &self.object)?);
        Ok(Written { object, removed: self.effect == Effect::Remove })
    }
}

fn created(kind: Kind, mut object: Value) -> Result<Prepared, StoreError> {
    let metadata = metadata_of(&mut object)?;
    metadata.retain(|name, _| !SERVER_FIELDS.contains(&name.as_str()));
    let ObjectMeta { mut name, generate_name, namespace, .. } = ObjectMeta::deserialize(&*metadata)?;
    if name.is_empty() && !generate_name.is_empty() {
        name = generated_name(&generate_name);
    }
    if name.is_empty() || namespace.is_empty() == kind.info().namespaced {
        return Err(StoreError::Malformed("its name or namespace is missing or out of place".to_owned()));
    }
    metadata.insert("name".to_owned(), name.as_str().into());
    metadata.insert("uid".to_owned(), uuid::Uuid::new_v4().to_string().into());
    metadata.insert("creationTimestamp".to_owned(), now());
    if kind.is_custom() {
        metadata.insert("generation".to_owned(), 1.into());
        if kind.info().has_status {
            copy_field(&mut object, &Value::Null, "status");
        }
    }
    Ok(Prepared { key: Key { kind, namespace, name }, effect: Effect::Put, expected_version: None, object })
}

/// As Kubernetes does: at most 63 characters, and no vowels, so that the suffix spells nothing.
pub fn generated_name(prefix: &str) -> String {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..5).map(|_| char::from(ALPHABET[rand::random_range(0..ALPHABET.len())]));
    prefix.chars().take(58).chain(suffix).collect()
}

fn updated(current: &Object, before: &Value, mut next: Value, part: Part) -> Result<Value, StoreError> {
    metadata_of(&mut next)?;
    if part == Part::Status {
        let mut object = before.clone();
        copy_field(&mut object, &next, "status");
        copy_field(&mut object["metadata"], &next["metadata"], "managedFields");
        return Ok(object);
    }
    for name in SERVER_FIELDS.into_iter().chain(["name", "namespace"]) {
        copy_field(&mut next["metadata"], &before["metadata"], name);
    }
    if current.kind.info().has_status {
        copy_field(&mut next, before, "status");
    }
    if !content_of(&next).eq(content_of(before)) {
        advance_generation(current, &mut next);
    }
    Ok(next)
}

fn marked_deleted(current: &Object, mut object: Value) -> Value {
    if !current.metadata.is_deleting() {
        object["metadata"]["deletionTimestamp"] = now();
        if current.kind == Kind::Namespace {
            object["status"]["phase"] = "Terminating".into();
        } else {
            object["metadata"]["deletionGracePeriodSeconds"] = 0.into();
        }
        advance_generation(current, &mut object);
    }
    object
}

fn is_held(kind: Kind, object: &Value) -> bool {
    let has_finalizers = |part: &str| object[part]["finalizers"].as_array().is_some_and(|names| !names.is_empty());
    has_finalizers("metadata") || (kind == Kind::Namespace && has_finalizers("spec"))
}

fn advance_generation(current: &Object, object: &mut Value) {
    if let Some(generation) = current.metadata.generation {
        object["metadata"]["generation"] = (generation + 1).into();
    }
}

fn content_of(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata")
}

fn metadata_of(object: &mut Value) -> Result<&mut Map<String, Value>, StoreError> {
    let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
    metadata.ok_or_else(|| StoreError::Malformed("it has no metadata".to_owned()))
}

fn copy_field(to: &mut Value, from: &Value, name: &str) {
    if let Some(fields) = to.as_object_mut() {
        match from.get(name) {
            Some(value) => fields.insert(name.to_owned(), value.clone()),
            None => fields.remove(name),
        };
    }
}

fn now() -> Value {
    Time::from(Timestamp::now()).to_string().into()
}
