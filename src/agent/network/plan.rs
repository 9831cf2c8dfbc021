//! Reads OpenStack's `network_data.json`. No I/O.

use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use rtnetlink::packet_route::link::{BondLacpRate, BondMode, BondXmitHashPolicy};
use serde::Deserialize;
use serde_json::Value;

const DEFAULT_MIIMON_MILLISECONDS: u32 = 100;

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Each comes after those that it is made of.
    pub links: Vec<Link>,
    pub name_servers: Vec<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub struct Link {
    pub id: String,
    pub kind: Kind,
    pub mac: Option<[u8; 6]>,
    pub mtu: Option<u32>,
    pub dhcp: bool,
    pub addresses: Vec<IpNet>,
    pub routes: Vec<Route>,
}

/// Other links are named by their place in [`Plan::links`].
#[derive(Debug, PartialEq)]
pub enum Kind {
    /// Found by its MAC address, or without one by this name.
    Card {
        name: String,
    },
    Bond {
        members: Vec<usize>,
        options: BondOptions,
    },
    Vlan {
        parent: usize,
        id: u16,
    },
}

#[derive(Debug, PartialEq)]
pub struct BondOptions {
    pub mode: BondMode,
    pub miimon: u32,
    pub hash_policy: Option<BondXmitHashPolicy>,
    pub lacp_rate: Option<BondLacpRate>,
}

#[derive(Debug, PartialEq)]
pub struct Route {
    pub to: IpNet,
    /// Absent if the network is on the link itself.
    pub gateway: Option<IpAddr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    links: Vec<GivenLink>,
    networks: Vec<GivenNetwork>,
    services: Vec<Service>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenLink {
    id: String,
    r#type: String,
    name: Option<String>,
    ethernet_mac_address: Option<String>,
    vlan_mac_address: Option<String>,
    mtu: Option<String>,
    bond_links: Vec<String>,
    bond_mode: Option<String>,
    bond_miimon: Option<String>,
    bond_xmit_hash_policy: Option<String>,
    bond_lacp_rate: Option<String>,
    vlan_link: String,
    vlan_id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenNetwork {
    link: String,
    r#type: String,
    ip_address: String,
    netmask: Option<String>,
    routes: Vec<GivenRoute>,
    services: Vec<Service>,
    dns_nameservers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GivenRoute {
    network: String,
    netmask: Option<String>,
    gateway: Option<String>,
    services: Vec<Service>,
}

#[derive(Deserialize)]
struct Service {
    r#type: Option<String>,
    address: String,
}

impl Plan {
    /// Also returns what it cannot do as asked.
    pub fn parse(json: &[u8]) -> Result<(Self, Vec<String>)> {
        let document: Document =
            serde_json::from_value(tidy(serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json))?))?;
        ensure!(!document.networks.is_empty(), "it has no `networks`");
        let (mut plan, mut warnings) = (Self::default(), Vec::new());
        for link in &document.links {
            plan.add_link(&document, &link.id, 0).with_context(|| format!("the link {:?}", link.id))?;
        }
        for network in &document.networks {
            let index = plan.add_link(&document, &network.link, 0)?;
            let link = &mut plan.links[index];
            match &*network.r#type {
                "ipv4" | "ipv6" => link.addresses.push(prefix(&network.ip_address, network.netmask.as_deref())?),
                "ipv4_dhcp" => link.dhcp = true,
                // The kernel does this on every link.
                "ipv6_slaac" | "ipv6_dhcpv6-stateless" => {}
                "ipv6_dhcp" | "ipv6_dhcpv6-stateful" => {
                    warnings.push(format!("the agent has no DHCPv6, so the link {:?} uses SLAAC", link.id));
                }
                other => bail!("{other:?} is not a type of network"),
            }
            for route in &network.routes {
                let gateway =
                    route.gateway.as_deref().map(address).transpose()?.filter(|gateway| !gateway.is_unspecified());
                link.routes.push(Route { to: prefix(&route.network, route.netmask.as_deref())?.trunc(), gateway });
            }
        }
        let routes = document.networks.iter().flat_map(|network| &network.routes);
        let services = document.services.iter().chain(document.networks.iter().flat_map(|network| &network.services));
        let services = services.chain(routes.flat_map(|route| &route.services));
        let servers = services.filter(|service| service.r#type.as_deref().is_none_or(|kind| kind == "dns"));
        let listed = document.networks.iter().flat_map(|network| &network.dns_nameservers);
        plan.name_servers =
            servers.map(|server| &server.address).chain(listed).map(|text| address(text)).collect::<Result<_>>()?;
        Ok((plan, warnings))
    }

    fn add_link(&mut self, document: &Document, id: &str, depth: usize) -> Result<usize> {
        if let Some(index) = self.links.iter().position(|link| link.id == id) {
            return Ok(index);
        }
        ensure!(depth < 8, "it is made of itself");
        let link =
            document.links.iter().find(|link| link.id == id).with_context(|| format!("no link has the id {id:?}"))?;
        let kind = match &*link.r#type {
            "bond" => {
                ensure!(!link.bond_links.is_empty(), "it has no `bond_links`");
                let members = link.bond_links.iter().map(|member| self.add_link(document, member, depth + 1));
                Kind::Bond { members: members.collect::<Result<_>>()?, options: bond_options(link)? }
            }
            "vlan" => {
                let id = parse("vlan_id", &link.vlan_id)?.filter(|id| (1..=4094).contains(id));
                let id = id.context("its `vlan_id` is not between 1 and 4094")?;
                Kind::Vlan { parent: self.add_link(document, &link.vlan_link, depth + 1)?, id }
            }
            _ => Kind::Card { name: link.name.as_deref().unwrap_or(id).to_owned() },
        };
        let mac = link.vlan_mac_address.as_deref().or(link.ethernet_mac_address.as_deref());
        let mac =
            mac.map(|text| mac_bytes(text).with_context(|| format!("{text:?} is not a MAC address"))).transpose()?;
        let mtu = parse("mtu", &link.mtu)?.filter(|mtu| *mtu > 0);
        self.links.push(Link {
            id: id.to_owned(),
            kind,
            mac,
            mtu,
            dhcp: false,
            addresses: Vec::new(),
            routes: Vec::new(),
        });
        Ok(self.links.len() - 1)
    }
}

