//! The last lines from a host's agents, in a fixed amount of memory.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::bmc::Logged;
use crate::resources::text::quoted;

const BUDGET_BYTES: usize = 12 << 10;

/// Clones share one log.
#[derive(Clone, Default)]
pub struct AgentLog(Arc<Mutex<VecDeque<Line>>>);

struct Line {
    arrived: Timestamp,
    text: Box<str>,
}

impl AgentLog {
    pub fn record(&self, text: &str) {
        let mut lines = self.0.lock();
        lines.push_back(Line { arrived: Timestamp::now(), text: quoted(text).into() });
        while lines.iter().map(|line| size_of::<Line>() + line.text.len()).sum::<usize>() > BUDGET_BYTES {
            lines.pop_front();
        }
    }

    /// Oldest first, in the shape of exchanges with a BMC.
    pub fn entries(&self) -> Vec<Logged> {
        let entry = |line: &Line| Logged {
            time: line.arrived,
            request: line.text.to_string(),
            body: String::new(),
            status: "agent".to_owned(),
            said: String::new(),
            milliseconds: 0,
            count: 1,
            first_time: line.arrived,
        };
        self.0.lock().iter().map(entry).collect()
    }
}
