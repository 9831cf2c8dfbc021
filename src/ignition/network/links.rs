//! Ethernet ports, bonds and VLANs: one connection each.

use std::collections::HashSet;

use sha2::{Digest, Sha256};

use super::Keyfile;
use super::addressing::Family;
use super::fields::Fields;
use crate::ignition::{Fault, Result, shown};

/// All but the first two name the hypervisor's side of what the machine sees as an Ethernet port.
const PORT_TYPES: [&str; 10] =
    ["phy", "ethernet", "bridge", "dvs", "hw_veb", "hyperv", "ovs", "tap", "vhostuser", "vif"];
/// In the order of the kernel's numbers for them.
const BOND_MODES: [&str; 7] =
    ["balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"];
const BOND_NUMBERS: [&str; 4] = ["miimon", "updelay", "downdelay", "min_links"];
const BOND_WORDS: [(&str, &[&str]); 3] = [
    ("xmit_hash_policy", &["layer2", "layer3+4", "layer2+3", "encap2+3", "encap3+4", "vlan+srcmac"]),
    ("lacp_rate", &["slow", "fast", "0", "1"]),
    ("ad_select", &["stable", "bandwidth", "count"]),
];
const MAX_INTERFACE_NAME: usize = 15;
const MAX_ID: usize = 100;

pub struct Link {
    pub id: String,
    pub is_bond_port: bool,
    pub ipv4: Family,
    pub ipv6: Family,
    path: String,
    lower: Lower,
    keyfile: Keyfile,
}

/// The links that a link is built on.
#[derive(Clone)]
enum Lower {
    None,
    Ports(Vec<String>),
    Parent(String),
}

pub fn read(entries: Vec<Fields>) -> Result<Vec<Link>> {
    let (mut links, mut taken) = (Vec::new(), HashSet::new());
    for (index, fields) in entries.into_iter().enumerate() {
        links.push(Link::read(fields, index, &mut taken)?);
    }
    for index in 0..links.len() {
        let (path, own) = (links[index].path.clone(), uuid(&links[index].id));
        match links[index].lower.clone() {
            Lower::None => {}
            Lower::Ports(ports) => {
                for id in ports {
                    let place = format!("{path}.bond_links");
                    let port = find(&mut links, &id, &place)?;
                    if port.is_bond_port || !matches!(port.lower, Lower::None) {
                        return Err(Fault::new(
                            place,
                            format!("names {}, which is not a free Ethernet port", shown(&id)),
                        ));
                    }
                    port.is_bond_port = true;
                    port.keyfile.set("connection", "master", &own);
                    port.keyfile.set("connection", "slave-type", "bond");
                }
            }
            Lower::Parent(id) => {
                let place = format!("{path}.vlan_link");
                if matches!(find(&mut links, &id, &place)?.lower, Lower::Parent(_)) {
                    return Err(Fault::new(place, "names a VLAN; only a port or a bond can carry one"));
                }
            }
        }
    }
    Ok(links)
}

pub fn find<'a>(links: &'a mut [Link], id: &str, place: &str) -> Result<&'a mut Link> {
    let found = links.iter_mut().find(|link| link.id == id);
    found.ok_or_else(|| Fault::new(place, format!("names {}, but no link has that id", shown(id))))
}

