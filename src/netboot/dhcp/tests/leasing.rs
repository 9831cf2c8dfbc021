use super::*;

#[test]
fn a_machine_keeps_its_address_across_restarts_and_only_a_new_lease_needs_a_write() {
    let mut server = Server::with_range("192.0.2.10-192.0.2.20");
    assert_eq!([1, 2, 1].map(|machine| server.lease(machine)), [10, 11, 10].map(|last| Some(ip(last))));
    assert_eq!(server.leases.version, 2);
    assert_eq!(
        server.leases.to_text(server.now),
        "seconds 3600\n192.0.2.10 02:00:00:00:00:01\n192.0.2.11 02:00:00:00:00:02\n"
    );
    server.restart();
    assert_eq!([3, 2].map(|machine| server.lease(machine)), [12, 11].map(|last| Some(ip(last))));
    assert_eq!(server.leases.version, 1);
}

#[test]
fn a_shorter_lease_time_does_not_cut_the_leases_that_are_out() {
    let mut server = Server::with_range("192.0.2.10-192.0.2.10");
    server.leases = Leases::restore("seconds 7200\nnonsense\n192.0.2.10 02:00:00:00:00:01\n", HOUR, server.now);
    server.now += HOUR + HOUR / 2;
    assert_eq!(server.lease(2), None);
}

#[test]
fn a_full_range_is_remarked_on_until_a_lease_runs_out() {
    let mut server = Server::with_range("192.0.2.0-192.0.2.3");
    assert_eq!([1, 2, 3].map(|machine| server.lease(machine)), [Some(ip(2)), Some(ip(3)), None]);
    assert!(server.remark.take().unwrap().to_string().contains("--dhcp-range in 192.0.2.0/24 is taken"));
    server.now += HOUR / 2;
    server.lease(1);
    server.now += HOUR / 2;
    assert_eq!(server.lease(3), Some(ip(3)));
    assert_eq!(server.request(2, ip(3)), Some(MessageType::Nak));
}

#[test]
fn a_reserved_address_goes_only_to_its_machine_which_moves_to_it() {
    let mut server = Server::with_range("192.0.2.10-192.0.2.20");
    assert_eq!([1, 2].map(|machine| server.lease(machine)), [Some(ip(10)), Some(ip(11))]);
    server.subnets = subnets(&["192.0.2.10-192.0.2.20"], &["02:00:00:00:00:02=192.0.2.10"], &[]).unwrap();
    assert_eq!(server.lease(2), Some(ip(11)), "the first machine still uses it");
    assert_eq!((server.request(1, ip(10)), server.lease(1)), (Some(MessageType::Nak), Some(ip(12))));
    assert_eq!((server.request(2, ip(11)), server.lease(2)), (Some(MessageType::Nak), Some(ip(10))));
}

#[test]
fn a_declined_address_is_set_aside_but_only_by_the_machine_that_has_it() {
    let mut server = Server::with_range("192.0.2.10-192.0.2.11");
    server.lease(1);
    for (machine, remark) in [(2, None), (1, Some(Remark::Declined(ip(10))))] {
        assert_eq!(server.ask(&packet(MessageType::Decline, machine, &[(50, &ip(10).octets())])), None);
        assert_eq!(server.remark, remark);
    }
    assert_eq!([1, 2].map(|machine| server.lease(machine)), [Some(ip(11)), None]);
    server.now += Duration::from_mins(10);
    assert_eq!(server.lease(2), Some(ip(10)));
}

#[test]
fn another_servers_lease_is_left_alone() {
    let mut server = Server::with_range("192.0.2.10-192.0.2.20");
    assert_eq!([ip(200), Ipv4Addr::new(10, 0, 0, 5)].map(|address| server.request(1, address)), [None, None]);
    assert_eq!(server.ask(&packet(MessageType::Request, 1, &[(50, &ip(10).octets()), (54, &ip(2).octets())])), None);
}

#[test]
fn a_relayed_machine_gets_its_own_subnets_address_and_router_and_renews_directly() {
    let ranges = ["192.0.2.10-192.0.2.20", "198.51.100.1-198.51.100.9/25"];
    let mut server = Server::new(DhcpMode::Server, subnets(&ranges, &[], &["198.51.100.1"]).unwrap());
    let (relay, address) = (Ipv4Addr::new(198, 51, 100, 1), Ipv4Addr::new(198, 51, 100, 2));
    let offer = server.ask(&with_address(packet(MessageType::Discover, 1, &[]), 24, relay)).unwrap();
    assert_eq!((offer.yiaddr(), offer.giaddr(), &*server.sent_to), (address, relay, "198.51.100.1:67"));
    let ack = server.ask(&with_address(packet(MessageType::Request, 1, &[]), 12, address)).unwrap();
    assert_eq!(ack.opts().get(OptionCode::Router), Some(&DhcpOption::Router(vec![relay])));
    assert_eq!(ack.opts().get(OptionCode::SubnetMask), Some(&DhcpOption::SubnetMask([255, 255, 255, 128].into())));
    assert_eq!(server.sent_to, "198.51.100.2:68");
    assert_eq!(server.request(1, address), Some(MessageType::Nak), "it has been moved to our own segment");

    let elsewhere = Ipv4Addr::new(203, 0, 113, 1);
    assert_eq!(server.ask(&with_address(packet(MessageType::Discover, 1, &[]), 24, elsewhere)), None);
    assert_eq!(server.remark, Some(Remark::UnknownSubnet(elsewhere)));
    let selecting = packet(MessageType::Discover, 2, &[(82, &[5, 4, 198, 51, 100, 0])]);
    assert_eq!(server.ask(&with_address(selecting, 24, elsewhere)).unwrap().yiaddr(), Ipv4Addr::new(198, 51, 100, 3));
}

