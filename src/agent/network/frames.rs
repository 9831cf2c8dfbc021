//! Ethernet frames of one type on one link, which needs no address for it.

use std::io::{self, Read};
use std::os::fd::AsRawFd;

use nix::ifaddrs::getifaddrs;
use socket2::{Domain, Protocol, SockFilter, Socket, Type};
use tokio::net::UdpSocket;

pub const ETHERNET_HEADER: usize = 14;
const LARGEST_FRAME: usize = 9216;

pub struct Frames {
    /// A packet socket, for which tokio has no type. `send` and `recv` are the same for any datagrams.
    socket: UdpSocket,
    pub mac: [u8; 6],
}

impl Frames {
    /// An empty `filter` lets all through.
    pub fn open(link: &str, ether_type: u16, filter: &[SockFilter]) -> io::Result<Self> {
        let mut own = getifaddrs()?.filter(|entry| entry.interface_name == link);
        let address = own.find_map(|entry| entry.address?.as_link_addr().copied()).ok_or(io::ErrorKind::NotFound)?;
        let protocol = Protocol::from(i32::from(ether_type.to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol))?;
        if !filter.is_empty() {
            socket.attach_filter(filter)?;
        }
        nix::sys::socket::bind(socket.as_raw_fd(), &address)?;
        // Until it was bound, it heard every link.
        while (&socket).read(&mut [0]).is_ok() {}
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, mac: address.addr().unwrap_or_default() })
    }

    pub async fn send(&self, frame: &[u8]) -> io::Result<()> {
        self.socket.send(frame).await.map(drop)
    }

    pub async fn receive(&self) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; LARGEST_FRAME];
        loop {
            match self.socket.recv(&mut frame).await {
                // Said once, and the socket works again when the link is up.
                Err(error) if error.kind() == io::ErrorKind::NetworkDown => {}
                length => return Ok(frame[..length?].to_vec()),
            }
        }
    }
}
