//! Packets in and packets out, with no socket. Replies are read back by dhcproto's typed decoder.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use dhcproto::v4::{DhcpOption, Message, MessageType, OptionCode};
use dhcproto::{Decodable, Decoder};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::netboot::firmware::{Firmware, IpxeFiles};
use crate::netboot::{DhcpMode, Site};

const OWN: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const SCRIPT: &str = "http://192.0.2.1:7180/netboot/script";
const IPXE: (u8, &[u8]) = (175, &[19, 1, 1, 24, 1, 1]);
const PXE: (u8, &[u8]) = (60, b"PXEClient:Arch:00000:UNDI:002001");
const HTTP: (u8, &[u8]) = (60, b"HTTPClient:Arch:00016:UNDI:003001");
const HOUR: Duration = Duration::from_hours(1);

fn ip(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(192, 0, 2, last)
}

fn packet(kind: MessageType, machine: u8, options: &[(u8, &[u8])]) -> Vec<u8> {
    let mut packet = vec![0; 236];
    packet[..3].copy_from_slice(&[1, 1, 6]);
    packet[28..34].copy_from_slice(&[2, 0, 0, 0, 0, machine]);
    packet.extend([99, 130, 83, 99, 53, 1, kind.into()]);
    packet.extend(options.iter().flat_map(|(code, value)| [&[*code, value.len() as u8], *value].concat()));
    packet.push(255);
    packet
}

fn with_address(mut packet: Vec<u8>, offset: usize, address: Ipv4Addr) -> Vec<u8> {
    packet[offset..offset + 4].copy_from_slice(&address.octets());
    packet
}

fn subnets(ranges: &[&str], reservations: &[&str], routers: &[&str]) -> Result<Subnets, String> {
    let settings = AddressSettings {
        ranges: ranges.iter().map(|range| range.parse()).collect::<Result<_, _>>()?,
        reservations: reservations.iter().map(|it| it.parse()).collect::<Result<_, _>>()?,
        routers: routers.iter().map(|router| router.parse().unwrap()).collect(),
        name_servers: Vec::new(),
        lease_time: HOUR,
    };
    Subnets::new("192.0.2.1/24".parse().unwrap(), settings).map_err(|error| error.to_string())
}

struct Server {
    mode: DhcpMode,
    port: Port,
    subnets: Subnets,
    leases: Leases,
    offers_boot: bool,
    now: Instant,
    remark: Option<Remark>,
    sent_to: String,
}

impl Server {
    fn new(mode: DhcpMode, subnets: Subnets) -> Self {
        let now = Instant::now();
        let leases = Leases::restore("", HOUR, now);
        Self { mode, port: Port::Dhcp, subnets, leases, offers_boot: true, now, remark: None, sent_to: String::new() }
    }

    fn with_range(range: &str) -> Self {
        Self::new(DhcpMode::Server, subnets(&[range], &[], &[]).unwrap())
    }

    fn bytes_for(&mut self, packet: &[u8]) -> Option<Vec<u8>> {
        let request = Request::parse(packet).ok()?;
        let desk = Desk {
            site: &Site { address: OWN, http_port: 7180 },
            mode: self.mode,
            subnets: &self.subnets,
            ipxe: &IpxeFiles::only_for(&[Firmware::Bios, Firmware::UefiX86]),
            port: self.port,
            script_url: self.offers_boot.then(|| SCRIPT.to_owned()),
            now: self.now,
        };
        let Answer { reply, remark } = desk.answer(&request, &mut self.leases);
        self.remark = remark;
        self.sent_to = reply.as_ref()?.destination(&request).to_string();
        reply?.encode(&request, OWN)
    }

    fn ask(&mut self, packet: &[u8]) -> Option<Message> {
        self.bytes_for(packet).map(|bytes| Message::decode(&mut Decoder::new(&bytes)).unwrap())
    }

    fn request(&mut self, machine: u8, address: Ipv4Addr) -> Option<MessageType> {
        self.ask(&packet(MessageType::Request, machine, &[(50, &address.octets())]))?.opts().msg_type()
    }

    fn lease(&mut self, machine: u8) -> Option<Ipv4Addr> {
        let address = self.ask(&packet(MessageType::Discover, machine, &[]))?.yiaddr();
        assert_eq!(self.request(machine, address), Some(MessageType::Ack));
        Some(address)
    }

    fn restart(&mut self) {
        self.leases = Leases::restore(&self.leases.to_text(self.now), HOUR, self.now);
    }
}

fn file_of(reply: &Message) -> String {
    String::from_utf8_lossy(reply.fname().unwrap_or_default()).trim_end_matches('\0').to_owned()
}

fn class_of(reply: &Message) -> &[u8] {
    match reply.opts().get(OptionCode::ClassIdentifier) {
        Some(DhcpOption::ClassIdentifier(class)) => class,
        _ => b"",
    }
}

mod boot_files;
mod leasing;
