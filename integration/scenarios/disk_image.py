"""metald's agent inspects machines, writes disk images and cleans disks."""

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
        context.run_part(name, _STEPS[name])
