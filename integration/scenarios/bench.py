"""Time, CPU, memory and Redfish requests to boot 1 and 1,000 simulated hosts.

The time runs from the first apply to the last boot that the fleet saw. The other figures run on
until every host is `provisioned`. The short form boots 1 and 100, and judges no figure.
"""

import dataclasses
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from harness import hosts, install
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.fleet import LATENCY_MS, Fleet

CLIENTS = 8
ONE_HOST_SECONDS = 1.5
FLEET_SECONDS = 30
FLEET_MIB = 200


@dataclasses.dataclass(frozen=True)
class Figures:
    hosts: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    requests_per_host: float


def run(context: Context) -> None:
    binary = install.metald()
    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{binary}; {LATENCY_MS} ms per Redfish request; {cores} cores at load {load:.1f}")
    one, many = (measure(context, count) for count in (1, 100 if context.short else 1000))
    print("hosts  time (s)  CPU (s)  peak RSS (MiB)  requests per host")
    for row in (one, many):
        print(
            f"{row.hosts:5}  {row.seconds:8.2f}  {row.cpu_seconds:7.2f}  "
            f"{row.peak_mib:14.1f}  {row.requests_per_host:17.1f}"
        )
    passed("every machine booted without a reset, and SIGTERM left no session open")
    if context.short:
        return
    expect(one.seconds < ONE_HOST_SECONDS, f"one host has to boot in under {ONE_HOST_SECONDS} s")
    expect(many.seconds < FLEET_SECONDS, f"the fleet has to boot in under {FLEET_SECONDS} s")
    expect(many.peak_mib < FLEET_MIB, f"the fleet has to boot in under {FLEET_MIB} MiB")
    passed(f"under {ONE_HOST_SECONDS} s for one, and {FLEET_SECONDS} s and {FLEET_MIB} MiB for all")


def measure(scenario: Context, count: int) -> Figures:
    with ExitStack() as cleanup:
        folder = scenario.subfolder(f"{count}-hosts")
        context = dataclasses.replace(scenario, folder=folder, cleanup=cleanup)
        fleet = Fleet(context, count)
        manifests = fleet.manifests()
        daemon = Daemon(context)

        cpu_at_start = daemon.process.cpu_seconds()
        started = time.time()
        apply(daemon, manifests)
        fleet.wait_until_provisioned(daemon, seconds=300)
        machines = fleet.machines()
        figures = Figures(
            hosts=count,
            seconds=max(machine.booted_at or 0 for machine in machines) - started,
            cpu_seconds=daemon.process.cpu_seconds() - cpu_at_start,
            peak_mib=daemon.process.peak_mib(),
            requests_per_host=sum(machine.requests for machine in machines) / count,
        )

        daemon.stop()
        sessions = sum(machine.open_sessions for machine in fleet.expect_only_power_on())
        expect_equal("sessions open after SIGTERM", sessions, 0)
        return figures


def apply(daemon: Daemon, manifests: list[Json]) -> None:
    """Create the objects directly, since kubectl's own rate limit would be most of the time."""

    def create(share: list[Json]) -> None:
        with daemon.connect() as api:
            for manifest in share:
                api.create(HOSTS, manifest)

    with daemon.connect() as api:
        api.create(SECRETS, hosts.bmc_secret())
    shares = [manifests[first::CLIENTS] for first in range(min(CLIENTS, len(manifests)))]
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(create, shares))