#[test]
fn a_card_that_asks_from_a_second_subnet_keeps_its_address_in_the_first() {
    let ranges = ["192.0.2.10-192.0.2.20", "198.51.100.2-198.51.100.9/24"];
    let mut server = Server::new(DhcpMode::Server, subnets(&ranges, &[], &["198.51.100.1"]).unwrap());
    let relayed_lease = |server: &mut Server, machine| {
        let relayed = |packet| with_address(packet, 24, Ipv4Addr::new(198, 51, 100, 1));
        let offered = server.ask(&relayed(packet(MessageType::Discover, machine, &[]))).unwrap().yiaddr();
        let request = relayed(packet(MessageType::Request, machine, &[(50, &offered.octets())]));
        server.ask(&request).unwrap().yiaddr().octets()[3]
    };
    assert_eq!((server.lease(1), relayed_lease(&mut server, 1)), (Some(ip(10)), 2));
    assert_eq!(server.leases.version_of(Mac([2, 0, 0, 0, 0, 1])), 2);
    assert_eq!(server.lease(2), Some(ip(11)));
    server.restart();
    assert_eq!((server.lease(3), relayed_lease(&mut server, 3)), (Some(ip(12)), 3));
    assert_eq!((server.lease(1), relayed_lease(&mut server, 1)), (Some(ip(10)), 2));
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_cause() {
    let range = "192.0.2.10-192.0.2.20";
    type Values<'a> = &'a [&'a str];
    let cases: [(Values, Values, Values, &str); 9] = [
        (&["192.0.2.10"], &[], &[], "expected FIRST-LAST"),
        (&["192.0.2.20-192.0.2.10"], &[], &[], "after the last"),
        (&["10.0.0.0-10.1.0.0/8"], &[], &[], "at most 65,536"),
        (&["10.0.0.1-10.0.0.9"], &[], &[], "not inside 192.0.2.0/24; for a relayed subnet"),
        (&["192.0.2.10-192.0.2.20/25"], &[], &[], "overlaps 192.0.2.0/24"),
        (&["10.0.0.2-10.0.0.9/24"], &[], &[], "10.0.0.0/24 need a router"),
        (&[range], &[], &["10.0.0.1"], "in the subnet of neither"),
        (&[range], &["02:00:00:00:00:01=192.0.2.1"], &[], "the interface's own address"),
        (
            &[range],
            &["02:00:00:00:00:01=192.0.2.7", "02:00:00:00:00:02=192.0.2.7"],
            &[],
            "reserved for 02:00:00:00:00:01",
        ),
    ];
    for (ranges, reservations, routers, words) in cases {
        let error = subnets(ranges, reservations, routers).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

/// Machines believe in their leases, and the server keeps only what it has stored.
#[test]
fn no_two_machines_ever_hold_one_address() {
    for seed in 0..50 {
        let (mut dice, mut server) = (StdRng::seed_from_u64(seed), Server::with_range("192.0.2.10-192.0.2.14"));
        let (mut beliefs, mut stored) = (HashMap::<u8, (Ipv4Addr, Instant)>::new(), (0, String::new()));
        for _ in 0..200 {
            let machine = dice.random_range(0..8);
            let granted = match (dice.random_range(0..8), beliefs.remove(&machine)) {
                (0, Some((address, _))) => {
                    server.ask(&with_address(packet(MessageType::Release, machine, &[]), 12, address));
                    None
                }
                (1..5, Some((address, _))) => {
                    (server.request(machine, address) == Some(MessageType::Ack)).then_some(address)
                }
                _ => server.lease(machine),
            };
            if server.leases.version > stored.0 {
                stored = (server.leases.version, server.leases.to_text(server.now));
            }
            if let Some(address) = granted {
                assert!(!beliefs.values().any(|(held, until)| *held == address && server.now < *until), "seed {seed}");
                beliefs.insert(machine, (address, server.now + HOUR));
            }
            server.now += Duration::from_mins(dice.random_range(0..12));
            if dice.random_ratio(1, 20) {
                (server.leases, stored.0) = (Leases::restore(&stored.1, HOUR, server.now), 0);
            }
        }
    }
}
