"""metald's agent inspects machines, writes disk images and cleans disks."""

import time

from disks import benchmark, interruptions, lifecycle, network, writer
from harness.context import Context

_STEPS = {
    "lifecycle": lifecycle.run,
    "interruptions": interruptions.run,
    "network": network.run,
    "writer": writer.run,
    "benchmark": benchmark.run,
}
PARTS = tuple(_STEPS)
SHORT_PARTS = tuple(name for name in PARTS if name not in ("interruptions", "network"))


def run(context: Context) -> None:
    for name in context.parts:
        print(f"-- {name}")
        started = time.monotonic()
        with context.section(name) as section:
            _STEPS[name](section)
        print(f"     {name} took {time.monotonic() - started:.0f} s")
