//! Says why a login or a request failed, and what to change.

use std::io;

use secrecy::ExposeSecret;

use super::channel::NoReply;
use super::codec::Malformed;
use super::codec::handshake::{MAX_PASSWORD_BYTES, MAX_USERNAME_BYTES, Step};
use super::codec::message::{Effect, Reply, Request};
use super::login::Account;
use crate::net::guard::Forbidden;
use crate::resources::fault::{Fault, FaultKind};

/// An account may be set up to keep only this much of a password.
const SHORT_PASSWORD_BYTES: usize = 16;

/// Why there is no session. The numbers are the BMC's codes.
#[derive(Clone, Debug, PartialEq)]
pub enum Denial {
    Stopping,
    Forbidden(Forbidden),
    Unresolved(String),
    Unsendable(String),
    /// Nothing usable came back at all.
    Silence(Option<Malformed>),
    /// The BMC answered at first.
    Stalled(Option<Malformed>),
    Busy(u8),
    OldVersion,
    NoSuite(Option<u8>),
    LongUsername,
    LongPassword,
    UnknownUser(u8),
    IgnoredUser,
    WrongPassword,
    Privilege(u8),
    OtherKeys,
    Other(u8),
}

impl From<io::Error> for Denial {
    fn from(error: io::Error) -> Self {
        Self::Unsendable(error.to_string())
    }
}

impl Denial {
    pub fn of_status(step: Step, status: u8) -> Self {
        match (step, status) {
            (_, 0x01..=0x03 | 0x08 | 0x0b) => Self::Busy(status),
            (_, 0x09 | 0x0a) => Self::Privilege(status),
            (Step::Open, _) | (_, 0x04..=0x07 | 0x10 | 0x11) => Self::NoSuite(Some(status)),
            (_, 0x0c | 0x0d) => Self::UnknownUser(status),
            _ => Self::Other(status),
        }
    }

    /// Whether trying again soon would only end the same way.
    pub fn is_refusal(&self) -> bool {
        use Denial::*;
        !matches!(self, Stopping | Unresolved(_) | Unsendable(_) | Silence(_) | Stalled(_) | Busy(_))
    }

    /// BMCs turn a suite down in all of these ways, none of which counts as a wrong password.
    pub fn may_depend_on_suite(&self) -> bool {
        matches!(self, Self::Stalled(_) | Self::Busy(_) | Self::NoSuite(_) | Self::Privilege(_) | Self::OtherKeys)
    }

    /// Of the failures with two suites, the one that says more.
    pub fn or_more_telling(self, second: Self) -> Self {
        let weight = |denial: &Self| match denial {
            Self::NoSuite(_) => 0,
            Self::Stalled(_) => 1,
            Self::Privilege(_) => 2,
            Self::Busy(_) => 3,
            _ => 4,
        };
        if weight(&self) > weight(&second) { self } else { second }
    }
}

impl Account {
    pub fn fault(&self, kind: FaultKind, what: impl std::fmt::Display) -> Fault {
        Fault::new(kind, format!("BMC {} {what}", self.access.address))
    }

