"""Of two replicas on one segment only the leader answers, and its successor knows its leases."""

from cluster.installation import Cluster, Replica
from harness import hosts, install, isos
from harness.api import HOSTS, SECRETS
from harness.checks import expect_equal, passed
from harness.context import Context
from harness.simulator import PASSWORD
from netboot.clients import Client
from netboot.protocols import leased
from netboot.segment import ADDRESS, INTERFACE, PREFIX, Capture, Segment, ip
from netboot.site import SERVER, mac_of, simulated_hosts

STANDBY = "10.99.0.4"


def run(context: Context) -> None:
    install.debian("ipxe")
    segment = Segment(context)
    segment.plug("second")
    ip(f"address add {STANDBY}/{PREFIX} dev second", "link set second up")
    capture, client = Capture(context), Client(context, segment.add_machine("client"))
    iso = context.subfolder("www") / "small.iso"
    isos.write_small_iso(context, iso)
    cluster = Cluster(context, "--rbac-and-crds-only")

    def start(interface: str) -> Replica:
        flags = [f"--netboot-interface={interface}", *SERVER]
        return Replica(cluster, *flags, name=interface, media_address="0.0.0.0").start()

    leader = start(INTERFACE)
    cluster.wait_for("a leader", leader.leads)
    standby = start("second")
    manifests = simulated_hosts(context, 2, f"{isos.serve(context, iso.parent)}/{iso.name}")
    with cluster.connect() as api:
        api.create(SECRETS, hosts.bmc_secret("simulated", password=PASSWORD))
        for manifest in manifests:
            api.create(HOSTS, manifest)
    names = [hosts.name_of(manifest) for manifest in manifests]
    cluster.wait_for_hosts("the hosts", names, lambda it: hosts.state_of(it) == "provisioned")
    before = [leased(client, mac_of(number), "bios") for number in (0, 1)]
    expect_equal("who answered", {it.sender for it in capture.packets if it.is_reply}, {ADDRESS})
    passed("only the leader answers")

    leader.kill()
    cluster.wait_for("the standby to lead", standby.leads)
    for number in (1, 0):
        lease = leased(client, mac_of(number), "bios")
        expected = (before[number].address, STANDBY, "undionly.kpxe")
        expect_equal("the new lease", (lease.address, lease.next_server, lease.file), expected)
    cluster.expect_nothing_forbidden()
    passed("its successor gives the same addresses and boot files, with the printed permissions")
