//! The SHA-256 digest that names one certificate.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(certificate_der: &[u8]) -> Self {
        Self(Sha256::digest(certificate_der).into())
    }
}

/// As openssl prints it.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// Takes hex in either case, with colons, spaces or neither, and the label that a tool printed before it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let packed = text.to_ascii_lowercase().replace(|c: char| c.is_whitespace() || ":-=".contains(c), "");
        let labels = ["sha256", "fingerprint"];
        let digits = labels.iter().fold(packed.as_str(), |rest, label| rest.strip_prefix(label).unwrap_or(rest));
        let mut digest = [0; 32];
        match hex::decode_to_slice(digits, &mut digest) {
            Ok(()) => Ok(Self(digest)),
            Err(_) if digits.len() == 40 || digits.starts_with("sha1") => {
                Err("expected a SHA-256 fingerprint, not a SHA-1 one; `metald bmc check` prints it")
            }
            Err(_) => Err("expected a SHA-256 fingerprint of 64 hex digits; `metald bmc check` prints it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_openssl_and_browsers_are_equal() {
        let fingerprint = Fingerprint::of(b"certificate");
        let colons = fingerprint.to_string();
        let bare = colons.replace(':', "").to_lowercase();
        for text in [
            format!("sha256 Fingerprint={colons}\n"),
            format!("SHA256 Fingerprint={colons}"),
            format!("SHA-256 {}", colons.replace(':', " ")),
            format!("sha256:{bare}"),
            colons,
            bare,
        ] {
            assert_eq!(text.parse(), Ok(fingerprint), "{text}");
        }
    }

    #[test]
    fn other_digests_are_refused() {
        assert!("AB:".repeat(20).parse::<Fingerprint>().unwrap_err().contains("not a SHA-1"));
        for text in [String::new(), "ab".repeat(31), "ab".repeat(33), "zz".repeat(32), "é".repeat(32)] {
            assert!(text.parse::<Fingerprint>().unwrap_err().contains("64 hex digits"), "{text}");
        }
    }
}
