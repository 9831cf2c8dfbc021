"""Gives libvirt's guests addresses, and a way to chosen ports of the loopback address.

The guests' bridge is in libvirtd's own network namespace, which has no route out.
"""

import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from harness import install
from harness.checks import expect
from harness.context import Context
from harness.libvirt import Libvirt
from harness.processes import output_of

ADDRESS = "10.99.0.1"
_CLONE_NEWNET = 0x40000000


class GuestNetwork:
    def __init__(self, context: Context, libvirt: Libvirt) -> None:
        install.debian("dnsmasq-base")
        self._context = context
        self._namespace = libvirt.network_namespace
        self._leases = context.folder / "leases"
        inside = ["nsenter", f"--net={self._namespace}"]
        output_of([*inside, "ip", "address", "add", f"{ADDRESS}/24", "dev", "br0"])
        dhcp = [
            *("dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--port=0", "--no-ping"),
            *("--interface=br0", "--user=root", "--pid-file=", "--log-facility=-"),
            *(f"--dhcp-leasefile={self._leases}", "--dhcp-range=10.99.0.10,10.99.0.99"),
        ]
        context.start("dnsmasq", [*inside, *dhcp]).wait_until_ready(self._leases.exists)

    def address_of(self, mac: str) -> str | None:
        """By the DHCP server's own record."""
        leases = map(str.split, self._leases.read_text().splitlines())
        return next((lease[2] for lease in leases if lease[1] == mac), None)

    def forward(self, port: int) -> "Forward":
        """Let guests reach a port of the loopback address, as the same port of `ADDRESS`."""
        # A thread of its own, since it stays in the namespace.
        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(_listen_in, self._namespace, port).result()
        self._context.cleanup.enter_context(listener)
        self._context.cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
        return Forward(listener, port)


class Forward:
    """It can hold back what flows to the guests, so that a download is sure to be half done."""

    def __init__(self, listener: socket.socket, port: int) -> None:
        self._allowance: int | None = None
        self._changed = threading.Condition()
        threading.Thread(target=self._accept, args=(listener, port), daemon=True).start()

    def allow(self, size: int | None) -> None:
        """Pass on about this many more bytes, or any number."""
        with self._changed:
            self._allowance = size
            self._changed.notify_all()

    def is_holding(self) -> bool:
        return self._allowance == 0

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                guest, _ = listener.accept()
                threading.Thread(target=self._connect, args=(guest, port), daemon=True).start()

    def _connect(self, guest: socket.socket, port: int) -> None:
        with guest, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
            threading.Thread(target=self._copy, args=(guest, server, False), daemon=True).start()
            self._copy(server, guest, True)

    def _copy(self, source: socket.socket, sink: socket.socket, is_counted: bool) -> None:
        with suppress(OSError):
            while data := source.recv(256 << 10):
                if is_counted:
                    self._spend(len(data))
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _spend(self, size: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.is_holding())
            if self._allowance is not None:
                self._allowance = max(0, self._allowance - size)


def _listen_in(namespace: Path, port: int) -> socket.socket:
    with namespace.open() as handle:
        entered = ctypes.CDLL(None).setns(handle.fileno(), _CLONE_NEWNET) == 0
    expect(entered, f"cannot enter {namespace}")
    return socket.create_server((ADDRESS, port))
