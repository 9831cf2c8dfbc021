"""metald keeps its objects in a real Kubernetes API, with only the permissions that it prints.

Each part has API servers of its own.
"""

import time
from contextlib import ExitStack

from cluster import contract, failover, idle, moves, shards, skew, starting, takeover, webhook
from harness.context import Context

_HEAVY = {
    "contract": contract.with_our_crds,
    "upstream-crds": contract.with_upstream_crds,
    "failover": failover.run,
}
_LIGHT = {
    "moves": moves.run,
    "shards": shards.run,
    "takeover": takeover.run,
    "skew": skew.run,
    "starting": starting.run,
    "webhook": webhook.run,
}
PARTS = (*_HEAVY, *_LIGHT, "idle")


def run(context: Context) -> None:
    for name in _HEAVY:
        run_part(context, name)
    with ExitStack() as watching:
        # Watching an idle fleet is mostly waiting, so the light parts run meanwhile.
        if "idle" in context.parts:
            print("-- idle")
            section = watching.enter_context(context.section("idle"))
            watching.enter_context(idle.expecting_no_writes(section))
        for name in _LIGHT:
            run_part(context, name)


def run_part(context: Context, name: str) -> None:
    if name not in context.parts:
        return
    print(f"-- {name}")
    started = time.monotonic()
    with context.section(name) as section:
        (_HEAVY | _LIGHT)[name](section)
    print(f"     {name} took {time.monotonic() - started:.0f} s")
