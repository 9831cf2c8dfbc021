"""A daemon on the segment, run as packaging/metald.service runs it, and hosts for it."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import gettempdir

from harness import hosts, install
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect
from harness.context import Context
from harness.daemon import Daemon
from harness.paths import REPOSITORY
from harness.processes import Command
from harness.simulator import PASSWORD
from netboot.segment import INTERFACE

NOBODY = 65534
IPXE = Path("/usr/lib/ipxe")
SERVER = ("--dhcp=server", "--dhcp-range=10.99.1.0-10.99.3.254")
WAIT_SECONDS = 600


def unit_capabilities() -> list[str]:
    unit = (REPOSITORY / "packaging/metald.service").read_text()
    return str(re.findall(r"^AmbientCapabilities=(.*)$", unit, re.MULTILINE)[0]).split()


def as_nobody(capabilities: list[str]) -> Command:
    names = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in capabilities)
    sets = [f"--{kind}=-all{names}" for kind in ("inh-caps", "ambient-caps", "bounding-set")]
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "--no-new-privs"]
    return ["setpriv", *user, *sets]


def folder_of_nobody(context: Context, name: str) -> Path:
    scenario_folder = next(it for it in context.folder.parents if it.parent == Path(gettempdir()))
    scenario_folder.chmod(0o711)
    folder = context.subfolder(name)
    os.chown(folder, NOBODY, NOBODY)
    return folder


class Site:
    def __init__(self, context: Context, *flags: str, agent_image: Path | None = None) -> None:
        install.debian("ipxe")
        self.context = context
        folder_of_nobody(context, "metald-data")
        if agent_image:
            readable = context.folder / "agent.iso"
            shutil.copyfile(agent_image, readable)
            flags = (*flags, f"--agent-image={readable}")
        self.daemon = Daemon(
            context,
            f"--netboot-interface={INTERFACE}",
            *flags,
            wrapper=as_nobody(unit_capabilities()),
            media_address="0.0.0.0",
        )
        self.create(SECRETS, hosts.bmc_secret())
        self.create(SECRETS, hosts.bmc_secret("simulated", password=PASSWORD))

    def create(self, collection: str, *manifests: Json) -> None:
        with self.daemon.connect() as api:
            for manifest in manifests:
                api.create(collection, manifest)

    def host(self, name: str) -> Json:
        with self.daemon.connect() as api:
            return api.get(f"{HOSTS}/{name}")

    def patch(self, name: str, patch: Json) -> None:
        with self.daemon.connect() as api:
            api.merge_patch(f"{HOSTS}/{name}", patch)

    def reboot(self, name: str) -> None:
        self.patch(name, {"metadata": {"annotations": {"reboot.metal3.io": '{"mode":"hard"}'}}})

    def wait_for(
        self,
        name: str,
        what: str,
        holds: Callable[[Json], object],
        explain: Callable[[], str] = str,
    ) -> Json:
        """An error of the host's ends the wait, unless that is what is waited for."""

        def probe() -> Json | None:
            if holds(host := self.host(name)):
                return host
            expect(not hosts.error_of(host), f"{hosts.describe(host)}\n{explain()}")
            return None

        return self.daemon.wait_for(
            f"{name} {what}", probe, seconds=WAIT_SECONDS, interval=0.25, explain=explain
        )

    def wait_for_milestone(self, name: str, milestone: str) -> Json:
        return self.wait_for(name, f"to show {milestone}", lambda it: milestone_of(it) == milestone)

    def metrics(self) -> dict[str, float]:
        """Those of network boot, without their prefix."""
        with self.daemon.connect() as api:
            text = api.request("GET", "/metrics").body.decode()
        found = re.findall(r"^metald_netboot_(\S+) (\S+)$", text, re.MULTILINE)
        return {name: float(value) for name, value in found}


def milestone_of(host: Json) -> str:
    return str(hosts.condition_of(host, "NetworkBoot").get("reason", ""))


def mac_of(number: int) -> str:
    return f"02:00:00:00:{number >> 8:02x}:{number & 255:02x}"


def simulated_hosts(context: Context, count: int, image: str) -> list[Json]:
    """`host-0` and so on, behind IPMI BMCs with no machine. A client plays its part."""
    listing = context.folder / "simulated.yaml"
    flags = ["--ipmi", f"--machines={count}", f"--manifest={listing}"]
    simulator = context.start("simulator", [install.metald(), "simulate", *flags])
    simulator.wait_until_ready(listing.exists)
    manifests = []
    for number, address in enumerate(re.findall(r"ipmi://[\d.:]+", listing.read_text())):
        host = hosts.live_iso_host(f"host-{number}", bmc=address, mac=mac_of(number), image=image)
        host["spec"]["bmc"]["credentialsName"] = "simulated"
        host["spec"] |= {"automatedCleaningMode": "disabled", "inspectionMode": "disabled"}
        manifests.append(host)
    return manifests
