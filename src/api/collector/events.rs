//! Events in the order in which they expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::resources::kind::Kind;
use crate::resources::meta::Time;
use crate::store::Object;

pub const MAX_EVENTS: usize = 20_000;
const MAX_EVENT_BYTES: usize = 32 << 20;

pub struct EventQueue {
    lifetime: Duration,
    /// With the time of their last write, by its revision.
    events: BTreeMap<u64, (Timestamp, Arc<Object>)>,
    bytes: usize,
}

impl EventQueue {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, events: BTreeMap::new(), bytes: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.lifetime);
    }

    pub fn note(&mut self, before: Option<&Object>, after: Option<&Arc<Object>>, written: Timestamp) {
        if let Some((_, old)) = before.and_then(place).and_then(|place| self.events.remove(&place)) {
            self.bytes -= old.json().len();
        }
        if let Some(event) = after
            && let Some(place) = place(event)
            && self.events.insert(place, (written, event.clone())).is_none()
        {
            self.bytes += event.json().len();
        }
    }

    /// For an Event whose last write was not seen, so that its own times must do.
    pub fn note_existing(&mut self, object: &Arc<Object>, now: Timestamp) {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Times {
            last_timestamp: Option<Time>,
        }
        if object.kind == Kind::Event {
            let Times { last_timestamp } = serde_json::from_slice(object.json()).unwrap_or_default();
            let written = last_timestamp.max(object.metadata.creation_timestamp).map_or(now, Time::timestamp);
            self.note(None, Some(object), written.min(now));
        }
    }

    /// Those that are too old, and the oldest of too many.
    pub fn take_expired(&mut self, now: Timestamp) -> Vec<Arc<Object>> {
        let mut expired = Vec::new();
        loop {
            let is_crowded = self.events.len() > MAX_EVENTS || self.bytes > MAX_EVENT_BYTES;
            let is_old =
                |written| Duration::try_from(now.duration_since(written)).is_ok_and(|age| age >= self.lifetime);
            let Some(oldest) = self.events.first_entry().filter(|oldest| is_crowded || is_old(oldest.get().0)) else {
                return expired;
            };
            let (_, event) = oldest.remove();
            self.bytes -= event.json().len();
            expired.push(event);
        }
    }
}

fn place(object: &Object) -> Option<u64> {
    object.metadata.resource_version.parse().ok().filter(|_| object.kind == Kind::Event)
}
