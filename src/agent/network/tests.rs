use dhcproto::v4::{DhcpOption, Message};
use proptest::prelude::*;
use rtnetlink::packet_route::link::BondMode;
use serde_json::{Value, json};

use super::plan::{Kind, Route};
use super::*;

fn route(to: &str, gateway: Option<&str>) -> Route {
    Route { to: to.parse().unwrap(), gateway: gateway.map(|gateway| gateway.parse().unwrap()) }
}

fn vlan_on_bond() -> Value {
    json!({
        "links": [
            {"id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": "100", "vlan_mac_address": ""},
            {"id": "b", "type": "bond", "bond_links": ["one", "eno2"], "bond_mode": "802.1ad", "mtu": 9000},
            {"id": "one", "type": "phy", "ethernet_mac_address": "52-54-00-00-00-0A", "mtu": null},
            {"id": "eno2", "type": "phy"},
        ],
        "networks": [
            {"link": "v", "type": "ipv4", "ip_address": "192.0.2.5", "netmask": "255.255.255.0", "routes": [
                {"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"},
                {"network": "198.51.100.9", "netmask": 24, "gateway": "0.0.0.0", "services": [{"address": "192.0.2.3"}]},
            ]},
            {"link": "v", "type": "ipv6", "ip_address": "2001:db8::5/64", "routes": null},
            {"link": "b", "type": "ipv4_dhcp"},
            {"link": "b", "type": "ipv6_dhcp"},
        ],
        "services": [{"type": "dns", "address": "192.0.2.2"}, {"type": "ntp", "address": "ntp.example.com"}],
    })
}

