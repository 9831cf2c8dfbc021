"""A guest is inspected, gets a disk image, boots it and is cleaned."""

import hashlib

from disks import checks
from disks.site import KEPT, MEMORY_MIB, ROOT, Host, Site
from harness import hosts
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.libvirt import Firmware


def run(context: Context) -> None:
    site = Site(context)
    for firmware in [Firmware.BIOS] if context.short else [Firmware.BIOS, Firmware.UEFI]:
        host = Host(site, firmware, site.qcow2)
        host.expect_to_boot(site.qcow2)
        expect_equal("boots of the agent", host.agent_boots(), 1)
        passed(f"one boot inspected, cleaned and wrote: {host.messages('DiskChosen')[0]}")
        inventory_matches_the_guest(host)
        if not context.short:
            host.ask_for(site.raw)
            host.expect_to_boot(site.raw)
            expect_equal("boots of the agent", host.agent_boots(), 2)
        if firmware is Firmware.BIOS:
            deprovisioning_cleans(host)
        else:
            nothing_boots_with_cleaning_disabled(host)
    site.daemon.stop()


def inventory_matches_the_guest(host: Host) -> None:
    hardware, guest = host.get()["status"]["hardware"], host.guest
    disks = [
        (it["serialNumber"], it["sizeBytes"], it["alternateNames"]) for it in hardware["storage"]
    ]
    meant = [
        (disk.serial, disk.size, [name, f"/dev/disk/by-path/pci-0000:00:0{disk.slot}.0"])
        for disk, name in [(KEPT, "/dev/vda"), (ROOT, "/dev/vdb")]
    ]
    expect_equal("disks", disks, meant)
    cards = [(it["mac"], it["ip"], it["pxe"], it["model"]) for it in hardware["nics"]]
    address = host.site.network.address_of(guest.mac)
    expect_equal("cards", cards, [(guest.mac, address, True, "0x1af4 0x0001")])
    cpu = hardware["cpu"]
    expect_equal("CPU", (cpu["arch"], cpu["count"], "sse2" in cpu["flags"]), ("x86_64", 1, True))
    expect_equal("memory", hardware["ramMebibytes"], MEMORY_MIB)
    expect_equal("maker", hardware["systemVendor"]["manufacturer"], "QEMU")
    firmware = hardware["firmware"]["bios"]["vendor"]
    is_bios = host.firmware is Firmware.BIOS
    expect(firmware and (firmware == "SeaBIOS") == is_bios, f"the firmware is {firmware!r}")
    passed("the inventory matches the guest's definition and its DHCP lease")


def deprovisioning_cleans(host: Host) -> None:
    host.release()
    checks.expect_blank(host.root)
    host.expect_protected_disk_unchanged()
    message = host.messages("CleaningComplete")[-1]
    erased, _, spared = message.partition("Spared:")
    expect("serial root" in erased and "serial kept" in spared, f"misleading event: {message}")
    passed(f"deprovisioning cleans: {message}")


def nothing_boots_with_cleaning_disabled(host: Host) -> None:
    def evidence() -> tuple[str, bytes]:
        return hashlib.sha256(host.root.read_bytes()).hexdigest(), host.guest.serial.read_bytes()

    before = evidence(), host.messages("PowerOn")
    host.edit({"automatedCleaningMode": "disabled"})
    host.release()
    expect((evidence(), host.messages("PowerOn")) == before, "the guest was booted or changed")
    expect_equal("Cleaned", hosts.condition_of(host.get(), "Cleaned")["reason"], "Disabled")
    passed("with cleaning disabled nothing boots, and the disk is unchanged")
