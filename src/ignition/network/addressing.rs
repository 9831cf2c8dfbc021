//! A link's addresses, routes and name servers.

use std::collections::HashSet;
use std::net::IpAddr;

use super::Keyfile;
use super::fields::Fields;
use super::links::{self, Link};
use crate::ignition::{Result, shown};

/// Each connection repeats the shared ones, and a resolver uses three.
const MAX_NAME_SERVERS: usize = 16;

/// The settings of IPv4 or of IPv6 on one link.
#[derive(Default)]
pub struct Family {
    is_automatic: bool,
    is_slaac: bool,
    addresses: Vec<String>,
    gateway: Option<IpAddr>,
    routes: Vec<String>,
    name_servers: Vec<IpAddr>,
}

impl Family {
    fn is_on(&self) -> bool {
        self.is_automatic || !self.addresses.is_empty()
    }

    pub fn write(&self, section: &'static str, keyfile: &mut Keyfile) {
        let method = match (self.is_on(), self.is_automatic) {
            (false, _) => "disabled",
            (true, false) => "manual",
            (true, true) => "auto",
        };
        keyfile.set(section, "method", method);
        if !self.is_on() {
            return;
        }
        if self.is_slaac {
            // OpenStack expects the address that the MAC gives.
            keyfile.set(section, "addr-gen-mode", "eui64");
        }
        for (key, values) in [("address", &self.addresses), ("route", &self.routes)] {
            for (index, value) in values.iter().enumerate() {
                keyfile.set(section, format!("{key}{}", index + 1), value);
            }
        }
        if let Some(gateway) = self.gateway {
            keyfile.set(section, "gateway", gateway);
        }
        let mut seen = HashSet::new();
        let servers: String =
            self.name_servers.iter().filter(|ip| seen.insert(**ip)).map(|ip| format!("{ip};")).collect();
        if !servers.is_empty() {
            keyfile.set(section, "dns", servers);
        }
    }

    /// NetworkManager takes a gateway only beside a static address.
    fn add_route(&mut self, (network, prefix): (IpAddr, u32), gateway: Option<IpAddr>) {
        match gateway.filter(|gateway| !gateway.is_unspecified()) {
            gateway @ Some(_) if prefix == 0 && gateway == self.gateway => {}
            gateway @ Some(_) if prefix == 0 && self.gateway.is_none() && !self.addresses.is_empty() => {
                self.gateway = gateway
            }
            Some(gateway) => self.routes.push(format!("{network}/{prefix},{gateway}")),
            None => self.routes.push(format!("{network}/{prefix}")),
        }
    }
}

fn family(link: &mut Link, is_ipv6: bool) -> &mut Family {
    if is_ipv6 { &mut link.ipv6 } else { &mut link.ipv4 }
}

pub fn add_network(mut fields: Fields, links: &mut [Link]) -> Result<()> {
    let (id, kind) = (fields.required("link", Fields::text)?, fields.required("type", Fields::text)?);
    let link = links::find(links, &id, &fields.fault("link", "").path)?;
    if link.is_bond_port {
        return Err(fields.fault("link", format!("names {}, which is in a bond; name the bond", shown(&id))));
    }
    let is_ipv6 = kind.starts_with("ipv6");
    let own = family(link, is_ipv6);
    match kind.as_str() {
        "ipv4" | "ipv6" => {
            let (address, prefix) = prefixed(&mut fields, "ip_address", is_ipv6)?;
            if prefix == 0 {
                return Err(fields.fault("netmask", "cannot be zero"));
            }
            own.addresses.push(format!("{address}/{prefix}"));
        }
        // With DHCPv6 as well, routes come only from router advertisements, which say when to ask.
        "ipv4_dhcp" | "ipv6_dhcp" | "ipv6_dhcpv6-stateful" => own.is_automatic = true,
        "ipv6_slaac" | "ipv6_dhcpv6-stateless" => (own.is_automatic, own.is_slaac) = (true, true),
        other => {
            let known = "ipv4, ipv6, ipv4_dhcp, ipv6_dhcp and ipv6_slaac";
            return Err(fields.fault("type", format!("is {}; only {known} are converted", shown(other))));
        }
    }
    if let Some(gateway) = gateway(&mut fields, is_ipv6)? {
        let anywhere = if is_ipv6 { IpAddr::from([0_u8; 16]) } else { IpAddr::from([0_u8; 4]) };
        own.add_route((anywhere, 0), Some(gateway));
    }
    let mut services = fields.objects("services")?;
    for mut route in fields.objects("routes")? {
        own.add_route(prefixed(&mut route, "network", is_ipv6)?, gateway(&mut route, is_ipv6)?);
        services.extend(route.objects("services")?);
        route.finish(&[])?;
    }
    let mut servers = fields.parsed_list("dns_nameservers", "an IP address", |text| text.parse().ok())?;
    for mut service in services {
        servers.push(name_server(&mut service)?);
    }
    if let Some(server) = servers.iter().find(|server| server.is_ipv6() != is_ipv6) {
        return Err(
            fields.fault("services", format!("has {server}, of the other IP version; move it to the top level"))
        );
    }
    own.name_servers.extend(servers);
    // OpenStack also lists the address that it expects SLAAC or DHCP to give.
    fields.finish(&["id", "network_id", "ip_address", "netmask"])
}

