"""Small disk images, made by other people's tools, and the agent as a process to write them."""

import hashlib
import random
from pathlib import Path

from disks.checks import MIB
from harness import install
from harness.checks import expect
from harness.processes import output_of

IMAGE_MIB = 16
# What a disk holds before it is written, so that a part which was skipped shows.
OLD = b"\xa5"
GUID = "11111111-2222-4333-8444-555555555555"


def agent() -> Path:
    binary = install.metald().with_name("metald-agent")
    expect(binary.is_file(), f"{binary} is missing: build it beside metald")
    return binary


def digest(file: Path, algorithm: str = "sha256") -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, algorithm).hexdigest()


def put(file: Path, offset: int, content: bytes) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


def blank(file: Path, mib: int) -> Path:
    with file.open("wb") as opened:
        opened.truncate(mib * MIB)
    return file


def used_disk(file: Path, mib: int = 96) -> Path:
    blank(file, mib)
    put(file, 0, OLD * (min(mib, IMAGE_MIB) * MIB))
    put(file, (mib - 1) * MIB, OLD * MIB)
    return file


def _filled(file: Path, seed: int) -> Path:
    """From 5 MiB on: noise, text and holes, none of them aligned to a cluster."""
    chance = random.Random(seed)
    blank(file, IMAGE_MIB)
    put(file, 5 * MIB, chance.randbytes(300_001))
    put(file, 7 * MIB + 123, chance.randbytes(200_000).hex().encode())
    put(file, 15 * MIB - 70_000, chance.randbytes(70_000))
    return file


def gpt_image(file: Path, seed: int) -> Path:
    """An EFI system partition with shim's list of loaders, and a data partition."""
    _filled(file, seed)
    esp = ["--new=1:1M:+4M", "--typecode=1:ef00", f"--partition-guid=1:{GUID}"]
    output_of(["sgdisk", *esp, "--new=3:5M:+10M", file])
    output_of(["mkfs.vfat", "--offset=2048", file, "4096"])
    vendor = file.parent / "EFI/lab"
    vendor.mkdir(parents=True, exist_ok=True)
    (vendor / "shimx64.efi").write_bytes(b"MZ")
    (vendor / "BOOTX64.CSV").write_text("shimx64.efi,Lab OS,,A comment\n", encoding="utf-16")
    output_of(["mcopy", "-s", "-i", f"{file}@@{MIB}", vendor.parent, "::"])
    return file


def gpt_image_for_4096(file: Path, seed: int) -> Path:
    keys = "g\nn\n1\n256\n+14M\nw\n"
    output_of(["fdisk", "--sector-size", "4096", _filled(file, seed)], stdin=keys)
    return file


def mbr_image(file: Path, seed: int, script: str = "1M,14M,L,*") -> Path:
    output_of(["sfdisk", _filled(file, seed)], stdin=f"label: dos\n{script}\n")
    return file


def converted(raw: Path, name: str, image_format: str, *options: str) -> Path:
    image = raw.with_name(name)
    output_of(["qemu-img", "convert", "-f", "raw", "-O", image_format, *options, raw, image])
    return image


def packed(file: Path, name: str, tool: str) -> Path:
    """Compressed in two members, as parallel compressors do."""
    script = f'(head -c 6000000 "$0" | {tool}; tail -c +6000001 "$0" | {tool}) > "$1"'
    output_of(["bash", "-ec", script, file, file.with_name(name)])
    return file.with_name(name)
