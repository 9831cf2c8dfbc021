//! A BMC's LAN channel: logins, sessions, and the commands that are not the chassis's.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use super::IpmiOptions;
use super::chassis::{Chassis, UNKNOWN_COMMAND};
use super::faults::{IpmiFaults, Mishap};
use super::wire::{self, Call, Cipher, PROTECTED, Protection, Received};

const SESSION_LIFE: Duration = Duration::from_secs(60);
const MAX_SESSIONS: usize = 32;
const USER: u8 = 2;
const OPERATOR: u8 = 3;

/// What has become of the BMC's sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Logins {
    /// Open Session requests, refused ones included.
    pub attempts: usize,
    pub completed: usize,
    /// Those that would count towards locking the account.
    pub failed: usize,
    /// Completed, and not closed yet.
    pub open: usize,
    /// Begun, and neither completed nor abandoned.
    pub half_open: usize,
    /// Completed, and never closed.
    pub expired: usize,
    pub last_suite: Option<u8>,
}

pub struct Lan {
    pub options: IpmiOptions,
    pub faults: IpmiFaults,
    pub chassis: Chassis,
    sessions: HashMap<u32, Session>,
    logins: Logins,
}

struct Session {
    console_id: u32,
    cipher: Cipher,
    last_used: Instant,
    /// The most that Set Session Privilege Level may ask for.
    ceiling: u8,
    privilege: u8,
    challenge: Option<Challenge>,
    protection: Option<Protection>,
    replies: u32,
    last_reply: Vec<u8>,
}

struct Challenge {
    console_random: Vec<u8>,
    own_random: [u8; 16],
    /// The role, the name's length and the name.
    user: Vec<u8>,
}

/// What follows the status in a handshake's reply, or a status that refuses, or `Err(None)` for silence.
type Handshake = Result<Vec<u8>, Option<u8>>;

impl Lan {
    pub fn new(options: IpmiOptions) -> Self {
        let (faults, chassis, sessions, logins) = Default::default();
        Self { options, faults, chassis, sessions, logins }
    }

    pub fn logins(&mut self) -> Logins {
        self.expire_sessions();
        let open = self.sessions.values().filter(|session| session.protection.is_some()).count();
        Logins { open, half_open: self.sessions.len() - open, ..self.logins }
    }

    pub fn answer(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        if self.faults.babble.is_some() {
            return self.faults.babble.clone();
        }
        self.expire_sessions();
        match wire::read(datagram)? {
            Received::Old(message) => Some(wire::write_old(&self.answer_stranger(message)?)),
            Received::New { .. } if self.faults.only_version_1_5 => None,
            Received::New { kind: 0, payload, .. } => Some(wire::write_new(0, 0, 0, &self.answer_stranger(payload)?)),
            Received::New { kind: PROTECTED, session, payload } => self.answer_in_session(session, datagram, payload),
            Received::New { kind, payload, .. } => {
                let id = wire::word(payload, 4)?;
                let outcome = match kind {
                    0x10 => self.open(id, payload),
                    0x12 => self.challenge(id, payload),
                    0x14 => self.verify(id, payload),
                    _ => return None,
                };
                let reply = match outcome {
                    Ok(rest) => [&[payload[0], 0], &rest[..]].concat(),
                    Err(status) => vec![payload[0], status?, 0, 0, 0, 0, 0, 0],
                };
                Some(wire::write_new(kind + 1, 0, 0, &reply))
            }
        }
    }

    fn expire_sessions(&mut self) {
        let stale = self.sessions.extract_if(|_, session| session.last_used.elapsed() >= SESSION_LIFE);
        self.logins.expired += stale.filter(|(_, session)| session.protection.is_some()).count();
    }

    fn answer_stranger(&self, message: &[u8]) -> Option<Vec<u8>> {
        let call = Call::read(message)?;
        let data = match (call.function, call.command, call.data) {
            (6, 0x38, _) if self.faults.only_version_1_5 => vec![1, 0x04, 0x04, 0, 0, 0, 0, 0],
            (6, 0x38, _) => vec![1, 0x80, 0x04, 0x02, 0, 0, 0, 0],
            (6, 0x54, [_, _, 0x80]) => {
                let record = |Cipher { id, algorithms: [a, i, c], .. }| [0xc0, id, a, 0x40 | i, 0x80 | c];
                [1].into_iter().chain(wire::ciphers().into_iter().flat_map(record)).collect()
            }
            _ => return None,
        };
        Some(call.response(Ok(data), self.faults.bad_checksums))
    }

    fn open(&mut self, console_id: u32, request: &[u8]) -> Handshake {
        self.logins.attempts += 1;
        let request: &[u8; 32] = request.try_into().map_err(|_| 0x12)?;
        let is_chosen = |cipher: &Cipher| match self.faults.imposed_suite {
            Some(imposed) => cipher.id == imposed,
            None => cipher.algorithms == [request[12], request[20], request[28]],
        };
        let cipher = wire::ciphers().into_iter().find(is_chosen).ok_or(0x11)?;
        if let Some(refusal) = self.faults.refused_suites.get(&cipher.id) {
            return Err(*refusal);
        }
        if self.faults.has_no_free_session || self.sessions.len() >= MAX_SESSIONS {
            return Err(Some(0x01));
        }
        let (id, ceiling) = (rand::random::<u32>() | 1, if request[1] == 0 { 4 } else { request[1] });
        let session = Session {
            console_id,
            cipher,
            last_used: Instant::now(),
            ceiling,
            privilege: USER,
            challenge: None,
            protection: None,
            replies: 0,
            last_reply: Vec::new(),
        };
        self.sessions.insert(id, session);
        let [a, i, c] = cipher.algorithms;
        let algorithms = [0, 0, 0, 8, a, 0, 0, 0, 1, 0, 0, 8, i, 0, 0, 0, 2, 0, 0, 8, c, 0, 0, 0];
        Ok([&[ceiling, 0][..], &console_id.to_le_bytes(), &id.to_le_bytes(), &algorithms].concat())
    }

