//! One host's recent exchanges with its BMC, in a fixed amount of memory.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const BUDGET_BYTES: usize = 4096;
const MAX_TEXT_CHARS: usize = 320;
/// Reads that went well make room first, down to this many.
const KEPT_READS: usize = 6;
/// Between the parts of an entry's text, none of which holds a control character.
const SEPARATOR: &str = "\n";

/// One request and its outcome. The caller blanks secrets, and the log cuts each text to one short line.
#[derive(Clone, Copy, Default)]
pub struct Exchange<'a> {
    /// Such as `GET /redfish/v1/` or `Chassis Control`.
    pub request: &'a str,
    /// What a write asked for.
    pub body: &'a str,
    /// Such as `200`, `0xC1` or `no answer`.
    pub status: &'a str,
    /// The BMC's words, or why there were none.
    pub said: &'a str,
    pub took: Duration,
    /// Whether it asks for a change to the machine. A login does not.
    pub is_write: bool,
    pub failed: bool,
}

/// An exchange as it is served. Of several equal ones, the time and duration are the last one's.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Logged {
    pub time: Timestamp,
    pub request: String,
    pub body: String,
    pub status: String,
    pub said: String,
    pub milliseconds: u32,
    pub count: u32,
    pub first_time: Timestamp,
}

/// Clones share one log.
#[derive(Clone, Debug, Default)]
pub struct ExchangeLog(Arc<Mutex<Vec<Entry>>>);

#[derive(Debug)]
struct Entry {
    text: Box<str>,
    first_ms: i64,
    last_ms: i64,
    took_ms: u32,
    count: u32,
    weight: Weight,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weight {
    Read,
    Failure,
    Change,
}

impl ExchangeLog {
    /// Equal exchanges fold into one entry, unless a change came between them.
    pub fn record(&self, exchange: Exchange) {
        let Exchange { request, body, status, said, took, is_write, failed } = exchange;
        let now = Timestamp::now().as_millisecond();
        let mut entry = Entry {
            text: [request, body, status, said].map(short_line).join(SEPARATOR).into(),
            first_ms: now,
            last_ms: now,
            took_ms: took.as_millis().try_into().unwrap_or(u32::MAX),
            count: 1,
            weight: match (failed, is_write) {
                (true, _) => Weight::Failure,
                (false, true) => Weight::Change,
                (false, false) => Weight::Read,
            },
        };
        let mut entries = self.0.lock();
        let nearest = entries.iter().rposition(|old| old.weight == Weight::Change || old.text == entry.text);
        if let Some(equal) = nearest.filter(|at| entries[*at].weight != Weight::Change) {
            let equal = entries.remove(equal);
            (entry.first_ms, entry.count) = (equal.first_ms, equal.count.saturating_add(1));
        }
        while !entries.is_empty() && entries.iter().chain([&entry]).map(Entry::size).sum::<usize>() > BUDGET_BYTES {
            let reads = || entries.iter().enumerate().filter(|(_, old)| old.weight == Weight::Read);
            let spare = reads().next().filter(|_| reads().count() >= KEPT_READS).map_or(0, |(at, _)| at);
            entries.remove(spare);
        }
        entries.reserve_exact(1);
        entries.push(entry);
    }

    /// Oldest first.
    pub fn entries(&self) -> Vec<Logged> {
        self.0.lock().iter().map(Entry::logged).collect()
    }

    /// Equal for clones, and for no two logs that exist at once.
    pub(super) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

fn short_line(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

impl Entry {
    fn size(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }

    fn logged(&self) -> Logged {
        let mut parts = self.text.split(SEPARATOR);
        let [request, body, status, said] = std::array::from_fn(|_| parts.next().unwrap_or_default().to_owned());
        let [first_time, time] =
            [self.first_ms, self.last_ms].map(|ms| Timestamp::from_millisecond(ms).unwrap_or_default());
        Logged { time, request, body, status, said, milliseconds: self.took_ms, count: self.count, first_time }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(request: &str) -> Exchange<'_> {
        Exchange { request, status: "200", ..Exchange::default() }
    }

    fn summary(log: &ExchangeLog) -> Vec<String> {
        log.entries().iter().map(|entry| format!("{} x{}", entry.request, entry.count)).collect()
    }

    #[test]
    fn polls_fold_and_changes_keep_their_order() {
        let log = ExchangeLog::default();
        for _ in 0..2 {
            log.record(Exchange { is_write: true, ..read("reset") });
            (0..500).flat_map(|_| ["system", "drive"]).for_each(|request| log.record(read(request)));
        }
        assert_eq!(summary(&log), ["reset x1", "system x500", "drive x500"].repeat(2));
    }

    #[test]
    fn a_long_inspection_leaves_failures_and_changes_in_place() {
        let log = ExchangeLog::default();
        log.record(Exchange { failed: true, ..read("insert") });
        log.record(Exchange { is_write: true, ..read("reset") });
        (0..500).for_each(|disk| log.record(read(&format!("disk {disk}"))));
        let kept = summary(&log);
        assert_eq!([&kept[0], &kept[1], &kept[kept.len() - 1]], ["insert x1", "reset x1", "disk 499 x1"]);
    }

    #[test]
    fn the_log_keeps_to_its_budget_and_to_plain_lines() {
        let log = ExchangeLog::default();
        for round in 0..100 {
            let said = format!("{round}\n\u{1b}[2J {}", "word ".repeat(1000));
            log.record(Exchange { said: &said, failed: true, ..read("insert") });
        }
        assert!(log.0.lock().iter().map(Entry::size).sum::<usize>() <= BUDGET_BYTES);
        assert!(log.entries().pop().unwrap().said.starts_with("99  [2J word"));
    }
}
