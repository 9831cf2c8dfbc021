//! The addresses that the DHCP server may give, checked and sorted into subnets.

use std::collections::HashMap;
use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;
use std::time::Duration;

use ipnet::{Ipv4AddrRange, Ipv4Net};
use serde_with::DeserializeFromStr;

use crate::netboot::NetbootSetupError;
use crate::resources::mac::Mac;

/// A request for an address in a full subnet looks at each one.
const MAX_RANGE: u32 = 65_536;
const MAX_NAME_SERVERS: usize = 8;
const SHORTEST_LEASE: Duration = Duration::from_secs(10);
const LONGEST_LEASE: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Copy, Debug, PartialEq, DeserializeFromStr)]
pub struct AddressRange {
    first: Ipv4Addr,
    last: Ipv4Addr,
    /// Given for a subnet behind a relay.
    network: Option<Ipv4Net>,
}

#[derive(Clone, Copy, Debug, PartialEq, DeserializeFromStr)]
pub struct Reservation(Mac, Ipv4Addr);

#[derive(Clone, Debug)]
pub struct AddressSettings {
    pub ranges: Vec<AddressRange>,
    pub reservations: Vec<Reservation>,
    /// Each is for the subnet that it is in.
    pub routers: Vec<Ipv4Addr>,
    pub name_servers: Vec<Ipv4Addr>,
    pub lease_time: Duration,
}

pub struct Subnets {
    all: Vec<Subnet>,
    pub name_servers: Vec<Ipv4Addr>,
    pub lease_time: Duration,
}

pub struct Subnet {
    pub network: Ipv4Net,
    pub router: Option<Ipv4Addr>,
    ranges: Vec<AddressRange>,
    reserved: HashMap<Mac, Ipv4Addr>,
    /// What a range may span but not give, and to whom it belongs.
    withheld: HashMap<Ipv4Addr, String>,
}

impl FromStr for AddressRange {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str =
            "expected FIRST-LAST, such as 192.0.2.10-192.0.2.99, with /24 or the like for a relayed subnet";
        let (span, prefix) = text.split_once('/').map_or((text, None), |(span, prefix)| (span, Some(prefix)));
        let (first, last) = span.split_once('-').ok_or(FORM)?;
        let address = |text: &str| text.trim().parse::<Ipv4Addr>().map_err(|_| FORM);
        let (first, last) = (address(first)?, address(last)?);
        let network = |prefix: &str| Ipv4Net::new(first, prefix.trim().parse().ok()?).ok().map(|it| it.trunc());
        match last.to_bits().checked_sub(first.to_bits()) {
            None => Err("the first address is after the last"),
            Some(MAX_RANGE..) => Err("a range may have at most 65,536 addresses"),
            Some(_) => Ok(Self { first, last, network: prefix.map(|it| network(it).ok_or(FORM)).transpose()? }),
        }
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl FromStr for Reservation {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed =
            text.split_once('=').and_then(|(mac, ip)| Some(Self(mac.trim().parse().ok()?, ip.trim().parse().ok()?)));
        parsed.ok_or("expected MAC=ADDRESS, such as 52:54:00:12:34:56=192.0.2.7")
    }
}

impl Subnets {
    /// `own` is the interface's address and subnet.
    pub fn new(own: Ipv4Net, settings: AddressSettings) -> Result<Self, NetbootSetupError> {
        let AddressSettings { ranges, reservations, routers, name_servers, lease_time } = settings;
        let mut subnets = Self { all: vec![Subnet::new(own.trunc())], name_servers, lease_time };
        subnets.all[0].withheld.insert(own.addr(), "the interface's own address".to_owned());
        subnets.fill(own, &ranges, &routers, &reservations).map_err(NetbootSetupError)?;
        subnets.all.retain(|subnet| !subnet.ranges.is_empty() || !subnet.reserved.is_empty());
        Ok(subnets)
    }

