//! Requests and replies within a session: numbering, resends, and the rule that a power command goes out once.

use std::io;

use super::codec::message::{Effect, Reply, Request};
use super::codec::packet::{self, Keys, MESSAGE, Packet, ReplayWindow};
use super::codec::{Malformed, commands};
use super::sockets::Link;

/// The wait after each send. With a fifth of all packets lost, one request in 3,500 uses them up.
pub const WAITS_MS: [u64; 8] = [500, 500, 1000, 1000, 1000, 2000, 2000, 4000];
/// A BMC need not notice a duplicate, and virtualbmc does not, so even the very same packet could reset a machine
/// twice.
const POWER_WAITS_MS: [u64; 1] = [5000];
/// A BMC whose reply was lost has no session left to answer in, so silence is common here and must be brief.
const CLOSE_WAITS_MS: [u64; 6] = [400; 6];

pub struct Channel {
    pub link: Link,
    pub keys: Keys,
    packets_sent: u32,
    request_number: u8,
    window: ReplayWindow,
}

/// Why a request has no reply.
#[derive(Debug)]
pub enum NoReply {
    /// Nothing was sent.
    NoPermit,
    /// Nothing was sent.
    Unsendable(io::Error),
    /// The request may have arrived.
    Silence(Option<Malformed>),
}

impl Channel {
    pub fn new(link: Link, keys: Keys) -> Self {
        Self { link, keys, packets_sent: 0, request_number: 0, window: ReplayWindow::default() }
    }

    /// Asks `may_write` before each packet that changes the machine.
    pub async fn ask(&mut self, request: &Request, may_write: impl Fn() -> bool) -> Result<Reply, NoReply> {
        let waits = if request.effect == Effect::Power { &POWER_WAITS_MS[..] } else { &WAITS_MS };
        self.ask_with(waits, request, may_write).await
    }

    /// `None` if the BMC did not confirm it.
    pub async fn close(mut self) -> Option<Reply> {
        self.ask_with(&CLOSE_WAITS_MS, &commands::close_session(self.keys.bmc_id()), || true).await.ok()
    }

    async fn ask_with(
        &mut self,
        waits: &[u64],
        request: &Request,
        may_write: impl Fn() -> bool,
    ) -> Result<Reply, NoReply> {
        self.request_number = self.request_number.wrapping_add(1);
        for (attempt, wait) in waits.iter().enumerate() {
            let sent = match request.effect == Effect::None || may_write() {
                true => self.send(request).map_err(NoReply::Unsendable),
                false => Err(NoReply::NoPermit),
            };
            // Once a packet is out, its reply may still come.
            if attempt == 0 {
                sent?;
            }
            let Self { link, keys, window, request_number, .. } = self;
            let reply = link.receive(*wait, |datagram| match packet::parse(datagram, Some(keys))? {
                Some(Packet { payload_type: MESSAGE, payload, sequence: Some(sequence) }) if window.admit(sequence) => {
                    request.reply_in(*request_number, &payload)
                }
                _ => Ok(None),
            });
            if let Some(reply) = reply.await {
                return Ok(reply);
            }
        }
        Err(NoReply::Silence(self.link.flaw))
    }

    /// A resend is a new packet with the same request number, so a late reply to either will do.
    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        self.packets_sent += 1;
        let packet = self.keys.seal(self.packets_sent, rand::random(), &request.encode(self.request_number));
        self.link.send(&packet.map_err(|_| io::Error::other("encryption failed"))?)
    }
}
