//! The entries of `metadata.managedFields`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fields::{Difference, FieldSet, from_fields_v1, to_fields_v1};
use crate::resources::kind::Kind;
use crate::resources::meta::Time;
use crate::store::Part;

/// Older ones are folded into one entry, so that the list cannot grow without end.
const MAX_UPDATERS: usize = 10;
const FOLDED_UPDATERS: &str = "ancient-changes";

/// A client, writing one part of one kind.
#[derive(Clone)]
pub struct Manager {
    pub name: String,
    pub kind: Kind,
    pub part: Part,
}

impl Manager {
    pub(super) fn writes_status(&self) -> bool {
        self.part == Part::Status
    }

    fn subresource(&self) -> &'static str {
        if self.writes_status() { "status" } else { "" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    Apply,
    Update,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(default)]
    pub manager: String,
    pub operation: Operation,
    pub api_version: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    subresource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Time>,
    #[serde(skip)]
    pub fields: FieldSet,
}

impl Entry {
    pub fn is(&self, manager: &Manager, operation: Operation) -> bool {
        self.manager == manager.name && self.operation == operation && self.subresource == manager.subresource()
    }

    fn parse(entry: &Value) -> Option<Self> {
        let fields = from_fields_v1(entry.get("fieldsV1").filter(|_| entry["fieldsType"] == "FieldsV1")?)?;
        Some(Self { fields, ..Self::deserialize(entry).ok()? })
    }

    fn to_value(&self) -> Value {
        let mut entry = json!(self);
        entry["fieldsType"] = "FieldsV1".into();
        entry["fieldsV1"] = to_fields_v1(&self.fields);
        entry
    }
}

#[derive(Default)]
pub struct Ledger(pub Vec<Entry>);

impl Ledger {
    pub fn of(object: &Value) -> Self {
        Self(object["metadata"]["managedFields"].as_array().into_iter().flatten().filter_map(Entry::parse).collect())
    }

    /// The entries that a client wants in place of the stored ones. One empty entry clears them.
    pub fn sent_in(object: &Value) -> Option<Self> {
        match object["metadata"]["managedFields"].as_array()?.as_slice() {
            [] => None,
            [only] if *only == json!({}) => Some(Self::default()),
            entries => entries.iter().map(Entry::parse).collect::<Option<_>>().map(Self),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fields_of(&self, manager: &Manager, operation: Operation) -> FieldSet {
        self.0.iter().find(|entry| entry.is(manager, operation)).map(|entry| entry.fields.clone()).unwrap_or_default()
    }

    /// Nobody keeps a field that was changed or removed.
    pub fn release(&mut self, Difference { changed, removed }: &Difference) {
        for entry in &mut self.0 {
            entry.fields.retain(|path| !changed.contains(path) && !removed.contains(path));
        }
    }

    pub fn assign(&mut self, manager: &Manager, operation: Operation, fields: FieldSet) {
        self.0.retain(|entry| !entry.is(manager, operation));
        self.0.push(Entry {
            manager: manager.name.clone(),
            operation,
            api_version: manager.kind.api_version(),
            subresource: manager.subresource().to_owned(),
            time: Some(Timestamp::now().into()),
            fields,
        });
    }

    pub fn write_to(mut self, object: &mut Value) {
        self.0.retain(|entry| !entry.fields.is_empty());
        self.0.sort_by(|a, b| (a.operation, a.time, &a.manager).cmp(&(b.operation, b.time, &b.manager)));
        self.fold_old_updaters();
        let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
        metadata.remove("managedFields");
        if !self.is_empty() {
            metadata.insert("managedFields".to_owned(), self.0.iter().map(Entry::to_value).collect());
        }
    }

    fn fold_old_updaters(&mut self) {
        let oldest = self.0.partition_point(|entry| entry.operation == Operation::Apply);
        let excess = (self.0.len() - oldest).saturating_sub(MAX_UPDATERS);
        if excess > 0 {
            let folded: Vec<_> = self.0.drain(oldest + 1..=oldest + excess).flat_map(|entry| entry.fields).collect();
            let entry = &mut self.0[oldest];
            (entry.manager, entry.subresource) = (FOLDED_UPDATERS.to_owned(), String::new());
            entry.fields.extend(folded);
        }
    }
}
