//! Hands the leases over to be stored. Those that are granted while one write is under way share the next.

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Leases;

pub struct Ledger {
    leases: Mutex<Leases>,
    latest: watch::Sender<u64>,
    pub stored: watch::Sender<u64>,
}

impl Ledger {
    pub fn new(leases: Leases) -> Self {
        Self { leases: Mutex::new(leases), latest: watch::Sender::new(0), stored: watch::Sender::new(0) }
    }

    pub fn change<T>(&self, work: impl FnOnce(&mut Leases) -> T) -> T {
        let mut leases = self.leases.lock();
        let result = work(&mut leases);
        self.latest.send_if_modified(|latest| std::mem::replace(latest, leases.version) != leases.version);
        result
    }

    pub async fn unstored(&self) -> (u64, String) {
        let stored = *self.stored.borrow();
        // The sender lives as long as `self`.
        drop(self.latest.subscribe().wait_for(|latest| *latest > stored).await);
        let leases = self.leases.lock();
        (leases.version, leases.to_text(Instant::now()))
    }

    /// Resolves with the version that is stored, once it is at least this one.
    pub async fn stored_up_to(&self, version: u64) -> u64 {
        self.stored.subscribe().wait_for(|stored| *stored >= version).await.map_or(0, |stored| *stored)
    }
}
