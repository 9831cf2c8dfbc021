"""The daemon is killed in mid-write, and the guest's power is cut in mid-write."""

import re
import shutil

from disks import checks
from disks.site import Host, Site
from harness import hosts
from harness.api import Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.libvirt import Firmware


def run(context: Context) -> None:
    site = Site(context)
    half = site.raw.stat().st_size // 2

    site.downloads.allow(half)
    host = Host(site, Firmware.BIOS, site.raw)
    await_half_a_write(host)
    site.daemon.kill()
    site.downloads.allow(None)
    site.daemon.start()
    host.expect_to_boot(site.raw)
    counts = host.agent_boots(), len(host.messages("DiskChosen"))
    expect_equal("boots of the agent, and writes", counts, (1, 1))
    passed("the write carried on through SIGKILL of the daemon")

    again = shutil.copyfile(site.raw, site.raw.with_stem("again"))
    site.downloads.allow(half)
    host.ask_for(again)
    await_half_a_write(host)
    site.libvirt.virsh("destroy", host.guest.name)
    expect("PTTYPE" not in checks.probe(host.root), "half an image has a partition table")
    site.downloads.allow(None)
    host.expect_to_boot(again)
    expect_equal("boots of the agent", host.agent_boots(), 3)
    passed(f"the image was written again after a power cut: {host.messages('AgentLost')[0]}")
    site.daemon.stop()


def await_half_a_write(host: Host) -> None:
    def shown(found: Json) -> str:
        return str(hosts.condition_of(found, "Waiting").get("message"))

    def is_half_done(found: Json) -> object:
        return host.site.downloads.is_holding() and re.search(r"writing.*: [1-5]\d%", shown(found))

    passed(f"Waiting: {shown(host.wait_until('half a write', is_half_done))}")
