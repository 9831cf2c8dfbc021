"""What the parts ask of simulated machines."""

import http.client
from collections.abc import Iterable
from contextlib import closing
from urllib.parse import urlsplit

from cluster.installation import Cluster
from harness.checks import ScenarioError, expect, expect_equal
from harness.fleet import Fleet, Machine

_SIGNATURE = "bytes=32769-32773"


def wait_until_booted(
    cluster: Cluster, fleet: Fleet, indexes: Iterable[int], seconds: float = 60
) -> None:
    wanted = list(indexes)

    def all_booted() -> bool:
        machines = fleet.expect_only_power_on()
        return all(machines[index].boots for index in wanted)

    def failures() -> str:
        return "\n".join(
            f"{each.address}: {each.boot_error}" for each in fleet.machines() if each.boot_error
        )

    try:
        cluster.wait_for(
            f"{len(wanted)} machines to boot", all_booted, seconds=seconds, interval=0.5
        )
    except ScenarioError as error:
        raise ScenarioError(f"{error}\n{failures()}".rstrip()) from None


def expect_one_boot(fleet: Fleet) -> list[Machine]:
    machines = fleet.expect_only_power_on()
    for machine in machines:
        expect(machine.boots == 1 and machine.booted_at, f"did not boot exactly once: {machine}")
    return machines


def settings_of(fleet: Fleet, indexes: Iterable[int]) -> dict[int, tuple[object, ...]]:
    machines = fleet.machines()
    return {index: machines[index].settings() for index in indexes}


def expect_untouched(fleet: Fleet, before: dict[int, tuple[object, ...]], when: str) -> None:
    for index, settings in settings_of(fleet, before).items():
        expect_equal(f"machine {index} {when}", settings, before[index])


def expect_served(machine: Machine, port: int | None = None) -> None:
    """Read the ISO in the machine's drive, from its URL or from another port."""
    url = urlsplit(machine.inserted_image() or "")
    expect(url.hostname == "127.0.0.1", f"{machine.address} holds {url.geturl()!r}")
    connection = http.client.HTTPConnection("127.0.0.1", port or url.port, timeout=30)
    with closing(connection):
        connection.request("GET", url.path, headers={"Range": _SIGNATURE})
        response = connection.getresponse()
        answer = response.status, response.read()
    expect_equal(f"the ISO of {machine.address} at port {connection.port}", answer, (206, b"CD001"))