fn bond_options(link: &GivenLink) -> Result<BondOptions> {
    // Ironic's schema spells it so.
    let mode = link.bond_mode.as_ref().map(|mode| mode.replace("802.1ad", "802.3ad"));
    Ok(BondOptions {
        // The one mode that needs nothing of the switch.
        mode: parse("bond_mode", &mode)?.unwrap_or(BondMode::ActiveBackup),
        miimon: parse("bond_miimon", &link.bond_miimon)?.unwrap_or(DEFAULT_MIIMON_MILLISECONDS),
        hash_policy: parse("bond_xmit_hash_policy", &link.bond_xmit_hash_policy)?,
        lacp_rate: parse("bond_lacp_rate", &link.bond_lacp_rate)?,
    })
}

fn parse<T: std::str::FromStr>(field: &str, value: &Option<String>) -> Result<Option<T>> {
    value.as_ref().map(|text| text.parse().map_err(|_| anyhow!("{text:?} is not a `{field}`"))).transpose()
}

/// Templates leave null or empty text for what is not set, and quote some numbers. So all numbers become text.
fn tidy(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, value)| (name, tidy(value)));
            fields.filter(|(_, value)| !value.is_null() && value != "").collect()
        }
        Value::Array(items) => items.into_iter().map(tidy).collect(),
        Value::Number(number) => number.to_string().into(),
        Value::String(text) => text.trim().into(),
        other => other,
    }
}

pub fn mac_bytes(text: &str) -> Option<[u8; 6]> {
    hex::decode(text.replace([':', '-'], "")).ok()?.try_into().ok()
}

fn address(text: &str) -> Result<IpAddr> {
    text.parse().map_err(|_| anyhow!("{text:?} is not an IP address"))
}

/// The length is in the address, or in a mask, or is a number in the mask's place.
fn prefix(text: &str, mask: Option<&str>) -> Result<IpNet> {
    if let Ok(prefix) = text.parse() {
        return Ok(prefix);
    }
    let start = address(text)?;
    let mask = mask.with_context(|| format!("{start} has no `netmask`"))?;
    let length = mask.parse().ok().or_else(|| ipnet::ip_mask_to_prefix(mask.parse().ok()?).ok());
    length
        .and_then(|length| IpNet::new(start, length).ok())
        .with_context(|| format!("the `netmask` of {start} is not valid"))
}
