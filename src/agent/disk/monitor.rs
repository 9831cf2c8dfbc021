//! What a running job shares with the thread that reports on it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// How far a job has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub stage: String,
    pub bytes_done: u64,
    /// 0 while it is unknown.
    pub bytes_total: u64,
    /// Set before the first change to any disk.
    pub touched: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the job was stopped")]
pub struct Cancelled;

/// One job's progress, and the means to stop it. Clones share both.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    progress: Mutex<Progress>,
    cancelled: CancellationToken,
}

impl Monitor {
    pub fn progress(&self) -> Progress {
        self.0.progress.lock().clone()
    }

    /// Makes the job end soon, with an error. The disk is its own until it has returned.
    pub fn cancel(&self) {
        self.0.cancelled.cancel();
    }

    pub fn set_stage(&self, stage: impl Into<String>) {
        self.0.progress.lock().stage = stage.into();
    }

    pub(super) fn set_bytes(&self, done: u64, total: u64) {
        let mut progress = self.0.progress.lock();
        (progress.bytes_done, progress.bytes_total) = (done, total);
    }

    pub(super) fn touch(&self) {
        self.0.progress.lock().touched = true;
    }

    pub(super) fn check(&self) -> Result<(), Cancelled> {
        if self.0.cancelled.is_cancelled() { Err(Cancelled) } else { Ok(()) }
    }

    /// A token that is cancelled with the job, and may be cancelled without it.
    pub(super) fn token(&self) -> CancellationToken {
        self.0.cancelled.child_token()
    }
}
