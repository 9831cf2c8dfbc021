//! A failure of something outside metald, in words fit for a host's status.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The peer could not be reached or is busy. The request had no effect, and may work in a few seconds.
    Transient,
    /// A write got no clear answer, so it may have taken effect. Only a reading can tell.
    Unanswered,
    /// The BMC cannot be used as configured: its login, certificate or address is wrong.
    Access,
    /// The request was refused or its result is unusable. Repeating it soon will not help.
    Refused,
}

/// The message names what failed, what the peer said and what to change. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FaultKind::Transient | FaultKind::Unanswered)
    }
}
