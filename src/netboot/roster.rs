//! Which MACs are ours, what each is to boot, and how far it has got. It lasts for one term of a controller.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::dhcp::{Leases, Ledger};
use super::strangers::Strangers;
use crate::media::{BootFiles, Media};
use crate::resources::mac::Mac;
use crate::resources::network_boot::{BootReport, Milestone, NetworkBoot};

/// How long the URLs in a script outlast their last use.
const TICKET_LIFETIME: Duration = Duration::from_mins(10);

/// What a host is to boot.
#[derive(Clone)]
pub struct Offer {
    /// As it is stored.
    pub boot: NetworkBoot,
    /// The attachment's, or the agent's.
    pub token: String,
    /// For what is not an attachment.
    pub files: Option<BootFiles>,
    /// A detached host does not, and another may take its machine.
    pub holds_machine: bool,
}

pub struct Roster {
    hosts: Mutex<Hosts>,
    pub(super) ledger: Ledger,
    strangers: Arc<Mutex<Strangers>>,
    is_leading: Box<dyn Fn() -> bool + Send + Sync>,
}

#[derive(Default)]
struct Hosts {
    by_name: HashMap<String, Host>,
    /// Of several hosts with one MAC, only the one that holds the machine has its boot offered.
    names: HashMap<Mac, Vec<String>>,
    macs: HashMap<Ipv4Addr, Mac>,
}

struct Host {
    mac: Mac,
    boot: Option<Boot>,
    /// Rings when the boot gets further.
    news: watch::Sender<Milestone>,
}

pub(super) struct Boot {
    pub token: String,
    pub files: Option<BootFiles>,
    /// It may be ahead of what is stored.
    pub state: NetworkBoot,
    pub stored_stage: watch::Sender<Milestone>,
    pub obstacle: Option<String>,
    /// Whether it is a single boot that an earlier term had begun to send the kernel for.
    is_closed: bool,
    holds_machine: bool,
    address: Option<Ipv4Addr>,
    ticket: Option<(String, Instant)>,
    pub withdrawn: CancellationToken,
    _on_withdrawal: DropGuard,
}

impl Roster {
    pub(super) fn new(
        leases: Leases,
        strangers: Arc<Mutex<Strangers>>,
        is_leading: Box<dyn Fn() -> bool + Send + Sync>,
    ) -> Self {
        Self { hosts: Mutex::default(), ledger: Ledger::new(leases), strangers, is_leading }
    }

    /// Makes the MAC one of ours. An offer that is made again keeps its progress.
    pub fn enrol(&self, name: &str, mac: Mac, offer: Option<Offer>) {
        let mut hosts = self.hosts.lock();
        if hosts.by_name.get(name).is_none_or(|host| host.mac != mac) {
            hosts.remove(name);
            hosts.by_name.insert(name.to_owned(), Host { mac, boot: None, news: watch::Sender::default() });
            hosts.names.entry(mac).or_default().push(name.to_owned());
            self.strangers.lock().forget(mac);
        }
        let Hosts { by_name, macs, .. } = &mut *hosts;
        let Some(host) = by_name.get_mut(name) else { return };
        match (&mut host.boot, offer) {
            (Some(boot), Some(offer)) if boot.state.since == offer.boot.since && boot.token == offer.token => {
                (boot.state.once, boot.holds_machine) = (offer.boot.once, offer.holds_machine);
                boot.stored_stage.send_replace(offer.boot.reached);
                // An agent that has called home had its kernel, even if a restart hid the end of that download.
                if offer.boot.of_agent && offer.boot.once {
                    boot.reach(Milestone::KernelFetched);
                    boot.end_ticket();
                }
            }
            (boot, offer) => {
                let earlier = std::mem::replace(boot, offer.map(Boot::new));
                earlier.and_then(|earlier| macs.remove(&earlier.address?));
            }
        }
    }

    pub fn remove(&self, name: &str) {
        self.hosts.lock().remove(name);
    }

    /// With a receiver that rings when there is more to report.
    pub fn report(&self, name: &str) -> Option<(BootReport, watch::Receiver<Milestone>)> {
        let hosts = self.hosts.lock();
        let host = hosts.by_name.get(name)?;
        let Boot { state, obstacle, .. } = host.boot.as_ref()?;
        let strangers = match state.reached {
            Milestone::Offered => self.strangers.lock().most_like(host.mac, state.since),
            _ => Vec::new(),
        };
        Some((BootReport { boot: *state, obstacle: obstacle.clone(), strangers }, host.news.subscribe()))
    }

