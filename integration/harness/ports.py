"""Chooses loopback ports for servers that cannot take port 0, or have to keep theirs."""

import random
import socket

from harness.checks import ScenarioError

# Below Linux's ephemeral range, so no outgoing connection takes a port while its server restarts.
_CANDIDATES = range(20_000, 32_000)
_handed_out: set[int] = set()


def free_port(consecutive: int = 1) -> int:
    """The first of `consecutive` unused TCP ports."""
    for first in random.sample(_CANDIDATES, 100):
        ports = range(first, first + consecutive)
        if _handed_out.isdisjoint(ports) and all(map(_can_bind, ports)):
            _handed_out.update(ports)
            return first
    raise ScenarioError(f"found no free port in {_CANDIDATES}")


def _can_bind(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
