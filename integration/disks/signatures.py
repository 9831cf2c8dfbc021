"""The agent, as a process, cleans a file on which real tools have left their signatures."""

from pathlib import Path

from disks import checks, samples
from disks.checks import MIB
from harness import install
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.processes import attempt, output_of

_PARTITION_MIB = 120
_LUKS = "cryptsetup luksFormat -q --disable-locks --pbkdf=pbkdf2 --pbkdf-force-iterations=1000"
# By blkid's name. Arrays, LVM, ZFS and Ceph are missing: their tools want a block device.
_MAKERS = {
    "ext4": "mkfs.ext4 -q",
    "btrfs": "mkfs.btrfs -q",
    "crypto_LUKS": f"{_LUKS} --luks2-metadata-size=4M --luks2-keyslots-size=1M --key-file=-",
    "swap": "mkswap",
    "vfat": "mkfs.vfat",
}
_BTRFS_COPY = 64 * MIB + 64


def run(context: Context) -> None:
    install.debian("btrfs-progs", "cryptsetup-bin", "e2fsprogs")
    volumes = {kind: samples.blank(context.folder / kind, _PARTITION_MIB) for kind in _MAKERS}
    for kind, volume in volumes.items():
        output_of([*_MAKERS[kind].split(), volume], stdin="passphrase")
    starts = {kind: (16 + 128 * index) * MIB for index, kind in enumerate(volumes)}
    lines = [f"{start // 512},{_PARTITION_MIB}M" for start in starts.values()]
    extended = f"{starts['btrfs'] // 512 - 2048},,E"
    for label, script in {"gpt": lines, "dos": [lines[0], extended, *lines[1:]]}.items():
        disk = samples.blank(context.folder / "used", 700)
        output_of(["sfdisk", disk], stdin="\n".join([f"label: {label}", *script, ""]))
        for kind, start in starts.items():
            place = [f"seek={start // MIB}", "bs=1M", "conv=sparse,notrunc"]
            output_of(["dd", f"if={volumes[kind]}", f"of={disk}", *place])
        expect_equal("signatures before", _found(disk, starts), [*volumes, "btrfs copy"])
        output_of([samples.agent(), "clean", "--disk", disk])
        expect_equal("signatures after", _found(disk, starts), [])
        checks.expect_blank(disk)
        expect(attempt(["sfdisk", "--dump", disk]).returncode != 0, "sfdisk still finds a table")
    passed(f"cleaning leaves blkid no {', '.join(volumes)} in GPT or logical partitions")


def _found(disk: Path, starts: dict[str, int]) -> list[str]:
    probes = [checks.probe(disk, start, _PARTITION_MIB * MIB) for start in starts.values()]
    with disk.open("rb") as file:
        file.seek(starts["btrfs"] + _BTRFS_COPY)
        copies = ["btrfs copy"] if file.read(8) == b"_BHRfS_M" else []
    return [probe["TYPE"] for probe in probes if "TYPE" in probe] + copies
