"""kubectl, metald, sushy-tools and libvirt boot a QEMU guest from a live ISO.

The short form boots under UEFI, changes the image and deletes the host. The full form adds BIOS
and an operator's mistakes.
"""

import json
import time
from collections.abc import Callable

from harness import hosts, isos
from harness.api import Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.kubectl import Kubectl
from harness.libvirt import Firmware, Guest, Libvirt
from harness.sushy import Sushy

BOOT_MODES = {Firmware.UEFI: "UEFI", Firmware.BIOS: "legacy"}
BOOT_SECONDS = 240
# Well under the two minutes after which a transient fault becomes an error.
ERROR_SECONDS = 45
# How long a guest is watched for a command that must not come.
QUIET_SECONDS = 5


class Host:
    """A guest and its BareMetalHost on one daemon, handled through kubectl."""

    def __init__(self, context: Context, daemon: Daemon, sushy: Sushy, guest: Guest) -> None:
        self.daemon = daemon
        self.sushy = sushy
        self.guest = guest
        self.kubectl = Kubectl(context, daemon.kubeconfig)

    def apply(self, image: str, firmware: Firmware, password: str = hosts.BMC_PASSWORD) -> None:
        manifest = hosts.live_iso_host(
            self.guest.name,
            bmc=self.sushy.address_of(self.guest),
            mac=self.guest.mac,
            image=image,
            boot_mode=BOOT_MODES[firmware],
        )
        self.kubectl.apply(hosts.bmc_secret(password=password), manifest)

    def delete(self) -> None:
        self.kubectl.run("delete", "bmh", self.guest.name, "--timeout=100s")

    def wait_until(self, what: str, holds: Callable[[Json], object], seconds: float) -> Json:
        def probe() -> Json | None:
            host = self.kubectl.get("bmh", self.guest.name)
            return host if holds(host) else None

        return self.daemon.wait_for(what, probe, seconds=seconds, interval=0.5)

    def wait_for_error(self) -> Json:
        host = self.wait_until("an error", hosts.error_of, ERROR_SECONDS)
        status: Json = host["status"]
        return status


def run(context: Context) -> None:
    www = context.subfolder("www")
    for name in ("first", "second"):
        isos.write_bootable_iso(context, www / f"{name}.iso")
    images = isos.serve(context, www)
    libvirt = Libvirt(context)
    sushy = Sushy(context, libvirt)
    daemon = Daemon(context, "--bmc-ca-file", sushy.ca_file)

    if not context.short:
        guest = libvirt.define("mistaken", Firmware.BIOS)
        wrong_password_is_reported(Host(context, daemon, sushy, guest), images)
        without_ca = Daemon(context, name="metald-without-ca")
        untrusted_certificate_is_reported(Host(context, without_ca, sushy, guest), images)
        without_ca.stop()

    for firmware in [Firmware.UEFI] if context.short else Firmware:
        # It starts with the other firmware, so the boot mode has to be set.
        other = Firmware.BIOS if firmware is Firmware.UEFI else Firmware.UEFI
        host = Host(context, daemon, sushy, libvirt.define(firmware.value, other))
        boots(host, images, "first", firmware)
        if not context.short:
            mistyped_url_leaves_it_running(host, images, firmware)
        boots(host, images, "second", firmware)
        deletion_leaves_it_off_and_empty(host)
    daemon.stop()


def boots(host: Host, images: str, iso: str, firmware: Firmware) -> None:
    guest, url = host.guest, f"{images}/{iso}.iso"
    earlier = guest.boots()
    host.apply(url, firmware)
    host.daemon.wait_for(
        f"{iso}.iso to boot",
        lambda: guest.boots() != earlier,
        seconds=BOOT_SECONDS,
        explain=guest.describe,
    )

    def reports_the_boot(found: Json) -> bool:
        return (
            hosts.state_of(found) == "provisioned"
            and found["status"]["provisioning"].get("image", {}).get("url") == url
            and found["status"]["poweredOn"]
            and hosts.condition_of(found, "ImageRead").get("status") == "True"
        )

    found = host.wait_until("provisioned, poweredOn and ImageRead", reports_the_boot, 60)
    expect_equal("errorMessage", hosts.error_of(found), "")
    expect_equal("boots", guest.boots(), [*earlier, (iso, firmware)])
    expect(guest.has_media(), "the guest runs without its CD")
    passed(f"{iso}.iso boots under {firmware.name}")
    passed(f"ImageRead: {hosts.condition_of(found, 'ImageRead')['message']}")


def deletion_leaves_it_off_and_empty(host: Host) -> None:
    host.delete()
    expect_equal("the guest's state", host.guest.state(), "shut off")
    expect(not host.guest.has_media(), "libvirt still has a CD in the guest")
    cd = host.sushy.cd_of(host.guest)
    expect(not cd["Inserted"], f"the BMC still has a CD in: {json.dumps(cd)}")
    passed("deleting the host leaves the guest off, with no media")


def mistyped_url_leaves_it_running(host: Host, images: str, firmware: Firmware) -> None:
    before = host.guest.snapshot()
    host.apply(f"{images}/mistyped.iso", firmware)
    message = host.wait_for_error()["errorMessage"]
    expect("404" in message, f"the error does not mention the 404: {message}")
    time.sleep(QUIET_SECONDS)
    expect_equal("the guest", host.guest.snapshot(), before)
    expect_equal("the guest's state", host.guest.state(), "running")
    passed(f"a mistyped URL leaves the guest running: {message}")


def wrong_password_is_reported(host: Host, images: str) -> None:
    message = refused_registration(host, images, "mistyped")
    expect("password" in message and "certificate" not in message, f"misleading error: {message}")
    logins = host.sushy.refused_logins()
    expect(1 <= logins <= 2, f"{logins} logins were refused; more than two can lock an account")
    passed(f"a wrong password is a registration error: {message}")


def untrusted_certificate_is_reported(host: Host, images: str) -> None:
    message = refused_registration(host, images, hosts.BMC_PASSWORD)
    expect("certificate" in message and "password" not in message, f"misleading error: {message}")
    passed(f"an untrusted certificate is a registration error: {message}")


def refused_registration(host: Host, images: str, password: str) -> str:
    """Apply a host that cannot register, delete it, and return the error that it showed."""
    before = host.guest.snapshot()
    host.apply(f"{images}/first.iso", Firmware.UEFI, password)
    status = host.wait_for_error()
    expect_equal("errorType", status.get("errorType"), "registration error")
    time.sleep(QUIET_SECONDS)
    host.delete()
    expect_equal("the guest", host.guest.snapshot(), before)
    return str(status["errorMessage"])
