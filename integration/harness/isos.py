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
    install.debian("xorriso")
    work = Path(tempfile.mkdtemp(dir=context.folder))
    tree = work / "iso"
    tree.mkdir()
    write_linux(work, "init", file.stem, tree / "vmlinuz", tree / "initrd")
    add_isolinux(tree, f"default /vmlinuz initrd=/initrd {_KERNEL_ARGUMENTS}\n")
    script = (
        f"search -f /vmlinuz -s root\nlinux /vmlinuz {_KERNEL_ARGUMENTS}\ninitrd /initrd\nboot\n"
    )
    write_grub(work, script, tree / "efi.img")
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


def write_linux(work: Path, init: str, iso_name: str, vmlinuz: Path, initrd: Path) -> None:
    """A kernel, and an initrd that runs `init`, a script in `guest/`."""
    install.debian("busybox-static")
    kernel = install.cached("guest-kernel", [_KERNEL_PACKAGE, *_POWER_BUTTON_MODULES], _get_kernel)
    shutil.copy(kernel / "vmlinuz", vmlinuz)
    root = work / "root"
    for folder in ("bin", "dev", "proc", "sys"):
        (root / folder).mkdir(parents=True)
    shutil.copy("/bin/busybox", root / "bin")
    shutil.copy(INTEGRATION / "guest" / init, root / "init")
    for module in _POWER_BUTTON_MODULES:
        shutil.copy(kernel / module, root)
    (root / "iso-name").write_text(iso_name)
    write_cpio(root, initrd)


def write_cpio(root: Path, archive: Path) -> None:
    install.debian("cpio")
    listing = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    output_of(["cpio", "--create", "--format=newc", "-O", archive], stdin=listing, cwd=root)


def add_isolinux(folder: Path, config: str) -> None:
    install.debian("isolinux", "syslinux-common")
    shutil.copy("/usr/lib/ISOLINUX/isolinux.bin", folder)
    shutil.copy("/usr/lib/syslinux/modules/bios/ldlinux.c32", folder)
    (folder / "isolinux.cfg").write_text(config)


def write_grub(work: Path, script: str, image: Path, *modules: str) -> None:
    """An EFI system partition whose GRUB runs `script`."""
    install.debian("dosfstools", "grub-common", "grub-efi-amd64-bin", "mtools")
    (work / "grub.cfg").write_text(script)
    options = ["-O", "x86_64-efi", "-p", "/", "-c", "grub.cfg", "-o", "BOOTX64.EFI"]
    output_of(["grub-mkimage", *options, "iso9660", "search", "linux", "boot", *modules], cwd=work)
    output_of(["mkfs.vfat", "-C", image, "1440"])
    output_of(["mmd", "-i", image, "::EFI", "::EFI/BOOT"])
    output_of(["mcopy", "-i", image, work / "BOOTX64.EFI", "::EFI/BOOT/"])
