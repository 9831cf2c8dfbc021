//! Reads what a switch says of itself (IEEE 802.1AB). The agent only listens.

use std::net::IpAddr;

use super::frames::ETHERNET_HEADER;
use crate::proto::Neighbour;
use crate::sysfs::clean;

pub const ETHER_TYPE: u16 = 0x88cc;

pub fn parse(frame: &[u8]) -> Option<Neighbour> {
    let (mut neighbour, mut rest) = (Neighbour::default(), frame.get(ETHERNET_HEADER..)?);
    while let Some((header, after)) = rest.split_first_chunk() {
        let header = u16::from_be_bytes(*header);
        let value;
        (value, rest) = after.split_at_checked((header & 0x1ff).into())?;
        match (header >> 9, value) {
            (0, _) => break,
            (1, [subtype, id @ ..]) => neighbour.chassis_id = identifier(id, *subtype == 4, *subtype == 5),
            (2, [subtype, id @ ..]) => neighbour.port_id = identifier(id, *subtype == 3, *subtype == 4),
            (5, name) => neighbour.system_name = text(name),
            (127, [0x00, 0x80, 0xc2, 1, high, low]) => {
                neighbour.untagged_vlan = u16::from_be_bytes([*high, *low]).into()
            }
            (127, [0x00, 0x80, 0xc2, 3, high, low, _length, name @ ..]) => {
                neighbour.vlan_names.insert(u16::from_be_bytes([*high, *low]).into(), text(name));
            }
            _ => {}
        }
    }
    (!neighbour.chassis_id.is_empty() && !neighbour.port_id.is_empty()).then_some(neighbour)
}

fn identifier(id: &[u8], is_mac: bool, is_address: bool) -> String {
    match id {
        [_, _, _, _, _, _] if is_mac => id.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"),
        [1, a, b, c, d] if is_address => IpAddr::from([*a, *b, *c, *d]).to_string(),
        [2, address @ ..] if is_address => {
            <[u8; 16]>::try_from(address).map_or_else(|_| hex::encode(id), |address| IpAddr::from(address).to_string())
        }
        _ => text(id),
    }
}

fn text(bytes: &[u8]) -> String {
    clean(bytes).replace(char::is_control, " ")
}
