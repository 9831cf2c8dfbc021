//! The ramdisk's network: DHCP on every card, or what the host's network data says. The kernel does SLAAC by itself.

mod dhcp;
mod frames;
mod links;
mod lldp;
mod plan;
mod setup;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::info;

use self::dhcp::Lease;
use self::links::Links;
use self::plan::Plan;
use self::setup::Setup;
use crate::inventory::{self, Card, NetworkFacts};
use crate::proto::{BootSettings, Neighbour};
use crate::sysfs::{Attributes, kernel_argument};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const WAIT_FOR_CARRIER: Duration = Duration::from_secs(10);
const WAIT_FOR_LEASE: Duration = Duration::from_secs(20);
/// Switches speak every 30 s.
const WAIT_FOR_LLDP: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct Network {
    state: Arc<Mutex<State>>,
    settled: CancellationToken,
}

/// Links go by the kernel's names.
struct State {
    /// When a card last appeared, or got its first link.
    last_card_at: Instant,
    has_had_link: BTreeSet<String>,
    neighbours: BTreeMap<String, Neighbour>,
    awaiting_lease: BTreeSet<String>,
    /// The ids of the plan's links that are not there.
    absent: Vec<String>,
    /// By the metric of their source's routes, so the best comes first.
    names: BTreeMap<u32, Names>,
}

#[derive(Default)]
struct Names {
    servers: Vec<IpAddr>,
    domain: Option<String>,
    hostname: Option<String>,
}

impl Network {
    pub fn start(settings: &BootSettings) -> Result<Self> {
        let plan = read_plan(&settings.network_data);
        let servers = plan.as_ref().map(|plan| plan.name_servers.clone()).unwrap_or_default();
        let state = State::new(servers);
        state.publish_names();
        let network = Self { state: Arc::new(Mutex::new(state)), settled: CancellationToken::new() };
        let boot_macs = settings.machine.as_ref().map(|machine| machine.macs.clone()).unwrap_or_default();
        tokio::spawn(Setup { network: network.clone(), links: Links::open()?, plan, boot_macs }.run());
        Ok(network)
    }

    pub fn is_settled(&self) -> bool {
        self.settled.is_cancelled()
    }

    pub async fn settled(&self) {
        self.settled.cancelled().await;
    }

    pub fn facts(&self) -> NetworkFacts {
        let mut addresses: BTreeMap<String, Vec<IpAddr>> = BTreeMap::new();
        for entry in nix::ifaddrs::getifaddrs().into_iter().flatten() {
            let Some(address) = entry.address else { continue };
            let v4 = address.as_sockaddr_in().map(|address| IpAddr::from(address.ip()));
            let v6 = address.as_sockaddr_in6().map(|address| address.ip()).filter(|ip| !ip.is_unicast_link_local());
            addresses.entry(entry.interface_name).or_default().extend(v4.or(v6.map(IpAddr::from)));
        }
        NetworkFacts { addresses, neighbours: self.state.lock().neighbours.clone(), settled: self.is_settled() }
    }

    /// Each card's state, for someone at the console.
    pub fn summary(&self) -> String {
        let (facts, cards) = (self.facts(), inventory::cards(Path::new("/")));
        let state = self.state.lock();
        let describe = |card: &Card| {
            let addresses: Vec<String> = card.addresses(&facts).iter().map(IpAddr::to_string).collect();
            let condition = match addresses.join(" ") {
                _ if !card.has_carrier() => "has no link".to_owned(),
                list if !list.is_empty() => format!("has {list}"),
                _ if state.awaiting_lease.contains(&card.kernel_name) => "has no answer from DHCP".to_owned(),
                _ => "has no address".to_owned(),
            };
            format!("{} ({}) {condition}", card.name, card.mac)
        };
        let absent = state.absent.iter().map(|id| format!("the network data's link {id:?} matches no card"));
        let none = cards.is_empty().then(|| "no network card was found".to_owned());
        absent.chain(none).chain(cards.iter().map(describe)).collect::<Vec<_>>().join(", ")
    }

    /// Settled is when each card has what it can be expected to get, or has had the time for it.
    fn judge_settled(&self, root: &Path, cards: &[Card]) {
        let for_lldp = kernel_argument(root, "metald.lldp_wait").map_or(WAIT_FOR_LLDP, Duration::from_secs);
        let mut state = self.state.lock();
        // A fast port can take half a minute to get its link, and hears nothing before that.
        for card in cards.iter().filter(|card| card.has_carrier()) {
            if state.has_had_link.insert(card.kernel_name.clone()) {
                state.last_card_at = Instant::now();
            }
        }
        let waited = state.last_card_at.elapsed();
        let is_expected = |card: &Card| match card.has_carrier() {
            true => waited < for_lldp && !state.neighbours.contains_key(&card.kernel_name),
            false => waited < WAIT_FOR_CARRIER,
        };
        let has_carrier = |link: &String| root.join("sys/class/net").join(link).number("carrier") == Some(1);
        let lease_is_expected = waited < WAIT_FOR_LEASE && state.awaiting_lease.iter().any(has_carrier);
        if !state.has_had_link.is_empty() && !lease_is_expected && !cards.iter().any(is_expected) {
            self.settled.cancel();
        }
    }

    fn take_names(&self, link: &str, lease: &Lease, metric: u32) {
        let mut state = self.state.lock();
        state.awaiting_lease.remove(link);
        let (domain, hostname) = (lease.domain.clone(), lease.hostname.clone());
        state.names.insert(metric, Names { servers: lease.name_servers.clone(), domain, hostname });
        state.publish_names();
    }
}

impl State {
    fn new(servers: Vec<IpAddr>) -> Self {
        Self {
            last_card_at: Instant::now(),
            has_had_link: BTreeSet::new(),
            neighbours: BTreeMap::new(),
            awaiting_lease: BTreeSet::new(),
            absent: Vec::new(),
            names: [(0, Names { servers, ..Names::default() })].into(),
        }
    }

    fn publish_names(&self) {
        let all = || self.names.values();
        let servers = all().flat_map(|names| &names.servers).map(|server| format!("nameserver {server}\n"));
        let search = all().find_map(|names| names.domain.as_ref()).map(|domain| format!("search {domain}\n"));
        // By renaming, since a download may be reading it.
        let written = std::fs::write("/etc/resolv.new", servers.chain(search).collect::<String>())
            .and_then(|()| std::fs::rename("/etc/resolv.new", "/etc/resolv.conf"));
        let hostname = all().find_map(|names| names.hostname.as_ref());
        let named = hostname.map_or(Ok(()), |name| rustix::system::sethostname(name.as_bytes()));
        if let Err(error) = written.and(named.map_err(Into::into)) {
            info!("cannot set the name servers and the hostname: {error}");
        }
    }
}

/// Bad data leaves DHCP, over which the reason may still reach the daemon.
fn read_plan(network_data: &[u8]) -> Option<Plan> {
    if network_data.trim_ascii().is_empty() {
        return None;
    }
    let parsed = Plan::parse(network_data);
    let (plan, warnings) =
        parsed.inspect_err(|error| info!("using DHCP, since the network data is not valid: {error:#}")).ok()?;
    warnings.iter().for_each(|warning| info!("{warning}"));
    Some(plan)
}
