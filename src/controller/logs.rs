//! The exchange logs of the hosts that this daemon drives. They are kept in memory only.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::bmc::{ExchangeLog, Logged};
use crate::store::Key;

/// Reads the logs of the latest controller, for as long as that runs.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Weak<HostLogs>>>);

#[derive(Default)]
pub(super) struct HostLogs(Mutex<HashMap<Key, ExchangeLog>>);

impl Logs {
    /// `None` unless the host is driven here.
    pub fn read(&self, host: &Key) -> Option<Vec<Logged>> {
        let logs = self.0.lock().upgrade()?;
        let log = logs.0.lock().get(host).cloned();
        log.map(|log| log.entries())
    }

    pub(super) fn begin(&self) -> Arc<HostLogs> {
        let logs = Arc::default();
        *self.0.lock() = Arc::downgrade(&logs);
        logs
    }
}

impl HostLogs {
    pub fn of(&self, host: &Key) -> ExchangeLog {
        self.0.lock().entry(host.clone()).or_default().clone()
    }

    pub fn forget(&self, host: &Key) {
        self.0.lock().remove(host);
    }
}
