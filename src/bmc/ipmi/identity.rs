//! Makes a machine's UUID of the sixteen bytes that its BMC gives.

use uuid::{Uuid, Variant};

use crate::bmc::placeholders::is_placeholder_uuid;

/// Most BMCs use SMBIOS's byte order, which gives the UUID that Redfish shows. IPMI's own is the whole UUID reversed.
pub fn uuid_of(guid: [u8; 16]) -> Option<String> {
    let orders = [Uuid::from_bytes_le(guid), Uuid::from_u128(u128::from_le_bytes(guid)), Uuid::from_bytes(guid)];
    if orders.iter().any(is_placeholder_uuid) {
        return None;
    }
    let is_standard =
        |uuid: &&Uuid| uuid.get_variant() == Variant::RFC4122 && (1..=5).contains(&uuid.get_version_num());
    Some(orders[..2].iter().find(is_standard).unwrap_or(&orders[0]).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uuid(guid: &str) -> Option<String> {
        uuid_of(hex::decode(guid).unwrap().try_into().unwrap())
    }

    #[test]
    fn both_byte_orders_give_the_same_uuid() {
        for guid in ["44454c4c420010358052b4c04f4b4d32", "324d4b4fc0b452801035420044454c4c"] {
            assert_eq!(uuid(guid).unwrap(), "4c4c4544-0042-3510-8052-b4c04f4b4d32", "{guid}");
        }
        assert_eq!(uuid("50313937363643353238303030315858").unwrap(), "37393150-3636-3543-3238-303030315858");
    }

    #[test]
    fn placeholders_identify_no_machine_in_any_byte_order() {
        for guid in [
            "00000000000000000000000000000000",
            "ffffffffffffffffffffffffffffffff",
            "00020003000400050006000700080009",
            "09000800070006000005000400020003",
            "a123456789abcdefa123456789abcdef",
        ] {
            assert_eq!(uuid(guid), None, "{guid}");
        }
    }
}
