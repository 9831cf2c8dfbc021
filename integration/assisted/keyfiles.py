"""NetworkManager reads the keyfiles that are made of network data, and loses nothing of them.

`nmcli --offline` parses, checks and rewrites a profile. No connection is brought up.
"""

import json
from configparser import ConfigParser
from pathlib import Path

from assisted.samples import customise
from harness import install
from harness.checks import expect_equal, passed
from harness.context import Context
from harness.coreos import installer
from harness.processes import output_of

_DEFAULT_ROUTE = {"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}
_NETWORK_DATA = {
    "links": [
        {"id": "a", "type": "phy", "ethernet_mac_address": "52:54:00:00:00:0a", "mtu": 9000},
        {"id": "b", "type": "phy", "ethernet_mac_address": "52:54:00:00:00:0b"},
        {"id": "c", "type": "phy", "name": "eno3"},
        {"id": "d", "type": "phy", "name": "eno4"},
        {
            "id": "bond0",
            "type": "bond",
            "bond_links": ["a", "b"],
            "bond_mode": "802.3ad",
            "bond_miimon": 100,
            "bond_xmit_hash_policy": "layer3+4",
            "ethernet_mac_address": "52:54:00:00:00:0a",
            "mtu": 9000,
        },
        {
            "id": "storage",
            "type": "vlan",
            "vlan_link": "bond0",
            "vlan_id": 20,
            "vlan_mac_address": "52:54:00:00:00:14",
            "mtu": 1500,
        },
    ],
    "networks": [
        {
            "link": "bond0",
            "type": "ipv4",
            "ip_address": "192.0.2.10",
            "netmask": "255.255.255.0",
            "routes": [_DEFAULT_ROUTE, {"network": "198.51.100.0/24", "gateway": "192.0.2.2"}],
        },
        {"link": "bond0", "type": "ipv6_slaac"},
        {
            "link": "storage",
            "type": "ipv6",
            "ip_address": "2001:db8::5/64",
            "routes": [{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}],
        },
        {"link": "c", "type": "ipv4_dhcp", "routes": [_DEFAULT_ROUTE]},
        {"link": "c", "type": "ipv6_dhcp"},
    ],
    "services": [
        {"type": "dns", "address": "192.0.2.53"},
        {"type": "dns", "address": "2001:db8::53"},
    ],
}


def run(context: Context, base: Path) -> None:
    install.debian("libglib2.0-0", "libgnutls30", "libreadline8", "libudev1")
    unpacked = install.unpacked_debian("network-manager", "network-manager", "libnm0")
    libraries = {"LD_LIBRARY_PATH": str(unpacked / "usr/lib/x86_64-linux-gnu")}
    data, folder = context.folder / "network_data.json", context.subfolder("keyfiles")
    data.write_text(json.dumps(_NETWORK_DATA))
    iso = customise(base, "network", f"--network-data={data}")
    installer("iso", "network", "extract", "--directory", folder, iso)
    names = sorted(file.stem for file in folder.iterdir())
    expect_equal("keyfiles", names, ["a", "b", "bond0", "c", "d", "storage"])
    for file in folder.iterdir():
        modify = ["--offline", "connection", "modify", "connection.autoconnect", "yes"]
        nmcli, text = unpacked / "usr/bin/nmcli", file.read_text()
        ours, theirs = (
            settings(text),
            settings(output_of([nmcli, *modify], stdin=text, env=libraries)),
        )
        expect_equal(f"{file.name} as rewritten", {key: theirs.get(key) for key in ours}, ours)
    passed(f"NetworkManager accepts {len(names)} converted keyfiles and keeps every setting")


def settings(keyfile: str) -> dict[str, str]:
    parser = ConfigParser(interpolation=None)
    parser.read_string(keyfile)
    for section in parser.values():
        # NetworkManager writes the gateway after the first address.
        if gateway := section.pop("gateway", None):
            section["address1"] += f",{gateway}"
    return {f"{name}.{key}": value for name in parser for key, value in parser[name].items()}
