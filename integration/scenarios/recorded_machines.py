"""Eight recorded BMCs are inspected and booted under `metald simulate`, with their quirks on."""

from harness import install
from harness.checks import expect_equal, passed, wait_for
from harness.context import Context
from harness.paths import INTEGRATION
from harness.processes import output_of
from harness.simulator import PASSWORD, USERNAME, Replay
from recordings import tools
from recordings.answers import MACHINES, Machine
from recordings.provisioning import provision

PARTS = ("provision", "check", "record", "sushy")
SHORT_PARTS = PARTS

# An action on a shared device, an action under a manager, and a PATCH.
_SUSHY_MACHINES = ("dell-poweredge-r750", "hpe-dl380a-gen11", "lenovo-sr670-v2")


def run(context: Context) -> None:
    if "provision" in context.parts:
        with context.section("provision") as section:
            provision(section, {machine: machine.tree for machine in MACHINES})
    if "check" in context.parts:
        with context.section("check") as section:
            for machine in MACHINES:
                tools.check(section, machine)
    if "record" in context.parts:
        with context.section("record") as section:
            recordings = {machine: tools.record(section, machine) for machine in MACHINES}
        with context.section("replay") as section:
            provision(section, recordings, anonymous=True)
    if "sushy" in context.parts:
        with context.section("sushy") as section:
            for machine in MACHINES:
                if machine.name in _SUSHY_MACHINES:
                    boot_with_sushy(section, machine)


def boot_with_sushy(context: Context, machine: Machine) -> None:
    """A client written elsewhere shows that the replay is a fair Redfish service."""
    python = install.pypi("sushy", "sushy==5.14.0") / "python"
    replay = Replay(context, machine.name, machine.tree)
    script = INTEGRATION / "recordings/sushy_client.py"
    arguments = [replay.origin, USERNAME, PASSWORD, replay.iso]
    said = output_of([python, script, *arguments], env={"no_proxy": "127.0.0.1"})
    expect_equal("what sushy read back", said.strip(), "On True")
    boots = wait_for("the boot", lambda: replay.report()["boots"], seconds=30)
    expect_equal(f"the boots of {machine.name}", boots, [{"from": "iso", "label": "SIMULATED"}])
    expect_equal("sessions left open", replay.report()["sessions"], 0)
    passed(f"{machine.name}: sushy logs in, inserts an ISO, boots it and logs out")