#[test]
fn network_data_is_read_in_its_usual_spellings_and_put_in_the_order_of_making() {
    let (plan, warnings) = Plan::parse(format!("\u{feff}{:#}\r\n", vlan_on_bond()).as_bytes()).unwrap();
    let [one, two, bond, vlan] = &plan.links[..] else { panic!("{plan:?}") };
    assert_eq!((one.mac, &two.kind), (Some([0x52, 0x54, 0, 0, 0, 10]), &Kind::Card { name: "eno2".to_owned() }));
    assert!(
        matches!(&bond.kind, Kind::Bond { members, options } if *members == [0, 1] && options.mode == BondMode::Ieee8023Ad)
    );
    assert_eq!(
        (bond.mtu, bond.dhcp, vlan.dhcp, &vlan.kind),
        (Some(9000), true, false, &Kind::Vlan { parent: 2, id: 100 })
    );
    assert_eq!(
        format!("{:?} {:?}", vlan.addresses, plan.name_servers),
        "[192.0.2.5/24, 2001:db8::5/64] [192.0.2.2, 192.0.2.3]"
    );
    assert_eq!(vlan.routes, [route("0.0.0.0/0", Some("192.0.2.1")), route("198.51.100.0/24", None)]);
    assert_eq!(warnings, [r#"the agent has no DHCPv6, so the link "b" uses SLAAC"#]);
}

#[test]
fn bad_network_data_is_refused_with_the_cause() {
    for (field, value, cause) in [
        ("/networks", json!([]), "it has no `networks`"),
        ("/networks/0/link", json!("x"), r#"no link has the id "x""#),
        ("/networks/0/type", json!("static"), r#""static" is not a type of network"#),
        ("/networks/0/netmask", json!("255.0.255.0"), "the `netmask` of 192.0.2.5 is not valid"),
        ("/networks/0/netmask", json!(null), "192.0.2.5 has no `netmask`"),
        ("/links/0/vlan_id", json!(4095), "not between 1 and 4094"),
        ("/links/1/bond_links", json!(["v"]), "it is made of itself"),
        ("/links/1/bond_mode", json!("lacp"), r#""lacp" is not a `bond_mode`"#),
        ("/links/2/ethernet_mac_address", json!("52:54"), r#""52:54" is not a MAC address"#),
    ] {
        let mut document = vlan_on_bond();
        *document.pointer_mut(field).unwrap() = value;
        let error = format!("{:#}", Plan::parse(document.to_string().as_bytes()).unwrap_err());
        assert!(error.ends_with(cause), "{error}");
    }
}

#[test]
fn a_lease_prefers_classless_routes_and_takes_only_plain_names() {
    let (mut ack, now) = (Message::default(), Instant::now());
    ack.set_yiaddr([192, 0, 2, 9]);
    for option in [
        DhcpOption::SubnetMask([255, 255, 255, 128].into()),
        DhcpOption::Router(vec![[192, 0, 2, 1].into()]),
        DhcpOption::AddressLeaseTime(600),
        DhcpOption::Hostname("node-1\0".to_owned()),
        DhcpOption::DomainName("a\nnameserver 192.0.2.66".to_owned()),
    ] {
        ack.opts_mut().insert(option);
    }
    let lease = Lease::new(&ack, now);
    assert_eq!(
        (&*lease.address.to_string(), lease.hostname.as_deref(), lease.domain),
        ("192.0.2.9/25", Some("node-1"), None)
    );
    assert_eq!([lease.renew_at, lease.ends_at].map(|time| (time - now).as_secs()), [300, 600]);
    assert_eq!(lease.routes, [route("0.0.0.0/0", Some("192.0.2.1"))]);
    ack.opts_mut()
        .insert(DhcpOption::ClasslessStaticRoute(vec![("10.0.0.0/8".parse().unwrap(), [192, 0, 2, 2].into())]));
    assert_eq!(Lease::new(&ack, now).routes, [route("10.0.0.0/8", Some("192.0.2.2"))]);
}

fn lldp_frame() -> Vec<u8> {
    let fields: [(u8, &[u8]); 6] = [
        (1, b"\x04\x00\x1c\x73\x00\x00\x99"),
        (2, b"\x05Ethernet7"),
        (5, b"leaf\x1b1"),
        (127, b"\x00\x80\xc2\x01\x01\x2c"),
        (127, b"\x00\x80\xc2\x03\x00\x64\x04data"),
        (0, b""),
    ];
    [vec![0; 14], fields.map(|(kind, value)| [&[kind << 1, value.len() as u8], value].concat()).concat()].concat()
}

#[test]
fn an_lldp_frame_names_the_switch_its_port_and_its_vlans() {
    let expected = Neighbour {
        chassis_id: "00:1c:73:00:00:99".to_owned(),
        port_id: "Ethernet7".to_owned(),
        system_name: "leaf 1".to_owned(),
        untagged_vlan: 300,
        vlan_names: [(100, "data".to_owned())].into(),
    };
    assert_eq!(lldp::parse(&lldp_frame()), Some(expected));
    assert_eq!(lldp::parse(&lldp_frame()[..30]), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_lldp_frame_gives_plain_text_or_nothing(at in 14..lldp_frame().len(), byte: u8, cut in 0..8_usize) {
        let mut frame = lldp_frame();
        frame[at] = byte;
        let found = lldp::parse(&frame[..frame.len() - cut]).unwrap_or_default();
        prop_assert!(![found.chassis_id, found.port_id, found.system_name].concat().contains(char::is_control));
    }
}

#[test]
fn a_slow_link_gets_its_whole_time_for_lldp() {
    let folder = tempfile::tempdir().unwrap();
    let mut tree = crate::simulated::Sysfs::new(folder.path(), "", "");
    tree.nic("52:54:00:00:00:01");
    let network = Network { state: Arc::new(Mutex::new(State::new(Vec::new()))), settled: CancellationToken::new() };
    let is_settled_later = |carrier: &str| {
        tree.files("sys/class/net/eth1", &[("carrier", carrier)]);
        network.state.lock().last_card_at -= WAIT_FOR_LLDP;
        network.judge_settled(tree.root(), &inventory::cards(tree.root()));
        network.is_settled()
    };
    assert_eq!(["0", "1", "1"].map(is_settled_later), [false, false, true]);
}
