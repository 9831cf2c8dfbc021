"""Guests behind virtualbmc are inspected, get a disk image and boot it, by IPMI and PXE alone."""

from harness import agent, disk_images, hosts, isos
from harness.api import HOSTS, SECRETS
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.disk_images import DiskBoot
from harness.libvirt import Firmware, Guest
from netboot.guests import DISK, Guests
from netboot.segment import Capture, Segment
from netboot.site import SERVER, WAIT_SECONDS, Site
from netboot.site_servers import SITE_SERVER, start_site_dnsmasq

USER_DATA = "#cloud-config\n"


def run_bios(context: Context) -> None:
    lab = Lab(context, *SERVER)
    guest = lab.provision(Firmware.BIOS, "10.99.1.")
    if not context.short:
        lab.starts_its_disk_after_trying_the_network(guest)
        lab.ignores_an_unknown_guest()


def run_uefi(context: Context) -> None:
    lab = Lab(context, *SERVER)
    guest = lab.provision(Firmware.UEFI, "10.99.1.")
    lab.site.patch(guest.name, {"spec": {"image": None, "online": False}})
    lab.site.wait_for(
        guest.name, "to be cleaned", lambda it: hosts.state_of(it) == "available", guest.describe
    )
    with guest.disks[DISK.serial].open("rb") as disk:
        expect(not any(disk.read(1 << 20)), "the disk's first MiB is not erased")
    expect_equal("the guest", guest.state(), "shut off")
    passed("deprovisioning boots the agent from the network again, and erases the disk")


def run_proxy(context: Context) -> None:
    lab = Lab(context)
    start_site_dnsmasq(context, lab.segment.add_machine("server", SITE_SERVER), "")
    for firmware in Firmware:
        guest = lab.provision(firmware, "10.99.0.")
        leases = (context.folder / "dnsmasq.leases").read_text()
        expect(guest.mac in leases, "the address is not from dnsmasq")
        if firmware is Firmware.BIOS:
            lab.starts_its_disk_after_trying_the_network(guest)
        else:
            lab.stop(guest)
    lab.ignores_an_unknown_guest()


class Lab:
    def __init__(self, context: Context, *flags: str) -> None:
        self.segment = Segment(context)
        raw = disk_images.write_raw(context, context.subfolder("www") / "lab.raw")
        self._image = disk_images.spec_of(raw, isos.serve(context, raw.parent))
        self.guests = Guests(context, self.segment)
        self.capture = Capture(context)
        self.site = Site(context, *flags, agent_image=agent.image())
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "data"}}
        self.site.create(SECRETS, {**secret, "stringData": {"userData": USER_DATA}})

    def provision(self, firmware: Firmware, network: str) -> Guest:
        guest = self.guests.define(firmware.value, firmware)
        manifest = self.guests.ipmi_host(guest, firmware, "")
        hints = {"serialNumber": DISK.serial}
        manifest["spec"] |= {
            "image": self._image,
            "rootDeviceHints": hints,
            "userData": {"name": "data"},
        }
        self.site.create(HOSTS, manifest)
        host = self.site.wait_for(
            guest.name,
            "to boot its disk",
            lambda it: hosts.state_of(it) == "provisioned" and disk_images.boots_of(guest),
            guest.describe,
        )
        meant = DiskBoot(firmware, DISK.serial, host["metadata"]["uid"], USER_DATA)
        expect_equal("the boots", disk_images.boots_of(guest), [meant])
        hardware = host["status"]["hardware"]
        nic = hardware["nics"][0]
        found = (nic["mac"], nic["ip"][: len(network)], hardware["storage"][0]["serialNumber"])
        expect_equal("the inventory", found, (guest.mac, network, DISK.serial))
        files = {it.file.rpartition(".")[2] for it in self.capture.our_replies_to(guest.mac)} - {""}
        expect_equal(
            "the boot files", files, {"efi", "ipxe"} if firmware is Firmware.UEFI else {"ipxe"}
        )
        passed(f"under {firmware.name} the guest is inspected, gets a disk image and boots it")
        return guest

    def stop(self, guest: Guest) -> None:
        self.site.patch(
            guest.name, {"metadata": {"annotations": {"reboot.metal3.io/off": '{"mode":"hard"}'}}}
        )
        self.site.wait_for(guest.name, "to be off", lambda it: not it["status"]["poweredOn"])

    def starts_its_disk_after_trying_the_network(self, guest: Guest) -> None:
        self.stop(guest)
        self.guests.set_boot_order(guest, ["network", "hd"])
        self.capture.packets.clear()
        self.site.patch(guest.name, {"metadata": {"annotations": {"reboot.metal3.io/off": None}}})
        self.site.wait_for(
            guest.name, "to boot again", lambda _: disk_images.boots_of(guest)[1:], guest.describe
        )
        expect(self.capture.requests_of(guest.mac), "the guest did not try the network")
        expect_equal("files", [it for it in self.capture.our_replies_to(guest.mac) if it.file], [])
        self.stop(guest)
        passed("a guest that tries the network first is named no file, and starts from its disk")

    def ignores_an_unknown_guest(self) -> None:
        guest = self.guests.define("unknown", Firmware.BIOS)
        self.guests.set_boot_order(guest, ["network"])
        self.guests.libvirt.virsh("start", guest.name)
        self.site.daemon.wait_for(
            "the unknown guest to ask twice",
            lambda: self.capture.requests_of(guest.mac)[1:],
            seconds=WAIT_SECONDS,
        )
        self.guests.libvirt.virsh("destroy", guest.name)
        expect(any(guest.mac in name for name in self.site.metrics()), "it is not listed")
        expect_equal("our replies", self.capture.our_replies_to(guest.mac), [])
        passed("an unknown guest gets no answer, and is listed")
