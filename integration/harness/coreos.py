"""CoreOS live ISOs: real layouts that cannot boot, and a bootable one in the same layout."""

import base64
import json
import lzma
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from harness import install, isos
from harness.context import Context
from harness.paths import shared
from harness.processes import output_of

# What the rootfs has as /usr/bin/nmstatectl.
NMSTATECTL = b"#!/bin/sh\necho a stand-in for nmstatectl\n"
_AREA_END = "\n" + "#" * 1023
_MARKER = "# COREOS_KARG_EMBED_AREA\n"
_GRUB = "set timeout=0\nmenuentry 'Live' {\n\tlinux /images/pxeboot/vmlinuz "
_ISOLINUX = (
    "default linux\nlabel linux\n  kernel /images/pxeboot/vmlinuz\n"
    "  append initrd=/images/pxeboot/initrd.img,/images/ignition.img "
)


def real_layout(context: Context, name: str) -> Path:
    """One of coreos-installer's fixtures, such as `2023-07.x86_64`, unpacked."""
    file = context.folder / f"{name}.iso"
    packed = shared(f"data/coreos-iso/embed-areas-{name}.iso.xz")
    file.write_bytes(lzma.decompress(packed.read_bytes()))
    return file


def installer(*arguments: str | Path) -> str:
    return output_of([install.coreos_installer(), *arguments])


def write_bootable_iso(context: Context, file: Path, *, filler_bytes: int = 1 << 20) -> None:
    """A hybrid ISO for BIOS and UEFI, with embed areas and miniso.dat, running `guest/coreos-init`.

    Its volume ID is `rhcos-` and the stem of `file`. Its rootfs has `filler_bytes` of zeros besides
    a squashfs, and the guest never fetches it.
    """
    install.debian("xorriso")
    work = Path(tempfile.mkdtemp(dir=context.folder))
    tree, volume_id = work / "iso", f"rhcos-{file.stem}"
    for folder in ("EFI/redhat", "coreos", "images/pxeboot", "isolinux"):
        (tree / folder).mkdir(parents=True)
    pxeboot = tree / "images/pxeboot"
    isos.write_linux(work, "coreos-init", file.stem, pxeboot / "vmlinuz", pxeboot / "initrd.img")
    _add_loaders_and_areas(work, tree, volume_id)
    _master(tree, volume_id, work / "minimal.iso")
    _write_rootfs(work, filler_bytes, pxeboot / "rootfs.img")
    (tree / "coreos/miniso.dat").write_bytes(bytes(16384))
    _master(tree, volume_id, file)
    installer("pack", "minimal-iso", file, work / "minimal.iso")
    shutil.rmtree(work)


@dataclass(frozen=True)
class Boot:
    """What `guest/coreos-init` printed."""

    firmware: str
    arguments: list[str]
    files: dict[str, bytes]  # By absolute path.


def last_boot(console: str) -> Boot | None:
    """The last boot in a serial console's text, once the guest has printed all of it."""
    text = console.replace("\r", "").rpartition("guest arguments: ")[2]
    if not (end := re.search(r"^guest booted: iso=\S+ firmware=(\w+)\.$", text, re.MULTILINE)):
        return None
    files = re.findall(r"^guest file: (\S+) (\S*)$", text, re.MULTILINE)
    arguments = text.partition("\n")[0].split()
    return Boot(end[1], arguments, {path: base64.b64decode(data) for path, data in files})


def _add_loaders_and_areas(work: Path, tree: Path, volume_id: str) -> None:
    default = (
        f"console=ttyS0 quiet coreos.liveiso={volume_id} "
        "ignition.firstboot ignition.platform.id=metal"
    )
    area = default + _AREA_END
    initrds = "\tinitrd /images/pxeboot/initrd.img /images/ignition.img\n}\n"
    (tree / "EFI/redhat/grub.cfg").write_text(_GRUB + area + _MARKER + initrds)
    isos.add_isolinux(tree / "isolinux", _ISOLINUX + area + _MARKER)
    stub = "search -f /coreos/kargs.json -s root\nset prefix=($root)/EFI/redhat\n"
    isos.write_grub(work, stub, tree / "images/efiboot.img", "normal")
    (tree / "images/ignition.img").write_bytes(bytes(256 << 10))
    files = [
        {"path": "EFI/redhat/grub.cfg", "offset": len(_GRUB)},
        {"path": "isolinux/isolinux.cfg", "offset": len(_ISOLINUX)},
    ]
    for name, content in {
        "kargs": {"default": default, "files": files, "size": len(area)},
        "igninfo": {"file": "images/ignition.img"},
        "features": {"live-initrd-network": True},
    }.items():
        (tree / f"coreos/{name}.json").write_text(json.dumps(content, indent=2))


def _write_rootfs(work: Path, filler_bytes: int, rootfs: Path) -> None:
    install.debian("squashfs-tools")
    deployments = work / "system/ostree/deploy/rhcos/deploy"
    (deployments / "0123abcd.0/usr/bin").mkdir(parents=True)
    (deployments / "0123abcd.0/usr/bin/nmstatectl").write_bytes(NMSTATECTL)
    (deployments / "0123abcd.0.origin").write_text("[origin]\n")
    content = work / "rootfs"
    content.mkdir()
    with (content / "filler").open("wb") as filler:
        filler.truncate(filler_bytes)
    output_of(["mksquashfs", work / "system", content / "root.squashfs", "-quiet"])
    isos.write_cpio(content, rootfs)


def _master(tree: Path, volume_id: str, file: Path) -> None:
    # Level 1 gives the 8.3 names that coreos-installer looks for.
    names = ["-iso-level", "1", "-R", "-J", "-V", volume_id, "-c", "isolinux/boot.cat"]
    bios = ["-b", "isolinux/isolinux.bin", "-no-emul-boot", "-boot-load-size", "4"]
    bios += ["-boot-info-table", "-isohybrid-mbr", "/usr/lib/ISOLINUX/isohdpfx.bin"]
    uefi = ["-eltorito-alt-boot", "-e", "images/efiboot.img", "-no-emul-boot"]
    uefi += ["-isohybrid-gpt-basdat"]
    output_of(["xorriso", "-as", "mkisofs", "-o", file, *names, *bios, *uefi, tree])