    pub fn denied(&self, denial: &Denial) -> Fault {
        let (level, port) = (self.privilege.name(), self.access.address.port);
        let place = match self.access.secret_name.as_str() {
            "" => String::new(),
            name => format!(" in Secret {name}"),
        };
        let what = match denial {
            Denial::Stopping => "was not asked, since metald is stopping".to_owned(),
            Denial::Forbidden(why) => format!("was not contacted: {why}"),
            Denial::Unresolved(why) => format!("has a name that does not resolve ({why}); check the address and DNS"),
            Denial::Unsendable(why) => format!("cannot be reached ({why}); check the address and the route to it"),
            Denial::Silence(None) => format!(
                "does not answer IPMI, so IPMI over LAN is disabled or filtered; enable it on the BMC, let UDP port \
                 {port} through, and check the address"
            ),
            Denial::Silence(Some(flaw)) | Denial::Stalled(Some(flaw)) => {
                format!("answered the login with a packet that {flaw}; check the address's port, or reset the BMC")
            }
            Denial::Stalled(None) => {
                "stopped answering during the login; check the network for loss, or reset the BMC".to_owned()
            }
            Denial::Busy(code) => format!(
                "is busy or has no free session (code {code:#04x}); close other IPMI sessions on it, or wait until \
                 they expire"
            ),
            Denial::OldVersion => {
                "speaks only IPMI 1.5, and metald needs 2.0 (lanplus); update its firmware".to_owned()
            }
            Denial::NoSuite(code) => {
                let said = code.map_or("it chose another".to_owned(), |code| format!("code {code:#04x}"));
                format!("accepts neither cipher suite 17 nor 3 ({said}); enable one of them in its IPMI settings")
            }
            Denial::LongUsername => {
                format!(
                    "was not asked: the username{place} is over IPMI's {MAX_USERNAME_BYTES} bytes; use a shorter one"
                )
            }
            Denial::LongPassword => format!(
                "was not asked: the password{place} is over IPMI's {MAX_PASSWORD_BYTES} bytes; give the account a \
                 shorter one, or use a Redfish address"
            ),
            Denial::UnknownUser(code) => format!(
                "does not accept the username (code {code:#04x}); correct it{place}, or enable that account for IPMI \
                 over LAN"
            ),
            Denial::IgnoredUser => {
                format!("fell silent when given the username, as some do for an unknown one; correct it{place}")
            }
            Denial::WrongPassword if self.access.password.expose_secret().len() > SHORT_PASSWORD_BYTES => format!(
                "has another password for this user; correct it{place}. Some BMCs keep only the first \
                 {SHORT_PASSWORD_BYTES} bytes"
            ),
            Denial::WrongPassword => format!("has another password for this user; correct it{place}"),
            Denial::Privilege(code) => format!(
                "does not grant this user the privilege {level} (code {code:#04x}); raise the account's limit for IPMI \
                 over LAN, or end the address with a level that it has, such as ?privilegelevel=OPERATOR"
            ),
            Denial::OtherKeys => "accepts the password but derives other keys, as with a BMC key (Kg), which metald \
                                  does not support; set its IPMI encryption key to zeros"
                .to_owned(),
            Denial::Other(code) => {
                format!(
                    "refused the login (code {code:#04x}); check that the account is unlocked and may use IPMI over LAN"
                )
            }
        };
        self.fault(if denial.is_refusal() { FaultKind::Access } else { FaultKind::Transient }, what)
    }

    pub fn unanswered(&self, request: &Request, why: &NoReply) -> Fault {
        let purpose = request.purpose;
        let (kind, what) = match why {
            NoReply::NoPermit => {
                (FaultKind::Transient, format!("was not asked to {purpose}, since this metald no longer leads"))
            }
            NoReply::Unsendable(error) => {
                (FaultKind::Transient, format!("could not be asked to {purpose} ({error}); check the route to it"))
            }
            NoReply::Silence(None) => {
                (in_doubt(request), format!("did not answer when asked to {purpose}; check the network for loss"))
            }
            NoReply::Silence(Some(flaw)) => return self.garbled(request, *flaw),
        };
        self.fault(kind, what)
    }

    pub fn garbled(&self, request: &Request, flaw: Malformed) -> Fault {
        let what = format!("was asked to {} and sent a packet that {flaw}; if that lasts, reset it", request.purpose);
        self.fault(in_doubt(request), what)
    }

    /// For a reply whose code is not zero.
    pub fn refused(&self, request: &Request, reply: &Reply) -> Fault {
        let (kind, remedy) = match reply.code {
            _ if reply.is_busy() => (FaultKind::Transient, "if that lasts, reset the BMC"),
            _ if reply.is_vague() => (in_doubt(request), "if that lasts, reset the BMC"),
            0xd5 => (FaultKind::Transient, "check the machine's power state and the BMC's log"),
            0xd4 => (FaultKind::Refused, "use an account, and a ?privilegelevel=, of OPERATOR or ADMINISTRATOR"),
            _ => (FaultKind::Refused, "look for the cause in the BMC's own log"),
        };
        let said = format!("code {:#04x}, {}", reply.code, reply.meaning());
        self.fault(kind, format!("failed to {} ({said}); {remedy}", request.purpose))
    }
}

/// The kind of fault for a request that may have been carried out.
fn in_doubt(request: &Request) -> FaultKind {
    if request.effect == Effect::None { FaultKind::Transient } else { FaultKind::Unanswered }
}
