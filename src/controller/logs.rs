//! The logs of the hosts that this daemon drives, from their BMCs and agents. They are kept in memory only.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::agents::AgentLog;
use crate::bmc::{ExchangeLog, Logged};
use crate::store::Key;

/// Reads the logs of the latest controller, for as long as that runs.
#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<Weak<HostLogs>>>);

#[derive(Default)]
pub(super) struct HostLogs {
    bmcs: Mutex<HashMap<Key, ExchangeLog>>,
    agents: Mutex<HashMap<Key, AgentLog>>,
}

impl Logs {
    /// `None` unless the host is driven here.
    pub fn read(&self, host: &Key) -> Option<Vec<Logged>> {
        let logs = self.0.lock().upgrade()?;
        let log = logs.bmcs.lock().get(host).cloned();
        let mut entries = log?.entries();
        entries.extend(logs.agents.lock().get(host).into_iter().flat_map(AgentLog::entries));
        entries.sort_by_key(|entry| entry.time);
        Some(entries)
    }

    pub(super) fn begin(&self) -> Arc<HostLogs> {
        let logs = Arc::default();
        *self.0.lock() = Arc::downgrade(&logs);
        logs
    }
}

impl HostLogs {
    pub fn of(&self, host: &Key) -> ExchangeLog {
        self.bmcs.lock().entry(host.clone()).or_default().clone()
    }

    pub fn of_agent(&self, host: &Key) -> AgentLog {
        self.agents.lock().entry(host.clone()).or_default().clone()
    }

    pub fn forget(&self, host: &Key) {
        self.agents.lock().remove(host);
        self.bmcs.lock().remove(host);
    }
}
