"""metald customises CoreOS live ISOs for the assisted installer."""

import time

from assisted import benchmark, boot, layouts, routes
from harness.context import Context

_STEPS = {
    "layouts": layouts.run,
    "boot": boot.run,
    "routes": routes.run,
    "benchmark": benchmark.run,
}
PARTS = tuple(_STEPS)


def run(context: Context) -> None:
    for name in context.parts:
        print(f"-- {name}")
        started = time.monotonic()
        with context.section(name) as section:
            _STEPS[name](section)
        print(f"     {name} took {time.monotonic() - started:.0f} s")
