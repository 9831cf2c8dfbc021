//! One walk of a value along a structural schema, which defaults, prunes and validates.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Map, Value};

use super::Findings;
use super::fault::{FieldFault, FieldPath, Reason, Step, UnknownField, shortened};
use super::metadata::metadata_schema;
use crate::resources::kind::Kind;

/// More would help nobody, and would let a request cost far more than its size.
const MAX_UNKNOWN_FIELDS: usize = 100;
const LEAST_SIMILARITY: f64 = 0.8;
const MAX_COMPARED_NAME: usize = 100;
const RFC_3339: &str = r"^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$";

/// Brings a part of an object in line with its schema. Paths start at that part.
pub fn conform(schema: &Value, value: &mut Value) -> Findings {
    let mut walk = Walk::default();
    walk.visit(schema, value);
    walk.findings
}

pub(super) fn conform_object(kind: Kind, object: &mut Value) -> Findings {
    let mut walk = Walk { whole_object: Some(kind), ..Walk::default() };
    walk.visit(kind.schema(), object);
    walk.findings
}

#[derive(Default)]
struct Walk {
    whole_object: Option<Kind>,
    path: FieldPath,
    findings: Findings,
}

impl Walk {
    fn visit(&mut self, schema: &Value, value: &mut Value) {
        if value.is_null() && schema["nullable"] == true {
            return;
        }
        if schema["x-kubernetes-int-or-string"] == true {
            normalize_whole_number(value);
            if !value.is_string() && !value.is_i64() {
                let detail = format!("must be an integer or a string{}", advice_for_text(value));
                self.fault(Reason::WrongType, detail);
            }
            return;
        }
        match (schema["type"].as_str().unwrap_or_default(), &mut *value) {
            ("object", Value::Object(fields)) => self.visit_fields(schema, fields),
            ("array", Value::Array(items)) => self.visit_items(schema, items),
            ("string", Value::String(text)) => self.check_text(schema, text),
            ("integer" | "number", Value::Number(_)) => self.check_number(schema, value),
            ("boolean", Value::Bool(_)) => {}
            (expected, found) => {
                let advice = if expected == "string" && !found.is_null() { advice_for_text(found) } else { "" };
                let detail = format!("must be of type {expected}, not {}{advice}", type_name(found));
                return self.fault(Reason::WrongType, detail);
            }
        }
        if let Some(allowed) = schema["enum"].as_array()
            && !allowed.contains(value)
        {
            let allowed = allowed.iter().map(Value::to_string).collect::<Vec<_>>().join(", ");
            self.fault(Reason::Unsupported, format!("{}: supported values: {allowed}", shortened(&value.to_string())));
        }
    }

    fn visit_child(&mut self, step: Step, schema: &Value, value: &mut Value) {
        self.path.0.push(step);
        self.visit(schema, value);
        self.path.0.pop();
    }

