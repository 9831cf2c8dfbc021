"""The whole flow: from a host's manifest, through sushy-tools, to what a QEMU guest really gets.

The short form boots under BIOS, and the full form also under UEFI.
"""

import base64
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from assisted import samples
from assisted.service import AssistedService, InfraEnv, token, write_os_images
from harness import coreos, hosts, isos
from harness.api import Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.kubectl import Kubectl
from harness.libvirt import Firmware, Guest, Libvirt
from harness.sushy import Sushy

VERSION = "4.18"
INFRA_ENV_LABEL = "infraenvs.agent-install.openshift.io"
BOOT_MODES = {Firmware.UEFI: "UEFI", Firmware.BIOS: "legacy"}
BOOT_SECONDS = 300
# How long guests are watched for a command that must not come.
QUIET_SECONDS = 5
SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA== ops"


@dataclass(frozen=True)
class Site:
    daemon: Daemon
    kubectl: Kubectl
    libvirt: Libvirt
    sushy: Sushy
    service: AssistedService

    def manifest(self, guest: Guest, firmware: Firmware, image: str) -> Json:
        address, mode = self.sushy.address_of(guest), BOOT_MODES[firmware]
        return hosts.live_iso_host(
            guest.name, bmc=address, mac=guest.mac, image=image, boot_mode=mode
        )

    def wait_for_host(self, guest: Guest, what: str, holds: Callable[[Json], bool]) -> None:
        def probe() -> bool:
            return holds(self.kubectl.get("bmh", guest.name))

        self.daemon.wait_for(f"{guest.name} to be {what}", probe, seconds=120, interval=0.5)

    def wait_for_boot(self, guest: Guest, firmware: Firmware) -> coreos.Boot:
        boot = self.daemon.wait_for(
            f"{guest.name} to boot",
            lambda: coreos.last_boot(guest.serial.read_text(errors="replace")),
            seconds=BOOT_SECONDS,
            interval=0.5,
            explain=guest.describe,
        )
        expect_equal(f"the firmware of {guest.name}", boot.firmware, firmware.value)
        self.wait_for_host(guest, "provisioned", lambda it: hosts.state_of(it) == "provisioned")
        return boot

    def boots_of(self, guest: Guest) -> str:
        return str(self.kubectl.get("hostprogress", guest.name)["spec"]["deployment"]["boots"])


def run(context: Context) -> None:
    www = context.subfolder("www")
    coreos.write_bootable_iso(context, www / "base.iso")
    base = f"{isos.serve(context, www)}/base.iso"
    service = context.cleanup.enter_context(AssistedService())
    libvirt = Libvirt(context)
    sushy = Sushy(context, libvirt)
    os_images = write_os_images(context.folder / "os-images.json", {VERSION: base})
    flags = [f"--assisted-service-url={service.url}", f"--os-images={os_images}"]
    daemon = Daemon(context, "--bmc-ca-file", sushy.ca_file, *flags)
    site = Site(daemon, Kubectl(context, daemon.kubeconfig), libvirt, sushy, service)
    ramdisk = samples.Samples(context).ramdisk_bytes

    for firmware in [Firmware.BIOS] if context.short else Firmware:
        full, minimal, live = (
            libvirt.define(f"{name}-{firmware.value}", firmware)
            for name in ("full", "minimal", "live")
        )
        service.down = False
        site.kubectl.apply(hosts.bmc_secret())
        discovery = {it: start_discovery(site, it, firmware, ramdisk) for it in (full, minimal)}
        start_live_image(site, live, firmware, base)
        for guest, infra_env in discovery.items():
            check_discovery(site, guest, firmware, infra_env)
        check_live_image(site, live, firmware)
        service.down = True
        leaves_them_running(site, list(discovery), live)
        for guest in (full, minimal, live):
            site.kubectl.run("delete", "bmh", guest.name, "--timeout=100s")
        for guest in discovery:
            expect_equal(f"{guest.name} after its host's deletion", guest.state(), "running")
            libvirt.virsh("destroy", guest.name)
        site.kubectl.run("wait", f"secret/{hosts.SECRET_NAME}", "--for=delete")

    said = daemon.process.log.read_text() + site.kubectl.run("get", "events", "-o", "json")
    expect(not any(token(it) in said for it in service.infra_envs), "a token is in a log or Event")
    daemon.stop()


def start_discovery(site: Site, guest: Guest, firmware: Firmware, ramdisk: bytes) -> InfraEnv:
    """What assisted-service does to a host that has its label."""
    infra_env_id, form = str(uuid.uuid4()), guest.name.partition("-")[0]
    infra_env = InfraEnv(
        ignition=json.dumps(config_with("/etc/infra-env", infra_env_id)).encode(),
        ramdisk=ramdisk,
        kernel_arguments=[f"infra.env={infra_env_id}", "rd.neednet=1"],
        credential=token(infra_env_id),
    )
    site.service.infra_envs[infra_env_id] = infra_env
    origin = f"https://127.0.0.1:{site.daemon.media_port + 1}"
    url = f"{origin}/byapikey/{token(infra_env_id)}/{VERSION}/x86_64/{form}.iso"
    host = site.manifest(guest, firmware, url)
    host["metadata"] |= {
        "labels": {INFRA_ENV_LABEL: form},
        "annotations": {"inspect.metal3.io": "disabled"},
    }
    host["spec"]["automatedCleaningMode"] = "disabled"
    site.kubectl.apply(host)
    return infra_env


