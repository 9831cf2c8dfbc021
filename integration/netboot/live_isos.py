"""Guests boot live ISOs from the network, and print what they got. One runs at a time."""

import base64
import json
import re
import urllib.request
import uuid

from assisted import samples
from assisted.boot import VERSION, config_with
from assisted.service import AssistedService, InfraEnv, token, write_os_images
from harness import coreos, hosts, isos
from harness.api import HOSTS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.libvirt import Firmware, Guest
from harness.sushy import Sushy
from netboot.guests import Guests
from netboot.segment import Capture, Segment
from netboot.site import SERVER, Site, milestone_of
from netboot.site_servers import SITE_SERVER, printed_for, start_site_dnsmasq

LIVE_IMAGES = "/apis/metald.io/v1alpha1/namespaces/default/liveimages"
# Each would be a command or a comment to iPXE.
HOSTILE = 'note="a || exit ; poweroff && #b"'


def run(context: Context) -> None:
    segment = Segment(context)
    www = context.subfolder("www")
    coreos.write_bootable_iso(context, www / "base.iso")
    isos.write_bootable_iso(context, www / "plain.iso")
    images = isos.serve(context, www)
    guests = Guests(context, segment)
    with context.section("own-dhcp") as section:
        service = section.cleanup.enter_context(AssistedService())
        sushy = Sushy(section, guests.libvirt)
        os_images = write_os_images(section.folder / "os.json", {VERSION: f"{images}/base.iso"})
        flags = [f"--assisted-service-url={service.url}", f"--os-images={os_images}"]
        lab = Lab(Site(section, *SERVER, *flags, f"--bmc-ca-file={sushy.ca_file}"), guests, images)
        lab.boots_a_live_image_each_time()
        lab.boots_an_infra_env_once(service, sushy)
        lab.boots_by_uefi_http(sushy)
        lab.boots_another_iso_by_sanboot()
    with context.section("no-dhcp") as section:
        lab = Lab(Site(section, "--dhcp=none"), guests, images)
        lines = printed_for("dnsmasq", lab.site.daemon.media_port)
        start_site_dnsmasq(section, segment.add_machine("server", SITE_SERVER), lines)
        guest = lab.start("site-dhcp", Firmware.UEFI, f"{images}/base.iso")
        expect_equal("the files of the plain CoreOS ISO", lab.wait_for_boot(guest).files, {})
        lab.release(guest)
        passed("with --dhcp none, dnsmasq and the printed lines lead a guest to a plain CoreOS ISO")


