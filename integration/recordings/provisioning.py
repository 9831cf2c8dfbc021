"""The daemon inspects and boots replayed machines."""

import re
from pathlib import Path

from harness import hosts, isos
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.simulator import PASSWORD, Replay
from recordings.answers import Machine, expect_hardware

_LABELS = ("FIRST", "SECOND")


def _serve_isos(context: Context) -> dict[str, str]:
    """URLs, by volume label."""
    folder = context.subfolder("images")
    for label in _LABELS:
        isos.write_small_iso(context, folder / f"{label}.iso", label)
    server = isos.serve(context, folder)
    return {label: f"{server}/{label}.iso" for label in _LABELS}


def provision(context: Context, trees: dict[Machine, Path], *, anonymous: bool = False) -> None:
    """Boot one ISO on every machine and then another, and leave each off and empty."""
    urls, daemon = _serve_isos(context), Daemon(context)
    replays = {it: Replay(context, it.name, tree, it.quirks) for it, tree in trees.items()}
    with daemon.connect() as api:
        api.create(SECRETS, hosts.bmc_secret(password=PASSWORD))
        for machine, replay in replays.items():
            host = hosts.live_iso_host(
                machine.name, bmc=replay.address, mac="", image=urls["FIRST"]
            )
            del host["spec"]["bootMACAddress"]
            api.create(HOSTS, host)
        for machine, replay in replays.items():
            host = _booted(daemon, machine, replay, _LABELS[:1])
            expect_hardware(machine, host["status"]["hardware"], anonymous=anonymous)
            profile = hosts.condition_of(host, "BmcProfile").get("message", "")
            expect(
                re.match(rf"profile {machine.profile}(?![\w-])", profile),
                f"{machine.name} has {profile!r}, not {machine.profile}",
            )
            api.merge_patch(f"{HOSTS}/{machine.name}", {"spec": {"image": {"url": urls["SECOND"]}}})
        for machine, replay in replays.items():
            _booted(daemon, machine, replay, _LABELS)
            api.delete(f"{HOSTS}/{machine.name}")
        daemon.wait_for("the hosts to go", lambda: not api.items(HOSTS), seconds=120)
    for machine, replay in replays.items():
        report = replay.report()
        expect_equal(f"{machine.name} at the end", (report["power"], report["media"]), ("Off", []))
        met = ", ".join(name for name, times in report["quirks"].items() if times) or "no quirk"
        passed(f"{machine.name}: right inventory, two boots from {report['bootSlot']}; met {met}")


def _booted(daemon: Daemon, machine: Machine, replay: Replay, labels: tuple[str, ...]) -> Json:
    def probe() -> Json | None:
        with daemon.connect() as api:
            host = api.get(f"{HOSTS}/{machine.name}")
        expect(not hosts.error_of(host), f"{hosts.describe(host)}\n{replay.describe_writes()}")
        has_booted = len(replay.report()["boots"]) >= len(labels)
        return host if has_booted and hosts.state_of(host) == "provisioned" else None

    what = f"{machine.name} to boot {labels[-1]}"
    host = daemon.wait_for(what, probe, seconds=120, explain=replay.describe_writes)
    report = replay.report()
    boots = [{"from": "iso", "label": label} for label in labels]
    expect_equal(f"the boots of {machine.name}", report["boots"], boots)
    slot = report["bootSlot"].removeprefix("/redfish/v1/")
    expect(slot in machine.slots, f"{machine.name} booted from {slot}, not {machine.slots}")
    return host
