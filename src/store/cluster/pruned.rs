//! Remembers the fields that an older CRD has no room for, and shows them to readers as if they were stored.
//!
//! Otherwise the controller would find them missing at every pass, and write them again.

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Pruned(Vec<Field>);

#[derive(Clone, Debug, PartialEq)]
struct Field {
    path: Vec<String>,
    /// Nothing, or a list whose items lost fields. Once someone stores anything else, that counts.
    kept: Option<Value>,
    written: Value,
}

impl Pruned {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes what the server dropped from one top-level field, in place of what it dropped from there before.
    pub fn learn(&mut self, top: &str, written: &Value, kept: &Value) {
        self.0.retain(|field| field.path[0] != top);
        self.find(vec![top.to_owned()], &written[top], kept.get(top));
    }

    fn find(&mut self, path: Vec<String>, written: &Value, kept: Option<&Value>) {
        match (written, kept) {
            (Value::Null, _) => {}
            (_, Some(kept)) if kept == written || is_within(written, kept) => {}
            (Value::Object(fields), Some(kept @ Value::Object(_))) => {
                for (name, value) in fields {
                    self.find([&path[..], std::slice::from_ref(name)].concat(), value, kept.get(name));
                }
            }
            (_, Some(kept)) if !is_within(kept, written) => {}
            (_, kept) => self.0.push(Field { path, kept: kept.cloned(), written: written.clone() }),
        }
    }

    pub fn restore(&self, object: &mut Value) {
        for Field { path, kept, written } in &self.0 {
            if let Some((name, parents)) = path.split_last()
                && let Some(Value::Object(parent)) = parents.iter().try_fold(&mut *object, |it, name| it.get_mut(name))
                && parent.get(name) == kept.as_ref()
            {
                parent.insert(name.clone(), written.clone());
            }
        }
    }
}

/// Whether `part` is `whole`, perhaps with fields left out.
fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), Value::Object(_)) => part.iter().all(|(name, value)| is_within(value, &whole[name])),
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| is_within(part, whole))
        }
        // The server writes 2.0 as 2.
        (Value::Number(part), Value::Number(whole)) => part.as_f64() == whole.as_f64(),
        _ => part == whole,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn learned(written: &Value, kept: &Value) -> Pruned {
        let mut pruned = Pruned::default();
        pruned.learn("status", written, kept);
        pruned
    }

    #[test]
    fn dropped_fields_come_back_until_someone_stores_something_else() {
        let written = json!({"status": {"conditions": [1], "nics": [{"mac": "a", "new": 1}], "image": {"new": 2}}});
        let mut kept = json!({"status": {"nics": [{"mac": "a"}], "image": {}}});
        let pruned = learned(&written, &kept);
        pruned.restore(&mut kept);
        assert_eq!(kept, written);

        let theirs = json!({"status": {"conditions": [2], "nics": [{"mac": "b"}]}});
        let mut shown = theirs.clone();
        pruned.restore(&mut shown);
        assert_eq!(shown, theirs);
    }

    #[test]
    fn defaults_mutations_and_the_spelling_of_numbers_are_not_pruning() {
        let written = json!({"status": {"speed": 2.0, "end": null, "name": "ours", "list": [{"a": 1}]}});
        let kept = json!({"status": {"speed": 2, "name": "a webhook's", "list": [{"a": 1, "default": 1}], "more": 0}});
        assert!(learned(&written, &kept).is_empty());
    }

    #[test]
    fn a_field_that_we_no_longer_write_is_forgotten_and_other_parts_are_not() {
        let mut pruned = learned(&json!({"status": {"new": 1}}), &json!({"status": {}}));
        pruned.learn("spec", &json!({"spec": {"new": 2}}), &json!({"spec": {}}));
        let mut shown = json!({"spec": {}, "status": {}});
        pruned.learn("status", &shown, &shown);
        pruned.restore(&mut shown);
        assert_eq!(shown, json!({"spec": {"new": 2}, "status": {}}));
    }
}
