//! Server-side apply: merge a manager's wishes in, and take out what it no longer wishes.

use std::collections::{BTreeSet, HashMap};

use http::StatusCode;
use serde_json::{Value, json};

use super::fields::{Difference, FieldSet, Path, describe, nodes, reaches};
use super::managers::{Ledger, Operation};
use super::{Manager, Shape, note_update};
use crate::api::error::{ApiError, ApiResult};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const MAX_LAST_APPLIED_BYTES: usize = 128 << 10;
const MAX_LISTED_CONFLICTS: usize = 100;

/// The object that results, with its `managedFields`. For a new object `live` is null.
pub fn apply(manager: &Manager, live: &Value, config: &Value, force: bool) -> ApiResult<Value> {
    let shape = Shape::of(manager.kind);
    let mut ledger = Ledger::of(live);
    if ledger.is_empty() && !live.is_null() {
        let earlier = Manager { name: "before-first-apply".to_owned(), ..manager.clone() };
        note_update(&mut ledger, &earlier, &Value::Null, live);
    }
    let claimed_before = ledger.fields_of(manager, Operation::Apply);
    let claimed: FieldSet = nodes(manager, config).into_iter().filter(|(_, it)| it.is_claimed).map(|it| it.0).collect();
    let others = ledger.0.iter().filter(|entry| !entry.is(manager, Operation::Apply));
    let still_owned = others.flat_map(|entry| &entry.fields).chain(&claimed).cloned().collect();

    let mut next = live.clone();
    merge(shape, &mut next, config);
    Withdrawal { claimed_before: &claimed_before, still_owned }.prune(shape, &mut next, &mut Path::new());

    let difference = Difference::between(manager, live, &next);
    if !force {
        refuse_conflicts(manager, &ledger, live, &difference)?;
    }
    // An apply that changes nothing must not even change a time.
    if claimed != claimed_before || !difference.changed.is_empty() || !difference.removed.is_empty() {
        ledger.release(&difference);
        ledger.assign(manager, Operation::Apply, claimed);
    }
    ledger.write_to(&mut next);
    refresh_last_applied(manager, &mut next, config);
    Ok(next)
}

fn merge(shape: Shape, target: &mut Value, config: &Value) {
    match (target, config) {
        (Value::Object(fields), Value::Object(wanted)) if shape.is_granular() => {
            for (name, value) in wanted {
                merge(shape.field(name), fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(wanted)) if shape.is_associative() => {
            *items = merged_items(shape, std::mem::take(items), wanted);
        }
        // A null says nothing about members, such as the finalizers of others.
        (Value::Object(_), Value::Null) if shape.is_granular() => {}
        (Value::Array(_), Value::Null) if shape.is_associative() => {}
        (target, _) => *target = config.clone(),
    }
}

/// The wanted items come in their own order, and the others stay behind those that did not have to move.
fn merged_items(shape: Shape, live: Vec<Value>, wanted: &[Value]) -> Vec<Value> {
    let places: HashMap<_, _> = wanted.iter().enumerate().map(|(place, item)| (shape.identify(item), place)).collect();
    let mut ranked: Vec<_> = wanted.iter().enumerate().map(|(place, item)| ((place, 1), item.clone())).collect();
    let shared: BTreeSet<_> = live.iter().filter_map(|item| places.get(&shape.identify(item)).copied()).collect();
    let mut next_place = 0;
    for mut item in live {
        match places.get(&shape.identify(&item)) {
            Some(&place) => {
                merge(shape.item(), &mut item, &wanted[place]);
                ranked[place].1 = item;
                if shared.range(next_place..).next() == Some(&place) {
                    next_place = place + 1;
                }
            }
            None => ranked.push(((next_place, 0), item)),
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, item)| item).collect()
}

struct Withdrawal<'a> {
    claimed_before: &'a FieldSet,
    still_owned: FieldSet,
}

impl Withdrawal<'_> {
    fn prune(&self, shape: Shape, value: &mut Value, path: &mut Path) {
        let mut keeps = |step: String, shape: Shape, child: &mut Value| {
            let is_item = !step.starts_with("f:");
            path.push(step);
            let was_claimed = reaches(self.claimed_before, path);
            // Labels, finalizers and the like also hold entries of the daemon's, which no manager owns.
            let is_shared = path.len() <= 2 && path[0] == "f:metadata" && !child.is_string();
            // Owning one field of a list's item does not keep the item.
            let is_owned = if is_item { self.still_owned.contains(path) } else { reaches(&self.still_owned, path) };
            let is_kept = !was_claimed || is_shared || is_owned;
            if was_claimed && is_kept {
                self.prune(shape, child, path);
            }
            path.pop();
            is_kept
        };
        match value {
            Value::Object(fields) if shape.is_granular() => {
                fields.retain(|name, child| keeps(format!("f:{name}"), shape.field(name), child));
            }
            Value::Array(items) if shape.is_associative() => {
                items.retain_mut(|item| keeps(shape.identify(item), shape.item(), item));
            }
            _ => {}
        }
    }
}

fn refuse_conflicts(manager: &Manager, ledger: &Ledger, live: &Value, difference: &Difference) -> ApiResult<()> {
    // An entry may still name a field that the daemon has since removed, such as a reboot annotation.
    let present = nodes(manager, live);
    let is_write_only = |path: &Path| path[0] == "f:stringData";
    let mut contested = difference.changed.clone();
    contested.retain(|path| present.contains_key(path) || is_write_only(path));
    // kubectl may take over what its own client-side apply set, unless someone changed it since.
    let last_applied = last_applied(manager, live).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    for (path, applied) in nodes(manager, &last_applied) {
        if present.get(&path).is_some_and(|node| node.leaf == applied.leaf) {
            contested.remove(&path);
        }
    }

    let others = ledger.0.iter().filter(|entry| !entry.is(manager, Operation::Apply));
    let conflicts = others.flat_map(|entry| {
        let owner = match entry.operation {
            Operation::Apply => format!("conflict with {:?}", entry.manager),
            Operation::Update => format!("conflict with {:?} using {}", entry.manager, entry.api_version),
        };
        entry.fields.iter().filter(|path| contested.contains(*path)).map(move |path| (owner.clone(), describe(path)))
    });
    let conflicts: Vec<_> = conflicts.take(MAX_LISTED_CONFLICTS).collect();
    if conflicts.is_empty() {
        return Ok(());
    }
    let listed: Vec<_> = conflicts.iter().map(|(owner, field)| format!("{owner}: {field}")).collect();
    let plural = if listed.len() == 1 { "" } else { "s" };
    let message = format!("Apply failed with {} conflict{plural}: {}", listed.len(), listed.join("\n"));
    let error = ApiError::new(StatusCode::CONFLICT, "Conflict", message);
    Err(conflicts.iter().fold(error, |error, (owner, field)| error.with_cause("FieldManagerConflict", owner, field)))
}

fn last_applied<'a>(manager: &Manager, object: &'a Value) -> Option<&'a str> {
    object["metadata"]["annotations"][LAST_APPLIED].as_str().filter(|_| manager.name == "kubectl")
}

/// Keeps a later client-side apply working from the right base.
fn refresh_last_applied(manager: &Manager, object: &mut Value, config: &Value) {
    if last_applied(manager, object).is_none() {
        return;
    }
    let mut config = config.clone();
    if let Some(annotations) = config.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(LAST_APPLIED);
    }
    let text = Some(format!("{config}\n")).filter(|text| text.len() <= MAX_LAST_APPLIED_BYTES);
    json_patch::merge(object, &json!({"metadata": {"annotations": {LAST_APPLIED: text}}}));
}
