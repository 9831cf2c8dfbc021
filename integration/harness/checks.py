"""How a scenario passes a step, waits and fails."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class ScenarioError(Exception):
    """A failure whose message says it all, so it is printed without a traceback."""


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise ScenarioError(complaint)


def expect_equal(what: str, actual: object, expected: object) -> None:
    expect(actual == expected, f"{what}: expected {expected!r}, got {actual!r}")


def passed(step: str) -> None:
    print(f"ok   {step}")


def wait_for(
    what: str,
    probe: Callable[[], T | None],
    *,
    seconds: float,
    interval: float = 0.1,
    explain: Callable[[], str] = str,
) -> T:
    """Return the first true result of `probe`. On a timeout, `explain` adds to the message."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise ScenarioError(f"waited {seconds:g} s for {what}\n{explain()}".rstrip())
        time.sleep(interval)
    return result
