//! What a schema says about merging: which values are taken whole, and how list items are told apart.

use serde_json::Value;

use crate::resources::kind::Kind;
use crate::resources::validation::metadata_schema;

#[derive(Clone, Copy)]
pub struct Shape {
    schema: &'static Value,
    is_root: bool,
}

impl Shape {
    pub fn of(kind: Kind) -> Self {
        Self { schema: kind.schema(), is_root: true }
    }

    pub fn field(self, name: &str) -> Self {
        let schema = match self.schema["properties"].get(name) {
            Some(_) if self.is_root && name == "metadata" => metadata_schema(),
            Some(property) => property,
            None => &self.schema["additionalProperties"],
        };
        Self { schema, is_root: false }
    }

    pub fn item(self) -> Self {
        Self { schema: &self.schema["items"], is_root: false }
    }

    pub fn is_known(self) -> bool {
        !self.schema.is_null()
    }

    pub fn declares(self, name: &str) -> bool {
        self.schema["properties"].get(name).is_some()
    }

    /// Whether each field of this object has its own owners.
    pub fn is_granular(self) -> bool {
        self.schema["type"] == "object" && self.schema["x-kubernetes-map-type"] != "atomic"
    }

    /// Whether this list is merged item by item.
    pub fn is_associative(self) -> bool {
        matches!(self.schema["x-kubernetes-list-type"].as_str(), Some("set" | "map"))
    }

    /// An item's name in `managedFields`: `k:` and its keys, or `v:` and its value.
    pub fn identify(self, item: &Value) -> String {
        match self.schema["x-kubernetes-list-map-keys"].as_array() {
            Some(keys) => {
                let keys = keys.iter().filter_map(Value::as_str).map(|key| (key, item[key].clone()));
                format!("k:{}", keys.collect::<Value>())
            }
            None => format!("v:{item}"),
        }
    }
}
