"""A guest with static addresses on a VLAN over a bond is inspected, next to a real LLDP daemon."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

from harness import agent, hosts, install
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.guest_network import ADDRESS, GuestNetwork
from harness.libvirt import Firmware, Guest, Libvirt
from harness.paths import INTEGRATION
from harness.ports import free_port
from harness.processes import output_of
from harness.sushy import Sushy

UNPLUGGED, PLUGGED = "52:54:00:00:01:01", "52:54:00:00:01:02"
VLAN = 100
SWITCH = "leaf-1"
# In another network than the daemon's, so that the route is needed too.
STATIC_V4, GATEWAY = "10.98.0.7", "10.98.0.1"
STATIC_V6 = "fd00:98::7"
DAEMON_NAME = "metald.test"

NETWORK_DATA = {
    "links": [
        {"id": "first", "type": "phy", "ethernet_mac_address": UNPLUGGED},
        {"id": "second", "type": "phy", "ethernet_mac_address": PLUGGED},
        {
            "id": "b",
            "type": "bond",
            "bond_links": ["first", "second"],
            "bond_mode": "active-backup",
        },
        {"id": "v", "type": "vlan", "vlan_link": "b", "vlan_id": VLAN},
    ],
    "networks": [
        {
            "link": "v",
            "type": "ipv4",
            "ip_address": STATIC_V4,
            "netmask": "255.255.255.0",
            "routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": GATEWAY}],
        },
        {"link": "v", "type": "ipv6", "ip_address": STATIC_V6, "netmask": "ffff:ffff:ffff:ffff::"},
    ],
    "services": [{"type": "dns", "address": GATEWAY}],
}

_CARD = """<interface type="bridge">
  <source bridge="trunk"/><mac address="{mac}"/><model type="virtio"/><rom enabled="no"/>
  <link state="{state}"/><address type="pci" slot="{slot}"/>
</interface>"""


def run(context: Context) -> None:
    libvirt = Libvirt(context)
    sushy, network = Sushy(context, libvirt), GuestNetwork(context, libvirt)
    inside = ["nsenter", f"--net={libvirt.network_namespace}"]
    start_switch(context, inside)
    port = free_port(consecutive=3)
    daemon = Daemon(
        context,
        *("--bmc-ca-file", sushy.ca_file, "--agent-image", agent.image(lldp_seconds=35)),
        *("--host-url", f"http://{DAEMON_NAME}:{port}"),
        media_port=port,
    )
    network.forward(port + 2)
    guest = libvirt.define("bonded", Firmware.BIOS, memory=384)
    for slot, mac, state in [(10, UNPLUGGED, "down"), (11, PLUGGED, "up")]:
        card = context.folder / "card.xml"
        card.write_text(_CARD.format(mac=mac, state=state, slot=slot))
        libvirt.virsh("attach-device", "--config", guest.name, card)

    cards = inspect(daemon, guest, sushy.address_of(guest))
    found = {(card["mac"], card.get("ip", "")) for card in cards}
    bonded = {(mac, ip) for mac in (UNPLUGGED, PLUGGED) for ip in (STATIC_V4, STATIC_V6)}
    expect_equal("addresses", found, {(guest.mac, ""), *bonded})
    expect_equal("leases", [network.address_of(mac) for mac, _ in found], [None] * len(found))
    # A bond takes the address of its first member, also when that has no link.
    neighbour = output_of([*inside, "ip", "neighbour", "show", STATIC_V4])
    expect(UNPLUGGED in neighbour, f"the guest did not speak through its bond: {neighbour}")
    passed("the agent reached the daemon by name, over a route, a VLAN and a bond's second member")

    by_mac = {card["mac"]: card for card in cards}
    expect_equal("names", [by_mac[mac]["name"] for mac in (UNPLUGGED, PLUGGED)], ["ens10", "ens11"])
    for mac, port_name in ports_of(guest).items():
        lldp = by_mac[mac].get("lldp") or {}
        heard = lldp.get("switchSystemName"), lldp.get("portID")
        expect_equal(
            f"LLDP on {mac}", heard, (None, None) if mac == UNPLUGGED else (SWITCH, port_name)
        )
    passed("each card that has a link shows lldpd's name and its own port")
    daemon.stop()


def start_switch(context: Context, inside: list[str]) -> None:
    """The bridge `trunk`, from which only the VLAN leads on; a name server; and lldpd."""
    install.debian("libbsd0", "libcap2", "libevent-2.1-7", "libreadline8", "libsnmp40", "libxml2")
    lldpd = install.unpacked_debian("lldpd", "lldpd")
    output_of([*inside, "ip", "link", "add", "trunk", "up", "type", "bridge"])
    output_of([*inside, "ip", "address", "add", f"{GATEWAY}/24", "dev", "br0"])
    trunk = Path(__file__).with_name("trunk.py")
    context.start("trunk", [*inside, sys.executable, trunk, str(VLAN), "trunk", "br0"])
    names = [
        *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"),
        *("--user=root", "--pid-file=", "--log-facility=-", "--local=/test/"),
        f"--host-record={DAEMON_NAME},{ADDRESS}",
    ]
    context.start("names", [*inside, *names])
    script = INTEGRATION / "guest/lldpd"
    process = context.start("lldpd", [*inside, script, lldpd, context.subfolder("lldpd"), SWITCH])
    context.cleanup.callback(process.kill)


def inspect(daemon: Daemon, guest: Guest, bmc: str) -> list[Json]:
    manifest = hosts.live_iso_host(guest.name, bmc=bmc, mac=guest.mac, image="", boot_mode="legacy")
    del manifest["spec"]["image"]
    manifest["spec"] |= {
        "preprovisioningNetworkDataName": "network",
        "automatedCleaningMode": "disabled",
    }
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "network"}}
    with daemon.connect() as api:
        api.create(SECRETS, hosts.bmc_secret())
        api.create(SECRETS, {**secret, "stringData": {"networkData": json.dumps(NETWORK_DATA)}})
        api.create(HOSTS, manifest)

        def cards() -> list[Json] | None:
            host = api.get(f"{HOSTS}/{guest.name}")
            expect(not hosts.error_of(host), f"{hosts.describe(host)}\n{guest.describe()}")
            found: list[Json] | None = host.get("status", {}).get("hardware", {}).get("nics")
            return found

        return daemon.wait_for(
            "the inventory", cards, seconds=600, interval=0.5, explain=guest.describe
        )


def ports_of(guest: Guest) -> dict[str, str]:
    """libvirt numbers ports in the order of the cards, and this was its first guest to start."""
    domain = ElementTree.fromstring(guest.libvirt.virsh("dumpxml", guest.name))
    macs = domain.findall("devices/interface/mac")
    return {mac.attrib["address"]: f"vnet{index}" for index, mac in enumerate(macs)}
