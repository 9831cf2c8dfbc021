"""What shards and replicas owe each other: one owner per machine, and hosts that change hands."""

import copy
import time
from functools import partial
from urllib.parse import urlsplit

from cluster import machines
from cluster.installation import Cluster, Replica, is_settled_and_provisioned
from cluster.logs import expect_log_follows_rbac
from harness import hosts
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.fleet import Fleet

RECORDS = "/apis/metald.io/v1alpha1/namespaces/default/hostprogresses"
MOVED, INHERITED, *CONTESTED = range(8)
# Well under a Lease's duration.
HANDOVER_SECONDS = 8


def run(context: Context) -> None:
    cluster = Cluster(context, "--rbac-and-crds-only")
    fleet = Fleet(context, 2 + len(CONTESTED))
    manifests = fleet.manifests()
    names = [hosts.name_of(host) for host in manifests]
    east = ["--shard=east", "--selector=site=east"]
    standby = Replica(cluster, *east, name="east-b")
    # With no proxy, BMCs read from the standby alone.
    url = f"--media-url=http://127.0.0.1:{standby.media_port}"
    leader = Replica(cluster, *east, url, name="east-a").start()
    cluster.wait_for("a leader of east", lambda: leader.leads("east"))
    standby.start()
    west = Replica(cluster, "--shard=west", "--selector=site=west", name="west").start()
    cluster.wait_for("a leader of west", lambda: west.leads("west"))

    with cluster.connect() as api:
        api.create(SECRETS, hosts.bmc_secret())
        for index, host in enumerate(manifests):
            api.create(HOSTS, placed(host, names[index], "east"))
            if index in CONTESTED:
                api.create(HOSTS, placed(host, f"{names[index]}-twin", "west"))
    machines.wait_until_booted(cluster, fleet, range(len(manifests)))
    cluster.wait_for_hosts("the standby's reads to show", names[:2], is_read)
    passed("machines boot from a standby, and its reads reach ImageRead")
    expect_log_follows_rbac(cluster, leader, standby, names[MOVED])

    losers = [cluster.wait_for("a loser", partial(loser, cluster, names[it])) for it in CONTESTED]
    with cluster.connect() as api:
        for name in losers:
            api.delete(f"{HOSTS}/{name}")
        cluster.wait_for("the losers' records to go", lambda: len(api.items(RECORDS)) == len(names))
        secret = api.get(f"{SECRETS}/{hosts.SECRET_NAME}")["metadata"]
    owners = {owner["name"] for owner in secret["ownerReferences"]}
    expect(secret.get("finalizers") and owners >= set(cluster.hosts()), f"the Secret has {secret}")
    for machine in machines.expect_one_boot(fleet):
        expect_equal(f"commands to {machine.address}", len(machine.power_actions), 1)
    passed(f"of {len(losers)} machines that two shards claim at once, each had one owner")

    join_without_the_source(cluster, fleet)

    before = machines.settings_of(fleet, [MOVED, INHERITED])
    stopped = time.monotonic()
    leader.stop()
    cluster.wait_for("the handover", lambda: standby.leads("east"), seconds=HANDOVER_SECONDS)
    passed(f"a leader that was stopped handed over in {time.monotonic() - stopped:.1f} s")

    move_west(cluster, names[MOVED])
    machines.expect_served(fleet.machines()[MOVED], standby.media_port)
    standby.kill()
    killed = time.monotonic()
    move_west(cluster, names[INHERITED])
    waited = time.monotonic() - killed
    expect(waited > 20, f"a host was taken after {waited:.0f} s, within a failover's time")
    machines.expect_untouched(fleet, before, "after changing shards")
    passed(f"hosts moved untouched from a running shard, and from a dead one after {waited:.0f} s")

    reboot = {"metadata": {"annotations": {"reboot.metal3.io": '{"mode": "hard"}'}}}
    cluster.patch_host(names[MOVED], reboot)
    cluster.wait_for_hosts("the new shard's copy to be read", [names[MOVED]], is_read)
    image = urlsplit(fleet.machines()[MOVED].inserted_image() or "")
    expect_equal("the port of the moved host's ISO", image.port, west.media_port)
    cluster.expect_nothing_forbidden()
    passed("at its next power-on a moved host boots the new shard's copy")


def join_without_the_source(cluster: Cluster, fleet: Fleet) -> None:
    away = fleet.image_file.rename(fleet.image_file.with_suffix(".away"))
    replica = Replica(cluster, "--shard=east", "--selector=site=other", name="east-c").start()
    cluster.wait_for("a warning", lambda: "has another --selector" in replica.log())
    cluster.wait_for("a failed fetch", lambda: "cannot be fetched" in replica.log())
    expect_equal("/readyz without the image", replica.status_of("/readyz"), 503)
    away.rename(fleet.image_file)
    cluster.wait_for("readiness", lambda: replica.status_of("/readyz") == 200)
    machines.expect_served(fleet.machines()[MOVED], replica.media_port)
    replica.stop()
    passed("a new replica warns of its other selector, and is ready only once it has the images")


def placed(host: Json, name: str, site: str) -> Json:
    host = copy.deepcopy(host)
    host["metadata"] |= {"name": name, "labels": {"site": site}}
    return host


def is_read(host: Json) -> bool:
    return hosts.condition_of(host, "ImageRead").get("status") == "True"


def loser(cluster: Cluster, name: str) -> str | None:
    stored = cluster.hosts()
    for first, second in ((name, f"{name}-twin"), (f"{name}-twin", name)):
        error = stored[second].get("status", {}).get("errorMessage", "")
        if is_settled_and_provisioned(stored[first]) and f"{first} already manages" in error:
            return second
    return None


def move_west(cluster: Cluster, name: str) -> None:
    def names_old_shard(host: Json) -> bool:
        return "shard east" in hosts.condition_of(host, "ImageRead").get("message", "")

    cluster.patch_host(name, {"metadata": {"labels": {"site": "west"}}})
    cluster.wait_for_hosts(f"{name} to move", [name], names_old_shard)
