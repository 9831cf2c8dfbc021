"""metald powers hosts and sets boot devices over IPMI, also with a fifth of all packets lost.

The peers are virtualbmc on libvirt, ipmi_sim and ipmitool. The full form adds resets under loss, an
operator's mistakes and 2,000 simulated hosts.
"""

import subprocess
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import hosts, install
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.ipmi import IpmiSim, Ipmitool, LossyRelay, Peer, VirtualBmc
from harness.libvirt import Firmware, Libvirt
from harness.ports import free_port
from harness.processes import attempt, output_of
from harness.simulator import PASSWORD as SIMULATOR_PASSWORD

LOSS = 0.2
# A lost power command is repeated after 20 s, and may be lost again.
POWER_SECONDS = 180
BOOT_DEVICES = {"cd": "CD/DVD", "disk": "Hard-Drive", "pxe": "Force PXE"}
REBOOT = "reboot.metal3.io"
RESETS = 12
FLEET = 2000


class Host:
    """An externally provisioned host, which starts off."""

    def __init__(self, daemon: Daemon, name: str, address: str, password: str) -> None:
        self.daemon = daemon
        self._name = name
        spec = {
            "online": False,
            "bootMACAddress": "52:54:" + zlib.crc32(name.encode()).to_bytes(4).hex(":"),
            "externallyProvisioned": True,
            "bmc": {"address": address, "credentialsName": name},
        }
        manifest = {"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "spec": spec}
        with daemon.connect() as api:
            api.create(SECRETS, hosts.bmc_secret(name, password=password))
            api.create(HOSTS, manifest | {"metadata": {"name": name}})

    def patch(self, spec: Json | None = None, annotations: Json | None = None) -> None:
        patch = {"spec": spec or {}, "metadata": {"annotations": annotations or {}}}
        with self.daemon.connect() as api:
            api.merge_patch(f"{HOSTS}/{self._name}", patch)

    def wait_until(self, what: str, holds: Callable[[Json], object]) -> Json:
        def probe() -> Json | None:
            with self.daemon.connect() as api:
                host = api.get(f"{HOSTS}/{self._name}")
            return host if holds(host) else None

        return self.daemon.wait_for(f"{self._name}: {what}", probe, seconds=POWER_SECONDS)

    def settles(self, *, on: bool) -> None:
        self.wait_until(
            f"poweredOn to be {on}",
            lambda host: (
                hosts.condition_of(host, "Waiting").get("reason") == "Settled"
                and host["status"]["poweredOn"] == on
                and REBOOT not in host["metadata"].get("annotations", {})
            ),
        )

    def count_events(self, reason: str) -> int:
        with self.daemon.connect() as api:
            events = api.items("/api/v1/namespaces/default/events")
        ours = (it for it in events if it["involvedObject"]["name"] == self._name)
        return sum(it.get("count", 1) for it in ours if it["reason"] == reason)

    def delete(self) -> None:
        def is_gone() -> bool:
            with self.daemon.connect() as api:
                return api.request("GET", f"{HOSTS}/{self._name}").status == 404

        with self.daemon.connect() as api:
            api.delete(f"{HOSTS}/{self._name}")
        self.daemon.wait_for(f"{self._name} to go", is_gone, seconds=POWER_SECONDS)


class Responder:
    """`metald simulate --ipmi`, the only BMC here that speaks cipher suite 17."""

    def __init__(self, context: Context, *flags: str) -> None:
        self.ipmitool = Ipmitool(free_port(), suite=17, password=SIMULATOR_PASSWORD)
        self.manifest = context.folder / "simulated.yaml"
        command = [str(install.metald()), "simulate", "--ipmi", f"--manifest={self.manifest}"]
        flags = flags or (f"--listen=127.0.0.1:{self.ipmitool.port}",)
        # Each machine takes a descriptor.
        process = context.start("simulate", ["prlimit", f"--nofile={FLEET * 2}", *command, *flags])
        process.wait_until_ready(self.manifest.exists)

    def is_on(self) -> bool:
        return self.ipmitool.is_on()


def run(context: Context) -> None:
    install.debian("ipmitool")
    libvirt = Libvirt(context)
    daemon = Daemon(context)
    with ThreadPoolExecutor(max_workers=8) as pool:
        jobs = []
        for loss in (LOSS, 0):
            guest = libvirt.define(f"guest-{loss}", Firmware.BIOS)
            starts: dict[str, Callable[[Context], Peer]] = {
                "virtualbmc": partial(VirtualBmc, guest=guest),
                "ipmi-sim": IpmiSim,
                "responder": Responder,
            }
            for kind, start in starts.items():
                name = f"{kind}-lossy" if loss else kind
                own = context.cleanup.enter_context(context.section(name))
                jobs.append(pool.submit(drives, own, daemon, name, start(own), loss))
        for job in jobs:
            job.result()
    if not context.short:
        with context.section("mistakes") as own:
            mistakes_are_named(IpmiSim(own), VirtualBmc(own, libvirt.define("x", Firmware.BIOS)))
        with context.section("resets") as own:
            no_reset_happens_twice(own, daemon)
    daemon.stop()
    if not context.short:
        with context.section("fleet") as own:
            a_fleet_takes_few_threads_and_sockets(own)


def bmc_boot(
    address: str, *words: str, password: str = hosts.BMC_PASSWORD, user: str = hosts.BMC_USERNAME
) -> subprocess.CompletedProcess[str]:
    command = ["bmc", "boot", address, *words, f"--username={user}", "--allow-network=127.0.0.0/8"]
    return attempt([install.metald(), *command], env={"METALD_BMC_PASSWORD": password})


def drives(context: Context, daemon: Daemon, name: str, peer: Peer, loss: float) -> None:
    ipmitool = peer.ipmitool
    relay = LossyRelay(context, ipmitool.port, loss)
    scheme = "libvirt" if name == "virtualbmc" else "ipmi"
    address = f"{scheme}://127.0.0.1:{relay.port}"
    host = Host(daemon, name, address, ipmitool.password)

    for device in ["pxe"] if context.short and loss else BOOT_DEVICES:
        result = bmc_boot(address, device, "--persistent", password=ipmitool.password)
        expect(result.returncode == 0, f"{name}: {result.stderr}")
        shown = ipmitool.run("chassis", "bootparam", "get", "5")
        # The other two keep only the device.
        flags = ["Flag Valid", "all future boots", "EFI"] if isinstance(peer, Responder) else []
        for words in [BOOT_DEVICES[device], *flags]:
            expect(words in shown, f"{name}: after {device}, ipmitool shows:\n{shown}")

    host.settles(on=False)
    expect(not peer.is_on(), f"{name} is on before it was asked")
    host.patch({"online": True})
    host.settles(on=True)
    expect(peer.is_on(), f"{name} is off, but the host says on")
    # The guest has no operating system to shut it down.
    if not isinstance(peer, VirtualBmc) and not (context.short and loss):
        host.patch(annotations={REBOOT: ""})
        host.settles(on=True)
        if isinstance(peer, IpmiSim):
            expect_equal(name, peer.changes()[-3:], ["power 1", "shutdown 1", "power 1"])
    host.delete()
    expect(not peer.is_on(), f"{name} is on after its deletion")
    # A login whose first reply is lost leaves a slot that only the BMC can free.
    if isinstance(peer, IpmiSim) and not loss:
        daemon.wait_for("sessions to close", lambda: ipmitool.active_sessions() == 1, seconds=10)
    expect_equal("whether packets were lost", relay.lost > 0, loss > 0)
    passed(
        f"{name}: powered on and off, and ipmitool -C {ipmitool.suite} reads the boot device back "
        f"({relay.lost} of {relay.packets} packets lost)"
    )


def mistakes_are_named(*peers: Peer) -> None:
    for peer in peers:
        address = f"ipmi://127.0.0.1:{peer.ipmitool.port}"
        for result, words in [
            (bmc_boot(address, "pxe", password="mistyped"), "another password"),
            (bmc_boot(address, "pxe", user="nobody"), "username"),
        ]:
            said = result.stderr.strip()
            expect(result.returncode == 1 and words in said, f"no {words!r} in {said!r}")
            passed(f"{type(peer).__name__}: {said}")
        expect(peer.ipmitool.answers(), "the BMC no longer answers")


def no_reset_happens_twice(context: Context, daemon: Daemon) -> None:
    peer = IpmiSim(context)
    relay = LossyRelay(context, peer.ipmitool.port, LOSS)
    host = Host(daemon, "resets", f"ipmi://127.0.0.1:{relay.port}", hosts.BMC_PASSWORD)
    host.patch({"online": True, "disablePowerOff": True})
    host.settles(on=True)

    def counts() -> tuple[int, int]:
        return peer.changes().count("reset 1"), host.count_events("ResetUnconfirmed")

    for _ in range(RESETS):
        resets, doubts = counts()
        host.patch(annotations={REBOOT: ""})
        host.settles(on=True)
        # Events are stored in the background.
        time.sleep(1)
        growth = (counts()[0] - resets, counts()[1] - doubts)
        expect(growth in [(1, 0), (1, 1), (0, 1)], f"one reboot gave (resets, warnings) {growth}")
    resets, doubts = counts()
    expect(doubts > 0, "no reset lost a packet, so nothing was shown; try another --seed")
    passed(f"{RESETS} reboots under loss: {resets} resets, none twice, {doubts} called unconfirmed")
    host.delete()


def a_fleet_takes_few_threads_and_sockets(context: Context) -> None:
    responder = Responder(context, f"--machines={FLEET}", "--latency=20ms")
    daemon = Daemon(context)
    process = Path(f"/proc/{daemon.process.pid}")

    def usage() -> list[int]:
        return [len(list((process / folder).iterdir())) for folder in ("task", "fd")]

    def power_on_all() -> None:
        apply = ["apply", f"--kubeconfig={daemon.kubeconfig}", "-f", str(responder.manifest)]
        output_of([install.metald(), *apply], seconds=900)

        def all_are_on() -> bool:
            with daemon.connect() as api:
                found = api.items(HOSTS)
            return sum(host.get("status", {}).get("poweredOn", 0) for host in found) == FLEET

        daemon.wait_for("every host to be on", all_are_on, seconds=600, interval=2)

    idle = peak = usage()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(power_on_all)
        while not job.done():
            peak = list(map(max, peak, usage()))
            time.sleep(0.05)
        job.result()
    (threads, descriptors), mib = peak, daemon.process.peak_mib()
    daemon.stop()
    figures = f"{threads} threads and {descriptors} descriptors (idle: {idle[0]} and {idle[1]})"
    expect(threads <= idle[0] + 16 and descriptors <= idle[1] + 64, f"too many: {figures}")
    passed(f"{FLEET} hosts are powered on with at most {figures}, in {mib:.0f} MiB")
