//! Merges one config into another, to the effect that Ignition gives a child config.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::checks::NODE_LISTS;
use super::schema::{self, Identity, Shape};
use super::{Config, Fault, Result, data_url, items, list};

impl Config {
    /// What `child` sets wins.
    ///
    /// If either names further configs, only Ignition can fetch those and apply them in order. Then, and for spec 2,
    /// `child` is embedded whole as the last child config.
    pub fn merge(&self, child: &Self) -> Result<Self> {
        if self.spec.is_2() != child.spec.is_2() {
            let problem = format!("is {}, which cannot be merged into a config of version {}", child.spec, self.spec);
            return Err(Fault::new("ignition.version", problem));
        }
        let mut merged = self.clone();
        if self.is_replaced() {
            merged = Self::empty(self.spec);
            merged.embed(self);
        }
        if self.spec.is_2() || merged.has_children() || child.has_children() || child.is_replaced() {
            merged.embed(child);
        } else {
            merged.spec = self.spec.max(child.spec);
            let (spec, value) = (merged.spec, merged.edit());
            yield_keys(value, &child.value, "storage", &NODE_LISTS, Identity::By(&["path"]));
            yield_keys(value, &child.value, "kernelArguments", &["shouldExist", "shouldNotExist"], Identity::Itself);
            merge(value, &child.value, schema::root(spec));
            value["ignition"]["version"] = spec.to_string().into();
        }
        merged.check().map_err(|fault| Fault::new(fault.path, format!("{} (after merging)", fault.problem)))?;
        Ok(merged)
    }

    /// Like [`Self::merge`], but each of `child`'s files, which are not compressed, replaces what is at its path.
    ///
    /// Field by field, it would inherit the compression and hash of other content, and the machine would not boot.
    pub fn merge_whole_files(mut self, mut child: Self) -> Result<Self> {
        let mut paths = HashSet::new();
        for file in child.edit().pointer_mut("/storage/files").and_then(Value::as_array_mut).into_iter().flatten() {
            // For a file in a config that only Ignition gets to see.
            file["contents"]["compression"] = "".into();
            paths.extend(file["path"].as_str().map(str::to_owned));
        }
        self.remove_nodes(|path| paths.contains(path));
        self.merge(&child)
    }

    pub(super) fn is_replaced(&self) -> bool {
        self.value["ignition"]["config"]["replace"]["source"].is_string()
    }

    fn children_field(&self) -> &'static str {
        if self.spec.is_2() { "append" } else { "merge" }
    }

    fn has_children(&self) -> bool {
        !items(&self.value["ignition"]["config"][self.children_field()]).is_empty()
    }

    fn embed(&mut self, child: &Self) {
        let (field, source) = (self.children_field(), data_url::encode(child.to_json().as_bytes()));
        let children = list(&mut self.edit()["ignition"]["config"][field]);
        children.retain(|other| other["source"] != source);
        children.push(json!({"source": source}));
    }
}

/// Where several lists share their keys, the child's item displaces the parent's from the other lists.
fn yield_keys(parent: &mut Value, child: &Value, section: &str, lists: &[&str], identity: Identity) {
    for name in lists {
        let others = lists.iter().filter(|other| *other != name).flat_map(|other| items(&child[section][other]));
        let taken: HashSet<_> = others.map(|item| identity.of(item)).collect();
        if let Some(Value::Array(own)) = parent.get_mut(section).and_then(|section| section.get_mut(name)) {
            own.retain(|item| !taken.contains(&identity.of(item)));
        }
    }
}

fn merge(parent: &mut Value, child: &Value, shape: Shape) {
    match (parent, child, shape) {
        (_, Value::Null, _) => {}
        (Value::Object(parent), Value::Object(child), _) => {
            for (name, value) in child {
                let field = if let Shape::Object(_, fields) = shape { schema::find(fields, name) } else { None };
                let slot = parent.entry(name).or_insert(Value::Null);
                let had_headers = name == "httpHeaders" && slot.is_array();
                merge(slot, value, field.map_or(Shape::Any, |field| field.shape));
                if had_headers {
                    // A header without a value takes the parent's away.
                    let dropped = items(value).iter().filter(|header| header["value"].is_null());
                    let dropped: HashSet<_> = dropped.map(|header| header["name"].as_str()).collect();
                    list(slot).retain(|header| !dropped.contains(&header["name"].as_str()));
                }
            }
        }
        (Value::Array(parent), Value::Array(child), Shape::List(shape, identity)) => {
            let keys = parent.iter().enumerate().filter_map(|(index, item)| Some((identity.of(item)?, index)));
            let places: HashMap<String, usize> = keys.collect();
            for item in child {
                match identity.of(item).and_then(|key| places.get(&key)) {
                    Some(index) => merge(&mut parent[*index], item, *shape),
                    None => parent.push(item.clone()),
                }
            }
        }
        (parent, child, _) => *parent = child.clone(),
    }
}
