"""The size of the agent image, with the lab's kernel and with the one for real servers."""

from disks.checks import MIB
from harness import agent
from harness.checks import expect, passed

MAX_MIB = 64


def measure() -> None:
    cloud, generic = agent.image(), agent.build(agent.GENERIC_KERNEL)
    for name, file in [("agent", agent.program()), ("cloud", cloud), ("generic", generic)]:
        print(f"     {name}: {file.stat().st_size / MIB:.1f} MiB")
    expect(cloud.stat().st_size < MAX_MIB * MIB, f"the agent image has {MAX_MIB} MiB or more")
    passed(f"with the cloud kernel, the agent image is under {MAX_MIB} MiB")
