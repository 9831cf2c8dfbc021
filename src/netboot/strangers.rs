//! The latest MACs that asked for a boot file and are no host's. One of them is often a mistyped `bootMACAddress`.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use super::metrics::ByMac;
use crate::resources::mac::Mac;

const MAX_KEPT: usize = 256;
const MAX_SHOWN: usize = 5;
const LOG_PAUSE: SignedDuration = SignedDuration::from_millis(200);

pub(super) struct Strangers {
    /// The longest unseen first.
    seen: VecDeque<(Mac, Timestamp)>,
    gauges: ByMac,
    last_logged: Timestamp,
}

impl Strangers {
    pub fn new(gauges: ByMac) -> Self {
        Self { seen: VecDeque::new(), gauges, last_logged: Timestamp::UNIX_EPOCH }
    }

    pub fn note(&mut self, mac: Mac, now: Timestamp) {
        let is_new = !self.forget(mac);
        if let Some(&(oldest, _)) = self.seen.front().filter(|_| self.seen.len() >= MAX_KEPT) {
            self.forget(oldest);
        }
        self.seen.push_back((mac, now));
        self.gauges.get_or_create(&[("mac", mac.to_string())]).set(now.as_second());
        if is_new && now.duration_since(self.last_logged).abs() >= LOG_PAUSE {
            self.last_logged = now;
            tracing::info!(%mac, "not answering a machine whose MAC is no host's bootMACAddress");
        }
    }

    /// Returns whether it was listed.
    pub fn forget(&mut self, mac: Mac) -> bool {
        let listed = self.seen.iter().position(|(seen, _)| *seen == mac).and_then(|index| self.seen.remove(index));
        listed.is_some() && self.gauges.remove(&[("mac", mac.to_string())])
    }

    pub fn most_like(&self, mac: Mac, since: Timestamp) -> Vec<Mac> {
        let mut recent: Vec<Mac> = self.seen.iter().filter(|(_, seen)| *seen >= since).map(|(mac, _)| *mac).collect();
        let own = mac.to_string();
        recent.sort_by_cached_key(|other| (strsim::osa_distance(&own, &other.to_string()), other.0));
        recent.truncate(MAX_SHOWN);
        recent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn the_list_is_bounded_and_drops_the_longest_unseen() {
        let mut strangers = Strangers::new(ByMac::default());
        let regular = Mac([6; 6]);
        for number in 0..1000_u16 {
            let [high, low] = number.to_be_bytes();
            strangers.note(Mac([2, 0, 0, 0, high, low]), at(1));
            if number % 100 == 0 {
                strangers.note(regular, at(1));
            }
        }
        assert_eq!(strangers.seen.len(), MAX_KEPT);
        assert_eq!((strangers.forget(regular), strangers.forget(Mac([2, 0, 0, 0, 0, 1]))), (true, false));
    }

    #[test]
    fn a_host_is_shown_those_that_asked_during_its_boot_with_the_likeliest_typo_first() {
        let mut strangers = Strangers::new(ByMac::default());
        let [before, unlike, swapped] =
            ["52:54:00:12:34:57", "0c:c4:7a:99:88:77", "52:54:00:12:43:56"].map(|mac| mac.parse().unwrap());
        for (mac, second) in [(before, 9), (unlike, 10), (swapped, 11)] {
            strangers.note(mac, at(second));
        }
        assert_eq!(strangers.most_like("52:54:00:12:34:56".parse().unwrap(), at(10)), [swapped, unlike]);
    }
}
