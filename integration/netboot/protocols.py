"""DHCP, TFTP and HTTP clients written elsewhere play a machine's part, and then misbehave."""

import re
import socket
from pathlib import Path

from harness import hosts, install, isos, namespaces
from harness.api import HOSTS
from harness.checks import ScenarioError, expect, expect_equal, passed, wait_for
from harness.context import Context
from harness.processes import Command, attempt, output_of
from netboot.clients import Client, Lease, start_dnsmasq
from netboot.segment import ADDRESS, INTERFACE, Machine, Segment, ip
from netboot.site import (
    IPXE,
    NOBODY,
    Site,
    as_nobody,
    folder_of_nobody,
    mac_of,
    simulated_hosts,
    unit_capabilities,
)

RESERVED = "10.99.0.77"
FLAGS = (
    *(
        "--dhcp=server",
        "--dhcp-range=10.99.1.10-10.99.1.11",
        f"--dhcp-reserve={mac_of(2)}={RESERVED}",
    ),
    *("--dhcp-range=10.98.0.10-10.98.0.20/24", "--dhcp-router=10.98.0.1"),
)
STRANGER = "02:00:00:00:00:30"
# CAP_NET_BIND_SERVICE and CAP_NET_RAW.
CAPABILITY_BITS = 1 << 10 | 1 << 13


def run(context: Context) -> None:
    install.debian("atftp", "curl", "ipxe", "tftp-hpa")
    segment = Segment(context)
    iso = context.subfolder("www") / "small.iso"
    isos.write_small_iso(context, iso)
    refuses_to_start_amiss(context)
    site = Site(context, *FLAGS)
    status = Path(f"/proc/{site.daemon.process.pid}/status").read_text()
    fields = dict(re.findall(r"^(\w+):\t(\w+)", status, re.MULTILINE))
    rights = (int(fields["Uid"]), int(fields["CapEff"], 16), int(fields["CapBnd"], 16))
    expect_equal("the daemon's rights", rights, (NOBODY, CAPABILITY_BITS, CAPABILITY_BITS))
    passed(f"the daemon runs as nobody, with only {' and '.join(unit_capabilities())}")

    manifests = simulated_hosts(context, 4, f"{isos.serve(context, iso.parent)}/{iso.name}")
    del manifests[1]["spec"]["image"]
    site.create(HOSTS, *manifests)
    for name in ("host-0", "host-2", "host-3"):
        site.wait_for(name, "to be started", lambda it: hosts.state_of(it) == "provisioned")
    client = Client(context, segment.add_machine("client"))
    script_url = boots_step_by_step(site, client, iso)
    answers_only_its_own(site, client)
    drops_and_counts_rubbish(site, client.machine)
    keeps_leases_and_ends_urls(site, client, script_url)
    answers_through_a_relay(context, segment)
    site.daemon.stop()


def leased(client: Client, mac: str, kind: str = "system") -> Lease:
    if not (lease := client.ask(mac, kind)):
        raise ScenarioError(f"{mac} got no lease as {kind}")
    return lease


def refuses_to_start_amiss(context: Context) -> None:
    serve: Command = [
        *(install.metald(), "serve", f"--data-dir={folder_of_nobody(context, 'unused')}"),
        *("--api-listen=127.0.0.1:0", "--allow-network=127.0.0.0/8"),
    ]
    on, capable = f"--netboot-interface={INTERFACE}", unit_capabilities()
    for capabilities, flags, words in [
        ([], [on], "CAP_NET_BIND_SERVICE"),
        (capable, ["--netboot-interface=eth9"], "there is no such interface"),
        (capable, [on, f"--ipxe-dir={context.subfolder('empty')}"], "install the package ipxe"),
        (capable, [on, "--media-listen=127.0.0.1:0"], "cannot reach the media server"),
    ]:
        result = attempt([*as_nobody(capabilities), *serve, *flags])
        expect(result.returncode == 1 and words in result.stderr, f"{flags}: {result.stderr}")
    passed("a missing capability, interface or iPXE is named at the start")


def fetch(client: Client, url: str, file: Path) -> int:
    curl = ["curl", "--silent", "--noproxy", "*", "--write-out", "%{http_code}", "--output"]
    return int(output_of(client.machine.command(*curl, file, url)))


def boots_step_by_step(site: Site, client: Client, iso: Path) -> str:
    """Returns the script's URL."""
    got = site.context.folder / "got"
    site.wait_for_milestone("host-0", "Offered")
    for kind, name in [("bios", "undionly.kpxe"), ("uefi", "snponly-x86_64.efi")]:
        lease = leased(client, mac_of(0), kind)
        expect_equal(
            kind, (lease.address, lease.next_server, lease.file), ("10.99.1.10", ADDRESS, name)
        )
    site.wait_for_milestone("host-0", "DhcpSeen")
    clients: list[Command] = [
        ["tftp", "-m", "binary", ADDRESS, "-c", "get", "undionly.kpxe", got],
        ["curl", "--tftp-blksize", "1468", "-o", got, f"tftp://{ADDRESS}/undionly.kpxe"],
        [
            *(
                "atftp",
                "--option",
                "windowsize 8",
                "--option",
                "blksize 1024",
                "--option",
                "tsize 0",
            ),
            *("--get", "-r", "undionly.kpxe", "-l", got, ADDRESS),
        ],
    ]
    for command in clients:
        got.unlink(missing_ok=True)
        output_of(client.machine.command(*command))
        expect(got.read_bytes() == (IPXE / "undionly.kpxe").read_bytes(), f"{command[0]} differs")
    site.wait_for_milestone("host-0", "IpxeFetched")
    passed("udhcpc is named each firmware's file, and tftp-hpa, curl and atftp fetch the package's")

    lease = leased(client, mac_of(0), "http")
    expect_equal(
        "UEFI HTTP", (lease.vendor_class, fetch(client, lease.file, got)), ("HTTPClient", 200)
    )
    expect(got.read_bytes() == (IPXE / "snponly.efi").read_bytes(), "iPXE by HTTP differs")
    script_url = leased(client, mac_of(0), "ipxe").file
    by_mac_alone = f"{script_url.rpartition('/')[0]}/boot.ipxe"
    expect_equal(
        "the scripts", [fetch(client, it, got) for it in (by_mac_alone, script_url)], [404, 200]
    )
    site.wait_for_milestone("host-0", "ScriptFetched")
    expect_equal("the ISO", fetch(client, iso_url_in(got), got), 200)
    expect(got.read_bytes() == iso.read_bytes(), "the ISO differs")
    shown = hosts.condition_of(site.wait_for_milestone("host-0", "KernelFetched"), "NetworkBoot")
    expect("gone once the kernel starts" in shown["message"], f"sanboot's limit is not in {shown}")
    passed("the host shows each step, and the limit of sanboot")
    return script_url


