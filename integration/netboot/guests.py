"""QEMU guests on the segment."""

from collections.abc import Sequence
from xml.etree import ElementTree

from harness import hosts, install, namespaces
from harness.api import Json
from harness.context import Context
from harness.ipmi import VirtualBmc
from harness.libvirt import Disk, Firmware, Guest, Libvirt
from netboot.segment import Segment, ip

BOOT_MODES = {Firmware.UEFI: "UEFI", Firmware.BIOS: "legacy"}
DISK = Disk("root", 256 << 20)
_MEMORY_MIB = 512


class Guests:
    def __init__(self, context: Context, segment: Segment) -> None:
        install.debian("ipmitool", "ipxe-qemu")
        self._context = context
        self.libvirt = Libvirt(context)
        segment.plug("uplink", self.libvirt.network_namespace)
        with namespaces.inside(self.libvirt.network_namespace):
            ip("link set uplink master br0 up")

    def define(self, name: str, firmware: Firmware, *, has_pxe: bool = True) -> Guest:
        """Under UEFI it is OVMF that boots from the network. SeaBIOS needs QEMU's iPXE ROM."""
        guest = self.libvirt.define(name, firmware, [DISK], _MEMORY_MIB)
        domain = self._domain_of(guest)
        if firmware is Firmware.BIOS:
            for rom in domain.iterfind("devices/interface/rom"):
                rom.set("enabled", "yes")
        settings = ElementTree.SubElement(domain, "sysinfo", type="fwcfg")
        for version in "6" if has_pxe else "46":
            key = f"opt/org.tianocore/IPv{version}PXESupport"
            ElementTree.SubElement(settings, "entry", name=key).text = "n"
        self._redefine(domain)
        return guest

    def set_boot_order(self, guest: Guest, devices: Sequence[str]) -> None:
        domain = self._domain_of(guest)
        for system in domain.iterfind("os"):
            for earlier in system.findall("boot"):
                system.remove(earlier)
            system.extend(ElementTree.Element("boot", dev=device) for device in devices)
        self._redefine(domain)

    def ipmi_host(self, guest: Guest, firmware: Firmware, image: str) -> Json:
        bmc = VirtualBmc(
            self._context.cleanup.enter_context(self._context.section(guest.name)), guest
        )
        address, mode = f"ipmi://127.0.0.1:{bmc.ipmitool.port}", BOOT_MODES[firmware]
        return hosts.live_iso_host(
            guest.name, bmc=address, mac=guest.mac, image=image, boot_mode=mode
        )

    def _domain_of(self, guest: Guest) -> ElementTree.Element:
        return ElementTree.fromstring(self.libvirt.virsh("dumpxml", "--inactive", guest.name))

    def _redefine(self, domain: ElementTree.Element) -> None:
        file = self._context.folder / "domain.xml"
        ElementTree.ElementTree(domain).write(file)
        self.libvirt.virsh("define", file)