    fn fill(
        &mut self,
        own: Ipv4Net,
        ranges: &[AddressRange],
        routers: &[Ipv4Addr],
        reservations: &[Reservation],
    ) -> Result<(), String> {
        if self.name_servers.len() > MAX_NAME_SERVERS {
            return Err(format!("--dhcp-dns takes at most {MAX_NAME_SERVERS} addresses"));
        }
        if !(SHORTEST_LEASE..=LONGEST_LEASE).contains(&self.lease_time) {
            return Err("--dhcp-lease-time must be from 10s to 365d".to_owned());
        }
        for range in ranges {
            self.add_range(*range, own.trunc()).map_err(|why| format!("cannot use --dhcp-range {range}: {why}"))?;
        }
        for router in routers {
            let refusal = |why| format!("cannot use --dhcp-router {router}: {why}");
            let subnet = self.around_mut(*router).map_err(refusal)?;
            if subnet.router.replace(*router).is_some() {
                return Err(refusal(format!("{} has a router already", subnet.network)));
            }
            subnet.withheld.entry(*router).or_insert_with(|| "the router's".to_owned());
        }
        for &Reservation(mac, address) in reservations {
            let refusal = |why| format!("cannot use --dhcp-reserve {mac}={address}: {why}");
            let subnet = self.around_mut(address).map_err(refusal)?;
            if let Some(owner) = subnet.withheld.insert(address, format!("reserved for {mac}")) {
                return Err(refusal(format!("that is {owner}")));
            }
            if let Some(earlier) = subnet.reserved.insert(mac, address) {
                return Err(refusal(format!("that MAC has {earlier} already")));
            }
        }
        match self.all.iter().skip(1).find(|subnet| subnet.router.is_none()) {
            Some(remote) => {
                Err(format!("machines in {} need a router to reach metald; add --dhcp-router", remote.network))
            }
            None => Ok(()),
        }
    }

    fn add_range(&mut self, range: AddressRange, own: Ipv4Net) -> Result<(), String> {
        let network = range.network.unwrap_or(own);
        if !network.contains(&range.first) || !network.contains(&range.last) {
            let hint = if range.network.is_none() { "; for a relayed subnet, add its prefix, such as /24" } else { "" };
            return Err(format!("it is not inside {network}{hint}"));
        }
        match self.all.iter_mut().find(|it| it.network.contains(&network) || network.contains(&it.network)) {
            Some(subnet) if subnet.network == network => subnet.ranges.push(range),
            Some(other) => return Err(format!("its subnet {network} overlaps {}", other.network)),
            None => self.all.push(Subnet { ranges: vec![range], ..Subnet::new(network) }),
        }
        Ok(())
    }

    fn around_mut(&mut self, address: Ipv4Addr) -> Result<&mut Subnet, String> {
        let subnet = self.all.iter_mut().find(|subnet| subnet.network.contains(&address));
        subnet.ok_or_else(|| "it is in the subnet of neither the interface nor a --dhcp-range".to_owned())
    }

    pub fn around(&self, address: Ipv4Addr) -> Option<&Subnet> {
        self.all.iter().find(|subnet| subnet.network.contains(&address))
    }

    /// Whether the address is ours to give, to anyone.
    pub fn gives(&self, address: Ipv4Addr) -> bool {
        self.around(address).is_some_and(|it| it.pools(address) || it.reserved.values().any(|own| *own == address))
    }

    pub fn lease_seconds(&self) -> u32 {
        self.lease_time.as_secs().try_into().unwrap_or(u32::MAX)
    }
}

impl Subnet {
    fn new(network: Ipv4Net) -> Self {
        let ends = [network.network(), network.broadcast()].map(|end| (end, "no machine's address".to_owned()));
        Self { network, router: None, ranges: Vec::new(), reserved: HashMap::new(), withheld: ends.into() }
    }

    pub fn reserved_for(&self, mac: Mac) -> Option<Ipv4Addr> {
        self.reserved.get(&mac).copied()
    }

    /// Whether any machine may have the address.
    pub fn pools(&self, address: Ipv4Addr) -> bool {
        self.ranges.iter().any(|range| (range.first..=range.last).contains(&address))
            && !self.withheld.contains_key(&address)
    }

    pub fn pool(&self) -> impl Iterator<Item = Ipv4Addr> {
        let spanned = self.ranges.iter().flat_map(|range| Ipv4AddrRange::new(range.first, range.last));
        spanned.filter(|address| !self.withheld.contains_key(address))
    }
}