def iso_url_in(script: Path) -> str:
    return str(re.findall(r"^sanboot .*?(http://\S+)", script.read_text(), re.MULTILINE)[0])


def answers_only_its_own(site: Site, client: Client) -> None:
    expect_equal("a host without an image", leased(client, mac_of(1), "bios").file, "")
    expect_equal("a stranger's lease", client.ask(STRANGER, "bios", seconds=1), None)
    expect(f'stranger_last_seen_seconds{{mac="{STRANGER}"}}' in site.metrics(), "it is not listed")
    site.patch("host-3", {"metadata": {"annotations": {"example.com/look": "again"}}})
    site.wait_for("host-3", "to name the stranger", lambda it: STRANGER in str(it["status"]))
    passed("a host that is not to boot gets only an address; a stranger gets nothing, and is named")

    expect_equal("a lease from a full range", client.ask(mac_of(3), "bios", seconds=1), None)
    site.wait_for("host-3", "to tell of the full range", lambda it: "is taken" in str(it["status"]))
    lease = leased(client, mac_of(2), "arm64")
    expect_equal("a reservation, for arm64", (lease.address, lease.file), (RESERVED, ""))
    site.wait_for("host-2", "to lack iPXE", lambda it: "snponly-arm64.efi" in str(it["status"]))
    passed("a reservation holds; a full range and a missing iPXE file show on the host")


def drops_and_counts_rubbish(site: Site, machine: Machine) -> None:
    with namespaces.inside(machine.namespace), socket.socket(type=socket.SOCK_DGRAM) as sender:
        for packet in (b"", b"\1", b"\xff" * 300, b"\0\1no end"):
            for port in (67, 4011, 69):
                sender.sendto(packet, (ADDRESS, port))

    def are_counted() -> bool:
        counts = site.metrics()
        return (counts["dhcp_malformed_total"], counts["tftp_malformed_total"]) == (8, 4)

    wait_for("the counts", are_counted, seconds=30, explain=lambda: str(site.metrics()))
    got = site.context.folder / "got"
    for words, refusal in [
        (["get", "../metald-data/admin.kubeconfig", str(got)], "only iPXE"),
        (["put", __file__, "undionly.kpxe"], "read-only"),
    ]:
        said = attempt(machine.command("tftp", "-m", "binary", ADDRESS, "-c", *words))
        expect(refusal in said.stdout + said.stderr, f"tftp {words[0]}: {said}")
    passed("malformed packets are counted, and TFTP refuses other names and writes")


def keeps_leases_and_ends_urls(site: Site, client: Client, script_url: str) -> None:
    got = site.context.folder / "got"
    site.daemon.kill()
    site.daemon.start()
    order = [leased(client, mac_of(number)).address for number in (1, 0)]
    expect_equal("the addresses, asked for in the other order", order, ["10.99.1.11", "10.99.1.10"])
    expect_equal("the script after a restart", fetch(client, script_url, got), 200)
    secret_url = iso_url_in(got)
    expect_equal("the ISO", fetch(client, secret_url, got), 200)
    site.reboot("host-0")
    site.wait_for_milestone("host-0", "Offered")
    expect_equal("the last boot's ISO", fetch(client, secret_url, got), 404)
    site.patch("host-0", {"spec": {"image": None}})
    site.wait_for("host-0", "to be available", lambda it: hosts.state_of(it) == "available")
    expect_equal("the script of a host without an image", fetch(client, script_url, got), 404)
    secrets = (secret_url.split("/")[-2], script_url.rpartition("/")[2])
    said = site.daemon.process.log.read_text() + str(site.host("host-0"))
    expect(not any(secret in said for secret in secrets), "a secret is in the log or the status")
    passed("leases survive SIGKILL, and a boot's URLs end with it")


def answers_through_a_relay(context: Context, segment: Segment) -> None:
    router, remote = segment.add_machine("router", "10.99.0.3"), Machine.start(context, "remote")
    router.ip(
        f"link add eth1 type veth peer name eth0 netns {remote.namespace}",
        "address add 10.98.0.1/24 dev eth1",
        "link set eth1 up",
    )
    remote.ip("link set eth0 up")
    ip("route add 10.98.0.0/24 via 10.99.0.3")
    start_dnsmasq(context, router, f"--dhcp-relay=10.98.0.1,{ADDRESS}")
    lease = leased(Client(context, remote), mac_of(3), "bios")
    expect_equal(
        "relayed", lease, Lease("10.98.0.10", "10.98.0.1", ADDRESS, ADDRESS, "undionly.kpxe", "")
    )
    passed("behind dnsmasq's relay, a machine gets its own subnet's address and its boot file")
