//! The network interface that machines boot from, and sockets that hear no other.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use futures_util::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use super::{NetbootSetupError, dhcp};

/// A whole rack may ask at the same moment. The kernel grants no more than `net.core.rmem_max`.
const RECEIVE_BUFFER: usize = 2 << 20;

pub(super) struct Interface {
    pub name: String,
    /// With the interface's own address.
    pub network: Ipv4Net,
}

impl Interface {
    /// Of several addresses it takes `http`, which the media server listens on, or else the first.
    pub async fn find(name: &str, http: IpAddr) -> Result<Self, NetbootSetupError> {
        let refusal = |why: &str| NetbootSetupError(format!("cannot use --netboot-interface {name:?}: {why}"));
        let networks = networks_of(name).await.map_err(|error| match error.raw_os_error() {
            Some(code) if code == rustix::io::Errno::NODEV.raw_os_error() => {
                refusal("there is no such interface; `ip address` lists them")
            }
            _ => refusal(&error.to_string()),
        })?;
        if networks.is_empty() {
            return Err(refusal("it has no IPv4 address, and network boot is IPv4 only; give it one"));
        }
        let network =
            networks.into_iter().find(|network| http.is_unspecified() || network.addr() == http.to_canonical());
        let elsewhere = || {
            refusal(&format!(
                "machines there cannot reach the media server on {http}; set --media-listen to the interface's \
                 address, or to all addresses"
            ))
        };
        Ok(Self { name: name.to_owned(), network: network.ok_or_else(elsewhere)? })
    }

    /// The port is not shared: beside another DHCP server, this socket would take the renewals that are meant for it.
    pub fn listen(&self, port: u16) -> Result<UdpSocket, NetbootSetupError> {
        // Only a socket without an address hears broadcasts.
        let address = if port == dhcp::SERVER_PORT { Ipv4Addr::UNSPECIFIED } else { self.network.addr() };
        let socket = self.bind(address, port).and_then(|socket| {
            socket.set_broadcast(true)?;
            socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
            UdpSocket::from_std(socket.into())
        });
        socket.map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    "; grant the capabilities CAP_NET_BIND_SERVICE and CAP_NET_RAW, as metald.service does"
                }
                io::ErrorKind::AddrInUse if port == super::tftp::PORT => "; stop the TFTP server on this machine",
                io::ErrorKind::AddrInUse => "; stop the DHCP server on this machine, or keep it and set --dhcp none",
                _ => "",
            };
            NetbootSetupError(format!("cannot listen on UDP port {port} of {}: {error}{remedy}", self.name))
        })
    }

    pub fn connect(&self, peer: SocketAddr) -> io::Result<UdpSocket> {
        let socket = self.bind(self.network.addr(), 0)?;
        socket.connect(&peer.into())?;
        UdpSocket::from_std(socket.into())
    }

    fn bind(&self, address: Ipv4Addr, port: u16) -> io::Result<Socket> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.bind_device(Some(self.name.as_bytes()))?;
        socket.set_nonblocking(true)?;
        socket.bind(&SocketAddr::from((address, port)).into())?;
        Ok(socket)
    }
}

async fn networks_of(name: &str) -> io::Result<Vec<Ipv4Net>> {
    let index = rustix::net::netdevice::name_to_index(Socket::new(Domain::IPV4, Type::DGRAM, None)?, name)?;
    let (connection, handle, _) = rtnetlink::new_connection()?;
    let listing = handle.address().get().set_link_index_filter(index).execute().try_collect::<Vec<_>>();
    let messages = tokio::select! {
        messages = listing => messages.map_err(io::Error::other)?,
        () = connection => return Err(io::ErrorKind::UnexpectedEof.into()),
    };
    Ok(messages.iter().filter_map(network_in).collect())
}

fn network_in(message: &AddressMessage) -> Option<Ipv4Net> {
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Local(IpAddr::V4(address)) => Ipv4Net::new(*address, message.header.prefix_len).ok(),
        _ => None,
    })
}
