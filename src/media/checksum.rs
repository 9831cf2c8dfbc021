//! Reads an image's `checksum` field, and compares digests.

use std::fmt;
use std::io::{self, Read};

use md5::Md5;
use sha2::{Digest, Sha256, Sha512};

use super::refused;
use crate::resources::fault::Fault;
use crate::resources::host::ChecksumType;

const MISMATCH: &str = "does not match its checksum";

/// Ordered from weakest to strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Algorithm {
    Md5,
    Sha256,
    Sha512,
}

impl Algorithm {
    /// `None` leaves it to the digest's length.
    pub fn required_by(checksum_type: Option<ChecksumType>) -> Option<Self> {
        match checksum_type? {
            ChecksumType::Md5 => Some(Self::Md5),
            ChecksumType::Sha256 => Some(Self::Sha256),
            ChecksumType::Sha512 => Some(Self::Sha512),
            ChecksumType::Auto => None,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "md5" => Some(Self::Md5),
            "sha256" | "sha-256" | "sha2-256" => Some(Self::Sha256),
            "sha512" | "sha-512" | "sha2-512" => Some(Self::Sha512),
            _ => None,
        }
    }

    pub fn digest_of(self, content: impl Read) -> io::Result<String> {
        Ok(match self {
            Self::Md5 => hex::encode(hash::<Md5>(content)?.finalize()),
            Self::Sha256 => hex::encode(hash::<Sha256>(content)?.finalize()),
            Self::Sha512 => hex::encode(hash::<Sha512>(content)?.finalize()),
        })
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Md5 => "md5",
            Self::Sha256 => "sha256",
            Self::Sha512 => "sha512",
        })
    }
}

/// A hasher that has taken in all of `content`.
pub fn hash<D: Digest>(mut content: impl Read) -> io::Result<D> {
    let (mut hasher, mut buffer) = (D::new(), vec![0; 256 << 10]);
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(hasher),
            length => hasher.update(&buffer[..length]),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: Algorithm,
    /// In lower case.
    pub hex: String,
}

impl Checksum {
    /// Hexadecimal digits, perhaps behind an algorithm's name and a colon.
    pub fn parse(text: &str) -> Option<Self> {
        let (name, hex) = text.split_once(':').map_or((None, text), |(name, hex)| (Some(name), hex.trim()));
        let algorithm = match hex.len() {
            32 => Algorithm::Md5,
            64 => Algorithm::Sha256,
            128 => Algorithm::Sha512,
            _ => return None,
        };
        let is_valid = hex.bytes().all(|digit| digit.is_ascii_hexdigit())
            && name.is_none_or(|name| Algorithm::named(name) == Some(algorithm));
        is_valid.then(|| Self { algorithm, hex: hex.to_ascii_lowercase() })
    }

    /// A digest from an image's `checksum` field. Errors do not repeat the text: it may be a mistyped secret URL.
    pub fn from_field(text: &str, required: Option<Algorithm>) -> Result<Self, Fault> {
        match (Self::parse(text), required) {
            (None, _) => Err(refused(
                "the image's checksum is neither a digest nor a URL; give 32 (md5), 64 (sha256) or 128 (sha512) \
                 hexadecimal digits and nothing else, or the http:// or https:// URL of a checksum file",
            )),
            (Some(checksum), Some(required)) if checksum.algorithm != required => Err(refused(format!(
                "the image's checksum has the length of {}, but checksumType is {required}; correct one of them",
                checksum.algorithm
            ))),
            (Some(checksum), _) => Ok(checksum),
        }
    }

    pub fn compare(&self, actual: &str, origin: &str) -> Result<(), Fault> {
        if actual == self.hex {
            return Ok(());
        }
        Err(refused(format!(
            "the image from {origin} {MISMATCH}: its {} is {actual}, not {}; \
             correct the checksum, or replace the file on the server",
            self.algorithm, self.hex
        )))
    }
}

/// Whether the fault came from [`Checksum::compare`].
pub fn is_mismatch(fault: &Fault) -> bool {
    fault.message.contains(MISMATCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5: &str = "900150983cd24fb0d6963f7d28e17f72";
    const SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    const SHA512: &str = "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
                          2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f";

    #[test]
    fn the_length_of_a_digest_tells_its_algorithm() {
        for hex in [MD5, SHA256, SHA512] {
            assert_eq!(Checksum::parse(hex).unwrap().algorithm.digest_of(&b"abc"[..]).unwrap(), hex);
        }
    }

    #[test]
    fn case_and_a_prefix_do_not_matter() {
        for text in [SHA256.to_uppercase(), format!("sha256:{SHA256}"), format!("SHA-256: {SHA256}")] {
            assert_eq!(Checksum::parse(&text).unwrap().hex, SHA256, "{text}");
        }
    }

    #[test]
    fn a_digest_must_be_whole_and_agree_with_its_stated_algorithm() {
        for text in [&SHA256[1..], &SHA256[..40], &format!("md5:{SHA256}"), &SHA256.replace('b', "g")] {
            assert!(Checksum::from_field(text, None).unwrap_err().message.contains("neither a digest nor"), "{text}");
        }
        let fault = Checksum::from_field(MD5, Some(Algorithm::Sha256)).unwrap_err();
        assert!(fault.message.contains("length of md5, but checksumType is sha256"), "{fault}");
    }
}
