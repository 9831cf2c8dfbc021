"""Hosts boot exactly once while leaders and the API server fail, and while they change shards."""

import random
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cluster import machines
from cluster.installation import Replica
from cluster.site import Shard, Site
from harness import hosts
from harness.api import Json
from harness.checks import expect, passed
from harness.context import Context
from harness.fleet import Machine

FULL_HOSTS = 300
SHORT_HOSTS = 60
TAKEOVER_SECONDS = 20
# Longer than a Lease lasts.
OUTAGE_SECONDS = 20
# For commands that were on their way when a fault began.
LANDING_SECONDS = 2
# A wave's hosts arrive over this time, so that a fault finds them at every stage.
ARRIVAL_SECONDS = 4
WAVE_SECONDS = 180


class Wave:
    """Hosts that are being created and booted when a fault strikes."""

    def __init__(self, site: Site, indexes: range, chance: random.Random) -> None:
        self.site = site
        self.indexes = indexes
        self._chance = chance

    def machines_of(self, shard: Shard) -> list[Machine]:
        fleet = self.site.fleet.expect_only_power_on()
        return [fleet[index] for index in self.indexes if self.site.shard_of(index) is shard]

    def in_flight(self, shard: Shard) -> int:
        return sum(bool(it.requests and not was_powered_on(it)) for it in self.machines_of(shard))

    def wait_until_busy(self, shards: list[Shard]) -> None:
        def has_begun_to_power_on() -> bool:
            return any(was_powered_on(it) for shard in shards for it in self.machines_of(shard))

        self.site.cluster.wait_for("the wave's first power-on", has_begun_to_power_on)
        time.sleep(self._chance.uniform(0, 0.3))

    def wait_until_done(self) -> None:
        machines.wait_until_booted(self.site.cluster, self.site.fleet, self.indexes, WAVE_SECONDS)
        names = [self.site.name_of(index) for index in self.indexes]
        self.site.cluster.wait_until_provisioned(names, seconds=WAVE_SECONDS)


def run(context: Context) -> None:
    count = SHORT_HOSTS if context.short else FULL_HOSTS
    site = Site(context, count + 1)
    site.fleet.turn_on(range(1, count, 3))
    east, west = site.shards
    faults: list[Callable[[Wave], None]] = [
        partial(kill_leaders, [east, west]),
        partial(freeze_leaders, [east, west]),
        restart_api_server,
    ]
    if not context.short:
        faults += [
            partial(freeze_leaders, [east]),
            partial(kill_leaders, [west]),
            restart_api_server,
        ]

    chance = random.Random(context.seed)
    size = count // len(faults)
    for number, fault in enumerate(faults):
        wave = Wave(site, range(number * size, (number + 1) * size), chance)
        with ThreadPoolExecutor() as pool:
            arrivals = pool.submit(site.add_hosts, wave.indexes, ARRIVAL_SECONDS)
            fault(wave)
            arrivals.result()
        wave.wait_until_done()
    passed(f"all {count} hosts booted through {len(faults)} faults")

    two_shards_select_a_host(site, running=0, new=count)
    a_host_changes_shards(site, 2)
    booted = machines.expect_one_boot(site.fleet)
    repeats = sum(len(it.power_actions) > len(set(it.power_actions)) for it in booted)
    passed(f"each machine booted once, a third after a power-off; {repeats} got a command twice")


def was_powered_on(machine: Machine) -> bool:
    return "On" in machine.power_actions


def kill_leaders(shards: list[Shard], wave: Wave) -> None:
    for leader in replace_leaders(shards, wave, signal.SIGKILL):
        leader.process.kill()
        leader.start()


def freeze_leaders(shards: list[Shard], wave: Wave) -> None:
    frozen = replace_leaders(shards, wave, signal.SIGSTOP)
    # They wake with plans for machines that have booted since.
    machines.wait_until_booted(wave.site.cluster, wave.site.fleet, wave.indexes, WAVE_SECONDS)
    before = machines.settings_of(wave.site.fleet, wave.indexes)
    for leader in frozen:
        leader.process.send(signal.SIGCONT)
    time.sleep(2 * LANDING_SECONDS)
    machines.expect_untouched(wave.site.fleet, before, "after its old leader woke")
    for shard, leader in zip(shards, frozen, strict=True):
        leader.process.expect_running()
        leader.should_run = True
        expect(not leader.leads(shard.name), f"{leader.name} took its Lease back on waking")
    passed("a leader that woke after its Lease changed no machine, and stands by")


