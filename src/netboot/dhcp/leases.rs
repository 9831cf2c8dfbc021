//! Who has which address. A lease is a MAC's, so that firmware, iPXE and the system that they boot share one.
//!
//! Only who has what is stored, and not until when: after a restart every lease runs a full term. So a renewal, which
//! is most of what a server does, needs no write.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use super::subnets::Subnet;
use crate::resources::mac::Mac;

const OFFER_TIME: Duration = Duration::from_secs(60);
const DECLINE_TIME: Duration = Duration::from_mins(10);
const TERM_LABEL: &str = "seconds ";

pub struct Leases {
    /// An expired entry stays, so that a machine gets its old address for as long as no other needs it.
    by_address: BTreeMap<Ipv4Addr, Lease>,
    /// A MAC has one address in each subnet, since a card's VLANs share it.
    by_mac: BTreeSet<([u8; 6], Ipv4Addr)>,
    term: Duration,
    /// Rises with each change that must be stored.
    pub version: u64,
}

#[derive(Clone, Copy)]
struct Lease {
    /// `None` for an address that some unknown machine uses.
    holder: Option<Mac>,
    until: Instant,
    /// The version of the leases in which it became more than an offer.
    bound_in: Option<u64>,
}

impl Leases {
    /// Lines that make no sense are passed over: their machines ask for their addresses again.
    pub fn restore(text: &str, term: Duration, now: Instant) -> Self {
        let mut leases = Self { by_address: BTreeMap::new(), by_mac: BTreeSet::new(), term, version: 0 };
        let earlier_term = text.lines().find_map(|line| line.strip_prefix(TERM_LABEL)?.parse::<u32>().ok());
        let until = now + term.max(Duration::from_secs(earlier_term.unwrap_or_default().into()));
        for (address, mac) in text.lines().filter_map(|line| line.split_once(' ')) {
            if let (Ok(address), Ok(mac)) = (address.parse(), mac.parse()) {
                leases.put(address, Lease { holder: Some(mac), until, bound_in: Some(0) });
            }
        }
        // A renewal for longer than the stored term must not go unrecorded.
        leases.version = (!text.is_empty() && earlier_term != term.as_secs().try_into().ok()).into();
        leases
    }

    pub fn to_text(&self, now: Instant) -> String {
        let bound = self.by_address.iter().filter(|(_, lease)| lease.is_bound(now));
        let longest = bound.clone().map(|(_, lease)| lease.until - now).fold(self.term, Duration::max);
        let lines = bound.filter_map(|(address, lease)| Some(format!("{address} {}\n", lease.holder?)));
        format!("{TERM_LABEL}{}\n{}", longest.as_secs(), lines.collect::<String>())
    }

    /// The version that must be stored before the machine may be told of its lease.
    pub fn version_of(&self, mac: Mac) -> u64 {
        self.addresses_of(mac).filter_map(|address| self.by_address.get(&address)?.bound_in).max().unwrap_or_default()
    }

    pub fn offer(&mut self, mac: Mac, subnet: &Subnet, wish: Option<Ipv4Addr>, now: Instant) -> Option<Ipv4Addr> {
        let unused = |address: &Ipv4Addr| !self.by_address.contains_key(address);
        let mut preferred =
            [subnet.reserved_for(mac), self.address_in(subnet, mac), wish.filter(unused)].into_iter().flatten();
        let longest_free = || {
            let expired = subnet.pool().filter_map(|address| Some((self.by_address.get(&address)?.until, address)));
            expired.filter(|(until, _)| *until <= now).min().map(|(_, address)| address)
        };
        let address = (preferred.find(|address| self.allows(mac, subnet, *address, now)))
            .or_else(|| subnet.pool().find(unused))
            .or_else(longest_free)?;
        if !self.by_address.get(&address).is_some_and(|lease| lease.is_bound(now)) {
            self.vacate(subnet, mac);
            self.put(address, Lease { holder: Some(mac), until: now + OFFER_TIME, bound_in: None });
        }
        Some(address)
    }

    /// Returns false if the machine may not have that address.
    pub fn bind(&mut self, mac: Mac, subnet: &Subnet, address: Ipv4Addr, now: Instant) -> bool {
        let has_better =
            subnet.reserved_for(mac).is_some_and(|own| own != address && self.allows(mac, subnet, own, now));
        if has_better || !self.allows(mac, subnet, address, now) {
            return false;
        }
        let running = self.by_address.get(&address).filter(|lease| lease.is_bound(now));
        let bound_in = running.and_then(|lease| lease.bound_in).unwrap_or_else(|| {
            self.version += 1;
            self.version
        });
        self.vacate(subnet, mac);
        self.put(address, Lease { holder: Some(mac), until: now + self.term, bound_in: Some(bound_in) });
        true
    }

    /// Returns false if the address was not this machine's to decline.
    pub fn decline(&mut self, mac: Mac, address: Ipv4Addr, now: Instant) -> bool {
        let is_own = self.by_mac.contains(&(mac.0, address));
        if is_own {
            self.put(address, Lease { holder: None, until: now + DECLINE_TIME, bound_in: None });
        }
        is_own
    }

    pub fn release(&mut self, mac: Mac, address: Ipv4Addr, now: Instant) {
        if self.by_mac.contains(&(mac.0, address)) {
            self.put(address, Lease { holder: Some(mac), until: now, bound_in: None });
        }
    }

    fn allows(&self, mac: Mac, subnet: &Subnet, address: Ipv4Addr, now: Instant) -> bool {
        (subnet.reserved_for(mac) == Some(address) || subnet.pools(address))
            && self.by_address.get(&address).is_none_or(|lease| lease.holder == Some(mac) || lease.until <= now)
    }

    fn addresses_of(&self, mac: Mac) -> impl Iterator<Item = Ipv4Addr> {
        self.by_mac.range((mac.0, Ipv4Addr::UNSPECIFIED)..=(mac.0, Ipv4Addr::BROADCAST)).map(|(_, address)| *address)
    }

    fn address_in(&self, subnet: &Subnet, mac: Mac) -> Option<Ipv4Addr> {
        self.addresses_of(mac).find(|address| subnet.network.contains(address))
    }

    fn vacate(&mut self, subnet: &Subnet, mac: Mac) {
        if let Some(left) = self.address_in(subnet, mac) {
            self.by_mac.remove(&(mac.0, left));
            self.by_address.remove(&left);
        }
    }

    fn put(&mut self, address: Ipv4Addr, lease: Lease) {
        if let Some(earlier) = self.by_address.insert(address, lease).and_then(|earlier| earlier.holder) {
            self.by_mac.remove(&(earlier.0, address));
        }
        self.by_mac.extend(lease.holder.map(|mac| (mac.0, address)));
    }
}

impl Lease {
    fn is_bound(&self, now: Instant) -> bool {
        self.bound_in.is_some() && now < self.until
    }
}
