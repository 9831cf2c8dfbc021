"""metald's agent writes disk images and cleans disks."""

import time

from disks import benchmark, writer
from harness.context import Context

_STEPS = {
    "writer": writer.run,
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
