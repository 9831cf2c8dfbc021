//! An IPMI request and its reply, inside a packet.

use super::{Fields, Malformed};

const BMC: u8 = 0x20;
const REMOTE_SOFTWARE: u8 = 0x81;

/// What sending a request can do to the machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    /// Sets a value, so a repeat is harmless.
    Setting,
    /// Acts each time that it arrives.
    Power,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The specification's name for the command.
    pub name: &'static str,
    /// Completes "asked to".
    pub purpose: &'static str,
    pub effect: Effect,
    pub(super) function: u8,
    pub(super) command: u8,
    pub(super) data: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The completion code. Zero is success.
    pub code: u8,
    pub data: Vec<u8>,
}

impl Request {
    /// The low six bits of `number` come back in the reply.
    pub fn encode(&self, number: u8) -> Vec<u8> {
        let head = [BMC, self.function << 2];
        let body = [&[REMOTE_SOFTWARE, number << 2, self.command], &self.data[..]].concat();
        [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
    }

    /// `None` if the message answers another request.
    ///
    /// Checksums are not checked: some BMCs get them wrong, and a session's signature is far stronger.
    pub fn reply_in(&self, number: u8, message: &[u8]) -> Result<Option<Reply>, Malformed> {
        let mut fields = Fields(message);
        let [_, function, _, _, echoed, command, code] = fields.array()?;
        let (_checksum, data) = fields.0.split_last().ok_or(Malformed::Truncated)?;
        let is_ours = (function >> 2, echoed >> 2, command) == (self.function + 1, number & 0x3f, self.command);
        Ok(is_ours.then(|| Reply { code, data: data.to_vec() }))
    }
}

impl Reply {
    /// Whether the BMC did nothing because it cannot just now.
    pub fn is_busy(&self) -> bool {
        matches!(self.code, 0xc0 | 0xd0..=0xd2)
    }

    /// Whether the BMC itself does not know what came of the request.
    pub fn is_vague(&self) -> bool {
        matches!(self.code, 0xc3 | 0xce | 0xcf | 0xff)
    }

    /// Whether the same request may work in a moment.
    pub fn may_pass(&self) -> bool {
        self.is_busy() || self.code == 0xc3
    }

    pub fn meaning(&self) -> &'static str {
        match self.code {
            0x00 => "",
            0xc0 => "busy",
            0xc1 => "unknown command",
            0xc3 => "timed out",
            0xc7..=0xc9 | 0xcc => "invalid request",
            0xce => "no response could be given",
            0xcf => "duplicate request",
            0xd0 | 0xd1 => "being updated",
            0xd2 => "initialising",
            0xd4 => "insufficient privilege",
            0xd5 => "not possible in the present state",
            0xd6 => "disabled",
            0xff => "unspecified error",
            _ => "refused",
        }
    }
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum: u8, byte| sum.wrapping_sub(*byte))
}
