use jiff::SignedDuration;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::resources::kind::Kind::{BareMetalHost, Event, HostProgress, Namespace, Secret};
use crate::store::Key;

const LIFETIME: Duration = Duration::from_hours(1);

struct Lab {
    store: EmbeddedStore,
    collector: Collector,
    _folder: TempDir,
}

impl Lab {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = EmbeddedStore::open(&folder.path().join("store"), &folder.path().join("key")).unwrap();
        Self { collector: Collector::new(store.clone(), NamespaceGate::default(), LIFETIME), store, _folder: folder }
    }

    async fn add(&self, kind: Kind, name: &str, mut metadata: Value) -> Arc<Object> {
        json_patch::merge(&mut metadata, &json!({"name": name, "namespace": "lab"}));
        self.store.create(kind, json!({"metadata": metadata})).await.unwrap()
    }

    async fn edit(&self, object: &Object, metadata: Value) {
        let current = self.now(object).unwrap();
        let mut next = current.to_value().unwrap();
        json_patch::merge(&mut next["metadata"], &metadata);
        self.store.update(&current, next).await.unwrap();
    }

    async fn delete(&mut self, object: &Object) {
        self.store.delete(&self.now(object).unwrap()).await.unwrap();
        self.settle().await;
    }

    async fn settle(&mut self) {
        let mut revisions = self.store.revisions();
        for _ in 0..20 {
            revisions.mark_unchanged();
            self.collector.pass(Timestamp::now()).await;
            if !revisions.has_changed().unwrap() {
                return;
            }
        }
        panic!("the collector keeps writing");
    }

    fn now(&self, object: &Object) -> Option<Arc<Object>> {
        self.store.object(&object.key())
    }

    fn is_untouched(&self, object: &Object) -> bool {
        self.now(object).is_some_and(|now| now.json() == object.json())
    }
}

fn owned_by(owners: &[&Object]) -> Value {
    let reference = |owner: &&Object| {
        json!({
            "apiVersion": owner.kind.api_version(), "kind": owner.kind.name(),
            "name": owner.metadata.name, "uid": owner.metadata.uid, "blockOwnerDeletion": true,
        })
    };
    json!({"ownerReferences": owners.iter().map(reference).collect::<Value>()})
}

#[tokio::test]
async fn a_dependent_goes_with_its_last_owner() {
    let mut lab = Lab::new();
    let (first, second) = (lab.add(BareMetalHost, "a", json!({})).await, lab.add(BareMetalHost, "b", json!({})).await);
    let secret = lab.add(Secret, "shared", owned_by(&[&first, &second])).await;
    lab.delete(&first).await;
    assert_eq!(lab.now(&secret).unwrap().metadata.owner_references.len(), 1);
    lab.delete(&second).await;
    assert!(lab.now(&secret).is_none());
}

#[tokio::test]
async fn an_owner_of_a_kind_that_is_not_served_is_never_absent() {
    let mut lab = Lab::new();
    let machine = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": "m", "uid": "1"});
    let host = lab.add(BareMetalHost, "a", json!({"ownerReferences": [machine]})).await;
    lab.settle().await;
    assert!(lab.is_untouched(&host));
}

#[tokio::test]
async fn a_new_object_with_the_owners_name_is_not_the_owner() {
    let mut lab = Lab::new();
    let old = lab.add(BareMetalHost, "a", json!({})).await;
    let secret = lab.add(Secret, "s", owned_by(&[&old])).await;
    lab.store.delete(&old).await.unwrap();
    lab.add(BareMetalHost, "a", json!({})).await;
    lab.settle().await;
    assert!(lab.now(&secret).is_none());
}

#[tokio::test]
async fn orphans_stay_and_forget_their_owner() {
    let mut lab = Lab::new();
    let owner = lab.add(Secret, "owner", json!({"finalizers": ["orphan"]})).await;
    let host = lab.add(BareMetalHost, "a", owned_by(&[&owner])).await;
    lab.delete(&owner).await;
    let host = &lab.now(&host).unwrap().metadata;
    assert!(lab.now(&owner).is_none() && host.owner_references.is_empty() && !host.is_deleting());
}

#[tokio::test]
async fn an_orphaning_owner_waits_for_the_index_to_know_its_dependents() {
    let lab = Lab::new();
    let indexed = *lab.store.revisions().borrow();
    let owner = lab.add(Secret, "owner", json!({"finalizers": ["orphan"]})).await;
    lab.add(BareMetalHost, "a", owned_by(&[&owner])).await;
    lab.store.delete(&owner).await.unwrap();
    lab.collector.owners.attend(&lab.store, &owner.key(), indexed).await.unwrap();
    assert!(lab.now(&owner).is_some());
}

