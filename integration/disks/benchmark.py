"""The time and memory that the agent takes over a 2 GiB image, beside curl, sha256sum and dd.

The short form has a small image, judges no time and measures no agent image.
"""

import os
import random
import statistics
import time
from pathlib import Path

from disks import checks, origin, samples, sizes
from disks.checks import MIB
from harness import install
from harness.checks import expect, passed
from harness.context import Context
from harness.processes import Command, output_of

MAX_MIB = 64
# It syncs, as the agent does. Waiting for the substitution waits for the digest.
_PIPELINE = """set -o pipefail
exec 3> >(sha256sum > "$2")
curl -fsS --noproxy '*' "$0" | tee /dev/fd/3 |
    dd of="$1" bs=1M iflag=fullblock conv=notrunc,fsync status=none || exit
exec 3>&-
wait $!"""


def run(context: Context) -> None:
    if not context.short:
        sizes.measure()
    install.debian("curl", "fdisk", "qemu-utils", "time")
    mib, rounds = (96, 1) if context.short else (2048, 3)
    raw = _write_image(context.subfolder("images") / "image.raw", mib, context.seed)
    qcow2 = samples.converted(raw, "image.qcow2", "qcow2")
    url, disk, sums = origin.serve(context, raw.parent), context.folder / "disk", raw.with_name("s")

    def write(image: Path) -> Command:
        source = ["--url", f"{url}/{image.name}", "--checksum", samples.digest(image)]
        return [samples.agent(), "write", *source, "--disk", disk]

    commands: dict[str, Command] = {
        "pipeline": ["bash", "-c", _PIPELINE, f"{url}/{raw.name}", disk, sums],
        "raw": write(raw),
        "qcow2": write(qcow2),
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    peaks = dict.fromkeys(commands, 0.0)
    for _ in range(rounds):
        for name, command in commands.items():
            samples.blank(disk, mib + 128)
            seconds, peak = _measure(command, context.folder / "usage")
            times[name].append(seconds)
            peaks[name] = max(peaks[name], peak)
            checks.expect_same_bytes(disk, raw, "raw", 0, mib * MIB)
    expect(sums.read_text().startswith(samples.digest(raw)), "the pipeline's digest is wrong")

    medians = {name: statistics.median(taken) for name, taken in times.items()}
    for name, taken in times.items():
        memory = "" if name == "pipeline" else f", peak RSS {peaks[name]:.0f} MiB"
        spread = f"{min(taken):.2f} to {max(taken):.2f}"
        print(f"     {name}: {mib} MiB in {medians[name]:.2f} s ({spread}){memory}")
    expect(max(peaks["raw"], peaks["qcow2"]) < MAX_MIB, f"the agent took {MAX_MIB} MiB or more")
    passed(f"raw and qcow2 images of {mib} MiB are written in under {MAX_MIB} MiB")
    if not context.short:
        expect(medians["raw"] <= medians["pipeline"], "the agent is slower than the pipeline")
        passed("the agent is at least as fast as curl, sha256sum and dd")


def _write_image(file: Path, mib: int, seed: int) -> Path:
    noise = random.Random(seed).randbytes(MIB - 8)
    with file.open("wb") as image:
        image.write(bytes(MIB))
        for index in range(1, mib):
            image.write(index.to_bytes(8) + noise)
    output_of(["sfdisk", "--no-tell-kernel", file], stdin="label: dos\n,\n")
    return file


def _measure(command: Command, usage: Path) -> tuple[float, float]:
    """Seconds, and peak resident MiB."""
    os.sync()
    started = time.monotonic()
    output_of(["/usr/bin/time", "--format=%M", "--output", usage, *command], seconds=900)
    return time.monotonic() - started, int(usage.read_text()) / 1024
