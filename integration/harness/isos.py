"""Builds the ISOs that scenarios boot, and serves them."""

import re
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from harness import install
from harness.checks import ScenarioError
from harness.context import Context
from harness.paths import INTEGRATION
from harness.ports import free_port
from harness.processes import output_of

_KERNEL_PACKAGE = "linux-image-cloud-amd64"
_POWER_BUTTON_MODULES = ("evdev.ko", "button.ko")
_KERNEL_ARGUMENTS = "console=ttyS0 quiet"


def write_small_iso(context: Context, file: Path, label: str = "ISOIMAGE") -> None:
    """A real ISO 9660 image of about 1 MiB, for machines that only pretend to boot."""
    install.debian("xorriso")
    tree = Path(tempfile.mkdtemp(dir=context.folder))
    (tree / "payload").write_bytes(bytes(640 * 1024))
    output_of(["xorriso", "-as", "mkisofs", "-V", label, "-o", file, tree])


def write_bootable_iso(context: Context, file: Path) -> None:
    """Linux for UEFI and BIOS, running `guest/init`, which announces the stem of `file`."""
    install.debian(
        *("busybox-static", "cpio", "dosfstools", "grub-common", "grub-efi-amd64-bin"),
        *("isolinux", "mtools", "syslinux-common", "xorriso"),
    )
    kernel = install.cached("guest-kernel", [_KERNEL_PACKAGE, *_POWER_BUTTON_MODULES], _get_kernel)
    work = Path(tempfile.mkdtemp(dir=context.folder))
    tree = work / "iso"
    tree.mkdir()
    shutil.copy(kernel / "vmlinuz", tree)
    _write_initrd(work / "root", kernel, file.stem, tree / "initrd")
    _add_bios_loader(tree)
    _add_uefi_loader(work, tree / "efi.img")
    bios = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-load-size", "4", "-boot-info-table"]
    uefi = ["-eltorito-alt-boot", "-e", "efi.img", "-no-emul-boot"]
    output_of(["xorriso", "-as", "mkisofs", "-R", "-o", file, "-c", "boot.cat", *bios, *uefi, tree])
    shutil.rmtree(work)


def serve(context: Context, folder: Path) -> str:
    """Serve a folder over HTTP, and return its URL."""
    port = free_port()
    options = ["--bind", "127.0.0.1", "--directory", str(folder), str(port)]
    server = context.start("image-server", [sys.executable, "-m", "http.server", *options])

    def accepts() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    server.wait_until_ready(accepts)
    return f"http://127.0.0.1:{port}"


def _get_kernel(folder: Path) -> None:
    """Unpack Debian's kernel, since installing it would change how this machine boots."""
    install.update_debian_index()
    dependencies = output_of(["apt-cache", "depends", _KERNEL_PACKAGE])
    if not (package := re.search(r"Depends: (linux-image-\S+)", dependencies)):
        raise ScenarioError(f"{_KERNEL_PACKAGE} names no kernel:\n{dependencies}")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        output_of(["apt-get", "download", package[1]], cwd=work, seconds=600)
        output_of(["dpkg-deb", "--extract", next(work.glob("*.deb")), work])
        shutil.copy(next(work.glob("boot/vmlinuz-*")), folder / "vmlinuz")
        for module in _POWER_BUTTON_MODULES:
            shutil.copy(next(work.rglob(module)), folder)


def _write_initrd(root: Path, kernel: Path, iso_name: str, initrd: Path) -> None:
    for folder in ("bin", "dev", "sys"):
        (root / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(INTEGRATION / "guest/init", root)
    for module in _POWER_BUTTON_MODULES:
        shutil.copy(kernel / module, root)
    (root / "iso-name").write_text(iso_name)
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    output_of(["cpio", "--create", "--format=newc", "-O", initrd], stdin=listing, cwd=root)


def _add_bios_loader(tree: Path) -> None:
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", tree)
    shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", tree)
    (tree / "isolinux.cfg").write_text(f"default /vmlinuz initrd=/initrd {_KERNEL_ARGUMENTS}\n")


def _add_uefi_loader(work: Path, image: Path) -> None:
    script = (
        f"search -f /vmlinuz -s root\nlinux /vmlinuz {_KERNEL_ARGUMENTS}\ninitrd /initrd\nboot\n"
    )
    (work / "grub.cfg").write_text(script)
    options = ["-O", "x86_64-efi", "-p", "/", "-c", "grub.cfg", "-o", "BOOTX64.EFI"]
    output_of(["grub-mkimage", *options, "iso9660", "search", "linux", "boot"], cwd=work)
    output_of(["mkfs.vfat", "-C", image, "1440"])
    output_of(["mmd", "-i", image, "::EFI", "::EFI/BOOT"])
    output_of(["mcopy", "-i", image, work / "BOOTX64.EFI", "::EFI/BOOT/"])