    fn challenge(&mut self, id: u32, request: &[u8]) -> Handshake {
        let session = self.sessions.get_mut(&id).filter(|session| session.protection.is_none()).ok_or(0x02)?;
        let (head, name) =
            request.split_at_checked(28).filter(|(head, name)| name.len() == usize::from(head[27])).ok_or(0x0c)?;
        let level = head[24] & 0x0f;
        if name != self.options.username.as_bytes() {
            return Err(Some(0x0d).filter(|_| !self.faults.ignores_unknown_users));
        }
        if level > self.options.privilege {
            return Err(Some(0x0a));
        }
        let role = if self.faults.hashes_opening_privilege { head[24] & 0xf0 | session.ceiling } else { head[24] };
        session.ceiling = level;
        let Challenge { console_random, own_random, user } = session.challenge.insert(Challenge {
            console_random: head[8..24].to_vec(),
            own_random: rand::random(),
            user: [&[role, head[27]], name].concat(),
        });
        let (console_id, guid) = (session.console_id.to_le_bytes(), self.options.guid.unwrap_or_default());
        let text = [&console_id[..], &id.to_le_bytes(), console_random, own_random, &guid, user].concat();
        let code = session.cipher.mac(self.options.password.as_bytes(), &text);
        Ok([&[0, 0][..], &console_id, own_random, &guid, &code].concat())
    }

    fn verify(&mut self, id: u32, request: &[u8]) -> Handshake {
        let session = self.sessions.get_mut(&id).ok_or(0x02)?;
        let (cipher, console_id, password) = (session.cipher, session.console_id.to_le_bytes(), &self.options.password);
        let is_proven = |it: &&Challenge| {
            let text = [&it.own_random[..], &console_id, &it.user].concat();
            request[1] == 0 && request[8..] == cipher.mac(password.as_bytes(), &text)
        };
        let Some(Challenge { console_random, own_random, user }) = session.challenge.as_ref().filter(is_proven) else {
            if session.protection.is_none() {
                self.logins.failed += usize::from(session.challenge.is_some());
                self.sessions.remove(&id);
            }
            return Err(Some(0x0f).filter(|_| request[1] == 0));
        };
        let key = self.options.key.as_ref().unwrap_or(password);
        let sik = cipher.mac(key.as_bytes(), &[console_random, &own_random[..], user].concat());
        let text = [console_random, &id.to_le_bytes()[..], &self.options.guid.unwrap_or_default()].concat();
        let is_repeat = session.protection.replace(Protection::new(cipher, &sik)).is_some();
        self.logins.completed += usize::from(!is_repeat);
        self.logins.last_suite = Some(cipher.id);
        if self.faults.loses_only_confirmation {
            return Err(is_repeat.then_some(0x02));
        }
        Ok([&[0, 0][..], &console_id, &cipher.mac(&sik, &text)[..cipher.code_length]].concat())
    }

    fn answer_in_session(&mut self, id: u32, datagram: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
        let session = self.sessions.get_mut(&id)?;
        let message = session.protection.as_ref()?.unwrap(datagram, payload)?;
        let call = Call::read(&message)?;
        session.last_used = Instant::now();
        let mishap = self.faults.mishaps.get_mut(&[call.function, call.command]).and_then(|next| next.pop_front());
        let mut closes = false;
        let result = match (mishap, call.function, call.command, call.data) {
            (Some(Mishap::RequestLost), ..) => return None,
            (Some(Mishap::Replayed), ..) => return Some(session.last_reply.clone()),
            (Some(Mishap::Code(0)), ..) => Ok(Vec::new()),
            (Some(Mishap::Code(code)), ..) => Err(code),
            (_, 0, 0x02 | 0x08 | 0x09, _) if session.privilege < OPERATOR => Err(0xd4),
            (_, 0, command, data) => self.chassis.answer(command, data, &self.faults),
            (_, 6, 0x01, _) => {
                let [low, middle, high, _] = self.options.manufacturer.to_le_bytes();
                Ok(vec![0x20, 0x01, 0x01, 0x20, 0x02, 0x80, low, middle, high, 0x01, 0x00])
            }
            (_, 6, 0x37, _) => self.options.guid.map(Vec::from).ok_or(UNKNOWN_COMMAND),
            (_, 6, 0x3b, &[level]) if level > session.ceiling => Err(0x81),
            (_, 6, 0x3b, &[level]) => {
                session.privilege = if level == 0 { session.privilege } else { level };
                Ok(vec![session.privilege])
            }
            (_, 6, 0x3c, data) => {
                closes = data == id.to_le_bytes();
                closes.then(Vec::new).ok_or(0x87)
            }
            _ => Err(UNKNOWN_COMMAND),
        };
        session.replies += 1;
        let response = call.response(result, self.faults.bad_checksums);
        session.last_reply = session.protection.as_ref()?.wrap(session.console_id, session.replies, &response)?;
        let mut reply = session.last_reply.clone();
        if closes {
            self.sessions.remove(&id);
        }
        if mishap == Some(Mishap::Tampered) {
            *reply.last_mut()? ^= 1;
        }
        (mishap != Some(Mishap::ReplyLost)).then_some(reply)
    }
}
