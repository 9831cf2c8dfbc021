//! Garbage collection by owner references, with Kubernetes' three policies.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use crate::api::PERMANENT_NAMESPACES;
use crate::resources::kind::Kind;
use crate::resources::meta::{ObjectMeta, OwnerReference};
use crate::resources::validation::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use crate::store::embedded::EmbeddedStore;
use crate::store::{Key, Object, Store, StoreError};

#[derive(Default)]
pub struct Owners {
    /// By the owner's UID.
    dependents: HashMap<String, HashSet<Key>>,
    due: BTreeSet<Key>,
    /// Deleted owners that wait for their dependents, by UID.
    waiting: HashMap<String, Key>,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Present,
    Gone,
    /// Deleted, and its dependents are to go first.
    Foreground,
    /// Deleted, and its dependents are to stay.
    Orphaning,
}

impl Owners {
    pub fn note(&mut self, before: Option<&Object>, after: Option<&Object>) {
        let Some(object) = after.or(before) else { return };
        let (uid, old, new) = (&object.metadata.uid, references(before), references(after));
        if old != new {
            self.index(object.key(), old, new);
        }
        if after.is_some() && !new.is_empty() {
            self.due.insert(object.key());
        }
        self.due.extend(old.iter().filter_map(|owner| self.waiting.get(&owner.uid)).cloned());

        let standing = after.map_or(Standing::Gone, |object| standing_of(&object.metadata));
        if matches!(standing, Standing::Foreground | Standing::Orphaning) {
            self.waiting.insert(uid.clone(), object.key());
            self.due.insert(object.key());
        } else {
            self.waiting.remove(uid);
        }
        if standing != Standing::Present {
            self.due.extend(self.dependents.get(uid).into_iter().flatten().cloned());
        }
    }

    fn index(&mut self, dependent: Key, old: &[OwnerReference], new: &[OwnerReference]) {
        let [old, new] = [old, new].map(|owners| owners.iter().map(|owner| &owner.uid).collect::<HashSet<_>>());
        for uid in old.difference(&new) {
            if self.dependents.get_mut(*uid).is_some_and(|keys| keys.remove(&dependent) && keys.is_empty()) {
                self.dependents.remove(*uid);
            }
        }
        for uid in new.difference(&old) {
            self.dependents.entry((*uid).clone()).or_default().insert(dependent.clone());
        }
    }

