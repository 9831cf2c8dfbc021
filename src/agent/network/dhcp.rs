//! A DHCPv4 client (RFC 2131). It always broadcasts, also to renew, which every server and relay must take.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use dhcproto::v4::{DhcpOption, Message, MessageType, Opcode, OptionCode};
use dhcproto::{Decodable, Encodable};
use ipnet::{IpNet, Ipv4Net};
use socket2::SockFilter;
use tokio::time::{Instant, timeout};

use super::frames::{ETHERNET_HEADER, Frames};
use super::plan::Route;

const IPV4: u16 = 0x0800;
const UDP: u8 = 17;
const CLIENT_PORT: u16 = 68;
const SERVER_PORT: u16 = 67;
/// Some relays drop a message that is shorter than BOOTP's.
const SHORTEST_MESSAGE: usize = 300;
/// Seconds to wait for each try's answer.
const WAITS: [u64; 4] = [1, 2, 4, 4];
const SHORTEST_LEASE_SECONDS: u32 = 10;
const NONE: Ipv4Addr = Ipv4Addr::UNSPECIFIED;

/// UDP to the client's port, so that an image's download does not pass through here.
const TO_CLIENT: [SockFilter; 7] = [
    SockFilter::new(0x30, 0, 0, 23),                 // Load the IP protocol.
    SockFilter::new(0x15, 0, 4, UDP as u32),         // If it is another, drop.
    SockFilter::new(0xb1, 0, 0, 14),                 // Note the IP header's length.
    SockFilter::new(0x48, 0, 0, 16),                 // Load the destination port.
    SockFilter::new(0x15, 0, 1, CLIENT_PORT as u32), // If it is another, drop.
    SockFilter::new(0x06, 0, 0, u32::MAX),
    SockFilter::new(0x06, 0, 0, 0),
];

#[derive(Debug)]
pub struct Lease {
    pub address: Ipv4Net,
    pub routes: Vec<Route>,
    pub name_servers: Vec<IpAddr>,
    pub domain: Option<String>,
    pub hostname: Option<String>,
    pub mtu: Option<u32>,
    pub renew_at: Instant,
    pub ends_at: Instant,
}

pub enum Answer {
    Granted(Lease),
    Refused,
    Silence,
}

/// Asks for a new lease, or for more time on `held`.
pub async fn ask(link: &str, held: Option<Ipv4Addr>) -> io::Result<Answer> {
    let frames = Frames::open(link, IPV4, &TO_CLIENT)?;
    let mut message = Message::new(held.unwrap_or(NONE), NONE, NONE, NONE, &frames.mac);
    let options = message.opts_mut();
    // As PXE and most installed systems name themselves, so that the machine keeps one address.
    options.insert(DhcpOption::ClientIdentifier([&[1][..], &frames.mac].concat()));
    options.insert(DhcpOption::ParameterRequestList([1, 121, 3, 6, 12, 15, 26, 51, 58].map(OptionCode::from).into()));
    if held.is_none() {
        options.insert(DhcpOption::MessageType(MessageType::Discover));
        // A proxy for network boot makes offers without an address.
        let is_offer = |reply: &Message| reply.opts().has_msg_type(MessageType::Offer) && reply.yiaddr() != NONE;
        let Some(offer) = exchange(&frames, &message, is_offer).await? else { return Ok(Answer::Silence) };
        message.opts_mut().insert(DhcpOption::RequestedIpAddress(offer.yiaddr()));
        if let Some(server) = offer.opts().get(OptionCode::ServerIdentifier) {
            message.opts_mut().insert(server.clone());
        }
    }
    message.opts_mut().insert(DhcpOption::MessageType(MessageType::Request));
    let asked_at = Instant::now();
    let is_verdict = |reply: &Message| match reply.opts().msg_type() {
        Some(MessageType::Ack) => reply.yiaddr() != NONE,
        kind => kind == Some(MessageType::Nak),
    };
    Ok(match exchange(&frames, &message, is_verdict).await? {
        Some(reply) if reply.opts().has_msg_type(MessageType::Ack) => Answer::Granted(Lease::new(&reply, asked_at)),
        Some(_) => Answer::Refused,
        None => Answer::Silence,
    })
}