#[tokio::test]
async fn a_foreground_deletion_waits_for_the_whole_chain() {
    let mut lab = Lab::new();
    let top = lab.add(Secret, "top", json!({"finalizers": ["foregroundDeletion"]})).await;
    let middle = lab.add(Secret, "middle", owned_by(&[&top])).await;
    let bottom = lab.add(Secret, "bottom", owned_by(&[&middle])).await;
    lab.edit(&bottom, json!({"finalizers": ["a/b"]})).await;
    lab.delete(&top).await;
    assert!([&top, &middle, &bottom].iter().all(|object| lab.now(object).unwrap().metadata.is_deleting()));
    lab.edit(&bottom, json!({"finalizers": null})).await;
    lab.settle().await;
    assert!(lab.store.snapshot(Secret, None).0.is_empty());
}

#[tokio::test]
async fn a_ring_of_owners_does_not_wait_forever() {
    let mut lab = Lab::new();
    let first = lab.add(Secret, "a", json!({"finalizers": ["foregroundDeletion"]})).await;
    let second = lab.add(Secret, "b", owned_by(&[&first])).await;
    lab.edit(&first, owned_by(&[&second])).await;
    lab.delete(&first).await;
    assert!(lab.store.snapshot(Secret, None).0.is_empty());
}

#[tokio::test]
async fn progress_lasts_exactly_as_long_as_its_host_under_every_policy() {
    for policy in ["foregroundDeletion", "orphan"] {
        let mut lab = Lab::new();
        let host = lab.add(BareMetalHost, "a", json!({"finalizers": ["deprovisioning", policy]})).await;
        let progress = lab.add(HostProgress, "a", owned_by(&[&host])).await;
        lab.delete(&host).await;
        assert!(lab.is_untouched(&progress));
        assert_eq!(lab.now(&host).unwrap().metadata.finalizers, ["deprovisioning"]);
        lab.edit(&host, json!({"finalizers": null})).await;
        lab.settle().await;
        assert!(lab.now(&progress).is_none());
    }
}

#[tokio::test]
async fn a_deleted_namespace_keeps_its_secrets_until_its_hosts_are_gone() {
    let mut lab = Lab::new();
    let mut namespace = json!({"metadata": {"name": "lab"}});
    activate_namespace(&mut namespace);
    let namespace = lab.store.create(Namespace, namespace).await.unwrap();
    let host = lab.add(BareMetalHost, "a", json!({"finalizers": ["baremetalhost.metal3.io"]})).await;
    let secret = lab.add(Secret, "s", json!({})).await;
    lab.delete(&namespace).await;
    assert!(lab.now(&host).unwrap().metadata.is_deleting() && lab.is_untouched(&secret));
    let conditions = &lab.now(&namespace).unwrap().to_value().unwrap()["status"]["conditions"];
    assert_eq!(conditions[0]["message"], "Waiting for baremetalhosts.metal3.io (a)");
    assert_eq!(conditions[1]["message"], "Held by baremetalhost.metal3.io (a)");

    let late = lab.add(Event, "deprovisioned", json!({})).await;
    lab.edit(&host, json!({"finalizers": null})).await;
    lab.settle().await;
    assert!([&namespace, &secret, &late].iter().all(|object| lab.now(object).is_none()));
}

#[tokio::test]
async fn an_event_expires_a_lifetime_after_its_last_write() {
    let mut lab = Lab::new();
    let (quiet, repeated) = (lab.add(Event, "a", json!({})).await, lab.add(Event, "b", json!({})).await);
    let after = |minutes| Timestamp::now() + SignedDuration::from_mins(minutes);
    lab.collector.pass(after(0)).await;
    lab.edit(&repeated, json!({"labels": {"again": ""}})).await;
    lab.collector.pass(after(59)).await;
    assert!(lab.now(&quiet).is_some());
    lab.collector.pass(after(61)).await;
    assert!(lab.now(&quiet).is_none() && lab.now(&repeated).is_some());
}

#[test]
fn the_oldest_of_too_many_events_go_first() {
    let (mut queue, now) = (EventQueue::new(LIFETIME), Timestamp::now());
    for version in 0..events::MAX_EVENTS + 2 {
        let event = json!({"metadata": {"name": version.to_string(), "resourceVersion": version.to_string()}});
        queue.note(None, Some(&Arc::new(Object::from_value(Event, &event).unwrap())), now);
    }
    let expired: Vec<_> = queue.take_expired(now).iter().map(|event| event.key()).collect();
    assert_eq!(expired, [Key::new(Event, "", "0"), Key::new(Event, "", "1")]);
}