impl Link {
    /// `taken` collects what no two links may share.
    fn read(mut fields: Fields, index: usize, taken: &mut HashSet<String>) -> Result<Self> {
        let mut claim = |fields: &Fields, field: &str, value: &str| match taken.insert(format!("{field} {value}")) {
            true => Ok(()),
            false => Err(fields.fault(field, format!("gives {value}, as an earlier link does"))),
        };
        let (id, kind) = (fields.required("id", Fields::text)?, fields.required("type", Fields::text)?);
        claim(&fields, "id", &plain(&id))?;
        let name = fields.parsed("name", "an interface name of at most 15 letters, digits and -_.", interface_name)?;
        let mut keyfile = Keyfile::default();
        keyfile.set("connection", "id", plain(&id));
        keyfile.set("connection", "uuid", uuid(&id));
        keyfile.set("connection", "type", if ["bond", "vlan"].contains(&kind.as_str()) { &kind } else { "ethernet" });
        let made_name = || name.clone().or_else(|| interface_name(&id)).or_else(|| Some(format!("{kind}{index}")));
        let (lower, name) = match kind.as_str() {
            "bond" => (bond(&mut fields, &mut keyfile)?, made_name()),
            "vlan" => (vlan(&mut fields, &mut keyfile)?, made_name()),
            port if PORT_TYPES.contains(&port) => match fields.mac("ethernet_mac_address")? {
                // A keyfile cannot rename a port, so a name beside the address could only make it match nothing.
                Some(mac) => {
                    claim(&fields, "ethernet_mac_address", &mac)?;
                    keyfile.set("ethernet", "mac-address", mac);
                    (Lower::None, None)
                }
                None if name.is_some() => (Lower::None, name),
                None => return Err(fields.fault("ethernet_mac_address", "is required, unless the link has a name")),
            },
            other => {
                return Err(fields.fault("type", format!("is {}; only phy, bond and vlan are converted", shown(other))));
            }
        };
        if let Some(name) = name {
            claim(&fields, "name", &name)?;
            keyfile.set("connection", "interface-name", name);
        }
        if let Some(mtu) = fields.number("mtu", 0..=65535)?.filter(|mtu| *mtu != 0) {
            keyfile.set("ethernet", "mtu", mtu);
        }
        fields.finish(&["vif_id"])?;
        let (ipv4, ipv6) = Default::default();
        Ok(Self { id, is_bond_port: false, ipv4, ipv6, path: fields.path, lower, keyfile })
    }

    pub fn into_keyfile(mut self) -> (String, String) {
        if !self.is_bond_port {
            self.ipv4.write("ipv4", &mut self.keyfile);
            self.ipv6.write("ipv6", &mut self.keyfile);
        }
        (format!("{}.nmconnection", plain(&self.id)), self.keyfile.text())
    }
}

fn bond(fields: &mut Fields, keyfile: &mut Keyfile) -> Result<Lower> {
    let mode = |text: &str| {
        BOND_MODES.into_iter().enumerate().find(|(number, name)| *name == text || number.to_string() == text)
    };
    let (_, mode) = fields.required("bond_mode", |fields, name| fields.parsed(name, &BOND_MODES.join(" or "), mode))?;
    keyfile.set("bond", "mode", mode);
    for option in BOND_NUMBERS {
        if let Some(number) = fields.number(&format!("bond_{option}"), 0..=1_000_000)? {
            keyfile.set("bond", option, number);
        }
    }
    for (option, words) in BOND_WORDS {
        let known = |text: &str| words.iter().find(|word| **word == text);
        if let Some(word) = fields.parsed(&format!("bond_{option}"), &words.join(" or "), known)? {
            keyfile.set("bond", option, word);
        }
    }
    if let Some(mac) = fields.mac("ethernet_mac_address")? {
        keyfile.set("ethernet", "cloned-mac-address", mac);
    }
    let ports = fields.parsed_list("bond_links", "a link's id", |id| Some(id.to_owned()))?;
    if ports.is_empty() { Err(fields.fault("bond_links", "is required")) } else { Ok(Lower::Ports(ports)) }
}

fn vlan(fields: &mut Fields, keyfile: &mut Keyfile) -> Result<Lower> {
    let parent = fields.required("vlan_link", Fields::text)?;
    keyfile.set("vlan", "id", fields.required("vlan_id", |fields, name| fields.number(name, 0..=4094))?);
    keyfile.set("vlan", "parent", uuid(&parent));
    if let Some(mac) = fields.mac("vlan_mac_address")?.or(fields.mac("ethernet_mac_address")?) {
        keyfile.set("ethernet", "cloned-mac-address", mac);
    }
    Ok(Lower::Parent(parent))
}

/// An id as a file's and a connection's name.
fn plain(id: &str) -> String {
    let is_kept = |index: usize, c: char| c.is_ascii_alphanumeric() || (index > 0 && "-.".contains(c));
    let name: String =
        id.chars().take(MAX_ID).enumerate().map(|(index, c)| if is_kept(index, c) { c } else { '_' }).collect();
    if name.is_empty() { "_".to_owned() } else { name }
}

fn interface_name(text: &str) -> Option<String> {
    (text.len() <= MAX_INTERFACE_NAME && plain(text) == text).then(|| text.to_owned())
}

/// The same for the same id, so that an ISO's bytes are too.
fn uuid(id: &str) -> String {
    let digits = hex::encode(Sha256::digest(format!("network_data.json link {id}")));
    format!("{}-{}-8{}-8{}-{}", &digits[..8], &digits[8..12], &digits[12..15], &digits[15..18], &digits[18..30])
}
