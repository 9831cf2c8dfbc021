"""metald customises CoreOS live ISOs for the assisted installer."""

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
        context.run_part(name, _STEPS[name])
