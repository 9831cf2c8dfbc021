//! Follows a kind for the daemon's own use, listing again whenever it falls behind the history.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};

use super::EmbeddedStore;
use crate::resources::kind::Kind;
use crate::store::{Key, Notice, Object};

struct Follower {
    store: EmbeddedStore,
    kind: Kind,
    revision: u64,
    /// What the reader has been told, so that deletions can be found after a gap.
    known: HashMap<Key, Arc<Object>>,
}

pub(super) fn follow(store: EmbeddedStore, kind: Kind) -> BoxStream<'static, Notice> {
    let mut follower = Follower { store, kind, revision: 0, known: HashMap::new() };
    let mut first = follower.list_again();
    first.push(Notice::Synced);
    let later = stream::unfold(follower, |mut follower| async move {
        let seen = follower.revision;
        follower.store.revisions().wait_for(|latest| *latest > seen).await.ok()?;
        Some((stream::iter(follower.catch_up()), follower))
    });
    stream::iter(first).chain(later.flatten()).boxed()
}

impl Follower {
    fn catch_up(&mut self) -> Vec<Notice> {
        let Ok((changes, revision)) = self.store.changes_after(self.kind, self.revision) else {
            return self.list_again();
        };
        self.revision = revision;
        let notices = changes.into_iter().map(|change| {
            if change.removed {
                self.known.remove(&change.object.key());
                Notice::Deleted(change.object)
            } else {
                self.known.insert(change.object.key(), change.object.clone());
                Notice::Applied(change.object)
            }
        });
        notices.collect()
    }

    fn list_again(&mut self) -> Vec<Notice> {
        let (objects, revision) = self.store.snapshot(self.kind, None);
        self.revision = revision;
        let latest = objects.iter().map(|object| (object.key(), object.clone())).collect();
        let earlier = std::mem::replace(&mut self.known, latest);
        let is_gone = |(key, old): &(Key, Arc<Object>)| {
            self.known.get(key).is_none_or(|object| object.metadata.uid != old.metadata.uid)
        };
        let deleted = earlier.into_iter().filter(is_gone).map(|(_, old)| Notice::Deleted(old));
        deleted.chain(objects.into_iter().map(Notice::Applied)).collect()
    }
}
