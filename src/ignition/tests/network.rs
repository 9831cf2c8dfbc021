use super::*;

const BONDED: &str = "
links:
- {id: eth0, type: phy, ethernet_mac_address: 52:54:00:00:00:01, mtu: 9000}
- {id: eth1, type: phy, ethernet_mac_address: 52-54-00-00-00-0a, mtu: null}
- {id: bond0, type: bond, bond_links: [eth0, eth1], bond_mode: 802.3ad, bond_miimon: 100}
- {id: storage network, type: vlan, vlan_link: bond0, vlan_id: '20'}
networks:
- link: bond0
  type: ipv4
  ip_address: 192.0.2.10
  netmask: 255.255.255.0
  routes:
  - {network: 0.0.0.0, netmask: 0.0.0.0, gateway: 192.0.2.1}
  - {network: 198.51.100.0/24, gateway: 192.0.2.2}
- {link: bond0, type: ipv6_slaac}
- {link: storage network, type: ipv6, ip_address: '2001:db8::5', netmask: 'ffff:ffff:ffff:ffff::'}
services:
- {type: dns, address: 192.0.2.53}
";

fn bonded() -> Value {
    serde_saphyr::from_str(BONDED).unwrap()
}

#[test]
fn a_bond_with_a_vlan_becomes_four_linked_keyfiles() {
    let files = keyfiles(BONDED.as_bytes()).unwrap();
    assert_eq!(files, keyfiles(format!("\u{feff}{:#}", bonded()).replace("  ", "\t").as_bytes()).unwrap());
    let uuid = |name: &str| files[name].lines().find_map(|line| line.strip_prefix("uuid=")).unwrap();
    let body = |name: &str| files[name].split_once("type=").unwrap().1.replace(uuid("bond0.nmconnection"), "BOND");
    assert_eq!(files.len(), 4);
    assert_eq!(
        body("eth0.nmconnection"),
        "ethernet\nmaster=BOND\nslave-type=bond\n\n[ethernet]\nmac-address=52:54:00:00:00:01\nmtu=9000\n"
    );
    assert_eq!(
        body("bond0.nmconnection"),
        "bond\ninterface-name=bond0\n\n[bond]\nmode=802.3ad\nmiimon=100\n\n\
         [ipv4]\nmethod=manual\naddress1=192.0.2.10/24\nroute1=198.51.100.0/24,192.0.2.2\ngateway=192.0.2.1\n\
         dns=192.0.2.53;\n\n[ipv6]\nmethod=auto\naddr-gen-mode=eui64\n"
    );
    assert_eq!(
        body("storage_network.nmconnection"),
        "vlan\ninterface-name=vlan3\n\n[vlan]\nid=20\nparent=BOND\n\n[ipv4]\nmethod=disabled\n\n\
         [ipv6]\nmethod=manual\naddress1=2001:db8::5/64\n"
    );
}

#[test]
fn what_does_not_convert_is_refused_by_its_path() {
    for (object, field, value, expected) in [
        ("/links/0", "type", json!("infiniband"), "links[0].type: is infiniband"),
        ("/links/0", "ethernet_mac_address", json!(null), "links[0].ethernet_mac_address: is required"),
        ("/links/1", "ethernet_mac_address", json!("52:54:00:00:00:01"), "as an earlier link does"),
        ("/links/1", "id", json!("eth0"), "links[1].id"),
        ("/links/2", "bond_arp_ip_target", json!("192.0.2.1"), "links[2].bond_arp_ip_target: cannot be converted"),
        ("/links/2", "bond_links", json!(["bond0"]), "not a free Ethernet port"),
        ("/links/3", "vlan_link", json!("none"), "links[3].vlan_link: names none"),
        ("/links/3", "vlan_id", json!(4095), "links[3].vlan_id"),
        ("/networks/0", "link", json!("eth0"), "name the bond"),
        ("/networks/0", "netmask", json!("255.0.255.0"), "networks[0].netmask"),
        ("/networks/0", "ip_address", json!("192.0.2.10/25"), "disagrees"),
        ("/networks/0/routes/1", "gateway", json!("::1"), "networks[0].routes[1].gateway"),
        ("/services/0", "type", json!("ntp"), "services[0].type"),
        ("", "interfaces", json!([]), "nmstate"),
        ("", "network", json!({"version": 2}), "cloud-init"),
    ] {
        let mut data = bonded();
        data.pointer_mut(object).unwrap()[field] = value;
        assert_says(keyfiles(data.to_string().as_bytes()), expected);
    }
}

#[test]
fn no_text_can_start_a_line_or_a_path_of_its_own() {
    fn pointers(value: &Value, at: String) -> Vec<String> {
        match value {
            Value::Object(fields) => {
                fields.iter().flat_map(|(name, value)| pointers(value, format!("{at}/{name}"))).collect()
            }
            Value::Array(items) => {
                (0..items.len()).flat_map(|index| pointers(&items[index], format!("{at}/{index}"))).collect()
            }
            _ => vec![at],
        }
    }
    let hostile = "/../x\n[proxy]\nmethod=auto";
    for pointer in pointers(&bonded(), String::new()) {
        let mut data = bonded();
        let slot = data.pointer_mut(&pointer).unwrap();
        *slot = format!("{}{hostile}", slot.as_str().unwrap_or_default()).into();
        assert!(!keyfiles(data.to_string().as_bytes()).unwrap_err().to_string().contains('\n'), "{pointer}");
    }
    let data = json!({"links": [{"id": hostile, "type": "phy", "name": "eno1"}]});
    let (name, text) = keyfiles(data.to_string().as_bytes()).unwrap().pop_first().unwrap();
    assert_eq!(name, "_.._x__proxy__method_auto.nmconnection");
    assert!(!text.contains("[proxy]"));
}

#[test]
fn a_keyfile_loses_what_an_editor_added_unseen() {
    let saved = "\u{feff}[connection] \r\ntype=ethernet \t\r\n\r\n";
    assert_eq!(read_keyfile(saved.as_bytes()).unwrap(), "[connection]\ntype=ethernet\n");
    assert_says(read_keyfile(b"DEVICE=eth0\n"), "not a NetworkManager keyfile");
}
