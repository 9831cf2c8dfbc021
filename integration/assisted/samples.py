"""What the offline steps put into an ISO, and how they run `metald image customise`."""

import gzip
import json
from pathlib import Path

from harness import install, isos
from harness.checks import expect
from harness.context import Context
from harness.processes import attempt, output_of

CONFIG = json.dumps({"ignition": {"version": "3.1.0"}, "passwd": {"users": [{"name": "zoe"}]}})
KEYFILE_NAME = "uplink.nmconnection"
KEYFILE = "[connection]\nid=uplink\ntype=ethernet\n"
RAMDISK_PATH = "/etc/assisted/network/host0/mac_interface.ini"
RAMDISK_TEXT = "52:54:00:00:00:01=eth0\n"
ROOTFS_URL = "https://images.example/boot-artifacts/rootfs?arch=x86_64&version=9.6"


class Samples:
    """Each attribute is a flag of `customise`, with its file."""

    def __init__(self, context: Context) -> None:
        folder = context.subfolder("samples")
        (folder / "config.ign").write_text(CONFIG)
        (folder / KEYFILE_NAME).write_text(KEYFILE)
        file = folder / f"ramdisk{RAMDISK_PATH}"
        file.parent.mkdir(parents=True)
        file.write_text(RAMDISK_TEXT)
        isos.write_cpio(folder / "ramdisk", folder / "ramdisk.cpio")
        self.ramdisk_bytes = gzip.compress((folder / "ramdisk.cpio").read_bytes())
        (folder / "ramdisk.img").write_bytes(self.ramdisk_bytes)
        self.ignition = f"--ignition={folder / 'config.ign'}"
        self.keyfile = f"--keyfile={folder / KEYFILE_NAME}"
        self.ramdisk = f"--ramdisk={folder / 'ramdisk.img'}"


def customise(base: Path, name: str, *flags: str) -> Path:
    """The output, which is written beside the base."""
    output = base.with_suffix(f".{name}")
    output_of([install.metald(), "image", "customise", base, "--output", output, *flags])
    return output


def expect_refusal(base: Path, words: str, *flags: str) -> None:
    before = set(base.parent.iterdir())
    output = base.with_suffix(".refused")
    result = attempt([install.metald(), "image", "customise", base, "--output", output, *flags])
    expect(
        result.returncode == 1 and words in result.stderr,
        f"{base.name} {flags}: expected a refusal with {words!r}, got {result.stderr!r}",
    )
    expect(set(base.parent.iterdir()) == before, f"{base.name} {flags}: a file was left behind")
