use super::*;

fn proxy() -> Server {
    Server::new(DhcpMode::Proxy, subnets(&[], &[], &[]).unwrap())
}

#[test]
fn each_kind_of_client_is_named_its_own_file() {
    let by_http = "http://192.0.2.1:7180/netboot/02-00-00-00-00-01/snponly-x86_64.efi";
    let ipxe_without_http: (u8, &[u8]) = (175, &[24, 1, 1]);
    let cases = [
        (vec![PXE], "undionly.kpxe"),
        (vec![PXE, (93, &[0, 7])], "snponly-x86_64.efi"),
        (vec![PXE, (93, &[0, 9])], "snponly-x86_64.efi"),
        (vec![HTTP, (93, &[0, 16])], by_http),
        (vec![PXE, (93, &[0, 11]), IPXE], SCRIPT),
        (vec![PXE, (93, &[0, 0]), ipxe_without_http], "undionly.kpxe"),
        // dhcproto's own reader would stop at an option 94 of this length.
        (vec![PXE, (94, &[1]), (93, &[0, 7])], "snponly-x86_64.efi"),
    ];
    for mut server in [proxy(), Server::with_range("192.0.2.10-192.0.2.20")] {
        for (options, file) in &cases {
            let offer = server.ask(&packet(MessageType::Discover, 1, options)).unwrap();
            assert_eq!((&*file_of(&offer), offer.siaddr()), (*file, OWN));
            assert_eq!(class_of(&offer) == b"HTTPClient", *file == by_http);
        }
    }
}

#[test]
fn a_proxy_gives_no_address_and_sends_uefi_to_port_4011() {
    let mut server = proxy();
    for (architecture, skips_discovery) in [(0, true), (7, false)] {
        let offer = server.ask(&packet(MessageType::Discover, 1, &[PXE, (93, &[0, architecture])])).unwrap();
        assert_eq!((offer.yiaddr(), class_of(&offer)), (Ipv4Addr::UNSPECIFIED, &b"PXEClient"[..]));
        assert_eq!(offer.opts().get(OptionCode::VendorExtensions).is_some(), skips_discovery);
    }
    let request = with_address(packet(MessageType::Request, 1, &[PXE, (93, &[0, 7])]), 12, ip(50));
    assert_eq!(server.ask(&request), None, "on port 67 a request is for the site's server");
    server.port = Port::BootServer;
    let ack = server.ask(&request).unwrap();
    assert_eq!((ack.opts().msg_type(), &*file_of(&ack)), (Some(MessageType::Ack), "snponly-x86_64.efi"));
}

#[test]
fn a_host_that_is_not_to_boot_gets_an_address_from_a_server_and_nothing_from_a_proxy() {
    let (mut proxy, mut server) = (proxy(), Server::with_range("192.0.2.10-192.0.2.20"));
    assert_eq!(proxy.ask(&packet(MessageType::Discover, 1, &[])), None, "an operating system");
    (proxy.offers_boot, server.offers_boot) = (false, false);
    let discover = packet(MessageType::Discover, 1, &[PXE, IPXE]);
    assert_eq!(proxy.ask(&discover), None);
    let offer = server.ask(&discover).unwrap();
    assert_eq!((offer.yiaddr(), offer.siaddr(), &*file_of(&offer)), (ip(10), Ipv4Addr::UNSPECIFIED, ""));
}

#[test]
fn firmware_that_there_is_no_ipxe_for_is_remarked_on() {
    let mut server = proxy();
    for (architecture, words) in [(11, "no iPXE for UEFI arm64 machines in /ipxe"), (6, "architecture 6")] {
        assert_eq!(server.ask(&packet(MessageType::Discover, 1, &[PXE, (93, &[0, architecture])])), None);
        assert!(server.remark.as_ref().unwrap().to_string().contains(words), "{:?}", server.remark);
    }
}

#[test]
fn a_relay_gets_its_own_information_back_last_and_unchanged() {
    let (mut server, information) = (proxy(), [9, 1, 7, 1, 2, 0, 5]);
    let discover = packet(MessageType::Discover, 1, &[PXE, (82, &information)]);
    let bytes = server.bytes_for(&with_address(discover, 24, Ipv4Addr::new(198, 51, 100, 1))).unwrap();
    let end = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    assert_eq!(bytes[end - 9..=end], [&[82, 7][..], &information, &[255]].concat());
    assert_eq!((&*server.sent_to, bytes[10]), ("198.51.100.1:67", 0x80));
}

#[test]
fn broken_packets_are_malformed_and_other_protocols_are_not() {
    let good = packet(MessageType::Discover, 1, &[PXE]);
    let changed = |offset: usize, byte| [&good[..offset], &[byte], &good[offset + 1..]].concat();
    let malformed = [
        good[..100].to_vec(),
        good[..good.len() - 5].to_vec(),
        changed(0, 9),
        changed(2, 255),
        changed(236, 0),
        packet(MessageType::Request, 1, &[(50, &[1, 2, 3])]),
        with_address(good.clone(), 24, Ipv4Addr::BROADCAST),
        with_address(good.clone(), 24, Ipv4Addr::LOCALHOST),
        with_address(good.clone(), 12, Ipv4Addr::new(169, 254, 0, 7)),
    ];
    for (index, packet) in malformed.iter().enumerate() {
        assert_eq!(Request::parse(packet), Err(Unusable::Malformed), "case {index}");
    }
    for packet in [changed(0, 2), changed(1, 32), good[..240].to_vec()] {
        assert_eq!(Request::parse(&packet), Err(Unusable::NotForUs));
    }
}

#[test]
fn no_damage_to_a_packet_panics_or_makes_a_large_reply() {
    let (mut dice, mut server) = (StdRng::seed_from_u64(8), Server::with_range("192.0.2.10-192.0.2.20"));
    let options = [PXE, IPXE, (93, &[0, 7]), (97, &[0; 17]), (82, &[5, 4, 192, 0, 2, 0]), (61, &[1; 7]), (50, &[9; 4])];
    let mut answered = 0;
    for _ in 0..5000 {
        let mut packet = packet(dice.random_range(1..9).into(), 1, &options);
        for _ in 0..dice.random_range(0..4) {
            let offset = dice.random_range(200..packet.len() + 34) % packet.len();
            packet[offset] = dice.random();
        }
        answered += server.bytes_for(&packet).inspect(|reply| assert!(reply.len() <= 548)).into_iter().count();
    }
    assert!(answered > 500, "{answered}");
}
