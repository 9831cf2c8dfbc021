//! Opens a session: finds the BMC, agrees on a cipher suite and proves the password.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use url::Host;

use super::Sessions;
use super::channel::{Channel, NoReply, WAITS_MS};
use super::codec::handshake::{Answer, Challenged, MAX_PASSWORD_BYTES, MAX_USERNAME_BYTES, Offer, Privilege, Step};
use super::codec::packet::{self, MESSAGE};
use super::codec::suite::Suite;
use super::codec::{Malformed, commands};
use super::diagnosis::Denial;
use super::sockets::Link;
use crate::bmc::Access;
use crate::net::guard::Forbidden;

/// BMCs lock accounts, so a refused login is not shown to one again for this long.
const REFUSAL_MEMORY: Duration = Duration::from_secs(30);
const REFUSAL_MEMORY_AFTER_EDIT: Duration = Duration::from_secs(5);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(20);
const MAX_ADDRESSES: usize = 3;

pub struct Account {
    pub sessions: Arc<Sessions>,
    pub access: Access,
    pub privilege: Privilege,
    memory: Mutex<Memory>,
}

/// What earlier logins have shown.
#[derive(Default)]
struct Memory {
    /// The suite of the last login that worked.
    suite: Option<Suite>,
    /// Which of a name's addresses answered.
    peer: Option<IpAddr>,
    /// Raised when the BMC turns out to be slow, not lossy.
    least_wait_ms: u64,
    refusal: Option<Refusal>,
}

struct Refusal {
    denial: Denial,
    at: Instant,
    lasts: Duration,
}

impl Account {
    pub fn new(sessions: Arc<Sessions>, access: Access, privilege: Privilege) -> Self {
        Self { sessions, access, privilege, memory: Mutex::default() }
    }

    pub fn suite(&self) -> Suite {
        self.memory.lock().suite.unwrap_or_default()
    }

    pub fn forget_refusal(&self) {
        if let Some(refusal) = &mut self.memory.lock().refusal {
            refusal.lasts = REFUSAL_MEMORY_AFTER_EDIT;
        }
    }

    pub fn has_had_an_answer(&self) -> bool {
        self.memory.lock().peer.is_some()
    }

    /// The refusal that a login would only repeat.
    pub fn standing_refusal(&self) -> Option<Denial> {
        let (username, password) = (self.access.username.len(), self.access.password.expose_secret().len());
        if username > MAX_USERNAME_BYTES {
            return Some(Denial::LongUsername);
        }
        if password > MAX_PASSWORD_BYTES {
            return Some(Denial::LongPassword);
        }
        let memory = self.memory.lock();
        memory.refusal.as_ref().filter(|it| it.at.elapsed() < it.lasts).map(|it| it.denial.clone())
    }

    /// Once the BMC holds a session for us, `unwanted` is ignored: only a finished login can be closed.
    pub async fn log_in(&self, unwanted: &CancellationToken) -> Result<Channel, Denial> {
        let outcome = self.negotiate(unwanted).await;
        let mut memory = self.memory.lock();
        match &outcome {
            Ok(channel) => memory.suite = Some(channel.keys.suite()),
            Err(denial) if denial.is_refusal() => {
                memory.refusal = Some(Refusal { denial: denial.clone(), at: Instant::now(), lasts: REFUSAL_MEMORY });
            }
            Err(_) => {}
        }
        outcome
    }

    async fn negotiate(&self, unwanted: &CancellationToken) -> Result<Channel, Denial> {
        let with = async |suite| {
            let (link, is_modern) = unwanted.run_until_cancelled(self.find()).await.ok_or(Denial::Stopping)??;
            self.shake_hands(link, suite).await.map_err(|denial| match denial {
                Denial::Stalled(_) | Denial::NoSuite(_) if !is_modern => Denial::OldVersion,
                denial => denial,
            })
        };
        let first = self.suite();
        match with(first).await {
            Err(denial) if denial.may_depend_on_suite() => {
                with(first.other()).await.map_err(|second| denial.or_more_telling(second))
            }
            outcome => outcome,
        }
    }

    /// A link to an address that answers, and whether the BMC says that it speaks IPMI 2.0.
    async fn find(&self) -> Result<(Link, bool), Denial> {
        let mut addresses = self.addresses().await?;
        let known = self.memory.lock().peer;
        addresses.sort_by_key(|address| Some(*address) != known);
        let mut outcome = Err(Denial::Silence(None));
        for address in addresses.into_iter().take(MAX_ADDRESSES) {
            outcome = self.probe(SocketAddr::new(address.to_canonical(), self.access.address.port)).await;
            if outcome.is_ok() {
                self.memory.lock().peer = Some(address);
                break;
            }
        }
        outcome
    }

