//! Packets as a BMC reads and writes them.

use aws_lc_rs::cipher::{AES_128, DecryptingKey, DecryptionContext, EncryptingKey, UnboundCipherKey};
use aws_lc_rs::hmac;
use aws_lc_rs::iv::FixedLength;

/// Signed and encrypted, with an IPMI message inside.
pub const PROTECTED: u8 = 0xc0;

#[derive(Clone, Copy)]
pub struct Cipher {
    pub id: u8,
    /// For authentication, integrity and confidentiality.
    pub algorithms: [u8; 3],
    pub code_length: usize,
    hash: hmac::Algorithm,
}

pub fn ciphers() -> [Cipher; 2] {
    [
        Cipher { id: 3, algorithms: [1, 1, 1], code_length: 12, hash: hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY },
        Cipher { id: 17, algorithms: [3, 4, 1], code_length: 16, hash: hmac::HMAC_SHA256 },
    ]
}

impl Cipher {
    pub fn mac(&self, key: &[u8], text: &[u8]) -> Vec<u8> {
        hmac::sign(&hmac::Key::new(self.hash, key), text).as_ref().into()
    }
}

pub enum Received<'a> {
    /// In the IPMI 1.5 format, outside any session.
    Old(&'a [u8]),
    New {
        kind: u8,
        session: u32,
        payload: &'a [u8],
    },
}

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(bytes.get(at..at + 4)?.try_into().ok()?))
}

pub fn read(datagram: &[u8]) -> Option<Received<'_>> {
    match datagram.strip_prefix(b"\x06\x00\xff\x07")? {
        [0, _, _, _, _, 0, 0, 0, 0, length, rest @ ..] => Some(Received::Old(rest.get(..usize::from(*length))?)),
        header @ [6, kind, _, _, _, _, _, _, _, _, low, high, rest @ ..] => {
            let payload = rest.get(..usize::from(*high) << 8 | usize::from(*low))?;
            Some(Received::New { kind: *kind, session: word(header, 2)?, payload })
        }
        _ => None,
    }
}

pub fn write_old(message: &[u8]) -> Vec<u8> {
    let mut datagram = b"\x06\x00\xff\x07\0\0\0\0\0\0\0\0\0".to_vec();
    datagram.push(message.len() as u8);
    datagram.extend(message);
    datagram
}

pub fn write_new(kind: u8, session: u32, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let mut datagram = vec![6, 0, 0xff, 7, 6, kind];
    datagram.extend(session.to_le_bytes());
    datagram.extend(sequence.to_le_bytes());
    datagram.extend((payload.len() as u16).to_le_bytes());
    datagram.extend(payload);
    datagram
}

/// An active session's keys.
pub struct Protection {
    cipher: Cipher,
    k1: Vec<u8>,
    k2: Vec<u8>,
}

impl Protection {
    pub fn new(cipher: Cipher, sik: &[u8]) -> Self {
        Self { cipher, k1: cipher.mac(sik, &[1; 20]), k2: cipher.mac(sik, &[2; 20]) }
    }

    /// The message in `payload`, if the whole datagram is in order, padding included.
    pub fn unwrap(&self, datagram: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
        let (covered, code) =
            datagram.get(4..)?.split_at_checked(datagram.len().checked_sub(4 + self.cipher.code_length)?)?;
        if covered.len() % 4 != 0 || covered.last() != Some(&7) || !self.cipher.mac(&self.k1, covered).starts_with(code)
        {
            return None;
        }
        let (iv, mut blocks) = (FixedLength::try_from(payload.get(..16)?).ok()?, payload[16..].to_vec());
        let plain = DecryptingKey::cbc(self.aes()?).ok()?.decrypt(&mut blocks, DecryptionContext::Iv128(iv)).ok()?;
        let (count, padded) = plain.split_last()?;
        padded.strip_suffix(&Vec::from_iter(1..=*count)[..]).map(<[u8]>::to_vec)
    }

    pub fn wrap(&self, session: u32, sequence: u32, message: &[u8]) -> Option<Vec<u8>> {
        let (mut blocks, mut count) = (message.to_vec(), 0);
        while blocks.len() % 16 != 15 {
            count += 1;
            blocks.push(count);
        }
        blocks.push(count);
        let context = EncryptingKey::cbc(self.aes()?).ok()?.encrypt(&mut blocks).ok()?;
        let iv: &[u8] = (&context).try_into().ok()?;
        let mut datagram = write_new(PROTECTED, session, sequence, &[iv, &blocks].concat());
        let filler = (datagram.len() + 2).next_multiple_of(4) - (datagram.len() + 2);
        datagram.extend(vec![0xff; filler]);
        datagram.extend([filler as u8, 7]);
        let code = self.cipher.mac(&self.k1, &datagram[4..]);
        datagram.extend(&code[..self.cipher.code_length]);
        Some(datagram)
    }

    fn aes(&self) -> Option<UnboundCipherKey> {
        UnboundCipherKey::new(&AES_128, &self.k2[..16]).ok()
    }
}

/// An IPMI request.
pub struct Call<'a> {
    pub function: u8,
    pub command: u8,
    pub data: &'a [u8],
    caller: u8,
    number: u8,
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().map(|byte| u32::from(*byte)).sum::<u32>() as u8
}

impl<'a> Call<'a> {
    pub fn read(message: &'a [u8]) -> Option<Self> {
        let &[0x20, function, _, caller, number, command, ref data @ .., _] = message else { return None };
        let is_intact = sum(&message[..3]) == 0 && sum(&message[3..]) == 0;
        is_intact.then_some(Self { function: function >> 2, command, data, caller, number })
    }

    pub fn response(&self, result: Result<Vec<u8>, u8>, bad_checksums: bool) -> Vec<u8> {
        let check = |bytes: &[u8]| sum(bytes).wrapping_neg() ^ u8::from(bad_checksums);
        let mut message = vec![self.caller, (self.function | 1) << 2];
        message.extend([check(&message), 0x20, self.number, self.command, *result.as_ref().err().unwrap_or(&0)]);
        message.extend(result.unwrap_or_default());
        message.push(check(&message[3..]));
        message
    }
}