def check_discovery(site: Site, guest: Guest, firmware: Firmware, infra_env: InfraEnv) -> None:
    boot, is_minimal = site.wait_for_boot(guest, firmware), guest.name.startswith("minimal")
    files = {"/config.ign": infra_env.ignition}
    if is_minimal:
        files[samples.RAMDISK_PATH] = samples.RAMDISK_TEXT.encode()
        files["/usr/bin/nmstatectl"] = coreos.NMSTATECTL
    expect_equal(f"the files of {guest.name}", boot.files, files)
    expect_equal(f"the arguments of {guest.name}", boot.arguments[-2:], infra_env.kernel_arguments)
    names = {word.partition("=")[0] for word in boot.arguments}
    rootfs = "coreos.live.rootfs_url" if is_minimal else "coreos.liveiso"
    expect_equal("the rootfs", names & {"coreos.live.rootfs_url", "coreos.liveiso"}, {rootfs})
    # sushy-tools keeps every boot device, so only metald's record can show this.
    expect_equal(f"how often {guest.name} boots its ISO", site.boots_of(guest), "Once")
    passed(f"{guest.name}: the guest got its InfraEnv's arguments and {', '.join(files)}")


def start_live_image(site: Site, guest: Guest, firmware: Firmware, base: str) -> None:
    route = {"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}
    address = {"ip_address": "192.0.2.7", "netmask": "255.255.255.0", "routes": [route]}
    network = {
        "links": [{"id": "nic", "type": "phy", "ethernet_mac_address": guest.mac}],
        "networks": [{"id": "static", "link": "nic", "type": "ipv4", **address}],
    }
    data = {"userData": config_with("/etc/own", "host"), "networkData": network}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": guest.name}}
    spec = {
        "url": base,
        "ignition": {"inline": json.dumps(config_with("/etc/shared", "image"))},
        "files": [{"path": "/etc/motd", "inline": "hello\n"}],
        "sshKeys": [SSH_KEY],
        "kernelArguments": ["revision=1"],
    }
    image = {"apiVersion": "metald.io/v1alpha1", "kind": "LiveImage", "spec": spec}
    host = site.manifest(guest, firmware, f"liveimage://{guest.name}")
    host["spec"] |= {field: {"name": guest.name} for field in data}
    site.kubectl.apply(
        secret | {"stringData": {field: json.dumps(value) for field, value in data.items()}},
        image | {"metadata": {"name": guest.name}},
        host,
    )


def check_live_image(site: Site, guest: Guest, firmware: Firmware) -> None:
    boot = site.wait_for_boot(guest, firmware)
    site.kubectl.run("wait", f"liveimage/{guest.name}", "--for=condition=Ready", "--timeout=60s")
    files = dict(boot.files)
    config = json.loads(files.pop("/config.ign"))
    written = {
        file["path"]: base64.b64decode(file["contents"]["source"].partition("base64,")[2]).decode()
        for file in config["storage"]["files"]
    }
    wanted = {"/etc/shared": "image", "/etc/own": "host", "/etc/motd": "hello\n"}
    expect_equal("the config's files", written, wanted | {"/etc/hostname": f"{guest.name}\n"})
    expect_equal("the SSH keys", config["passwd"]["users"][0]["sshAuthorizedKeys"], [SSH_KEY])
    expect_equal("the last argument", boot.arguments[-1], "revision=1")
    expect_equal("the keyfiles", len(files), 1)
    keyfile = next(iter(files.values())).decode().lower()
    for words in (guest.mac, "method=manual", "192.0.2.7/24", "192.0.2.1"):
        expect(words in keyfile, f"the keyfile lacks {words}:\n{keyfile}")
    expect_equal(f"how often {guest.name} boots its ISO", site.boots_of(guest), "Always")
    passed(f"{guest.name}: the guest got the LiveImage, its userData, name and static address")


def leaves_them_running(site: Site, detached: list[Guest], live: Guest) -> None:
    before = {guest: guest.snapshot() for guest in (*detached, live)}
    for guest in detached:
        order = "baremetalhost.metal3.io/detached=assisted-service-controller"
        site.kubectl.run("annotate", "bmh", guest.name, order)
        site.wait_for_host(
            guest, "detached", lambda it: bool(it["status"]["operationalStatus"] == "detached")
        )
    edit = json.dumps({"spec": {"kernelArguments": ["revision=2"]}})
    site.kubectl.run("patch", "liveimage", live.name, "--type=merge", "--patch", edit)
    site.wait_for_host(
        live,
        "on an older revision",
        lambda it: hosts.condition_of(it, "LiveImageCurrent").get("status") == "False",
    )
    time.sleep(QUIET_SECONDS)
    for guest, snapshot in before.items():
        expect_equal(guest.name, (guest.state(), guest.snapshot()), ("running", snapshot))
    passed("detaching hosts and editing the LiveImage leave the guests running, with their CDs")


def config_with(path: str, text: str) -> Json:
    contents = {"source": f"data:;base64,{base64.b64encode(text.encode()).decode()}"}
    return {
        "ignition": {"version": "3.1.0"},
        "storage": {"files": [{"path": path, "contents": contents}]},
    }
