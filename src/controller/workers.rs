//! At most one task per object, started by the first change to it and woken by later ones.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::store::Key;

#[derive(Clone, Default)]
pub(super) struct Workers(Arc<Mutex<HashMap<Key, watch::Sender<()>>>>);

/// A task's end of the wake-up call.
pub(super) struct Bell {
    workers: Workers,
    key: Key,
    rung: watch::Receiver<()>,
}

impl Workers {
    /// Wakes the object's task, or returns the bell for a new one.
    pub fn ring(&self, key: &Key) -> Option<Bell> {
        let mut running = self.0.lock();
        // Sending fails if the task has panicked.
        if running.get(key).is_some_and(|bell| bell.send(()).is_ok()) {
            return None;
        }
        let (bell, rung) = watch::channel(());
        running.insert(key.clone(), bell);
        Some(Bell { workers: self.clone(), key: key.clone(), rung })
    }
}

impl Bell {
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Call before reading the objects, so that no change falls between the two.
    pub fn silence(&mut self) {
        self.rung.mark_unchanged();
    }

    pub async fn rung(&mut self) {
        if self.rung.changed().await.is_err() {
            std::future::pending().await
        }
    }

    /// Lets the task end, unless something has changed since it last looked.
    pub fn retire(&self) -> bool {
        let mut running = self.workers.0.lock();
        let is_quiet = !self.rung.has_changed().unwrap_or(false);
        if is_quiet {
            running.remove(&self.key);
        }
        is_quiet
    }
}
