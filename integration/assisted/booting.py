"""Customised ISOs boot under QEMU, and the guest gets all that was put into them."""

import shutil
from pathlib import Path

from assisted import samples as given
from assisted.samples import Samples, customise
from harness import coreos, install
from harness.checks import expect_equal, passed, wait_for
from harness.context import Context
from harness.libvirt import OVMF_CODE, OVMF_VARS, Firmware

_USUAL = ["ignition.firstboot", "ignition.platform.id=metal"]
# Unquoted, the second would end GRUB's menu entry and switch the guest off.
_ARGUMENTS = "plain=[::1]:#? hostile=};halt;{&"


def run(context: Context, samples: Samples) -> None:
    install.debian("qemu-system-x86", "ovmf", "seabios")
    base = context.folder / "bootable.iso"
    coreos.write_bootable_iso(context, base)
    flags = [samples.ignition, samples.keyfile, f"--kernel-argument={_ARGUMENTS}"]
    embedded = {
        "/config.ign": given.CONFIG.encode(),
        f"/etc/coreos-firstboot-network/{given.KEYFILE_NAME}": given.KEYFILE.encode(),
    }
    ramdisks = {
        given.RAMDISK_PATH: given.RAMDISK_TEXT.encode(),
        "/usr/bin/nmstatectl": coreos.NMSTATECTL,
    }
    assisted = ["--form=assisted-minimal", f"--rootfs-url={given.ROOTFS_URL}", "--nmstate"]
    minimal = customise(base, "assisted", *assisted, samples.ramdisk, *flags)
    rootfs = [f"coreos.live.rootfs_url={given.ROOTFS_URL}", "console=ttyS0", "quiet"]
    cases = [(minimal, "cdrom", rootfs, embedded | ramdisks)]
    if not context.short:
        live = ["console=ttyS0", "quiet", "coreos.liveiso=rhcos-bootable"]
        cases.append((minimal, "disk", rootfs, embedded | ramdisks))
        cases.append((customise(base, "full", *flags), "cdrom", live, embedded))
    for iso, medium, first, files in cases:
        for firmware in Firmware:
            what = f"{iso.name} as a {medium} under {firmware.name}"
            with context.section(f"{iso.name}-{medium}-{firmware.value}") as section:
                seen = boot(section, iso, medium, firmware)
            added = _ARGUMENTS.split()
            if firmware is Firmware.BIOS:
                added[1] = 'hostile="};halt;{&"'
            ours = [word for word in seen.arguments if not word.startswith(("BOOT_", "initrd="))]
            expect_equal(f"{what}: firmware", seen.firmware, firmware.value)
            expect_equal(f"{what}: arguments", ours, [*first, *_USUAL, *added])
            expect_equal(f"{what}: files", seen.files, files)
            passed(f"{what}: the guest got its arguments and {len(files)} files")


def boot(context: Context, iso: Path, medium: str, firmware: Firmware) -> coreos.Boot:
    command = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-m", "256"]
    command += ["-serial", "stdio", "-no-reboot"]
    command += ["-drive", f"file={iso},format=raw,media={medium},snapshot=on"]
    if firmware is Firmware.UEFI:
        variables = shutil.copy(OVMF_VARS, context.folder)
        command += ["-drive", f"if=pflash,format=raw,readonly=on,file={OVMF_CODE}"]
        command += ["-drive", f"if=pflash,format=raw,file={variables}"]
    qemu = context.start("qemu", command)

    def probe() -> coreos.Boot | None:
        qemu.expect_running()
        return coreos.last_boot(qemu.log.read_text(errors="replace"))

    return wait_for(f"{iso.name} to boot", probe, seconds=180, explain=qemu.log_tail)
