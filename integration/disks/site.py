"""A daemon with an agent image, sushy-tools, and guests that can reach the daemon."""

import random
from collections.abc import Callable
from pathlib import Path

from disks import checks
from harness import agent, disk_images, hosts, isos
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.disk_images import DiskBoot
from harness.guest_network import ADDRESS, GuestNetwork
from harness.libvirt import Disk, Firmware, Libvirt
from harness.ports import free_port
from harness.sushy import Sushy

BOOT_MODES = {Firmware.UEFI: "UEFI", Firmware.BIOS: "legacy"}
USER_DATA = "#cloud-config\nfinal_message: 'é, $HOME and \"quotes\"'\n"
NETWORK_DATA = {"services": [{"type": "dns", "address": "192.0.2.53"}]}
KEPT, ROOT = Disk("kept", 16 << 20, slot=8), Disk("root", 256 << 20, slot=9)
MEMORY_MIB = 384
WAIT_SECONDS = 600


class Site:
    def __init__(self, context: Context) -> None:
        checks.install_tools()
        self.context = context
        self.raw = disk_images.write_raw(context, context.subfolder("www") / "lab.raw")
        self.qcow2 = disk_images.write_qcow2(self.raw)
        self.images = isos.serve(context, self.raw.parent)
        self.libvirt = Libvirt(context)
        self.sushy = Sushy(context, self.libvirt)
        self.network = GuestNetwork(context, self.libvirt)
        port = free_port(consecutive=3)
        self.daemon = Daemon(
            context,
            *("--bmc-ca-file", self.sushy.ca_file, "--agent-image", agent.image()),
            *("--host-url", f"http://{ADDRESS}:{port}"),
            media_port=port,
        )
        self.downloads = self.network.forward(port)
        self.network.forward(port + 2)
        data = {"userData": USER_DATA, "networkData": str(NETWORK_DATA)}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "data"}}
        with self.daemon.connect() as api:
            api.create(SECRETS, hosts.bmc_secret())
            api.create(SECRETS, {**secret, "stringData": data})


class Host:
    """A guest whose first disk is protected, and whose second is chosen by its serial number."""

    def __init__(self, site: Site, firmware: Firmware, image: Path) -> None:
        self.site, self.firmware = site, firmware
        # SeaBIOS tries only one hard disk.
        disks = [ROOT, KEPT] if firmware is Firmware.BIOS else [KEPT, ROOT]
        self.guest = guest = site.libvirt.define(firmware.value, firmware, disks, MEMORY_MIB)
        self.root = guest.disks[ROOT.serial]
        self._kept_bytes = random.Random(site.context.seed).randbytes(KEPT.size)
        guest.disks[KEPT.serial].write_bytes(self._kept_bytes)
        self._path = f"{HOSTS}/{guest.name}"
        self._disk_boots = 0
        manifest = hosts.live_iso_host(
            guest.name,
            bmc=site.sushy.address_of(guest),
            mac=guest.mac,
            image="",
            boot_mode=BOOT_MODES[firmware],
        )
        manifest["metadata"]["annotations"] = {"metald.io/protect-disks": KEPT.serial}
        manifest["spec"] |= {
            "image": disk_images.spec_of(image, site.images),
            "rootDeviceHints": {"serialNumber": ROOT.serial},
            "userData": {"name": "data"},
            "networkData": {"name": "data"},
        }
        with site.daemon.connect() as api:
            self.uid: str = api.create(HOSTS, manifest)["metadata"]["uid"]

    def get(self) -> Json:
        with self.site.daemon.connect() as api:
            return api.get(self._path)

    def edit(self, spec: Json) -> None:
        with self.site.daemon.connect() as api:
            api.merge_patch(self._path, {"spec": spec})

    def ask_for(self, image: Path) -> None:
        self.edit({"image": disk_images.spec_of(image, self.site.images), "online": True})

    def messages(self, reason: str) -> list[str]:
        with self.site.daemon.connect() as api:
            events = api.items("/api/v1/namespaces/default/events")
        events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        own = (event for event in events if event["involvedObject"]["uid"] == self.uid)
        return [event["message"] for event in own if event["reason"] == reason]

    def agent_boots(self) -> int:
        return self.guest.serial.read_text(errors="replace").count("calling metald at")

    def wait_until(self, what: str, holds: Callable[[Json], object]) -> Json:
        """Any error of the host's ends the wait."""

        def probe() -> Json | None:
            host = self.get()
            expect(not hosts.error_of(host), f"{hosts.describe(host)}\n{self.guest.describe()}")
            return host if holds(host) else None

        return self.site.daemon.wait_for(
            what, probe, seconds=WAIT_SECONDS, interval=0.5, explain=self.guest.describe
        )

    def release(self) -> None:
        self.edit({"image": None, "online": False})
        self.wait_until("available", lambda host: hosts.state_of(host) == "available")
        expect_equal("the guest", (self.guest.state(), self.guest.has_media()), ("shut off", False))

    def expect_protected_disk_unchanged(self) -> None:
        is_same = self.guest.disks[KEPT.serial].read_bytes() == self._kept_bytes
        expect(is_same, "the protected disk has changed")

    def expect_to_boot(self, image: Path) -> None:
        self._disk_boots += 1
        self.wait_until(
            f"{image.name} to boot",
            lambda host: (
                hosts.state_of(host) == "provisioned"
                and len(disk_images.boots_of(self.guest)) >= self._disk_boots
            ),
        )
        meant = DiskBoot(self.firmware, ROOT.serial, self.uid, USER_DATA)
        expect_equal("boots", disk_images.boots_of(self.guest), [meant] * self._disk_boots)
        expect(not self.guest.has_media(), "the agent's ISO is still in the guest")
        passed(f"{image.name} boots under {self.firmware.name}, and prints its uuid and user data")

        checks.expect_image(self.root, image, image.suffix[1:])
        checks.expect_sound_table(self.root)
        drive = checks.read_config_drive(self.root)
        found = (drive["metadata"]["uuid"], drive["userdata"], drive["networkdata"])
        expect_equal("the config drive", found, (self.uid, USER_DATA, NETWORK_DATA))
        self.expect_protected_disk_unchanged()
        passed("qemu-img, sgdisk and cloud-init agree, and the protected disk is unchanged")
