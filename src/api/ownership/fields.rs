//! Sets of fields, and their `FieldsV1` form.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Manager, Shape};

/// Steps such as `f:spec`, `k:{"type":"Ready"}` and `v:"orphan"`.
pub type Path = Vec<String>;
pub type FieldSet = BTreeSet<Path>;

/// Everything else in `metadata` identifies the object or is the server's.
const OWNABLE_METADATA: [&str; 5] =
    ["f:annotations", "f:finalizers", "f:generateName", "f:labels", "f:ownerReferences"];

pub struct Node<'a> {
    /// `None` for an object or list whose members are nodes of their own.
    pub leaf: Option<&'a Value>,
    /// Whether applying the object claims this node, and not only what is below it.
    pub is_claimed: bool,
}

/// Every field of the object that the manager could own.
pub fn nodes<'a>(manager: &Manager, object: &'a Value) -> BTreeMap<Path, Node<'a>> {
    let mut nodes = BTreeMap::new();
    collect(Shape::of(manager.kind), object, &mut Path::new(), true, &mut nodes);
    let has_status = manager.kind.info().has_status;
    nodes.retain(|path, _| match path.first().map(String::as_str) {
        None | Some("f:apiVersion" | "f:kind") => false,
        Some("f:status") if has_status => manager.writes_status(),
        _ if manager.writes_status() => false,
        Some("f:metadata") => path.get(1).is_some_and(|name| OWNABLE_METADATA.contains(&name.as_str())),
        Some(_) => true,
    });
    nodes
}

fn collect<'a>(
    shape: Shape,
    value: &'a Value,
    path: &mut Path,
    is_declared: bool,
    nodes: &mut BTreeMap<Path, Node<'a>>,
) {
    let mut visit = |step: String, shape: Shape, child: &'a Value, is_declared: bool| {
        path.push(step);
        collect(shape, child, path, is_declared, nodes);
        path.pop();
    };
    let node = match value {
        Value::Object(fields) if shape.is_granular() => {
            for (name, child) in fields.iter().filter(|(name, _)| shape.field(name).is_known()) {
                visit(format!("f:{name}"), shape.field(name), child, shape.declares(name));
            }
            Node { leaf: None, is_claimed: fields.is_empty() || !is_declared }
        }
        Value::Array(items) if shape.is_associative() => {
            items.iter().for_each(|item| visit(shape.identify(item), shape.item(), item, false));
            Node { leaf: None, is_claimed: false }
        }
        _ => Node { leaf: Some(value), is_claimed: true },
    };
    nodes.insert(path.clone(), node);
}

pub struct Difference {
    /// Added or given another value.
    pub changed: FieldSet,
    pub removed: FieldSet,
}

impl Difference {
    pub fn between(manager: &Manager, before: &Value, after: &Value) -> Self {
        let (mut before, mut changed) = (nodes(manager, before), FieldSet::new());
        for (path, node) in nodes(manager, after) {
            if before.remove(&path).is_none_or(|old| old.leaf != node.leaf) {
                changed.insert(path);
            }
        }
        Self { changed, removed: before.into_keys().collect() }
    }
}

/// Whether the set has this field or one below it.
pub fn reaches(set: &FieldSet, path: &Path) -> bool {
    set.range::<Path, _>(path..).next().is_some_and(|first| first.starts_with(path))
}

pub fn to_fields_v1(set: &FieldSet) -> Value {
    let mut root = json!({});
    for path in set {
        let node = path.iter().fold(&mut root, |node, step| &mut node[step]);
        let has_members_below = set.range::<Path, _>(path..).nth(1).is_some_and(|next| next.starts_with(path));
        *node = if has_members_below { json!({".": {}}) } else { json!({}) };
    }
    root
}

/// `None` if it is malformed.
pub fn from_fields_v1(tree: &Value) -> Option<FieldSet> {
    /// Every path repeats the steps above it, so long or deep ones would multiply the cost of a request.
    const MAX_PATH_BYTES: usize = 512;
    const MAX_PATH_STEPS: usize = 12;

    fn add(tree: &Value, path: &mut Path, set: &mut FieldSet) -> Option<()> {
        let children = tree.as_object()?;
        if path.len() > MAX_PATH_STEPS || path.iter().map(String::len).sum::<usize>() > MAX_PATH_BYTES {
            return None;
        }
        if !path.is_empty() && (children.is_empty() || children.contains_key(".")) {
            set.insert(path.clone());
        }
        for (step, child) in children.iter().filter(|(step, _)| *step != ".") {
            path.push(Some(step.clone()).filter(|step| matches!(step.get(..2), Some("f:" | "k:" | "v:")))?);
            add(child, path, set)?;
            path.pop();
        }
        Some(())
    }
    let mut set = FieldSet::new();
    add(tree, &mut Path::new(), &mut set).map(|()| set)
}

/// As Kubernetes writes it in a conflict: `.spec.online`, `.status.conditions[type="Ready"]`.
pub fn describe(path: &Path) -> String {
    let describe_step = |step: &String| match step.split_at_checked(2).unwrap_or_default() {
        ("f:", name) => format!(".{name}"),
        ("k:", keys) => {
            let keys: BTreeMap<String, Value> = serde_json::from_str(keys).unwrap_or_default();
            format!("[{}]", keys.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
        }
        (_, value) => format!("[={value}]"),
    };
    path.iter().map(describe_step).collect()
}
