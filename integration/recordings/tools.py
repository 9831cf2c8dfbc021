"""`metald bmc check` and `metald bmc record`, against replayed machines."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import install
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.processes import attempt
from harness.simulator import PASSWORD, USERNAME, Replay
from recordings.answers import Machine

_SERIAL_KEYS = ("serialnumber", "servicetag")
# Shorter values are placeholders, such as N/A.
_SHORTEST_SERIAL = 6


def check(context: Context, machine: Machine) -> None:
    replay = Replay(context, machine.name, machine.tree, machine.quirks)
    result = _run_read_only(replay, "check")
    said = result.stdout + result.stderr
    expect(result.returncode == 0, f"check of {machine.name} failed:\n{said}")
    for words in (machine.profile, "kind: BareMetalHost"):
        expect(words in said, f"check of {machine.name} does not say {words!r}:\n{said}")
    passed(f"{machine.name}: check names its profile, and only logs in and out")


def record(context: Context, machine: Machine) -> Path:
    """Return the folder of the new recording."""
    replay = Replay(context, machine.name, machine.tree, machine.quirks)
    folder = context.folder / machine.name
    result = _run_read_only(replay, "record", folder)
    expect(result.returncode == 0, f"record of {machine.name} failed:\n{result.stderr}")
    originals = [json.loads(file.read_text()) for file in machine.tree.rglob("index.json")]
    serials = {serial for serial in _serials(originals) if len(serial) >= _SHORTEST_SERIAL}
    expect(serials, f"found no serial number to look for in {machine.name}")
    for file in folder.rglob("index.json"):
        content = f"{file.relative_to(folder)} {file.read_text()}".lower()
        kept = [secret for secret in (PASSWORD, *serials) if secret.lower() in content]
        expect(not kept, f"{file} holds {kept}")
    passed(f"{machine.name}: its recording has none of its {len(serials)} serial numbers")
    return folder


def _run_read_only(replay: Replay, tool: str, *more: Path) -> subprocess.CompletedProcess[str]:
    flags = [f"--username={USERNAME}", "--allow-network=127.0.0.0/8"]
    command: list[str | Path] = [install.metald(), "bmc", tool, *flags, replay.address, *more]
    result = attempt(command, env={"METALD_BMC_PASSWORD": PASSWORD})
    expect(PASSWORD not in result.stdout + result.stderr, f"{tool} printed the password")
    writes = [(it["method"], "/Sessions" in it["path"]) for it in replay.report()["writes"]]
    expect_equal(
        f"the writes of {tool}, and if to a session", writes, [("POST", True), ("DELETE", True)]
    )
    return result


def _serials(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _serials(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _serials(inner, key)
    # Text without a digit is a placeholder too, such as NO DIMM.
    elif (
        isinstance(value, str)
        and key.lower().endswith(_SERIAL_KEYS)
        and any(map(str.isdigit, value))
    ):
        yield value.strip()