    fn visit_fields(&mut self, schema: &Value, fields: &mut Map<String, Value>) {
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return;
        }
        if let Some(entry_schema) = schema.get("additionalProperties").filter(|entry| entry.is_object()) {
            return self.visit_entries(entry_schema, fields);
        }
        let properties = schema["properties"].as_object();
        fields.retain(|name, value| match properties.and_then(|properties| properties.get(name)) {
            Some(property) => !value.is_null() || property["nullable"] == true,
            None => {
                self.note_unknown(name, properties);
                false
            }
        });
        for (name, property) in properties.into_iter().flatten() {
            if let Some(default) = property.get("default") {
                fields.entry(name).or_insert_with(|| default.clone());
            }
            if let Some(value) = fields.get_mut(name) {
                let is_metadata = self.whole_object.is_some() && self.path.0.is_empty() && name == "metadata";
                let property = if is_metadata { metadata_schema() } else { property };
                self.visit_child(Step::Field(name.clone()), property, value);
            }
        }
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            if !fields.contains_key(name) {
                self.findings.faults.push(FieldFault::new(self.path.field(name), Reason::Required, ""));
            }
        }
    }

    fn visit_entries(&mut self, schema: &Value, entries: &mut Map<String, Value>) {
        // Where Kubernetes decodes into a map of strings, a null becomes an empty string.
        let has_fixed_type =
            self.whole_object.is_some_and(|kind| !kind.is_custom() || self.path.starts_with("metadata"));
        entries.retain(|_, value| has_fixed_type || !value.is_null());
        for (key, value) in entries {
            if value.is_null() {
                *value = "".into();
            }
            self.visit_child(Step::Key(key.clone()), schema, value);
        }
    }

    fn visit_items(&mut self, schema: &Value, items: &mut [Value]) {
        let count = items.len() as u64;
        if let Some(most) = schema["maxItems"].as_u64().filter(|most| count > *most) {
            self.fault(Reason::TooMany, format!("{count}: must have at most {most} items"));
        }
        if let Some(least) = schema["minItems"].as_u64().filter(|least| count < *least) {
            self.fault(Reason::Invalid, format!("{count}: must have at least {least} items"));
        }
        let keys = schema["x-kubernetes-list-map-keys"].as_array();
        let mut seen = HashSet::new();
        for (index, item) in items.iter_mut().enumerate() {
            self.visit_child(Step::Index(index), &schema["items"], item);
            let Some(keys) = keys.filter(|_| !self.path.starts_with("metadata")) else { continue };
            let identity = keys.iter().filter_map(Value::as_str).map(|key| format!("{key}={}", item[key]));
            if let Some(repeated) = seen.replace(identity.collect::<Vec<_>>().join(", ")) {
                let fault = FieldFault::new(self.path.index(index), Reason::Duplicate, shortened(&repeated));
                self.findings.faults.push(fault);
            }
        }
    }

    fn check_text(&mut self, schema: &Value, text: &mut String) {
        let length = text.chars().count() as u64;
        if let Some(most) = schema["maxLength"].as_u64().filter(|most| length > *most) {
            return self.fault(Reason::TooLong, format!("may not be more than {most} characters"));
        }
        if let Some(least) = schema["minLength"].as_u64().filter(|least| length < *least) {
            return self.invalid(text, format!("must be at least {least} characters long"));
        }
        if let Some(pattern) = schema["pattern"].as_str().filter(|pattern| !matches(pattern, text)) {
            self.invalid(text, format!("must match '{pattern}'"));
        }
        match schema["format"].as_str() {
            Some("date-time") if !matches(RFC_3339, text) || text.parse::<Timestamp>().is_err() => {
                self.fault(Reason::WrongType, "must be a time such as 2026-01-31T12:00:00Z".to_owned());
            }
            Some("byte") => {
                // `base64` wraps its lines, and Kubernetes accepts that.
                text.retain(|c| c != '\r' && c != '\n');
                if BASE64_STANDARD.decode(text).is_err() {
                    self.fault(Reason::WrongType, "must be base64; plain text goes in stringData".to_owned());
                }
            }
            _ => {}
        }
    }

    fn check_number(&mut self, schema: &Value, value: &mut Value) {
        let number = value.as_f64().unwrap_or_default();
        normalize_whole_number(value);
        if schema["type"] == "integer" {
            let bits = if schema["format"] == "int32" { 32 } else { 64 };
            if !value.as_i64().is_some_and(|integer| bits == 64 || i32::try_from(integer).is_ok()) {
                return self.fault(Reason::WrongType, format!("{value}: must be an integer of at most {bits} bits"));
            }
        }
        if let Some(least) = schema["minimum"].as_f64().filter(|least| number < *least) {
            self.fault(Reason::Invalid, format!("{value}: must be at least {least}"));
        }
        if let Some(most) = schema["maximum"].as_f64().filter(|most| number > *most) {
            self.fault(Reason::Invalid, format!("{value}: must be at most {most}"));
        }
    }

    fn note_unknown(&mut self, name: &str, known: Option<&Map<String, Value>>) {
        if self.findings.unknown.len() < MAX_UNKNOWN_FIELDS {
            let nearest = known.and_then(|known| nearest_name(name, known.keys()));
            self.findings.unknown.push(UnknownField { path: self.path.field(name), nearest });
        }
    }

    fn fault(&mut self, reason: Reason, detail: String) {
        self.findings.faults.push(FieldFault::new(self.path.clone(), reason, detail));
    }

    fn invalid(&mut self, value: &str, why: String) {
        self.findings.faults.push(FieldFault::invalid(self.path.clone(), value, why));
    }
}

fn normalize_whole_number(value: &mut Value) {
    // Beyond this a float no longer stands for one integer.
    let is_exact = |number: &f64| number.fract() == 0.0 && number.abs() < 2f64.powi(53);
    if let Some(number) = value.as_f64().filter(|number| value.is_f64() && is_exact(number)) {
        *value = (number as i64).into();
    }
}

fn nearest_name<'a>(name: &str, known: impl Iterator<Item = &'a String>) -> Option<String> {
    let name = name.chars().take(MAX_COMPARED_NAME).collect::<String>().to_lowercase();
    let scored = known.map(|candidate| (strsim::jaro_winkler(&name, &candidate.to_lowercase()), candidate));
    let (similarity, nearest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (similarity >= LEAST_SIMILARITY).then(|| nearest.clone())
}

/// Patterns come only from our own schemas, so there are few.
fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Arc<Regex>>>>> = LazyLock::new(Mutex::default);
    // Go's `\d` takes only ASCII digits.
    let compile = || Regex::new(&pattern.replace(r"\d", "[0-9]")).ok().map(Arc::new);
    let regex = COMPILED.lock().entry(pattern.to_owned()).or_insert_with(compile).clone();
    regex.is_some_and(|regex| regex.is_match(text))
}

fn advice_for_text(found: &Value) -> &'static str {
    if found.is_boolean() || found.is_number() { "; put the value in quotes" } else { "" }
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}