    pub fn take_due(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.due)
    }

    /// The index must know every change up to `indexed`.
    pub async fn attend(&self, store: &EmbeddedStore, key: &Key, indexed: u64) -> Result<(), StoreError> {
        let Some(object) = store.object(key) else { return Ok(()) };
        let metadata = &object.metadata;
        let standings: Vec<_> = metadata.owner_references.iter().map(|it| owner_standing(store, &object, it)).collect();
        let is_unwanted = !standings.is_empty()
            && standings.iter().all(|standing| matches!(standing, Standing::Gone | Standing::Foreground));
        let is_permanent = key.kind == Kind::Namespace && PERMANENT_NAMESPACES.contains(&key.name.as_str());

        if is_unwanted && !is_permanent {
            if !metadata.is_deleting() {
                return self.delete(store, &object, standings.contains(&Standing::Foreground)).await;
            }
        } else if standings.iter().any(|standing| *standing != Standing::Present) {
            let kept = metadata.owner_references.iter().zip(standings).filter(|(_, it)| *it == Standing::Present);
            return set_list(store, &object, "ownerReferences", kept.map(|(owner, _)| owner).collect()).await.map(drop);
        }

        let finalizer = match standing_of(metadata) {
            Standing::Foreground => FOREGROUND_FINALIZER,
            Standing::Orphaning => ORPHAN_FINALIZER,
            _ => return Ok(()),
        };
        // An owner that is newer than the index may have dependents that it lacks. It comes up again next time.
        let is_indexed = metadata.resource_version.parse().is_ok_and(|version: u64| version <= indexed);
        if !is_indexed
            || self.dependents_of(store, &object).any(|dependent| self.holds_back(store, &dependent, &object))
        {
            return Ok(());
        }
        let kept = metadata.finalizers.iter().filter(|name| *name != finalizer).collect();
        set_list(store, &object, "finalizers", kept).await.map(drop)
    }

    /// A foreground deletion carries on down the chain.
    async fn delete(&self, store: &EmbeddedStore, object: &Arc<Object>, foreground: bool) -> Result<(), StoreError> {
        let (mut current, metadata) = (object.clone(), &object.metadata);
        let has_policy = metadata.has_finalizer(FOREGROUND_FINALIZER) || metadata.has_finalizer(ORPHAN_FINALIZER);
        if foreground && !has_policy && self.dependents.contains_key(&metadata.uid) {
            let finalizers = metadata.finalizers.iter().map(String::as_str).chain([FOREGROUND_FINALIZER]).collect();
            current = set_list(store, object, "finalizers", finalizers).await?;
        }
        super::delete(store, &current, "its owners are gone").await
    }

    fn dependents_of(&self, store: &EmbeddedStore, owner: &Object) -> impl Iterator<Item = Arc<Object>> {
        self.dependents.get(&owner.metadata.uid).into_iter().flatten().filter_map(|key| store.object(key))
    }

    /// Whether the dependent has yet to be orphaned or deleted, or blocks its owner until it is gone.
    fn holds_back(&self, store: &EmbeddedStore, dependent: &Object, owner: &Object) -> bool {
        let references = &dependent.metadata.owner_references;
        references.iter().filter(|reference| reference.uid == owner.metadata.uid).any(|reference| match owner_standing(
            store, dependent, reference,
        ) {
            Standing::Orphaning => true,
            Standing::Foreground if !dependent.metadata.is_deleting() => true,
            Standing::Foreground => {
                reference.block_owner_deletion == Some(true) && !self.waits_for(store, dependent, owner)
            }
            Standing::Present | Standing::Gone => false,
        })
    }

    /// Finds a ring of owners, which would otherwise wait for each other forever.
    fn waits_for(&self, store: &EmbeddedStore, start: &Object, target: &Object) -> bool {
        let mut seen = HashSet::new();
        let mut open: Vec<_> = store.object(&start.key()).into_iter().collect();
        while let Some(object) = open.pop() {
            if object.metadata.uid == target.metadata.uid {
                return true;
            }
            if standing_of(&object.metadata) == Standing::Foreground && seen.insert(object.key()) {
                open.extend(self.dependents_of(store, &object));
            }
        }
        false
    }
}

fn references(object: Option<&Object>) -> &[OwnerReference] {
    object.map_or(&[], |object| &object.metadata.owner_references)
}

fn standing_of(owner: &ObjectMeta) -> Standing {
    match owner.is_deleting() {
        true if owner.has_finalizer(ORPHAN_FINALIZER) => Standing::Orphaning,
        true if owner.has_finalizer(FOREGROUND_FINALIZER) => Standing::Foreground,
        _ => Standing::Present,
    }
}

/// An owner that cannot be looked up here may well exist elsewhere, so it counts as present.
fn owner_standing(store: &EmbeddedStore, dependent: &Object, reference: &OwnerReference) -> Standing {
    let Some(kind) = Kind::from_type(&reference.api_version, &reference.kind) else { return Standing::Present };
    let namespace = match (kind.info().namespaced, dependent.metadata.namespace.as_str()) {
        (true, "") => return Standing::Present,
        (true, namespace) => namespace,
        (false, _) => "",
    };
    match store.object(&Key::new(kind, namespace, &reference.name)).filter(|it| it.metadata.uid == reference.uid) {
        None => Standing::Gone,
        // A host needs its progress until it is gone itself, and nothing can use it afterwards.
        Some(_) if dependent.kind == Kind::HostProgress => Standing::Present,
        Some(owner) => standing_of(&owner.metadata),
    }
}

async fn set_list<T: serde::Serialize>(
    store: &EmbeddedStore,
    object: &Object,
    field: &str,
    items: Vec<T>,
) -> Result<Arc<Object>, StoreError> {
    let mut next = object.to_value()?;
    json_patch::merge(&mut next, &json!({"metadata": {field: Some(items).filter(|items| !items.is_empty())}}));
    store.update(object, next).await
}
