//! Deletes what has lost its reason to exist: dependents without owners, the contents of deleted namespaces, and
//! old Events.
//!
//! It follows the store's history, so its work grows with the changes and not with the objects. Every deletion is
//! decided on a fresh reading and is conditional on that version.

mod events;
mod namespaces;
mod owners;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use self::events::EventQueue;
pub use self::namespaces::{NamespaceGate, activate_namespace};
use self::owners::Owners;
use crate::resources::kind::Kind;
use crate::store::embedded::EmbeddedStore;
use crate::store::{Object, Store, StoreError};

/// Lets a burst of changes be handled in one pass.
const PAUSE: Duration = Duration::from_millis(100);
const EXPIRY_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Writes in flight together share one commit.
const CONCURRENT_WRITES: usize = 128;

pub struct Collector {
    store: EmbeddedStore,
    gate: NamespaceGate,
    /// Every change up to this revision has been noted.
    read_up_to: Option<u64>,
    owners: Owners,
    events: EventQueue,
    /// Those in which something changed since the last pass.
    touched_namespaces: BTreeSet<String>,
}

impl Collector {
    pub fn new(store: EmbeddedStore, gate: NamespaceGate, event_lifetime: Duration) -> Self {
        let (read_up_to, owners, touched_namespaces) = Default::default();
        Self { store, gate, read_up_to, owners, events: EventQueue::new(event_lifetime), touched_namespaces }
    }

    pub async fn run(mut self) {
        let mut revisions = self.store.revisions();
        loop {
            revisions.mark_unchanged();
            self.pass(Timestamp::now()).await;
            if let Ok(Err(_store_stopped)) = timeout(EXPIRY_CHECK_INTERVAL, revisions.changed()).await {
                return std::future::pending().await;
            }
            sleep(PAUSE).await;
        }
    }

    /// A write that loses a race is not repeated here: the change that beat it brings the object up again.
    async fn pass(&mut self, now: Timestamp) {
        let revision = *self.store.revisions().borrow();
        if !self.catch_up(revision, now) {
            self.start_over(now);
        }
        self.read_up_to = Some(revision);
        let due = self.owners.take_due();
        run_all(due.iter().map(|key| self.owners.attend(&self.store, key, revision))).await;
        for name in std::mem::take(&mut self.touched_namespaces) {
            run_all([namespaces::attend(&self.store, &self.gate, &name)]).await;
        }
        delete_all(&self.store, &self.events.take_expired(now), "it has expired").await;
    }

    /// False if some history was missed.
    fn catch_up(&mut self, revision: u64, now: Timestamp) -> bool {
        for kind in Kind::ALL.iter().copied() {
            let changes = self.read_up_to.map(|from| self.store.changes_after(kind, from));
            let Some(Ok((changes, _))) = changes else { return false };
            for change in changes.into_iter().take_while(|change| change.revision <= revision) {
                let after = Some(&change.object).filter(|_| !change.removed);
                self.owners.note(change.before.as_deref(), after.map(Arc::as_ref));
                self.events.note(change.before.as_deref(), after, now);
                self.touch_namespace_of(&change.object);
            }
        }
        true
    }

    /// The snapshots may be a little ahead, so some changes are noted twice, which does no harm.
    fn start_over(&mut self, now: Timestamp) {
        self.owners = Owners::default();
        self.events.clear();
        for kind in Kind::ALL.iter().copied() {
            for object in &self.store.snapshot(kind, None).0 {
                self.owners.note(None, Some(object));
                self.events.note_existing(object, now);
                self.touch_namespace_of(object);
            }
        }
    }

    fn touch_namespace_of(&mut self, object: &Object) {
        let name = if object.kind == Kind::Namespace { &object.metadata.name } else { &object.metadata.namespace };
        if !self.touched_namespaces.contains(name) {
            self.touched_namespaces.insert(name.clone());
        }
    }
}

async fn delete_all(store: &EmbeddedStore, objects: &[Arc<Object>], why: &str) {
    run_all(objects.iter().filter(|object| !object.metadata.is_deleting()).map(|it| delete(store, it, why))).await;
}

async fn delete(store: &EmbeddedStore, object: &Arc<Object>, why: &str) -> Result<(), StoreError> {
    store.delete(object).await?;
    let object = object.key().to_string();
    tracing::info!(target: "metald::audit", author = "collector", verb = %"delete", object, "{why}");
    Ok(())
}

fn run_all<F>(writes: impl IntoIterator<Item = F>) -> impl Future<Output = ()>
where
    F: Future<Output = Result<(), StoreError>>,
{
    let writes: Vec<_> = writes.into_iter().collect();
    stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).for_each(|result| {
        if let Some(error) = result.err().filter(|error| !error.is_race()) {
            tracing::warn!(%error, "cannot collect garbage");
        }
        std::future::ready(())
    })
}
