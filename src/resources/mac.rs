//! MAC addresses.

use std::fmt;
use std::str::FromStr;

/// Metal3 leaves this one unanchored.
pub const MAC_PATTERN: &str = r"[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}";
pub const WHOLE_MAC_PATTERN: &str = r"^[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}$";

/// Parses from six pairs of hex digits, split by colons or dashes. Prints in lower case with colons.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not a MAC address such as 52:54:00:12:34:56")]
pub struct InvalidMac;

impl FromStr for Mac {
    type Err = InvalidMac;

    fn from_str(text: &str) -> Result<Self, InvalidMac> {
        let mut pairs = text.split([':', '-']);
        let mut bytes = [0; 6];
        for byte in bytes.chunks_mut(1) {
            hex::decode_to_slice(pairs.next().ok_or(InvalidMac)?, byte).map_err(|_| InvalidMac)?;
        }
        pairs.next().map_or(Ok(Self(bytes)), |_| Err(InvalidMac))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_separator_do_not_matter() {
        for text in ["52:54:00:ab:cd:ef", "52:54:00:AB:CD:EF", "52-54-00-Ab-cD-EF"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "52:54:00:ab:cd:ef");
        }
    }

    #[test]
    fn anything_but_six_pairs_is_refused() {
        for text in
            ["", "52:54:00:ab:cd", "52:54:00:ab:cd:ef:01", "5:54:00:ab:cd:ef", "52:54:00:ab:cd:eg", "é:54:0:0:0:0"]
        {
            assert_eq!(text.parse::<Mac>(), Err(InvalidMac), "{text}");
        }
    }
}
