"""Runs QEMU guests under a private libvirtd, and observes them without going through a BMC."""

import os
import re
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from string import Template, ascii_lowercase
from xml.etree import ElementTree

from harness import install
from harness.checks import expect
from harness.context import Context
from harness.paths import INTEGRATION
from harness.processes import attempt, last_lines, output_of

OVMF_CODE = "/usr/share/OVMF/OVMF_CODE_4M.fd"
OVMF_VARS = "/usr/share/OVMF/OVMF_VARS_4M.fd"
SEABIOS = "/usr/share/seabios/bios-256k.bin"


class Firmware(Enum):
    """The values are as `guest/init` announces them."""

    UEFI = "uefi"
    BIOS = "bios"


_LOADERS = {
    Firmware.UEFI: f'<loader readonly="yes" type="pflash">{OVMF_CODE}</loader>'
    f'<nvram template="{OVMF_VARS}"/>',
    Firmware.BIOS: f'<loader readonly="yes" type="rom">{SEABIOS}</loader>',
}


@dataclass(frozen=True)
class Disk:
    serial: str
    size: int = 1 << 30
    # Linux names disks in the order of their PCI slots. Firmware tries them as they are listed.
    slot: int | None = None


_ONE_DISK = (Disk("only"),)
_DISK = """<disk type="file" device="disk">
  <source file="{file}"/><target dev="vd{letter}" bus="virtio"/><serial>{serial}</serial>{address}
</disk>"""


class Libvirt:
    """A libvirtd with a storage pool named `default`. Its guests end with the scenario."""

    def __init__(self, context: Context) -> None:
        expect(os.geteuid() == 0, "run as root: libvirtd is given namespaces of its own")
        install.debian(
            *("qemu-system-x86", "libvirt-daemon", "libvirt-daemon-driver-qemu"),
            *("libvirt-clients", "ovmf", "seabios", "iproute2"),
        )
        # Apart, since installing QEMU removes a qemu-utils from backports.
        install.debian("qemu-utils")
        self._folder = context.subfolder("libvirt")
        self._guest_count = 0
        self.uri = f"qemu+unix:///system?socket={self._folder}/run/libvirt/libvirt-sock"
        process = context.start("libvirtd", [INTEGRATION / "guest/libvirtd", self._folder])
        context.cleanup.callback(process.kill)
        self.network_namespace = Path(f"/proc/{process.pid}/ns/net")
        version = ["virsh", "--connect", self.uri, "version"]
        process.wait_until_ready(lambda: attempt(version).returncode == 0, seconds=120)
        self._pool = context.subfolder("libvirt/pool")
        self.virsh("pool-create-as", "default", "dir", "--target", self._pool)

    def virsh(self, *arguments: str | Path) -> str:
        return output_of(["virsh", "--connect", self.uri, *arguments], env={"LC_ALL": "C"}).strip()

    def define(
        self, name: str, firmware: Firmware, disks: Sequence[Disk] = _ONE_DISK, memory: int = 256
    ) -> "Guest":
        """A guest that is off, with blank disks and no CD. `memory` is in MiB."""
        self._guest_count += 1
        mac = f"52:54:00:00:00:{self._guest_count:02x}"
        files = {disk.serial: self._pool / f"{name}-{disk.serial}.raw" for disk in disks}
        guest = Guest(self, name, str(uuid.uuid4()), mac, self._folder / f"{name}.serial", files)
        guest.serial.touch()
        devices = ""
        for letter, disk in zip(ascii_lowercase, disks, strict=False):
            with files[disk.serial].open("wb") as blank:
                blank.truncate(disk.size)
            address = f'<address type="pci" slot="{disk.slot}"/>' if disk.slot else ""
            devices += _DISK.format(
                file=files[disk.serial], letter=letter, serial=disk.serial, address=address
            )
        template = Template((INTEGRATION / "guest/domain.xml").read_text())
        definition = self._folder / f"{name}.xml"
        definition.write_text(
            template.substitute(
                vars(guest), loader=_LOADERS[firmware], disk_devices=devices, memory=memory
            )
        )
        self.virsh("pool-refresh", "default")
        self.virsh("define", definition)
        return guest


@dataclass(frozen=True)
class Snapshot:
    """Equal before and after if the guest was not started, stopped, reset or reconfigured."""

    run_id: str
    boots: list[tuple[str, Firmware]]
    definition: str


@dataclass(frozen=True)
class Guest:
    libvirt: Libvirt
    name: str
    uuid: str
    mac: str
    serial: Path
    disks: dict[str, Path] = field(hash=False)  # By serial number.

    def state(self) -> str:
        return self.libvirt.virsh("domstate", self.name)

    def boots(self) -> list[tuple[str, Firmware]]:
        """The ISO and the firmware of every boot so far, as told on the serial port."""
        announcements = re.findall(r"guest booted: iso=(\S+) firmware=(\w+)\.", self._serial_text())
        return [(iso, Firmware(firmware)) for iso, firmware in announcements]

    def has_media(self) -> bool:
        domain = ElementTree.fromstring(self._definition())
        return domain.find("devices/disk[@device='cdrom']/source") is not None

    def snapshot(self) -> Snapshot:
        return Snapshot(self.libvirt.virsh("domid", self.name), self.boots(), self._definition())

    def describe(self) -> str:
        # Firmware writes escape sequences, which must not reach the terminal.
        said = re.sub(r"[^\n -~]", "", self._serial_text())
        return f"guest {self.name} is {self.state()}; end of {self.serial}:\n{last_lines(said)}"

    def _definition(self) -> str:
        return self.libvirt.virsh("dumpxml", "--inactive", self.name)

    def _serial_text(self) -> str:
        return self.serial.read_text(errors="replace")
