//! Decides what a known machine is told. No clock or socket.

use std::net::Ipv4Addr;
use std::time::Instant;

use dhcproto::v4::MessageType;

use super::leases::Leases;
use super::reply::{BootOptions, Grant, NetworkOptions, Reply};
use super::request::{Client, Request};
use super::subnets::Subnets;
use crate::netboot::firmware::{Firmware, IpxeFiles};
use crate::netboot::{DhcpMode, Site};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Dhcp,
    BootServer,
}

/// Everything that an answer depends on, besides the request and the leases.
pub struct Desk<'a> {
    pub site: &'a Site,
    pub mode: DhcpMode,
    pub subnets: &'a Subnets,
    pub ipxe: &'a IpxeFiles,
    pub port: Port,
    /// `None` unless the machine is meant to boot from the network now.
    pub script_url: Option<String>,
    pub now: Instant,
}

#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub reply: Option<Reply>,
    pub remark: Option<Remark>,
}

/// What the operator should hear of.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Remark {
    #[error("every address of --dhcp-range in {0} is taken; widen the range, or shorten --dhcp-lease-time")]
    Exhausted(ipnet::Ipv4Net),
    #[error("it asked from the subnet of {0}, where metald has no address to give; add a --dhcp-range for that subnet")]
    UnknownSubnet(Ipv4Addr),
    #[error("it found {0} in use by another machine, so that address is set aside; keep others out of --dhcp-range")]
    Declined(Ipv4Addr),
    #[error("its firmware is of PXE architecture {0}, and metald boots only BIOS, UEFI x86_64 and UEFI arm64")]
    UnknownArchitecture(u16),
    #[error("{0}")]
    NoIpxe(String),
}

impl Desk<'_> {
    pub fn answer(&self, request: &Request, leases: &mut Leases) -> Answer {
        let is_proxy = self.mode != DhcpMode::Server || self.port == Port::BootServer;
        let (boot, lack) = match self.boot_options(request, is_proxy) {
            Ok(boot) => (boot, None),
            Err(remark) => (None, Some(remark)),
        };
        let reply = if is_proxy { Ok(self.as_proxy(request, boot)) } else { self.as_server(request, boot, leases) };
        match reply {
            Ok(reply) => Answer { reply, remark: lack },
            Err(remark) => Answer { reply: None, remark: Some(remark) },
        }
    }

    fn as_proxy(&self, request: &Request, boot: Option<BootOptions>) -> Option<Reply> {
        let kind = match (self.port, request.kind) {
            (Port::Dhcp, MessageType::Discover) => MessageType::Offer,
            (Port::BootServer, MessageType::Request | MessageType::Inform) => MessageType::Ack,
            _ => return None,
        };
        Some(Reply { boot: Some(boot?), ..Reply::bare(kind) })
    }

    fn as_server(
        &self,
        request: &Request,
        boot: Option<BootOptions>,
        leases: &mut Leases,
    ) -> Result<Option<Reply>, Remark> {
        let (mac, now) = (request.mac, self.now);
        let names_us = request.server == Some(self.site.address);
        if request.server.is_some() && !names_us && request.kind != MessageType::Discover {
            return Ok(None);
        }
        // A renewal comes straight from the client, wherever that is.
        let renewing = request.address.filter(|_| request.kind != MessageType::Discover);
        let origin = request.link.or(request.relay).or(renewing).unwrap_or(self.site.address);
        let subnet = match self.subnets.around(origin) {
            Some(subnet) => subnet,
            None if request.kind == MessageType::Discover => return Err(Remark::UnknownSubnet(origin)),
            None => return Ok(None),
        };
        let reply = |kind, address: Option<Ipv4Addr>| Reply {
            kind,
            lease: address.map(|address| Grant { address, seconds: self.subnets.lease_seconds() }),
            network: Some(NetworkOptions {
                mask: subnet.network.netmask(),
                router: subnet.router,
                name_servers: self.subnets.name_servers.clone(),
            }),
            boot: boot.clone(),
        };
        Ok(match (request.kind, request.requested.or(request.address)) {
            (MessageType::Discover, wish) => {
                let address = leases.offer(mac, subnet, wish, now).ok_or(Remark::Exhausted(subnet.network))?;
                Some(reply(MessageType::Offer, Some(address)))
            }
            (MessageType::Request, Some(address)) if leases.bind(mac, subnet, address, now) => {
                Some(reply(MessageType::Ack, Some(address)))
            }
            // An address that is not ours to give may be another server's, and a running machine may depend on it.
            (MessageType::Request, Some(address)) if names_us || self.subnets.gives(address) => {
                Some(Reply::bare(MessageType::Nak))
            }
            (MessageType::Decline, Some(address)) if leases.decline(mac, address, now) => {
                return Err(Remark::Declined(address));
            }
            (MessageType::Release, Some(address)) => {
                leases.release(mac, address, now);
                None
            }
            (MessageType::Inform, Some(_)) => Some(reply(MessageType::Ack, None)),
            _ => None,
        })
    }

    fn boot_options(&self, request: &Request, is_proxy: bool) -> Result<Option<BootOptions>, Remark> {
        let (Some(script_url), Some(client)) = (&self.script_url, request.client) else { return Ok(None) };
        // From a server that gives the address too, this class would send firmware to port 4011 for nothing.
        let class = is_proxy.then_some("PXEClient");
        let skips_discovery = is_proxy && self.port == Port::Dhcp;
        Ok(Some(match client {
            Client::Ipxe => BootOptions { file: script_url.clone(), class, skips_discovery },
            Client::Pxe(architecture) => {
                let firmware = self.firmware(architecture)?;
                // Much UEFI firmware ignores a proxy that says so, but all of it asks on port 4011 if not told.
                let skips_discovery = skips_discovery && firmware == Firmware::Bios;
                BootOptions { file: firmware.file_name().to_owned(), class, skips_discovery }
            }
            Client::Http(architecture) => {
                let file = self.site.host_url(request.mac, self.firmware(architecture)?.file_name());
                BootOptions { file, class: Some("HTTPClient"), skips_discovery: false }
            }
        }))
    }

    fn firmware(&self, architecture: u16) -> Result<Firmware, Remark> {
        let firmware = Firmware::of(architecture).ok_or(Remark::UnknownArchitecture(architecture))?;
        self.ipxe.lack(firmware).map_or(Ok(firmware), |lack| Err(Remark::NoIpxe(lack)))
    }
}
