"""500 machines ask at the same moment. The short form has 100, and judges no time."""

import asyncio
import socket
import struct
import time
from dataclasses import dataclass

from harness import hosts, isos, namespaces
from harness.api import HOSTS
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from netboot.segment import ADDRESS, Segment
from netboot.site import IPXE, SERVER, WAIT_SECONDS, Site, mac_of, simulated_hosts

LIMIT_SECONDS = 10
# Firmware waits longer, but a lost packet is then the client's delay and not the server's.
_RETRY_SECONDS = 1
_BLOCK = 1468
_DISCOVER, _OFFER, _REQUEST, _ACK = 1, 2, 3, 5


@dataclass(frozen=True)
class Result:
    address: str
    leased_at: float
    file: bytes


def run(context: Context) -> None:
    count = 100 if context.short else 500
    segment = Segment(context)
    iso = context.subfolder("www") / "small.iso"
    isos.write_small_iso(context, iso)
    site = Site(context, *SERVER)
    site.create(
        HOSTS, *simulated_hosts(context, count, f"{isos.serve(context, iso.parent)}/{iso.name}")
    )

    def all_are_started() -> bool:
        with site.daemon.connect() as api:
            return all(hosts.state_of(host) == "provisioned" for host in api.items(HOSTS))

    site.daemon.wait_for(
        "the hosts to be started", all_are_started, seconds=WAIT_SECONDS, interval=1
    )
    # One namespace has every address of the range, so that each client can use its own.
    rack = segment.add_machine("rack", "10.99.0.9")
    rack.ip(*(f"route add local 10.99.{third}.0/24 dev lo" for third in (1, 2, 3)))
    cpu_before, started = site.daemon.process.cpu_seconds(), time.monotonic()
    with namespaces.inside(rack.namespace):
        results = asyncio.run(asyncio.wait_for(_boot_all(count), WAIT_SECONDS))
    seconds, cpu = time.monotonic() - started, site.daemon.process.cpu_seconds() - cpu_before
    expect_equal("distinct addresses", len({result.address for result in results}), count)
    program = (IPXE / "undionly.kpxe").read_bytes()
    expect(all(result.file == program for result in results), "a boot file differs")
    leased = max(result.leased_at for result in results) - started
    figures = f"leases in {leased:.1f} s and files in {seconds:.1f} s, for {cpu:.1f} s of CPU"
    expect(context.short or seconds < LIMIT_SECONDS, f"over {LIMIT_SECONDS} s: {figures}")
    passed(f"{count} clients got distinct {figures}")
    site.daemon.stop()


async def _boot_all(count: int) -> list[Result]:
    loop = asyncio.get_running_loop()
    inboxes: list[asyncio.Queue[bytes]] = [asyncio.Queue() for _ in range(count)]
    with socket.socket(type=socket.SOCK_DGRAM) as wire:
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        # SO_RCVBUFFORCE: real machines do not share one buffer.
        wire.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)
        wire.bind(("", 68))

        def sort() -> None:
            reply = wire.recv(1024)
            inboxes[int.from_bytes(reply[4:8])].put_nowait(reply)

        loop.add_reader(wire, sort)
        results = await asyncio.gather(*(_boot(it, wire, inboxes[it]) for it in range(count)))
        loop.remove_reader(wire)
    return results


async def _boot(number: int, wire: socket.socket, inbox: asyncio.Queue[bytes]) -> Result:
    header = struct.pack("!4BI2H16x", 1, 1, 6, 0, number, 0, 0x8000)
    header += bytes.fromhex(mac_of(number).replace(":", "")).ljust(208, b"\0") + b"c\x82Sc"

    async def exchange(kind: int, options: bytes, answer: int) -> bytes:
        while True:
            request = header + bytes([53, 1, kind]) + b"\x3c\x09PXEClient" + options + b"\xff"
            wire.sendto(request, ("255.255.255.255", 67))
            try:
                reply = await asyncio.wait_for(inbox.get(), _RETRY_SECONDS)
                while _kind_of(reply) != answer:
                    reply = await asyncio.wait_for(inbox.get(), _RETRY_SECONDS)
            except TimeoutError:
                continue
            return reply

    offer = await exchange(_DISCOVER, b"", _OFFER)
    choice = b"\x32\x04" + offer[16:20] + b"\x36\x04" + socket.inet_aton(ADDRESS)
    ack = await exchange(_REQUEST, choice, _ACK)
    address, leased_at = socket.inet_ntoa(ack[16:20]), time.monotonic()
    file = await _download(address, socket.inet_ntoa(ack[20:24]), ack[108:236].rstrip(b"\0"))
    return Result(address, leased_at, file)


def _kind_of(reply: bytes) -> int:
    at = 240
    while reply[at] != 53:
        at += 2 + reply[at + 1]
    return reply[at + 2]


async def _download(address: str, server: str, name: bytes) -> bytes:
    """One block at a time, as firmware does."""
    loop = asyncio.get_running_loop()
    blocks: list[bytes] = []
    answered, done = asyncio.Event(), asyncio.Event()
    with socket.socket(type=socket.SOCK_DGRAM) as own:
        own.bind((address, 0))

        def receive() -> None:
            packet, sender = own.recvfrom(2048)
            answered.set()
            if packet[:4] == struct.pack("!HH", 3, len(blocks) + 1):
                blocks.append(packet[4:])
                if len(blocks[-1]) < _BLOCK:
                    done.set()
            own.sendto(struct.pack("!HH", 4, len(blocks)), sender)

        loop.add_reader(own, receive)
        while not answered.is_set():
            own.sendto(b"\0\1%b\0octet\0blksize\0%d\0" % (name, _BLOCK), (server, 69))
            await asyncio.wait([asyncio.create_task(answered.wait())], timeout=_RETRY_SECONDS)
        await done.wait()
        loop.remove_reader(own)
    return b"".join(blocks)