def replace_leaders(shards: list[Shard], wave: Wave, ending: signal.Signals) -> list[Replica]:
    cluster = wave.site.cluster
    leaders = [cluster.wait_for(f"a leader of {shard.name}", shard.leader) for shard in shards]
    wave.wait_until_busy(shards)
    struck = time.monotonic()
    for leader in leaders:
        leader.should_run = False
        leader.process.send(ending)
    time.sleep(LANDING_SECONDS)

    def time_takeover(shard: Shard) -> str:
        def requests() -> int:
            return sum(machine.requests for machine in wave.machines_of(shard))

        cut, before = wave.in_flight(shard), requests()
        expect(cut, f"{ending.name} found no machine of {shard.name} in the middle of its setup")
        cluster.wait_for(f"the standby of {shard.name} to lead", shard.leader, interval=0.2)
        leading = time.monotonic() - struck
        cluster.wait_for(f"{shard.name} to work again", lambda: requests() > before, interval=0.2)
        working = time.monotonic() - struck
        report = (
            f"{ending.name} to the leader of {shard.name} with {cut} machines in flight: "
            f"the standby led after {leading:.1f} s and reached a BMC after {working:.1f} s"
        )
        # The rest depends on how fast the API server takes the work that has piled up.
        expect(leading <= TAKEOVER_SECONDS, f"{report}; it has to lead in {TAKEOVER_SECONDS} s")
        return report

    with ThreadPoolExecutor() as pool:
        for report in pool.map(time_takeover, shards):
            passed(report)
    return leaders


def restart_api_server(wave: Wave) -> None:
    site = wave.site
    wave.wait_until_busy(site.shards)
    site.cluster.kubernetes.process.kill()
    back_at = time.monotonic() + OUTAGE_SECONDS
    time.sleep(LANDING_SECONDS)
    cut = sum(map(wave.in_flight, site.shards))
    expect(cut, "the API server went with no machine in the middle of its setup")
    before = machines.settings_of(site.fleet, wave.indexes)
    time.sleep(max(0, back_at - time.monotonic()))

    fleet = site.fleet.machines()
    for index in range(4):
        machines.expect_served(fleet[index])
        for replica in site.shard_of(index).replicas:
            machines.expect_served(fleet[index], replica.media_port)
    machines.expect_untouched(site.fleet, before, "while the API server was away")
    passed(
        f"with the API server away for {OUTAGE_SECONDS} s and {cut} machines in flight, "
        "every replica served ISOs and no machine was touched"
    )
    restarted = time.monotonic()
    site.cluster.kubernetes.start()
    machines.wait_until_booted(site.cluster, site.fleet, wave.indexes, WAVE_SECONDS)
    seconds = time.monotonic() - restarted
    passed(f"work resumed unaided, and was done within {seconds:.0f} s of starting it again")


def two_shards_select_a_host(site: Site, *, running: int, new: int) -> None:
    def says_so(host: Json) -> bool:
        conflict = hosts.condition_of(host, "ShardConflict")
        names_both = all(shard.name in conflict.get("message", "") for shard in site.shards)
        return conflict.get("status") == "True" and names_both

    def is_quiet(host: Json) -> bool:
        return hosts.condition_of(host, "ShardConflict").get("status") != "True"

    names = [site.name_of(running), site.name_of(new)]
    before = machines.settings_of(site.fleet, [running])
    site.cluster.patch_host(names[0], {"metadata": {"labels": {"west": "yes"}}})
    site.add_host(new, *site.shards)
    site.cluster.wait_for_hosts("ShardConflict to name both shards", names, says_so)
    time.sleep(2 * LANDING_SECONDS)
    sessions = site.fleet.machines()[new].open_sessions
    expect(sessions <= 1, f"a host that two shards select has {sessions} BMC sessions")

    for name in names:
        site.cluster.patch_host(name, {"metadata": {"labels": {"west": None}}})
    site.cluster.wait_for_hosts("ShardConflict to end", names, is_quiet)
    machines.wait_until_booted(site.cluster, site.fleet, [new])
    site.cluster.wait_until_provisioned(names)
    machines.expect_untouched(site.fleet, before, "after two shards selected it")
    passed("a new and a running host say that two shards select them, until only one does")


def a_host_changes_shards(site: Site, index: int) -> None:
    name, old = site.name_of(index), site.shard_of(index)
    (new,) = (shard for shard in site.shards if shard is not old)
    before = machines.settings_of(site.fleet, [index])
    labels = {old.name: None, new.name: "yes"}
    site.cluster.patch_host(
        name, {"metadata": {"labels": labels}, "spec": {"description": "moved"}}
    )
    site.cluster.wait_until_provisioned([name])
    machines.expect_served(site.fleet.machines()[index])

    # With the old shard gone, only the new one can answer an edit.
    for replica in old.replicas:
        replica.stop()
    edit = {"spec": {"description": "edited"}}
    site.cluster.wait_for("the edit to pass the webhook", lambda: site.try_patch(name, edit))
    site.cluster.wait_until_provisioned([name])
    machines.expect_untouched(site.fleet, before, "after changing shards")
    passed(f"a running host moved from {old.name} to {new.name}, and kept its ISO")
