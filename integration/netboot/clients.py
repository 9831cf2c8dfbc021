"""BusyBox's DHCP client, dressed as firmware, and dnsmasq."""

from dataclasses import dataclass

from harness import install
from harness.context import Context
from harness.processes import attempt
from netboot.segment import PREFIX, Machine

_IPXE = ["-x", f"77:{b'iPXE'.hex()}", "-x", "175:130101180101"]
KINDS = {
    "system": [],
    "bios": ["-V", "PXEClient:Arch:00000:UNDI:002001", "-x", "93:0000"],
    "uefi": ["-V", "PXEClient:Arch:00007:UNDI:003000", "-x", "93:0007"],
    "arm64": ["-V", "PXEClient:Arch:00011:UNDI:003000", "-x", "93:000b"],
    "http": ["-V", "HTTPClient:Arch:00016:UNDI:003000", "-x", "93:0010"],
    "ipxe": ["-V", "PXEClient:Arch:00000:UNDI:002001", "-x", "93:0000", *_IPXE],
}


@dataclass(frozen=True)
class Lease:
    address: str
    router: str
    server: str
    next_server: str
    file: str
    vendor_class: str


class Client:
    def __init__(self, context: Context, machine: Machine) -> None:
        install.debian("busybox-static")
        self.machine = machine
        self._script = context.folder / "print-lease"
        self._script.write_text('#!/bin/sh\n[ "$1" != bound ] || env\n')
        self._script.chmod(0o755)

    def ask(self, mac: str, kind: str = "system", seconds: int = 30) -> Lease | None:
        """The machine takes the address that it is given."""
        self.machine.ip("address flush dev eth0", f"link set eth0 address {mac}")
        patience = ["-n", "-q", "-f", "-T", "1", "-t", str(seconds)]
        udhcpc = [
            "busybox",
            "udhcpc",
            "-i",
            "eth0",
            "-s",
            str(self._script),
            "-O",
            "60",
            "-O",
            "67",
        ]
        said = attempt(self.machine.command(*udhcpc, *patience, *KINDS[kind])).stdout
        told = dict(line.split("=", 1) for line in said.splitlines() if "=" in line)
        if "ip" not in told:
            return None
        self.machine.ip(f"address add {told['ip']}/{told.get('mask', PREFIX)} dev eth0")
        return Lease(
            address=told["ip"],
            router=told.get("router", ""),
            server=told["serverid"],
            next_server=told.get("siaddr", ""),
            file=told.get("bootfile") or told.get("boot_file", ""),
            vendor_class=told.get("vendor", ""),
        )


def start_dnsmasq(context: Context, machine: Machine, *flags: str) -> None:
    install.debian("dnsmasq-base")
    fixed = ["--keep-in-foreground", "--port=0", "--no-ping", "--user=root", "--pid-file="]
    files = [f"--dhcp-leasefile={context.folder / 'dnsmasq.leases'}", "--log-facility=-"]
    own_file = [] if any("--conf-file" in flag for flag in flags) else ["--conf-file=/dev/null"]
    process = context.start(
        "dnsmasq", machine.command("dnsmasq", *fixed, *files, *own_file, *flags)
    )
    process.wait_until_ready(lambda: "DHCP" in process.log.read_text().partition("compile")[2])