    async fn addresses(&self) -> Result<Vec<IpAddr>, Denial> {
        let Sessions { guard, lookups, .. } = &*self.sessions;
        let address: IpAddr = match &self.access.address.host {
            Host::Ipv4(address) => (*address).into(),
            Host::Ipv6(address) => (*address).into(),
            Host::Domain(name) => {
                let lookup = async {
                    let _thread = lookups.acquire().await;
                    guard.look_up(name).await
                };
                return match timeout(LOOKUP_PATIENCE, lookup).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(found) => Ok(found.iter().map(SocketAddr::ip).collect()),
                    Err(error) => Err(match error.downcast::<Forbidden>() {
                        Ok(forbidden) => Denial::Forbidden(*forbidden),
                        Err(error) => Denial::Unresolved(error.to_string()),
                    }),
                };
            }
        };
        guard.check(address).map(|()| vec![address]).map_err(Denial::Forbidden)
    }

    /// This also makes virtualbmc forget an earlier session from the same port.
    async fn probe(&self, peer: SocketAddr) -> Result<(Link, bool), Denial> {
        let mut link = self.sessions.sockets.link(peer)?;
        let request = commands::get_capabilities(self.privilege);
        for wait in WAITS_MS {
            link.send(&packet::sessionless(&request.encode(0)))?;
            let reply = link.receive(wait, |datagram| match packet::parse(datagram, None)? {
                Some(packet) if packet.payload_type == MESSAGE => request.reply_in(0, &packet.payload),
                _ => Ok(None),
            });
            if let Some(reply) = reply.await {
                return Ok((link, reply.is_busy() || commands::offers_version_2(&reply)));
            }
        }
        Err(Denial::Silence(link.flaw))
    }

    async fn shake_hands(&self, mut link: Link, suite: Suite) -> Result<Channel, Denial> {
        let offer = Offer {
            suite,
            privilege: self.privilege,
            username: self.access.username.as_bytes(),
            password: self.access.password.expose_secret().as_bytes(),
            our_id: rand::random_range(1..=u32::MAX),
            our_random: rand::random(),
        };
        let opened = self.step(&mut link, &offer, Step::Open, |tag| offer.packet(tag), |body| offer.opened(body));
        let opened = opened.await?.ok_or(Denial::NoSuite(None))?;
        let challenged =
            self.step(&mut link, &offer, Step::Challenge, |tag| opened.packet(tag), |body| opened.challenged(body));
        let challenged = match challenged.await.and_then(|challenged| challenged.ok_or(Denial::WrongPassword)) {
            Ok(challenged) => challenged,
            Err(Denial::Stalled(None)) if self.memory.lock().suite.is_none() => return Err(Denial::IgnoredUser),
            // virtualbmc fails on the abandonment of a challenge that it never made.
            Err(denial @ Denial::Stalled(_)) => return Err(denial),
            Err(denial) => {
                // Nothing answers this, and a repeat could count as another failed login.
                drop(link.send(&opened.abandonment()));
                return Err(denial);
            }
        };
        let mut channel = Channel::new(link, challenged.keys());
        match self.activate(&mut channel, &offer, &challenged).await {
            Ok(()) => Ok(channel),
            Err(denial) => {
                self.sessions.tasks.spawn(channel.close());
                Err(denial)
            }
        }
    }

    /// A BMC starts the step afresh for each resend, so only the answer to the last one counts.
    async fn step<T>(
        &self,
        link: &mut Link,
        offer: &Offer<'_>,
        step: Step,
        packet: impl Fn(u8) -> Vec<u8>,
        read: impl Fn(&[u8]) -> Result<T, Malformed>,
    ) -> Result<T, Denial> {
        for (last_tag, wait) in (1..).zip(WAITS_MS) {
            let wait = wait.max(self.memory.lock().least_wait_ms);
            link.send(&packet(last_tag))?;
            let answer = link.receive(wait, |datagram| {
                let Some(packet) = packet::parse(datagram, None)? else { return Ok(None) };
                match offer.answer_in(step, &packet)? {
                    // A refusal holds for any resend, and may lack its tag.
                    Some(Answer { body: Err(status), .. }) => Ok(Some(Err(Denial::of_status(step, status)))),
                    Some(Answer { tag, body: Ok(body) }) if tag == last_tag => read(body).map(|read| Some(Ok(read))),
                    Some(_) => {
                        self.memory.lock().least_wait_ms = (wait * 2).min(WAITS_MS[WAITS_MS.len() - 1]);
                        Ok(None)
                    }
                    None => Ok(None),
                }
            });
            if let Some(answer) = answer.await {
                return answer;
            }
        }
        Err(Denial::Stalled(link.flaw))
    }

    async fn activate(
        &self,
        channel: &mut Channel,
        offer: &Offer<'_>,
        challenged: &Challenged<'_>,
    ) -> Result<(), Denial> {
        let raise = commands::set_privilege(self.privilege);
        let mut waits = WAITS_MS.into_iter().enumerate();
        loop {
            let (attempt, wait) = waits.next().ok_or(Denial::Stalled(channel.link.flaw))?;
            channel.link.send(&challenged.packet(1))?;
            // A BMC whose confirmation was lost may not give it again. Any signed reply proves as much.
            if attempt > 0 {
                channel.send(&raise)?;
            }
            let verdict = channel.link.receive(wait, |datagram| {
                let Some(packet) = packet::parse(datagram, Some(&channel.keys))? else { return Ok(None) };
                Ok(match offer.answer_in(Step::Proof, &packet)?.map(|answer| answer.body) {
                    _ if packet.sequence.is_some() => Some(Ok(())),
                    Some(Ok(body)) => Some(challenged.is_confirmed_by(body)?.then_some(()).ok_or(Denial::OtherKeys)),
                    Some(Err(status)) if attempt == 0 => Some(Err(Denial::of_status(Step::Proof, status))),
                    _ => None,
                })
            });
            if let Some(verdict) = verdict.await {
                break verdict?;
            }
        }
        match channel.ask(&raise, || true).await {
            Ok(reply) if reply.code == 0 => Ok(()),
            Ok(reply) if reply.is_busy() || reply.is_vague() => Err(Denial::Busy(reply.code)),
            Ok(reply) => Err(Denial::Privilege(reply.code)),
            Err(NoReply::Unsendable(error)) => Err(error.into()),
            Err(_) => Err(Denial::Stalled(channel.link.flaw)),
        }
    }
}
