//! Whether a machine is the one that was meant. The agent and the daemon both compile this file.

use crate::proto::Identity;

/// What makers leave in the field, in lower case and without punctuation.
const PLACEHOLDER_SERIALS: [&str; 16] = [
    "0123456789",
    "1234567890",
    "123456789",
    "chassisserialnumber",
    "default",
    "defaultstring",
    "empty",
    "invalid",
    "na",
    "none",
    "notapplicable",
    "notavailable",
    "notspecified",
    "systemserialnumber",
    "tobefilledbyoem",
    "unknown",
];
/// AMI's sample UUID, which many boards share, is the last.
const PLACEHOLDER_UUIDS: [u128; 3] = [0, u128::MAX, 0x03000200_0400_0500_0006_000700080009];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("the machine's UUID is {found}, but the host's is {meant}")]
    Uuid { meant: String, found: String },
    #[error("the machine's serial number is {found:?}, but the host's is {meant:?}")]
    SerialNumber { meant: String, found: String },
    #[error("the machine has no network card with the host's MAC address {meant}; it has [{}]", .found.join(", "))]
    Mac { meant: String, found: Vec<String> },
    /// Nothing speaks against the machine, and nothing for it.
    #[error("no UUID, serial number or MAC address is known of both the machine and the host; set spec.bootMACAddress")]
    Unproven,
}

/// The machine must have every MAC address of `meant`, and its UUID. Serial numbers count only where a UUID is
/// missing, since some BMCs give the board's and SMBIOS the chassis's.
pub fn check(meant: &Identity, found: &Identity) -> Result<(), Mismatch> {
    let uuids = uuid(&meant.uuid).zip(uuid(&found.uuid));
    let serials = serial_number(&meant.serial_number).zip(serial_number(&found.serial_number));
    match (uuids, &serials) {
        (Some((one, other)), _) if !byte_orders(one).contains(&other) => {
            return Err(Mismatch::Uuid { meant: meant.uuid.clone(), found: found.uuid.clone() });
        }
        (None, Some((one, other))) if one != other => {
            let (meant, found) = (meant.serial_number.clone(), found.serial_number.clone());
            return Err(Mismatch::SerialNumber { meant, found });
        }
        (None, None) if meant.macs.is_empty() => return Err(Mismatch::Unproven),
        _ => {}
    }
    match meant.macs.iter().find(|mac| !found.macs.iter().any(|other| other.eq_ignore_ascii_case(mac))) {
        Some(mac) => Err(Mismatch::Mac { meant: mac.clone(), found: found.macs.clone() }),
        None => Ok(()),
    }
}

fn uuid(text: &str) -> Option<u128> {
    let value = uuid::Uuid::try_parse(text.trim()).ok()?.as_u128();
    byte_orders(value).iter().all(|order| !PLACEHOLDER_UUIDS.contains(order)).then_some(value)
}

/// As written, with the first three fields turned round (SMBIOS), and with all of it turned round (IPMI).
fn byte_orders(value: u128) -> [u128; 3] {
    [value, uuid::Uuid::from_bytes_le(value.to_be_bytes()).as_u128(), value.swap_bytes()]
}

fn serial_number(text: &str) -> Option<String> {
    let plain: String = text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    let first = plain.chars().next()?;
    (plain.chars().any(|c| c != first) && !PLACEHOLDER_SERIALS.contains(&plain.as_str())).then_some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "4c4c4544-0042-3510-8052-b4c04f4e3532";
    const MAC: &str = "52:54:00:00:00:0a";

    fn identity(uuid: &str, serial_number: &str, macs: &[&str]) -> Identity {
        let macs = macs.iter().map(|mac| (*mac).to_owned()).collect();
        Identity { uuid: uuid.to_owned(), serial_number: serial_number.to_owned(), macs }
    }

    #[test]
    fn one_fact_in_common_and_none_against_is_a_match() {
        let machine = identity(UUID, "4B5RN52", &["52:54:00:00:00:01", MAC]);
        for meant in [
            identity(&UUID.to_uppercase(), "", &[]),
            identity("44454c4c-4200-1035-8052-b4c04f4e3532", "", &[]),
            identity("32354e4f-c0b4-5280-1035-420044454c4c", "", &[]),
            identity(UUID, "CN747510AB0123", &[MAC]),
            identity("", " 4b5rn52 ", &[]),
            identity("00000000-0000-0000-0000-000000000000", "To Be Filled By O.E.M.", &[&MAC.to_uppercase()]),
        ] {
            assert_eq!(check(&meant, &machine), Ok(()), "{meant:?}");
        }
    }

    #[test]
    fn a_fact_that_differs_outweighs_those_that_agree() {
        let machine = identity(UUID, "4B5RN52", &[MAC]);
        let against = |meant| check(&meant, &machine).unwrap_err();
        let other = "4c4c4544-0042-3510-8052-b4c04f4e3533";
        assert!(matches!(against(identity(other, "4B5RN52", &[MAC])), Mismatch::Uuid { .. }));
        assert!(matches!(against(identity("", "4B5RN53", &[MAC])), Mismatch::SerialNumber { .. }));
        assert!(matches!(against(identity(UUID, "4B5RN52", &[MAC, "52:54:00:00:00:0b"])), Mismatch::Mac { .. }));
    }

    #[test]
    fn equal_placeholders_prove_nothing() {
        for (uuid, serial_number) in [
            ("", ""),
            ("ffffffff-ffff-ffff-ffff-ffffffffffff", "0000000"),
            ("03000200-0400-0500-0006-000700080009", "Default string"),
            ("00020003-0004-0005-0006-000700080009", "N/A"),
        ] {
            let both = identity(uuid, serial_number, &[]);
            assert_eq!(check(&both, &both), Err(Mismatch::Unproven), "{both:?}");
        }
    }
}