class Lab:
    def __init__(self, site: Site, guests: Guests, images: str) -> None:
        self.site, self._guests, self._images = site, guests, images
        self._capture = Capture(site.context)
        inline = json.dumps(config_with("/etc/greeting", "hello"))
        spec = {
            "url": f"{images}/base.iso",
            "ignition": {"inline": inline},
            "kernelArguments": [HOSTILE],
        }
        image = {
            "apiVersion": "metald.io/v1alpha1",
            "kind": "LiveImage",
            "metadata": {"name": "live"},
        }
        site.create(LIVE_IMAGES, {**image, "spec": spec})

    def start(self, name: str, firmware: Firmware, image: str) -> Guest:
        guest = self._guests.define(name, firmware)
        self.site.create(HOSTS, self._guests.ipmi_host(guest, firmware, image))
        return guest

    def wait_for_boot(self, guest: Guest, count: int = 1) -> coreos.Boot:
        def has_booted(host: Json) -> bool:
            return len(guest.boots()) >= count and milestone_of(host) == "KernelFetched"

        self.site.wait_for(guest.name, "to boot", has_booted, guest.describe)
        return self.site.daemon.wait_for(
            "its last line",
            lambda: coreos.last_boot(guest.serial.read_text(errors="replace")),
            seconds=60,
        )

    def release(self, guest: Guest) -> None:
        self.site.patch(guest.name, {"spec": {"image": None, "online": False}})
        self.site.wait_for(
            guest.name, "to be available", lambda it: hosts.state_of(it) == "available"
        )
        expect_equal("the guest", guest.state(), "shut off")

    def expect_live_image(self, boot: coreos.Boot) -> None:
        files = {
            it["path"]: it["contents"]["source"]
            for it in json.loads(boot.files["/config.ign"])["storage"]["files"]
        }
        expect_equal(
            "the config's file",
            base64.b64decode(files["/etc/greeting"].partition(",")[2]),
            b"hello",
        )
        line = " ".join(boot.arguments)
        expect(line.endswith(HOSTILE) and "coreos.liveiso" not in line, f"the arguments are {line}")
        rootfs = re.findall(r"coreos\.live\.rootfs_url=(\S+)", line)[0]
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(rootfs) as answer:
            expect(b"root.squashfs" in answer.read(), "the rootfs URL leads elsewhere")

    def boots_a_live_image_each_time(self) -> None:
        guest = self.start("live-image", Firmware.BIOS, "liveimage://live")
        self.expect_live_image(self.wait_for_boot(guest))
        passed("a guest boots a LiveImage, and prints its Ignition and its arguments unchanged")
        self.site.daemon.kill()
        self.site.daemon.start()
        self._guests.libvirt.virsh("reset", guest.name)
        self.expect_live_image(self.wait_for_boot(guest, 2))
        self.release(guest)
        passed("it boots it again when it restarts by itself, also after the daemon was killed")

    def boots_an_infra_env_once(self, service: AssistedService, sushy: Sushy) -> None:
        infra_env_id = str(uuid.uuid4())
        ignition = json.dumps(config_with("/etc/infra-env", infra_env_id)).encode()
        ramdisk = samples.Samples(self.site.context).ramdisk_bytes
        service.infra_envs[infra_env_id] = InfraEnv(
            ignition, ramdisk, ["rd.neednet=1"], token(infra_env_id)
        )
        origin = f"https://127.0.0.1:{self.site.daemon.media_port + 1}"
        url = f"{origin}/byapikey/{token(infra_env_id)}/{VERSION}/x86_64/full.iso"
        guest = self._guests.define("infra-env", Firmware.BIOS)
        bmc = sushy.address_of(guest).replace("redfish-virtualmedia", "redfish")
        self.site.create(
            HOSTS,
            hosts.live_iso_host(guest.name, bmc=bmc, mac=guest.mac, image=url, boot_mode="legacy"),
        )
        boot = self.wait_for_boot(guest)
        expect_equal(
            "what it got",
            (boot.files, boot.arguments[-1]),
            ({"/config.ign": ignition}, "rd.neednet=1"),
        )
        self._capture.packets.clear()
        self._guests.libvirt.virsh("reset", guest.name)
        replies = self.site.daemon.wait_for(
            "the guest to ask again", lambda: self._capture.our_replies_to(guest.mac), seconds=300
        )
        expect_equal("the file for a second boot", {reply.file for reply in replies}, {""})
        self.release(guest)
        passed("through sushy-tools and the scheme redfish, an InfraEnv's ISO boots, and only once")

    def boots_by_uefi_http(self, sushy: Sushy) -> None:
        transfers = self.site.metrics()["tftp_transfers_total"]
        guest = self._guests.define("uefi-http", Firmware.UEFI, has_pxe=False)
        bmc = sushy.address_of(guest).replace("redfish-virtualmedia", "redfish-uefihttp")
        self.site.create(
            HOSTS, hosts.live_iso_host(guest.name, bmc=bmc, mac=guest.mac, image="liveimage://live")
        )
        self.expect_live_image(self.wait_for_boot(guest))
        first = self._capture.our_replies_to(guest.mac)[0].file
        expect(first.startswith("http://") and first.endswith(".efi"), f"its first file is {first}")
        expect_equal("TFTP transfers", self.site.metrics()["tftp_transfers_total"], transfers)
        self.release(guest)
        passed("with redfish-uefihttp, OVMF fetches iPXE by HTTP and boots the LiveImage")

    def boots_another_iso_by_sanboot(self) -> None:
        guest = self.start("sanboot", Firmware.BIOS, f"{self._images}/plain.iso")
        self.site.wait_for(guest.name, "to boot", lambda _: guest.boots(), guest.describe)
        expect_equal("the boots", guest.boots(), [("plain", Firmware.BIOS)])
        self.release(guest)
        passed("an ISO without PXE artifacts boots by sanboot")
