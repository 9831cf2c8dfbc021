//! The right to change machines, for a daemon that may lose it to another.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Valid until a deadline on the monotonic clock, which runs on while the process is frozen. A lapse is final.
#[derive(Clone)]
pub struct Permit(Arc<Mutex<Option<Instant>>>);

impl Permit {
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    pub fn is_valid(&self) -> bool {
        self.0.lock().is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Returns false if it is too late.
    pub fn extend(&self, deadline: Instant) -> bool {
        let mut current = self.0.lock();
        *current = current.filter(|current| Instant::now() < *current).map(|_| deadline);
        current.is_some()
    }

    pub fn revoke(&self) {
        *self.0.lock() = None;
    }
}
