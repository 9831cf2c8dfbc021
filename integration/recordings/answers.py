"""What is true of each recorded machine."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness.api import Json
from harness.checks import expect, expect_equal
from harness.paths import shared


@dataclass(frozen=True)
class Machine:
    name: str
    profile: str
    slots: tuple[str, ...]  # Any of them is right.
    disks: tuple[int, ...]  # As the OS sees them: a RAID volume in place of its members.
    quirks: tuple[str, ...]  # Those that are reported of its BMC.

    @property
    def tree(self) -> Path:
        return shared(f"data/redfish/{self.name}")


_ILO = (
    "boot-locked-in-post",
    "reset-refused-after-change",
    "boot-mode-refused",
    "eject-needs-body",
)

MACHINES = (
    Machine(
        "dell-poweredge-r750",
        "dell-idrac9",
        ("Systems/System.Embedded.1/VirtualMedia/1",),
        (1920383410176,) * 2,
        (
            *("override-only-in-settings", "not-ready", "task-appears-late"),
            *("insert-fails-after-eject", "stale-after-eject"),
        ),
    ),
    Machine(
        "hpe-dl385-gen10plus-v2",
        "hpe-ilo5",
        ("Managers/1/VirtualMedia/2",),
        (6401252745216,) * 16 + (480070426624,),
        _ILO,
    ),
    Machine(
        "hpe-dl380a-gen11",
        "hpe-ilo6",
        ("Managers/1/VirtualMedia/2",),
        (6401252745216,) * 5 + (1599774654464,),
        _ILO,
    ),
    Machine(
        "lenovo-sr670-v2",
        "lenovo-xcc",
        ("Systems/1/VirtualMedia/EXT1",),
        (960000000000, 7680000000000) * 2,
        ("only-ext-slots-mount", "etag-never-matches", "disk-override-hangs"),
    ),
    Machine(
        "supermicro-sys-821ge-tnhr",
        "supermicro",
        ("Managers/1/VirtualMedia/VirtualMedia1",),
        (7681501126656,) * 8,
        ("target-resets-enabled", "no-eject-while-empty"),
    ),
    # It has no slot until its OEM form has mounted an image.
    Machine(
        "supermicro-x10sdv-tln4f",
        "supermicro",
        ("Managers/1/VM1/CD1",),
        (),
        ("target-resets-enabled", "http-images-only"),
    ),
    # It has no slot until remote media is enabled.
    Machine(
        "nvidia-dgx-h100",
        "ami-megarac",
        ("Managers/BMC/VirtualMedia/CD1",),
        (1920383410176,) * 2 + (3840755982336,) * 8,
        (
            *("if-match-required", "whole-boot-required", "override-only-in-settings"),
            *("insert-needs-login", "expand-drops-fields"),
        ),
    ),
    Machine(
        "nvidia-gb200-nvl",
        "openbmc",
        ("Managers/BMC_0/VirtualMedia/USB1", "Managers/BMC_0/VirtualMedia/USB2"),
        (3840755982336,) * 8 + (1920383410176,),
        ("https-images-only", "override-only-in-settings"),
    ),
)


def _published_rows(machine: Machine) -> list[list[str]]:
    """Its cells in the tables of the recordings' SOURCE.md: identity first, then devices."""
    answers = shared("data/redfish/SOURCE.md").read_text().partition("## Right answers")[2]
    rows = [line for line in answers.splitlines() if line.startswith(f"| `{machine.name}` |")]
    expect_equal(f"rows for {machine.name} in SOURCE.md", len(rows), 2)
    return [[cell.strip() for cell in row.split("|")[2:-1]] for row in rows]


def expect_hardware(machine: Machine, hardware: Json, *, anonymous: bool = False) -> None:
    """An `anonymous` tree has other serial numbers and MACs."""
    (_, maker, model, serial, bios, _, threads, ram), (macs, *_) = _published_rows(machine)
    vendor = hardware.get("systemVendor", {})
    found_macs = sorted(nic["mac"] for nic in hardware.get("nics", []))
    right_macs = sorted(re.findall(r"(?:\w\w:){5}\w\w", macs))
    comparisons: dict[str, tuple[object, object]] = {
        "manufacturer": (vendor.get("manufacturer"), maker.removesuffix(" (from Chassis)")),
        "model": (vendor.get("productName"), model.removesuffix(" (from Chassis)")),
        "BIOS": (hardware.get("firmware", {}).get("bios", {}).get("version", "none"), bios),
        "threads": (hardware.get("cpu", {}).get("count"), int(threads)),
        "RAM": (hardware.get("ramMebibytes"), int(ram)),
        "NICs": (len(found_macs), len(right_macs)) if anonymous else (found_macs, right_macs),
        "disks": (
            sorted(disk["sizeBytes"] for disk in hardware.get("storage", [])),
            sorted(machine.disks),
        ),
    }
    if not anonymous:
        # The first that the cell names, which is the linked chassis's where the system has none.
        first = re.search(r"\b[0-9A-Z]{7,}\b", serial)
        comparisons["serial"] = (vendor.get("serialNumber"), first[0] if first else None)
    wrong = [
        f"{k}: {got!r}, not {right!r}" for k, (got, right) in comparisons.items() if got != right
    ]
    expect(not wrong, f"{machine.name} has " + "; ".join(wrong))
