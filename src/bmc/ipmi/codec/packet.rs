//! One datagram: the RMCP and session headers, and within a session the signature and encryption.

use aws_lc_rs::cipher::{
    AES_128, DecryptingKey, DecryptionContext, EncryptingKey, EncryptionContext, UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;

use super::suite::{Suite, are_equal};
use super::{Fields, Malformed};

/// The payload type of an IPMI request or reply.
pub const MESSAGE: u8 = 0x00;

const RMCP: [u8; 4] = [0x06, 0x00, 0xff, 0x07];
const VERSION_1_5: u8 = 0x00;
const VERSION_2: u8 = 0x06;
const ENCRYPTED: u8 = 0x80;
const SIGNED: u8 = 0x40;
const NEXT_HEADER: u8 = 0x07;
const BLOCK: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Packet {
    pub payload_type: u8,
    pub payload: Vec<u8>,
    /// The BMC's count of its packets. Present only if the session's keys vouch for this one.
    pub sequence: Option<u32>,
}

/// The secrets and names of one session.
pub struct Keys {
    pub(super) suite: Suite,
    pub(super) our_id: u32,
    pub(super) bmc_id: u32,
    pub(super) signing: Vec<u8>,
    pub(super) encrypting: Vec<u8>,
}

/// A message outside any session, in the IPMI 1.5 form that every BMC answers.
pub fn sessionless(message: &[u8]) -> Vec<u8> {
    [&RMCP[..], &[VERSION_1_5], &[0; 8], &[message.len() as u8], message].concat()
}

/// A step of the handshake.
pub fn unsigned(payload_type: u8, payload: &[u8]) -> Vec<u8> {
    frame(payload_type, 0, 0, payload)
}

fn frame(payload_type: u8, session: u32, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_le_bytes();
    [&RMCP[..], &[VERSION_2, payload_type], &session.to_le_bytes(), &sequence.to_le_bytes(), &length, payload].concat()
}

/// `None` for a packet of another session, such as a late reply in an earlier one.
pub fn parse(datagram: &[u8], keys: Option<&Keys>) -> Result<Option<Packet>, Malformed> {
    let mut fields = Fields(datagram);
    let payload_type = match fields.array()? {
        [0x06, _, _, 0x07, VERSION_2] => fields.array::<1>()?[0],
        [0x06, _, _, 0x07, VERSION_1_5] => {
            let [.., length] = fields.array::<9>()?;
            let payload = fields.bytes(length.into())?.to_vec();
            return Ok(Some(Packet { payload_type: MESSAGE, payload, sequence: None }));
        }
        _ => return Err(Malformed::NotIpmi),
    };
    let (session, sequence) = (fields.u32()?, fields.u32()?);
    let length = u16::from_le_bytes(fields.array()?);
    let payload = fields.bytes(length.into())?;
    if payload_type & (SIGNED | ENCRYPTED) == 0 {
        return Ok(Some(Packet { payload_type, payload: payload.to_vec(), sequence: None }));
    }
    let Some(keys) = keys.filter(|keys| keys.our_id == session) else { return Ok(None) };
    let trailer = fields.0.len().checked_sub(keys.suite.signature_length()).ok_or(Malformed::BadSignature)?;
    let (signed, signature) = datagram.split_at(datagram.len() - fields.0.len() + trailer);
    if !are_equal(signature, &keys.suite.signature(&keys.signing, &[&signed[RMCP.len()..]])) {
        return Err(Malformed::BadSignature);
    }
    let payload = match payload_type & ENCRYPTED {
        0 => payload.to_vec(),
        _ => keys.decrypt(payload).map_err(|_| Malformed::BadCiphertext)?,
    };
    Ok(Some(Packet { payload_type: payload_type & !(SIGNED | ENCRYPTED), payload, sequence: Some(sequence) }))
}

impl Keys {
    pub fn suite(&self) -> Suite {
        self.suite
    }

    pub fn bmc_id(&self) -> u32 {
        self.bmc_id
    }

    pub fn seal(&self, sequence: u32, iv: [u8; BLOCK], message: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let padding = (BLOCK - 1 - message.len() % BLOCK) as u8;
        let mut text: Vec<u8> = message.iter().copied().chain(1..=padding).chain([padding]).collect();
        EncryptingKey::cbc(self.cipher()?)?.less_safe_encrypt(&mut text, EncryptionContext::Iv128(iv.into()))?;
        let mut packet = frame(MESSAGE | SIGNED | ENCRYPTED, self.bmc_id, sequence, &[&iv[..], &text].concat());
        // What is signed must fill whole words. After whole blocks, that always takes two bytes of padding.
        packet.extend([0xff, 0xff, 2, NEXT_HEADER]);
        packet.extend(self.suite.signature(&self.signing, &[&packet[RMCP.len()..]]));
        Ok(packet)
    }

    fn decrypt(&self, payload: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let (iv, text) = payload.split_first_chunk::<BLOCK>().ok_or(Unspecified)?;
        let mut text = text.to_vec();
        DecryptingKey::cbc(self.cipher()?)?.decrypt(&mut text, DecryptionContext::Iv128((*iv).into()))?;
        let padding = text.pop().ok_or(Unspecified)?;
        text.truncate(text.len().checked_sub(padding.into()).ok_or(Unspecified)?);
        Ok(text)
    }

    fn cipher(&self) -> Result<UnboundCipherKey, Unspecified> {
        UnboundCipherKey::new(&AES_128, self.encrypting.get(..BLOCK).ok_or(Unspecified)?)
    }
}

/// Admits each of a BMC's sequence numbers once, and none that is 32 or more behind the newest.
#[derive(Default)]
pub struct ReplayWindow {
    newest: Option<u32>,
    /// Bit N stands for the number N before the newest.
    seen: u32,
}

impl ReplayWindow {
    pub fn admit(&mut self, sequence: u32) -> bool {
        let lead = self.newest.map_or(1, |newest| sequence.wrapping_sub(newest).cast_signed());
        if lead > 0 {
            (self.newest, self.seen) = (Some(sequence), self.seen.unbounded_shl(lead.unsigned_abs()) | 1);
            return true;
        }
        let fresh = 1u32.unbounded_shl(lead.unsigned_abs()) & !self.seen;
        self.seen |= fresh;
        fresh != 0
    }
}
