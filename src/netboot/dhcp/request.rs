//! What a DHCP packet asks.
//!
//! Options are read as bytes. dhcproto's typed reader stops at the first that it dislikes, and firmware sends odd ones.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use dhcproto::v4::borrowed::{DhcpOptionIterator, Message};
use dhcproto::v4::{HType, MAGIC, MessageType, Opcode};

use crate::resources::mac::Mac;

const OPTIONS_START: usize = 240;
const PAD: u8 = 0;
pub const END: u8 = 255;
const REQUESTED_ADDRESS: u8 = 50;
const MESSAGE_TYPE: u8 = 53;
const SERVER: u8 = 54;
const VENDOR_CLASS: u8 = 60;
const CLIENT_ID: u8 = 61;
pub const RELAY_INFORMATION: u8 = 82;
const ARCHITECTURE: u8 = 93;
const MACHINE_ID: u8 = 97;
const IPXE_FEATURES: u8 = 175;
/// Inside the relay's information.
const LINK_SELECTION: u8 = 5;
/// Inside iPXE's features.
const HAS_HTTP: u8 = 19;
const HAS_BZIMAGE: u8 = 24;
const HAS_EFI: u8 = 36;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub kind: MessageType,
    pub id: u32,
    pub wants_broadcast: bool,
    pub mac: Mac,
    /// The address that it already uses.
    pub address: Option<Ipv4Addr>,
    pub requested: Option<Ipv4Addr>,
    /// The server that it has chosen.
    pub server: Option<Ipv4Addr>,
    pub relay: Option<Ipv4Addr>,
    /// An address in the client's subnet, from a relay whose own is in another.
    pub link: Option<Ipv4Addr>,
    /// `None` for an operating system, which wants no boot file.
    pub client: Option<Client>,
    pub client_id: Option<Vec<u8>>,
    pub machine_id: Option<Vec<u8>>,
    pub relay_information: Option<Vec<u8>>,
}

/// With the architecture from option 93.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Pxe(u16),
    Http(u16),
    /// One that can run our scripts. A NIC's own build may not, and then counts as any other PXE firmware.
    Ipxe,
}

#[derive(Debug, PartialEq)]
pub enum Unusable {
    Malformed,
    /// Another server's reply, BOOTP, or no Ethernet.
    NotForUs,
}

type Options = HashMap<u8, Vec<u8>>;

impl Request {
    pub fn parse(packet: &[u8]) -> Result<Self, Unusable> {
        let message = Message::new(packet).map_err(|_| Unusable::Malformed)?;
        let (header, options) = packet.split_at(OPTIONS_START);
        if !header.ends_with(&MAGIC) || !are_whole(options) {
            return Err(Unusable::Malformed);
        }
        match (message.opcode(), message.htype(), message.hlen()) {
            (Opcode::BootRequest, HType::Eth, 6) => {}
            (Opcode::Unknown(_), ..) | (Opcode::BootRequest, HType::Eth, _) => return Err(Unusable::Malformed),
            _ => return Err(Unusable::NotForUs),
        }
        let mut options = options_in(options);
        let [kind] = fixed(&options, MESSAGE_TYPE)?.ok_or(Unusable::NotForUs)?;
        let relay_information = echoable(&mut options, RELAY_INFORMATION)?;
        let from_relay = options_in(relay_information.as_deref().unwrap_or_default());
        let address = |options: &Options, code| fixed(options, code)?.map_or(Ok(None), |it| unicast(it.into()));
        Ok(Self {
            kind: kind.into(),
            id: message.xid(),
            wants_broadcast: message.flags().broadcast(),
            mac: Mac(message.chaddr().try_into().map_err(|_| Unusable::Malformed)?),
            address: unicast(message.ciaddr())?,
            requested: fixed(&options, REQUESTED_ADDRESS)?.and_then(|it| unicast(it.into()).ok()?),
            server: fixed(&options, SERVER)?.map(Ipv4Addr::from),
            relay: unicast(message.giaddr())?,
            link: address(&from_relay, LINK_SELECTION)?,
            client: client_of(&options),
            client_id: echoable(&mut options, CLIENT_ID)?,
            machine_id: options.remove(&MACHINE_ID).filter(|id| id.len() == 17),
            relay_information,
        })
    }
}

/// Whether no option runs past the end of the packet.
fn are_whole(mut options: &[u8]) -> bool {
    loop {
        options = match options {
            [] | [END, ..] => return true,
            [PAD, rest @ ..] => rest,
            [_, length, rest @ ..] if rest.len() >= usize::from(*length) => &rest[usize::from(*length)..],
            _ => return false,
        };
    }
}

fn options_in(bytes: &[u8]) -> Options {
    DhcpOptionIterator::new(bytes).map(|option| (option.code().into(), option.data().to_vec())).collect()
}

fn fixed<const N: usize>(options: &Options, code: u8) -> Result<Option<[u8; N]>, Unusable> {
    options.get(&code).map(|value| value[..].try_into().map_err(|_| Unusable::Malformed)).transpose()
}

fn echoable(options: &mut Options, code: u8) -> Result<Option<Vec<u8>>, Unusable> {
    match options.remove(&code) {
        Some(value) if value.len() > usize::from(u8::MAX) => Err(Unusable::Malformed),
        value => Ok(value),
    }
}

/// Replies go to these addresses, so none may lead to many machines, or to services beside this one.
fn unicast(address: Ipv4Addr) -> Result<Option<Ipv4Addr>, Unusable> {
    if address.is_broadcast() || address.is_multicast() || address.is_loopback() || address.is_link_local() {
        return Err(Unusable::Malformed);
    }
    Ok((!address.is_unspecified()).then_some(address))
}

fn client_of(options: &Options) -> Option<Client> {
    let features = options_in(options.get(&IPXE_FEATURES).map_or(&[], |features| features));
    let has = |feature| features.contains_key(&feature);
    if has(HAS_HTTP) && (has(HAS_BZIMAGE) || has(HAS_EFI)) {
        return Some(Client::Ipxe);
    }
    // Old BIOSes leave it out.
    let architecture =
        options.get(&ARCHITECTURE).and_then(|list| list.first_chunk()).map_or(0, |it| u16::from_be_bytes(*it));
    match options.get(&VENDOR_CLASS)? {
        class if class.starts_with(b"PXEClient") => Some(Client::Pxe(architecture)),
        class if class.starts_with(b"HTTPClient") => Some(Client::Http(architecture)),
        _ => None,
    }
}