/// A name server for every link that can reach it.
pub fn add_shared_service(mut fields: Fields, links: &mut [Link]) -> Result<()> {
    let server = name_server(&mut fields)?;
    let mut is_used = false;
    for family in links.iter_mut().map(|link| family(link, server.is_ipv6())).filter(|family| family.is_on()) {
        if family.name_servers.len() >= MAX_NAME_SERVERS {
            return Err(fields.fault("address", format!("gives a link more than {MAX_NAME_SERVERS} name servers")));
        }
        family.name_servers.push(server);
        is_used = true;
    }
    if is_used { Ok(()) } else { Err(fields.fault("address", "is of an IP version that no network has; remove it")) }
}

fn name_server(fields: &mut Fields) -> Result<IpAddr> {
    fields.required("type", |fields, name| fields.parsed(name, "dns", |kind| (kind == "dns").then_some(())))?;
    let address = fields.required("address", Fields::address)?;
    fields.finish(&[]).map(|()| address)
}

fn version(is_ipv6: bool) -> &'static str {
    if is_ipv6 { "an IPv6 address" } else { "an IPv4 address" }
}

fn address(text: &str, is_ipv6: bool) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.is_ipv6() == is_ipv6)
}

fn gateway(fields: &mut Fields, is_ipv6: bool) -> Result<Option<IpAddr>> {
    fields.parsed("gateway", version(is_ipv6), |text| address(text, is_ipv6))
}

/// An address, with the length of its prefix from after a slash or from `netmask`.
fn prefixed(fields: &mut Fields, name: &str, is_ipv6: bool) -> Result<(IpAddr, u32)> {
    let with_prefix = |text: &str| match text.split_once('/') {
        Some((bare, prefix)) => Some((address(bare, is_ipv6)?, Some(prefix_length(prefix, is_ipv6)?))),
        None => Some((address(text, is_ipv6)?, None)),
    };
    let (address, inline) = fields.required(name, |fields, name| fields.parsed(name, version(is_ipv6), with_prefix))?;
    let mask = fields.parsed("netmask", "a netmask or a prefix length", |text| prefix_length(text, is_ipv6))?;
    if inline.zip(mask).is_some_and(|(inline, mask)| inline != mask) {
        return Err(fields.fault("netmask", format!("disagrees with the prefix in {name}")));
    }
    Ok((address, inline.or(mask).ok_or_else(|| fields.fault("netmask", "is required"))?))
}

fn prefix_length(text: &str, is_ipv6: bool) -> Option<u32> {
    let bits = match address(text, is_ipv6) {
        Some(IpAddr::V4(mask)) => u128::from(mask.to_bits()) << 96,
        Some(IpAddr::V6(mask)) => mask.to_bits(),
        None => return text.parse().ok().filter(|length| *length <= if is_ipv6 { 128 } else { 32 }),
    };
    (bits.leading_ones() == bits.count_ones()).then(|| bits.leading_ones())
}
