//! Remembers what was made for each order for a short while, and joins equal orders that come at once.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Refusal;
use crate::media::iso::{Layout, Patches};

/// From when assisted-service was asked. Use does not extend it, or a revoked token could work for ever.
const LIFETIME: Duration = Duration::from_secs(60);
const MEMORY_BUDGET: usize = 16 << 20;
/// Allows for a layout's own tables and boot configs.
const ENTRY_OVERHEAD: usize = 16 << 10;

pub struct Overlay {
    pub patches: Arc<Patches>,
    pub layout: Layout,
    pub modified: SystemTime,
}

pub trait Weighed {
    fn weight(&self) -> usize;
}

impl Weighed for Overlay {
    fn weight(&self) -> usize {
        self.patches.size() + ENTRY_OVERHEAD
    }
}

type Key = [u8; 32];
type Flight<T> = OnceCell<Result<Arc<T>, Refusal>>;

pub struct Overlays<T = Overlay> {
    /// The least recently used first. The budget keeps it short.
    kept: Mutex<VecDeque<Kept<T>>>,
    flights: Mutex<HashMap<Key, Weak<Flight<T>>>>,
}

struct Kept<T> {
    key: Key,
    asked: Instant,
    value: Arc<T>,
}

impl<T> Default for Overlays<T> {
    fn default() -> Self {
        Self { kept: Mutex::default(), flights: Mutex::default() }
    }
}

impl<T: Weighed> Overlays<T> {
    pub async fn get(
        &self,
        key: Key,
        may_reuse: bool,
        make: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<Arc<T>, Refusal> {
        if may_reuse && let Some(value) = self.recent(key) {
            return Ok(value);
        }
        let flight = self.flight(key);
        let outcome = flight.get_or_init(|| async {
            let asked = Instant::now();
            let outcome = make.await.map(Arc::new);
            match &outcome {
                Ok(value) => self.keep(Kept { key, asked, value: value.clone() }),
                Err(refusal) if refusal.fault.is_transient() => {}
                Err(_) => self.kept.lock().retain(|kept| kept.key != key),
            }
            outcome
        });
        outcome.await.clone()
    }

    fn recent(&self, key: Key) -> Option<Arc<T>> {
        let mut all = self.kept.lock();
        let index = all.iter().rposition(|kept| kept.key == key)?;
        let kept = all.remove(index).filter(|kept| kept.asked.elapsed() < LIFETIME)?;
        let value = kept.value.clone();
        all.push_back(kept);
        Some(value)
    }

    fn flight(&self, key: Key) -> Arc<Flight<T>> {
        let mut flights = self.flights.lock();
        flights.get(&key).and_then(Weak::upgrade).filter(|flight| !flight.initialized()).unwrap_or_else(|| {
            flights.retain(|_, flight| flight.strong_count() > 0);
            let flight = Arc::new(OnceCell::new());
            flights.insert(key, Arc::downgrade(&flight));
            flight
        })
    }

    fn keep(&self, new: Kept<T>) {
        let mut all = self.kept.lock();
        all.retain(|kept| kept.key != new.key && kept.asked.elapsed() < LIFETIME);
        let mut weight = new.value.weight() + all.iter().map(|kept| kept.value.weight()).sum::<usize>();
        while weight > MEMORY_BUDGET
            && let Some(oldest) = all.pop_front()
        {
            weight -= oldest.value.weight();
        }
        all.push_back(new);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use http::StatusCode;
    use tokio::time::{advance, sleep};

    use super::*;

    impl Weighed for u8 {
        fn weight(&self) -> usize {
            MEMORY_BUDGET / 2
        }
    }

    async fn reused_or(overlays: &Overlays<u8>, key: u8, new: u8) -> u8 {
        *overlays.get([key; 32], true, async { Ok(new) }).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_expires_however_often_it_is_used() {
        let overlays = Overlays::default();
        for (second, expected) in [(0, 0), (25, 0), (50, 0), (75, 75)] {
            assert_eq!(reused_or(&overlays, 1, second).await, expected);
            advance(Duration::from_secs(25)).await;
        }
    }

    #[tokio::test]
    async fn past_the_budget_the_least_recently_used_answer_goes() {
        let overlays = Overlays::default();
        for key in [1, 2, 1, 3] {
            reused_or(&overlays, key, key).await;
        }
        assert_eq!((reused_or(&overlays, 1, 9).await, reused_or(&overlays, 2, 9).await), (1, 9));
    }

    #[tokio::test(start_paused = true)]
    async fn orders_that_come_at_once_share_one_answer_and_a_refusal_ends_its_reuse() {
        let overlays = Overlays::default();
        let slow = |new: u8| async move {
            sleep(Duration::from_secs(1)).await;
            Ok(new)
        };
        let answers = join_all((1..=3).map(|new| overlays.get([1; 32], false, slow(new)))).await;
        assert_eq!(answers.into_iter().map(|answer| *answer.unwrap()).collect::<Vec<_>>(), [1, 1, 1]);
        let revoked = async { Err(Refusal::new(StatusCode::UNAUTHORIZED, "revoked")) };
        assert!(overlays.get([1; 32], false, revoked).await.is_err());
        assert_eq!(reused_or(&overlays, 1, 9).await, 9);
    }
}