async fn exchange(
    frames: &Frames,
    message: &Message,
    is_wanted: impl Fn(&Message) -> bool,
) -> io::Result<Option<Message>> {
    let frame = broadcast(frames.mac, message.ciaddr(), message.to_vec().map_err(io::Error::other)?);
    let is_ours = |reply: &Message| reply.opcode() == Opcode::BootReply && reply.xid() == message.xid();
    for seconds in WAITS {
        frames.send(&frame).await?;
        let reply = timeout(Duration::from_secs(seconds), async {
            loop {
                if let Some(reply) = unwrap(&frames.receive().await?).filter(|reply| is_ours(reply) && is_wanted(reply))
                {
                    return Ok(Some(reply));
                }
            }
        });
        if let Ok(reply) = reply.await {
            return reply;
        }
    }
    Ok(None)
}

fn broadcast(mac: [u8; 6], source: Ipv4Addr, mut message: Vec<u8>) -> Vec<u8> {
    message.resize(message.len().max(SHORTEST_MESSAGE), 0);
    let udp_length = 8 + message.len() as u16;
    // A zero checksum means that there is none.
    let udp = [CLIENT_PORT, SERVER_PORT, udp_length, 0].map(u16::to_be_bytes).concat();
    let [high, low] = (20 + udp_length).to_be_bytes();
    let mut ip = [&[0x45, 0, high, low, 0, 0, 0, 0, 64, UDP, 0, 0][..], &source.octets(), &[0xff; 4]].concat();
    let sum: u32 = ip.chunks(2).map(|word| u32::from(u16::from_be_bytes([word[0], word[1]]))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    ip[10..12].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
    [&[0xff; 6][..], &mac, &IPV4.to_be_bytes(), &ip, &udp, &message].concat()
}

fn unwrap(frame: &[u8]) -> Option<Message> {
    let ip = frame.get(ETHERNET_HEADER..)?;
    Message::from_bytes(ip.get(usize::from(ip.first()? & 0xf) * 4 + 8..)?).ok()
}

impl Lease {
    pub fn new(ack: &Message, asked_at: Instant) -> Self {
        let (mut address, mut seconds, mut renewal) = (Ipv4Net::new_assert(ack.yiaddr(), 24), u32::MAX, None);
        let (mut router, mut classless) = (None, None);
        let (mut name_servers, mut domain, mut hostname, mut mtu) = (Vec::new(), None, None, None);
        let route = |to: Ipv4Net, gateway: Ipv4Addr| Route {
            to: IpNet::V4(to.trunc()),
            gateway: (gateway != NONE).then_some(gateway.into()),
        };
        for (_, option) in ack.opts().iter() {
            match option {
                DhcpOption::SubnetMask(mask) => address = Ipv4Net::with_netmask(ack.yiaddr(), *mask).unwrap_or(address),
                DhcpOption::Router(routers) => router = routers.first().map(|first| route(Ipv4Net::default(), *first)),
                DhcpOption::ClasslessStaticRoute(routes) => {
                    classless = Some(routes.iter().map(|(to, gateway)| route(*to, *gateway)).collect());
                }
                DhcpOption::DomainNameServer(servers) => name_servers = servers.iter().map(|ip| (*ip).into()).collect(),
                DhcpOption::DomainName(name) => domain = dns_name(name),
                DhcpOption::Hostname(name) => hostname = dns_name(name),
                // Below this, the kernel takes IPv6 off the link.
                DhcpOption::InterfaceMtu(bytes @ 1280..) => mtu = Some(u32::from(*bytes)),
                DhcpOption::AddressLeaseTime(time) => seconds = SHORTEST_LEASE_SECONDS.max(*time),
                DhcpOption::Renewal(time) => renewal = Some(*time),
                _ => {}
            }
        }
        let renewal = renewal.filter(|time| (1..seconds).contains(time)).unwrap_or(seconds / 2);
        let [renew_at, ends_at] = [renewal, seconds].map(|seconds| asked_at + Duration::from_secs(seconds.into()));
        // RFC 3442 has the classless routes replace the router.
        let routes = classless.unwrap_or_else(|| Vec::from_iter(router));
        Self { address, routes, name_servers, domain, hostname, mtu, renew_at, ends_at }
    }
}

/// It goes into `resolv.conf` and the host's status, so anything else is dropped.
fn dns_name(text: &str) -> Option<String> {
    let name = text.trim_end_matches(['\0', '.']);
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    (is_plain && !name.is_empty()).then(|| name.to_owned())
}