    /// Resolves with all leases as text, when one is new. No machine gets that before [`Self::leases_stored`].
    pub async fn leases_to_store(&self) -> (u64, String) {
        self.ledger.unstored().await
    }

    pub fn leases_stored(&self, version: u64) {
        self.ledger.stored.send_replace(version);
    }

    pub(super) fn is_in_force(&self) -> bool {
        (self.is_leading)()
    }

    pub(super) fn knows(&self, mac: Mac) -> bool {
        self.hosts.lock().names.contains_key(&mac)
    }

    /// `None` unless the MAC's host is meant to boot from the network now.
    pub(super) fn with_boot<T>(&self, mac: Mac, work: impl FnOnce(&mut Boot) -> T) -> Option<T> {
        self.hosts.lock().with_boot(mac, work)
    }

    /// TFTP knows a machine by nothing but its address.
    pub(super) fn note_address(&self, mac: Mac, address: Ipv4Addr) {
        let mut hosts = self.hosts.lock();
        if let Some(earlier) = hosts.with_boot(mac, |boot| boot.address.replace(address)) {
            earlier.and_then(|earlier| hosts.macs.remove(&earlier));
            hosts.macs.insert(address, mac);
        }
    }

    pub(super) fn mac_at(&self, address: Ipv4Addr) -> Option<Mac> {
        self.hosts.lock().macs.get(&address).copied()
    }
}

impl Hosts {
    fn remove(&mut self, name: &str) {
        let Some(host) = self.by_name.remove(name) else { return };
        host.boot.and_then(|boot| self.macs.remove(&boot.address?));
        let others: Vec<_> = self.names.remove(&host.mac).into_iter().flatten().filter(|other| other != name).collect();
        if !others.is_empty() {
            self.names.insert(host.mac, others);
        }
    }

    fn with_boot<T>(&mut self, mac: Mac, work: impl FnOnce(&mut Boot) -> T) -> Option<T> {
        let names = self.names.get(&mac)?;
        let counts = |boot: &Boot| boot.holds_machine || names.len() == 1;
        let has_boot = |name: &&String| self.by_name.get(*name).and_then(|host| host.boot.as_ref()).is_some_and(counts);
        let name = names.iter().find(has_boot)?;
        let host = self.by_name.get_mut(name)?;
        let boot = host.boot.as_mut()?;
        let before = (boot.state, boot.obstacle.is_some());
        let result = work(boot);
        if before != (boot.state, boot.obstacle.is_some()) {
            host.news.send_replace(boot.state.reached);
        }
        Some(result)
    }
}

impl Boot {
    fn new(Offer { boot, token, files, holds_machine }: Offer) -> Self {
        let withdrawn = CancellationToken::new();
        Self {
            token,
            files,
            state: boot,
            stored_stage: watch::Sender::new(boot.reached),
            obstacle: None,
            is_closed: boot.is_spent(),
            holds_machine,
            address: None,
            ticket: None,
            _on_withdrawal: withdrawn.clone().drop_guard(),
            withdrawn,
        }
    }

    fn is_done(&self) -> bool {
        self.state.once && self.state.reached == Milestone::KernelFetched
    }

    /// The file name of the host's script, while it may have one. Only DHCP tells of it, and each boot has its own.
    pub fn script_name(&self) -> Option<String> {
        let key = || hex::encode(&Sha256::digest(format!("script of {} at {}", self.token, self.state.since))[..16]);
        (!self.is_closed && !self.is_done()).then(|| format!("{}.ipxe", key()))
    }

    pub fn reach(&mut self, stage: Milestone) {
        if stage > self.state.reached {
            (self.state.reached, self.obstacle) = (stage, None);
        }
    }

    /// The secret in the URLs of this boot's files. Asking again gives the same, so nobody can spoil a boot that way.
    pub fn issue_ticket(&mut self, now: Instant) -> String {
        let live = self.ticket.take().filter(|(_, expiry)| now < *expiry);
        let ticket = live.map_or_else(Media::new_token, |(ticket, _)| ticket);
        self.ticket.insert((ticket, now + TICKET_LIFETIME)).0.clone()
    }

    pub fn admits(&mut self, ticket: &str, now: Instant) -> bool {
        let is_own = |own: &str| aws_lc_rs::constant_time::verify_slices_are_equal(own.as_bytes(), ticket.as_bytes());
        let valid = self.ticket.as_mut().filter(|(own, expiry)| now < *expiry && is_own(own).is_ok());
        valid.map(|(_, expiry)| *expiry = now + TICKET_LIFETIME).is_some()
    }

    pub fn end_ticket(&mut self) {
        self.ticket = None;
    }
}

#[cfg(test)]
mod tests;
