//! Follows a kind for the daemon's own use, listing again whenever it falls behind the history.

use futures_util::stream::{self, BoxStream, StreamExt};

use super::{Change, EmbeddedStore};
use crate::resources::kind::Kind;
use crate::store::Notice;
use crate::store::told::Told;

struct Follower {
    store: EmbeddedStore,
    kind: Kind,
    revision: u64,
    told: Told,
}

pub(super) fn follow(store: EmbeddedStore, kind: Kind) -> BoxStream<'static, Notice> {
    let mut follower = Follower { store, kind, revision: 0, told: Told::default() };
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
        let notice = |change: Change| {
            if change.removed { Notice::Deleted(change.object) } else { Notice::Applied(change.object) }
        };
        changes.into_iter().map(|change| self.told.tell(notice(change))).collect()
    }

    fn list_again(&mut self) -> Vec<Notice> {
        let (objects, revision) = self.store.snapshot(self.kind, None);
        self.revision = revision;
        self.told.tell_all(objects)
    }
}
