use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::netboot::firmware::Firmware;

fn request(fields: &str) -> ReadRequest {
    match Packet::parse(&[&[0, 1], fields.replace(' ', "\0").as_bytes(), &[0]].concat()) {
        Some(Packet::Read(request)) => request,
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_the_listed_names_are_served() {
    let files = IpxeFiles::only_for(&[Firmware::Bios]);
    let refusal = |fields: &str| begin(&files, &request(fields)).err();
    assert_eq!([refusal("undionly.kpxe OCTET"), refusal("/undionly.kpxe octet")], [None, None]);
    for name in ["../ipxe/undionly.kpxe", "/etc/passwd", "snponly-arm64.efi", ""] {
        assert_eq!(refusal(&format!("{name} octet")), Some(Refusal::NotFound), "{name}");
    }
    assert_eq!(refusal("undionly.kpxe netascii"), Some(Refusal::NotBinary));
}

#[test]
fn broken_packets_are_malformed() {
    for packet in [&b""[..], b"\0", b"\0\x01name", b"\0\x01name\0octet", b"\0\x04\0", b"\0\x09a\0b\0", b"\0\x03\0\x01"]
    {
        assert_eq!(Packet::parse(packet), None, "{packet:?}");
    }
}

#[test]
fn options_are_cut_to_our_limits_and_the_rest_are_left_out() {
    let first_packet = |options| Transfer::new(vec![7; 2000].into(), &request(options)).packets().remove(0);
    assert_eq!(
        first_packet("a octet TSIZE 0 blksize 65464 windowsize 64 timeout 255 multicast "),
        b"\0\x06blksize\x001468\0tsize\x002000\0windowsize\x0016\0"
    );
    assert_eq!(first_packet("a octet blksize 7 windowsize 0 tsize x"), packet::data(1, &[7; 512]));
}

#[test]
fn a_repeated_acknowledgement_sends_nothing_and_a_silent_client_is_given_up() {
    let mut transfer = Transfer::new(vec![0; 2000].into(), &request("a octet"));
    assert_eq!(
        [1, 1, 3, 0].map(|number| transfer.acknowledge(number)),
        [Next::Send, Next::Wait, Next::Wait, Next::Wait]
    );
    assert_eq!(std::iter::repeat_with(|| transfer.time_out()).position(|next| next == Next::GiveUp), Some(7));
}

#[test]
fn a_file_arrives_whole_through_loss_at_any_block_and_window_size() {
    let mut dice = StdRng::seed_from_u64(8);
    // The last has more blocks than 16 bits can number.
    for (size, block, window) in [(0, 512, 1), (1024, 512, 1), (9999, 100, 4), (30_000, 1468, 16), (530_000, 8, 16)] {
        let file: Vec<u8> = (0..size).map(|index: u32| (index % 251) as u8).collect();
        let mut transfer =
            Transfer::new(file.clone().into(), &request(&format!("a octet blksize {block} windowsize {window}")));
        let (mut received, mut last, mut next) = (Vec::<u8>::new(), 0_u16, transfer.acknowledge(0));
        while next == Next::Send {
            for packet in transfer.packets().iter().filter(|_| !dice.random_ratio(1, 20)) {
                if packet[2..4] == last.wrapping_add(1).to_be_bytes() {
                    received.extend(&packet[4..]);
                    last = last.wrapping_add(1);
                }
            }
            let heard = if dice.random_ratio(1, 20) { Next::Wait } else { transfer.acknowledge(last) };
            next = if heard == Next::Wait { transfer.time_out() } else { heard };
        }
        assert!(next == Next::Done && received == file, "{size} bytes in blocks of {block}");
    }
}

#[test]
fn one_client_cannot_take_every_transfer() {
    let mut clients = Clients::default();
    let client = |machine: u16, port| SocketAddr::from(([192, 0, (machine >> 8) as u8, machine as u8], port));
    assert_eq!((0..100).filter(|port| clients.admit(client(0, *port))).count(), MAX_TRANSFERS_PER_CLIENT);
    assert_eq!((1..2000).filter(|it| clients.admit(client(*it, 1))).count(), MAX_TRANSFERS - MAX_TRANSFERS_PER_CLIENT);
    clients.part_with(client(0, 0));
    assert_eq!((clients.is_serving(client(0, 0)), clients.admit(client(3000, 1))), (false, true));
}
