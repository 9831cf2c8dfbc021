//! A few UDP sockets that all sessions share, so that any number of silent BMCs use up nothing that others need.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::codec::Malformed;
use crate::bmc::weak_map::WeakMap;

/// Packets for a dead neighbour fill their socket's send buffer until ARP gives up, so one socket would not do.
const LANES: usize = 32;
/// The kernel may grant less.
const BUFFER_BYTES: usize = 1 << 20;
/// No reply that we ask for comes near it. A longer datagram is cut.
const MAX_DATAGRAM: usize = 512;
const INBOX_PACKETS: usize = 16;

type Inboxes = Arc<Mutex<HashMap<(IpAddr, u16), mpsc::Sender<Vec<u8>>>>>;

/// A socket is open only while a session uses it.
#[derive(Default)]
pub struct Sockets {
    lanes: WeakMap<(IpAddr, usize), Lane>,
    turn: AtomicUsize,
}

/// Carries at most one session with each BMC, since some BMCs tell sessions apart by their source port.
struct Lane {
    socket: Arc<UdpSocket>,
    inboxes: Inboxes,
    _sorter: AbortOnDropHandle<()>,
}

/// One session's way to and from its BMC.
pub struct Link {
    lane: Arc<Lane>,
    peer: SocketAddr,
    inbox: mpsc::Receiver<Vec<u8>>,
    /// What was wrong with the last bad packet, if no good one has come since.
    pub flaw: Option<Malformed>,
}

impl Sockets {
    pub fn link(&self, peer: SocketAddr) -> io::Result<Link> {
        let local: IpAddr = match (peer.is_ipv4(), peer.ip().is_loopback()) {
            (true, true) => Ipv4Addr::LOCALHOST.into(),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % LANES;
        for number in (first..LANES).chain(0..first) {
            let lane = self.lanes.get_or_try_insert_with((local, number), || Lane::open(local))?;
            let (sender, inbox) = mpsc::channel(INBOX_PACKETS);
            match lane.inboxes.lock().entry((peer.ip(), peer.port())) {
                Entry::Vacant(free) => drop(free.insert(sender)),
                Entry::Occupied(_) => continue,
            }
            return Ok(Link { lane, peer, inbox, flaw: None });
        }
        Err(io::Error::other(format!("{LANES} sessions with it are open already")))
    }
}

impl Lane {
    fn open(local: IpAddr) -> io::Result<Self> {
        let local = SocketAddr::new(local, 0);
        let socket = Socket::new(Domain::for_address(local), Type::DGRAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_send_buffer_size(BUFFER_BYTES)?;
        socket.set_recv_buffer_size(BUFFER_BYTES)?;
        socket.bind(&local.into())?;
        let (socket, inboxes) = (Arc::new(UdpSocket::from_std(socket.into())?), Inboxes::default());
        let sorter = AbortOnDropHandle::new(tokio::spawn(sort(socket.clone(), inboxes.clone())));
        Ok(Self { socket, inboxes, _sorter: sorter })
    }
}

/// Drops whatever comes from an address that no session is talking to.
async fn sort(socket: Arc<UdpSocket>, inboxes: Inboxes) {
    let mut buffer = [0; MAX_DATAGRAM];
    loop {
        if let Ok((length, sender)) = socket.recv_from(&mut buffer).await
            && let Some(inbox) = inboxes.lock().get(&(sender.ip(), sender.port()))
        {
            // A full inbox loses the packet, as a network may.
            drop(inbox.try_send(buffer[..length].to_vec()));
        }
    }
}

impl Link {
    /// Never waits, so that whatever was checked just before still holds as the packet leaves.
    pub fn send(&self, packet: &[u8]) -> io::Result<()> {
        SockRef::from(&*self.lane.socket).send_to(packet, &self.peer.into()).map(drop)
    }

    /// The first thing that `pick` finds in a datagram. Anyone can forge a bad one, so that does not end the wait.
    pub async fn receive<T>(
        &mut self,
        wait_ms: u64,
        mut pick: impl FnMut(&[u8]) -> Result<Option<T>, Malformed>,
    ) -> Option<T> {
        let deadline = Instant::now() + Duration::from_millis(wait_ms);
        loop {
            match pick(&timeout_at(deadline, self.inbox.recv()).await.ok()??) {
                Ok(Some(found)) => {
                    self.flaw = None;
                    return Some(found);
                }
                Ok(None) => {}
                Err(flaw) => self.flaw = Some(flaw),
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.lane.inboxes.lock().remove(&(self.peer.ip(), self.peer.port()));
    }
}
