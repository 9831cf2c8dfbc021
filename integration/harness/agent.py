"""Builds the agent image that scenarios boot."""

import atexit
import functools
import re
import shutil
import tempfile
from pathlib import Path

from harness import install
from harness.checks import ScenarioError, expect
from harness.processes import output_of

CLOUD_KERNEL = "linux-image-cloud-amd64"
GENERIC_KERNEL = "linux-image-amd64"
# What a guest prints when the daemon has first answered it.
CALLED_HOME = "metald-agent: metald has answered"


@functools.cache
def image(lldp_seconds: int = 0) -> Path:
    """The ISO for `--agent-image`. Its kernel drives virtio, NVMe and IDE, but not SATA."""
    return build(CLOUD_KERNEL, f"--kernel-argument=metald.lldp_wait={lldp_seconds}")


def build(kernel: str, *flags: str | Path) -> Path:
    """An ISO with the kernel of that Debian package. It lasts until the run ends."""
    install.debian("grub-common", "grub-efi-amd64-bin", "isolinux", "syslinux-common", "xorriso")
    iso = Path(tempfile.mkdtemp(dir=_folder())) / "agent.iso"
    sources: list[str | Path] = ["--kernel-root", kernel_root(kernel), "--agent", program()]
    command: list[str | Path] = [install.metald(), "agent-image", "build", "--output", iso]
    output_of([*command, *sources, *flags], seconds=600)
    return iso


@functools.cache
def program() -> Path:
    """The agent beside the metald under test, stripped, since an emulated guest unpacks slowly."""
    built = install.metald().with_name("metald-agent")
    expect(built.is_file(), f"{built} is missing: build it, and keep it beside metald")
    install.debian("binutils")
    output_of(["strip", "-o", _folder() / built.name, built])
    return _folder() / built.name


def kernel_root(package: str) -> Path:
    """Debian's kernel, unpacked, since installing it would change how this machine boots."""

    def unpack(folder: Path) -> None:
        install.update_debian_index()
        dependencies = output_of(["apt-cache", "depends", package])
        if not (versioned := re.search(r"Depends: (linux-image-\S+)", dependencies)):
            raise ScenarioError(f"{package} names no kernel:\n{dependencies}")
        install.unpack_debian(folder, versioned[1])

    return install.cached(package, [package], unpack)


@functools.cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix="metald-agent-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
