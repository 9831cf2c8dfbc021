//! A DHCP reply, its bytes and where it goes.

use std::net::{Ipv4Addr, SocketAddrV4};

use dhcproto::Encodable;
use dhcproto::v4::{DhcpOption, Flags, Message, MessageType, Opcode};

use super::request::{END, RELAY_INFORMATION, Request};
use super::{CLIENT_PORT, SERVER_PORT};

/// Relays and old firmware drop anything shorter than a BOOTP packet.
const MIN_PACKET: usize = 300;
/// PXE's discovery control, set to: load the file that this packet names.
const SKIP_DISCOVERY: [u8; 4] = [6, 1, 8, END];

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub kind: MessageType,
    pub lease: Option<Grant>,
    pub network: Option<NetworkOptions>,
    pub boot: Option<BootOptions>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grant {
    pub address: Ipv4Addr,
    pub seconds: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NetworkOptions {
    pub mask: Ipv4Addr,
    pub router: Option<Ipv4Addr>,
    pub name_servers: Vec<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BootOptions {
    /// A name for TFTP, or a URL.
    pub file: String,
    pub class: Option<&'static str>,
    pub skips_discovery: bool,
}

impl Reply {
    pub fn bare(kind: MessageType) -> Self {
        Self { kind, lease: None, network: None, boot: None }
    }

    pub fn binds(&self) -> bool {
        self.kind == MessageType::Ack && self.lease.is_some()
    }

    /// A client without an address is always sent a broadcast: reaching it alone would take a raw socket.
    pub fn destination(&self, request: &Request) -> SocketAddrV4 {
        match (request.relay, request.address) {
            (Some(relay), _) => SocketAddrV4::new(relay, SERVER_PORT),
            (None, Some(address)) if self.kind != MessageType::Nak => SocketAddrV4::new(address, CLIENT_PORT),
            _ => SocketAddrV4::new(Ipv4Addr::BROADCAST, CLIENT_PORT),
        }
    }

    pub fn encode(&self, request: &Request, server: Ipv4Addr) -> Option<Vec<u8>> {
        let or_none = |address: Option<Ipv4Addr>| address.unwrap_or(Ipv4Addr::UNSPECIFIED);
        let mut message = Message::new_with_id(
            request.id,
            or_none(request.address.filter(|_| self.kind == MessageType::Ack)),
            or_none(self.lease.map(|lease| lease.address)),
            or_none(self.boot.as_ref().map(|_| server)),
            or_none(request.relay),
            &request.mac.0,
        );
        message.set_opcode(Opcode::BootReply);
        // A relay would send a reply without an address nowhere.
        if request.wants_broadcast
            || self.kind == MessageType::Nak
            || (self.lease.is_none() && request.address.is_none())
        {
            message.set_flags(Flags::default().set_broadcast());
        }
        if let Some(boot) = &self.boot {
            message.set_fname_str(&boot.file);
        }
        for option in self.options(request, server) {
            message.opts_mut().insert(option);
        }
        let mut packet = message.to_vec().ok()?;
        // It goes back last and byte for byte, which dhcproto's own form of it does not promise.
        if let Some(information) = &request.relay_information {
            packet.pop();
            packet.extend([RELAY_INFORMATION, information.len() as u8].iter().chain(information).chain(&[END]));
        }
        packet.resize(packet.len().max(MIN_PACKET), 0);
        Some(packet)
    }

    fn options(&self, request: &Request, server: Ipv4Addr) -> Vec<DhcpOption> {
        let mut options = vec![DhcpOption::MessageType(self.kind), DhcpOption::ServerIdentifier(server)];
        options.extend(request.client_id.clone().map(DhcpOption::ClientIdentifier));
        options.extend(self.lease.map(|lease| DhcpOption::AddressLeaseTime(lease.seconds)));
        if let Some(NetworkOptions { mask, router, name_servers }) = &self.network {
            options.push(DhcpOption::SubnetMask(*mask));
            options.extend(router.map(|router| DhcpOption::Router(vec![router])));
            options.extend((!name_servers.is_empty()).then(|| DhcpOption::DomainNameServer(name_servers.clone())));
        }
        if let Some(BootOptions { class, skips_discovery, .. }) = &self.boot {
            options.extend(class.map(|class| DhcpOption::ClassIdentifier(class.into())));
            options.extend(request.machine_id.clone().map(DhcpOption::ClientMachineIdentifier));
            options.extend(skips_discovery.then(|| DhcpOption::VendorExtensions(SKIP_DISCOVERY.into())));
        }
        options
    }
}
