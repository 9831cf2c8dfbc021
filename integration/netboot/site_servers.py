"""dnsmasq, Kea and ISC dhcpd run with the lines that `metald netboot config` prints."""

import json
from collections.abc import Callable

from harness import install
from harness.checks import expect_equal, passed
from harness.context import Context
from harness.processes import output_of
from netboot.clients import Client, start_dnsmasq
from netboot.protocols import leased
from netboot.segment import ADDRESS, Machine, Segment
from netboot.site import mac_of

SITE_SERVER = "10.99.0.2"
_FIRST, _LAST = "10.99.0.100", "10.99.0.200"
_PORT = 7180


def run(context: Context) -> None:
    segment = Segment(context)
    server = segment.add_machine("server", SITE_SERVER)
    client = Client(context, segment.add_machine("client"))
    files = f"http://{ADDRESS}:{_PORT}/netboot"
    starters: dict[str, Callable[[Context, Machine, str], None]] = {
        "dnsmasq": start_site_dnsmasq,
        "kea": _start_kea,
        "isc": _start_isc,
    }
    for name, start in starters.items():
        with context.section(name) as section:
            start(section, server, printed_for(name, _PORT))
            told = {
                kind: leased(client, mac_of(1), kind)
                for kind in ("bios", "uefi", "arm64", "http", "ipxe", "system")
            }
        expected = {
            "bios": "undionly.kpxe",
            "uefi": "snponly-x86_64.efi",
            "arm64": "snponly-arm64.efi",
            "http": f"{files}/snponly-x86_64.efi",
            "ipxe": f"{files}/boot.ipxe",
            "system": "",
        }
        expect_equal(f"{name}'s files", {kind: it.file for kind, it in told.items()}, expected)
        tftp_servers = {told[kind].next_server for kind in ("bios", "uefi", "arm64")}
        expect_equal(f"{name}'s TFTP server", tftp_servers, {ADDRESS})
        expect_equal(f"{name}'s class for UEFI HTTP", told["http"].vendor_class, "HTTPClient")
        passed(f"{name} takes the printed lines, and names each kind of client its file")


def printed_for(server: str, media_port: int) -> str:
    flags = [f"--address={ADDRESS}", f"--media-port={media_port}"]
    return output_of([install.metald(), "netboot", "config", server, *flags])


def start_site_dnsmasq(context: Context, machine: Machine, lines: str) -> None:
    config = context.folder / "dnsmasq.conf"
    config.write_text(f"dhcp-range={_FIRST},{_LAST}\n{lines}")
    start_dnsmasq(context, machine, f"--conf-file={config}")


def _start_kea(context: Context, machine: Machine, lines: str) -> None:
    install.debian("liblog4cplus-2.0.5", "libmariadb3", "libpq5")
    root = install.unpacked_debian("kea", "kea-dhcp4-server", "kea-common")
    rest = {
        "interfaces-config": {"interfaces": ["eth0"]},
        "lease-database": {"type": "memfile", "persist": False},
        "subnet4": [{"subnet": "10.99.0.0/22", "pools": [{"pool": f"{_FIRST}-{_LAST}"}]}],
    }
    config = context.folder / "kea-dhcp4.conf"
    config.write_text(f'{{"Dhcp4": {{\n{lines}{json.dumps(rest)[1:]}}}')
    env = {
        "LD_LIBRARY_PATH": str(root / "usr/lib/x86_64-linux-gnu"),
        "KEA_PIDFILE_DIR": str(context.folder),
        "KEA_LOCKFILE_DIR": "none",
    }
    process = context.start("kea", machine.command(root / "usr/sbin/kea-dhcp4", "-c", config), env)
    process.wait_until_ready(lambda: "DHCP4_STARTED" in process.log.read_text())


def _start_isc(context: Context, machine: Machine, lines: str) -> None:
    dhcpd = install.unpacked_debian("isc-dhcp", "isc-dhcp-server") / "usr/sbin/dhcpd"
    config, leases = context.folder / "dhcpd.conf", context.folder / "dhcpd.leases"
    subnet = f"subnet 10.99.0.0 netmask 255.255.252.0 {{\nrange {_FIRST} {_LAST};\n{lines}}}\n"
    config.write_text(f"ping-check false;\n{subnet}")
    leases.touch()
    command = machine.command(dhcpd, "-d", "--no-pid", "-cf", config, "-lf", leases, "eth0")
    process = context.start("dhcpd", command)
    process.wait_until_ready(lambda: "Server starting service" in process.log.read_text())
