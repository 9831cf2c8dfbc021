//! Empties a deleted namespace, hosts first, and then lets it go.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::RwLock;

use super::delete_all;
use crate::api::error::resource_name;
use crate::resources::core::{Namespace, NamespaceStatus};
use crate::resources::kind::Kind;
use crate::resources::meta::{Condition, Truth};
use crate::store::embedded::EmbeddedStore;
use crate::store::{Object, Part, Store, StoreError};

/// What deprovisioning needs, or reports through. These go only when the last host has.
const KEPT_FOR_HOSTS: [Kind; 3] = [Kind::Secret, Kind::HostProgress, Kind::Event];
const MAX_NAMED: usize = 5;

/// Held for reading while an object is created, and for writing while a namespace is found empty and removed.
pub type NamespaceGate = Arc<RwLock<()>>;

/// Gives a new Namespace the finalizer that holds it until it is empty.
pub fn activate_namespace(namespace: &mut Value) {
    namespace["spec"] = json!({"finalizers": ["kubernetes"]});
    namespace["status"] = json!({"phase": "Active"});
}

pub(super) async fn attend(embedded: &EmbeddedStore, gate: &NamespaceGate, name: &str) -> Result<(), StoreError> {
    let store: &(dyn Store + 'static) = embedded;
    let namespace = store.read::<Namespace>("", name).await?;
    let Some(namespace) = namespace.filter(|namespace| namespace.metadata.is_deleting()) else { return Ok(()) };
    let mut next = namespace.to_edit();

    let no_creations = gate.write().await;
    let mut contents = contents_of(embedded, name);
    if contents.is_empty() {
        next.spec.get_or_insert_default().finalizers.clear();
        return store.save(&namespace, &next, Part::Main).await.map(drop);
    }
    drop(no_creations);

    if contents.iter().any(|object| object.kind == Kind::BareMetalHost) {
        contents.retain(|object| !KEPT_FOR_HOSTS.contains(&object.kind));
    }
    let to_delete: Vec<_> = contents.iter().filter(|object| !object.metadata.is_deleting()).cloned().collect();
    if !to_delete.is_empty() {
        delete_all(embedded, &to_delete, "its namespace is being deleted").await;
        return Ok(());
    }
    report_wait(next.status.get_or_insert_default(), &contents);
    store.save(&namespace, &next, Part::Status).await.map(drop)
}

fn contents_of(store: &EmbeddedStore, namespace: &str) -> Vec<Arc<Object>> {
    let kinds = Kind::ALL.iter().filter(|kind| kind.info().namespaced);
    kinds.flat_map(|kind| store.snapshot(*kind, Some(namespace)).0).collect()
}

fn report_wait(status: &mut NamespaceStatus, remaining: &[Arc<Object>]) {
    let by_kind = summary(remaining.iter().map(|object| (resource_name(object.kind), object)));
    let finalizers =
        remaining.iter().flat_map(|object| object.metadata.finalizers.iter().map(move |it| (it.clone(), object)));
    let waits = [
        ("NamespaceContentRemaining", "SomeResourcesRemain", format!("Waiting for {by_kind}")),
        ("NamespaceFinalizersRemaining", "SomeFinalizersRemain", format!("Held by {}", summary(finalizers))),
    ];
    let since = status.conditions.first().map_or_else(|| Timestamp::now().into(), |first| first.last_transition_time);
    let conditions = waits.map(|(name, reason, message)| Condition {
        r#type: name.to_owned(),
        status: Truth::True,
        reason: reason.to_owned(),
        message,
        last_transition_time: since,
        observed_generation: None,
    });
    status.conditions = conditions.into();
}

/// Such as `baremetalhosts.metal3.io (a, b and 3 more); secrets (2)`.
fn summary<'a>(members: impl Iterator<Item = (String, &'a Arc<Object>)>) -> String {
    let mut groups: BTreeMap<String, Vec<&Object>> = BTreeMap::new();
    members.for_each(|(group, object)| groups.entry(group).or_default().push(object));
    let describe = |(group, objects): (String, Vec<&Object>)| {
        // Viewers read this, and may not know even the names of Secrets.
        let nameable = objects.iter().filter(|object| object.kind != Kind::Secret);
        let names: Vec<_> = nameable.take(MAX_NAMED).map(|object| object.metadata.name.as_str()).collect();
        match (names.join(", "), objects.len() - names.len()) {
            (names, 0) => format!("{group} ({names})"),
            (names, count) if names.is_empty() => format!("{group} ({count})"),
            (names, more) => format!("{group} ({names} and {more} more)"),
        }
    };
    groups.into_iter().take(MAX_NAMED * 2).map(describe).collect::<Vec<_>>().join("; ")
}
