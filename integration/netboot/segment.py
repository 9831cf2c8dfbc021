"""An Ethernet segment with no way out, and other machines on it."""

import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import install, namespaces
from harness.context import Context
from harness.processes import Command, output_of

INTERFACE = "lab"
ADDRESS = "10.99.0.1"
PREFIX = 22
_ALL_PROTOCOLS = 3


def ip(*lines: str) -> None:
    output_of(["ip", "-batch", "-"], stdin="\n".join(lines))


class Segment:
    """Until the context ends, the calling thread and all that it starts are on it, at `ADDRESS`."""

    def __init__(self, context: Context) -> None:
        install.debian("iproute2")
        self.context = context
        self._cables = 0
        context.cleanup.enter_context(namespaces.inside(None))
        ip(
            "link set lo up",
            # Left alone, a bridge changes its MAC as ports come and go.
            f"link add {INTERFACE} address 02:99:00:00:00:01 type bridge",
            f"address add {ADDRESS}/{PREFIX} dev {INTERFACE}",
            f"link set {INTERFACE} up",
        )

    def plug(self, far_end: str, namespace: Path | None = None) -> None:
        """A cable from the segment to a new interface, here or in another namespace."""
        self._cables += 1
        port, place = f"port{self._cables}", f"netns {namespace}" if namespace else ""
        ip(
            f"link add {port} type veth peer name {far_end} {place}",
            f"link set {port} master {INTERFACE} up",
        )

    def add_machine(self, name: str, address: str | None = None) -> "Machine":
        machine = Machine.start(self.context, name)
        self.plug("eth0", machine.namespace)
        machine.ip("link set eth0 up")
        if address:
            machine.ip(f"address add {address}/{PREFIX} dev eth0")
        return machine


@dataclass(frozen=True)
class Machine:
    """Another network namespace."""

    namespace: Path

    @staticmethod
    def start(context: Context, name: str) -> "Machine":
        with namespaces.inside(None):
            ip("link set lo up")
            holder = context.start(f"{name}-namespace", ["sleep", "infinity"])
        return Machine(Path(f"/proc/{holder.pid}/ns/net"))

    def command(self, *words: str | Path) -> Command:
        return ["nsenter", f"--net={self.namespace}", *words]

    def ip(self, *lines: str) -> None:
        with namespaces.inside(self.namespace):
            ip(*lines)


@dataclass(frozen=True)
class Packet:
    sender: str
    is_reply: bool
    mac: str
    file: str


class Capture:
    """The DHCP packets that reach or leave the daemon's interface."""

    def __init__(self, context: Context) -> None:
        self.packets: list[Packet] = []
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(_ALL_PROTOCOLS))
        context.cleanup.enter_context(tap)
        tap.bind((INTERFACE, _ALL_PROTOCOLS))
        threading.Thread(target=self._listen, args=(tap,), daemon=True).start()

    def requests_of(self, mac: str) -> list[Packet]:
        return [it for it in self.packets if it.mac == mac and not it.is_reply]

    def our_replies_to(self, mac: str) -> list[Packet]:
        return [it for it in self.packets if it.mac == mac and it.is_reply and it.sender == ADDRESS]

    def _listen(self, tap: socket.socket) -> None:
        with suppress(OSError):
            while True:
                frame = tap.recv(600)
                is_udp = len(frame) > 268 and frame[0] == 0x45 and frame[9] == socket.IPPROTO_UDP
                if is_udp and {67, 4011} & set(struct.unpack_from("!HH", frame, 20)):
                    sender, dhcp = socket.inet_ntoa(frame[12:16]), frame[28:]
                    file = dhcp[108:236].rstrip(b"\0").decode(errors="replace")
                    self.packets.append(Packet(sender, dhcp[0] == 2, dhcp[28:34].hex(":"), file))
