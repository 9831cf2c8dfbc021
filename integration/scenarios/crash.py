"""SIGKILL at random moments loses no object, stops no boot and reboots no machine.

A kill leaves the page cache intact, so it says nothing of a power cut. For that, the daemon is also
traced, to show that the store is synced before a write is acknowledged.
"""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import hosts
from harness.api import CONNECTION_ERRORS, HOSTS, SECRETS, Api, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.fleet import Fleet
from harness.ports import free_port
from harness.relay import start_relay
from harness.strace import Call, FileTrace

HOST_COUNT = 100
# Seconds from ready to killed. One host takes about a second, so each stage of it gets hit.
LIFETIME = (0.1, 1.5)
COUNTER = "counter"


class Writer:
    """Creates the hosts, and remembers what the daemon acknowledged.

    Between hosts it raises a counter on a Secret, so that every kill closely follows an answer.
    """

    def __init__(self, api: Api, manifests: list[Json]) -> None:
        self.pending = list(manifests)
        self.hosts: list[Json] = []
        self.login = api.create(SECRETS, hosts.bmc_secret())
        self.count = 0
        api.create(SECRETS, hosts.bmc_secret(COUNTER))
        self.raise_counter(api)

    def raise_counter(self, api: Api) -> None:
        annotations = {COUNTER: str(self.count + 1)}
        api.merge_patch(f"{SECRETS}/{COUNTER}", {"metadata": {"annotations": annotations}})
        self.count += 1

    def create_host(self, api: Api) -> None:
        response = api.request("POST", HOSTS, self.pending[0])
        if response.status == 409:
            # Stored by an earlier attempt whose answer was lost.
            response = api.request("GET", f"{HOSTS}/{hosts.name_of(self.pending[0])}")
        expect(response.status in (200, 201), f"creating a host gave {response}")
        self.hosts.append(response.json())
        del self.pending[0]

    def write_until_cut(self, api: Api, host_delays: list[float]) -> None:
        started, due = time.monotonic(), sorted(host_delays)
        while True:
            if self.pending and due and time.monotonic() - started >= due[0]:
                del due[0]
                self.create_host(api)
            else:
                self.raise_counter(api)

    def expect_nothing_lost(self, api: Api) -> None:
        stored = {hosts.name_of(host): host for host in api.items(HOSTS)}
        for host in self.hosts:
            name = hosts.name_of(host)
            expect(name in stored, f"host {name} was acknowledged, and is gone")
            expect_equal(f"{name}'s UID", stored[name]["metadata"]["uid"], host["metadata"]["uid"])
            # The controller may add fields, such as the architecture.
            spec = {field: stored[name]["spec"].get(field) for field in host["spec"]}
            expect_equal(f"{name}'s spec", spec, host["spec"])
        login = api.get(f"{SECRETS}/{hosts.SECRET_NAME}")
        expect_equal("the BMC Secret", login["data"], self.login["data"])
        count = int(api.get(f"{SECRETS}/{COUNTER}")["metadata"]["annotations"][COUNTER])
        expect(count >= self.count, f"update {self.count} was acknowledged, but {count} is stored")


def run(context: Context) -> None:
    survives_kills(context, kills=10 if context.short else 25)
    syncs_before_acknowledging(context, rounds=3 if context.short else 10)


def survives_kills(context: Context, kills: int) -> None:
    chance = random.Random(context.seed)
    fleet = Fleet(context, HOST_COUNT)
    relay_port = free_port()
    daemon = Daemon(context, "--media-url", f"http://127.0.0.1:{relay_port}")
    start_relay(context, relay_port, daemon.media_port)
    with daemon.connect() as api:
        writer = Writer(api, fleet.manifests())

    busy_kills = booted_by_last_kill = 0
    for _ in range(kills):
        before = fleet.machines()
        lifetime = chance.uniform(*LIFETIME)
        host_delays = [chance.uniform(0, lifetime) for _ in range(HOST_COUNT // kills)]
        write_and_kill(daemon, writer, lifetime, host_delays)
        after = fleet.expect_only_power_on()
        busy_kills += any(
            now.requests > then.requests and not now.power_actions
            for then, now in zip(before, after, strict=True)
        )
        booted_by_last_kill = sum(machine.booted_at is not None for machine in after)
        daemon.start()
        with daemon.connect() as api:
            writer.expect_nothing_lost(api)

    expect(busy_kills * 2 >= kills, f"only {busy_kills} of {kills} kills cut a machine's setup")
    expect(booted_by_last_kill, "no machine booted before the last kill, so late stages went unhit")
    passed(
        f"{busy_kills} of {kills} kills cut a machine's setup; "
        f"{booted_by_last_kill} machines had booted by the last"
    )

    with daemon.connect() as api:
        while writer.pending:
            writer.create_host(api)
    fleet.wait_until_provisioned(daemon, seconds=180)
    passed(f"all {HOST_COUNT} machines booted")
    with daemon.connect() as api:
        writer.expect_nothing_lost(api)
    passed(f"{len(writer.hosts)} hosts and {writer.count} updates were acknowledged, and none lost")
    daemon.stop()
    repeats = sum(len(machine.power_actions) > 1 for machine in fleet.expect_only_power_on())
    passed(f"no machine was reset or turned off; {repeats} were sent a second power-on")


def write_and_kill(daemon: Daemon, writer: Writer, lifetime: float, delays: list[float]) -> None:
    killing = threading.Event()

    def kill_later() -> None:
        time.sleep(lifetime)
        killing.set()
        daemon.kill()

    with ThreadPoolExecutor() as pool, daemon.connect() as api:
        killer = pool.submit(kill_later)
        try:
            writer.write_until_cut(api, delays)
        except CONNECTION_ERRORS as error:
            expect(
                killing.is_set(),
                f"the API broke before the kill: {error!r}\n{daemon.process.log_tail()}",
            )
        killer.result()


def syncs_before_acknowledging(context: Context, rounds: int) -> None:
    # Slow syncs, so that one which the answer does not wait for cannot finish first by luck.
    trace = FileTrace(context, sync_delay_ms=100)
    daemon = Daemon(context, name="metald-traced", wrapper=trace.wrapper)
    exchanges: list[tuple[str, float, float]] = []
    with daemon.connect() as api:
        for number in range(rounds):
            name = f"traced-{number}"
            label = {"metadata": {"labels": {"patched": "yes"}}}
            for method, path, body, content_type in (
                ("POST", SECRETS, hosts.bmc_secret(name), "application/json"),
                ("PATCH", f"{SECRETS}/{name}", label, "application/merge-patch+json"),
                ("DELETE", f"{SECRETS}/{name}", None, "application/json"),
            ):
                sent = time.time()
                response = api.request(method, path, body, content_type)
                exchanges.append((f"{method} of Secret {name}", sent, time.time()))
                expect(response.status in (200, 201), f"{method} {path} gave {response}")
    daemon.stop()

    calls = trace.calls_on(daemon.data_dir / "store/db")
    for what, sent, answered in exchanges:
        during = [call for call in calls if sent <= call.start and call.end <= answered]
        expect(
            has_write_then_sync(during),
            f"{what} was acknowledged before store/db was written and synced; saw {during}",
        )
    passed(f"store/db was written and synced between request and answer, {len(exchanges)} times")


def has_write_then_sync(calls: list[Call]) -> bool:
    writes = [call for call in calls if not call.is_sync]
    return any(call.is_sync and write.end <= call.start for call in calls for write in writes)
