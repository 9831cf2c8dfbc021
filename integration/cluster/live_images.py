"""LiveImages in a cluster: before their CRD and permissions exist, and with shards and replicas."""

import json
import time
import urllib.request
from urllib.parse import urlsplit

from cluster import machines
from cluster.installation import Cluster, Replica, describe_request
from cluster.shards import is_read, move_west, placed
from harness import coreos, hosts, isos
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.fleet import Fleet
from harness.kubernetes import CRDS

IMAGES = "/apis/metald.io/v1alpha1/namespaces/default/liveimages"
ROLE = "/apis/rbac.authorization.k8s.io/v1/clusterroles/metald-hosts"
INSTALL = "--rbac-and-crds-only"
# A LiveImage whose status two shards fought over would be written many times a second.
QUIET_SECONDS = 5


def run(context: Context) -> None:
    cluster, fleet = Cluster(context, INSTALL), Fleet(context, 2)
    plain, live = (placed(host, hosts.name_of(host), "east") for host in fleet.manifests())
    live["spec"]["image"] = {"url": "liveimage://rescue", "format": "live-iso"}
    name = hosts.name_of(live)
    with context.section("www") as www:
        base = coreos.real_layout(www, "2023-07.x86_64")
    url = f"{isos.serve(context, base.parent)}/{base.name}"
    spec = {"url": url, "kernelArguments": ["revision=1"]}
    api = context.cleanup.enter_context(cluster.connect())

    api.delete(f"{CRDS}/liveimages.metald.io")
    rules = [it for it in api.get(ROLE)["rules"] if "liveimages" not in it["resources"][0]]
    api.merge_patch(ROLE, {"rules": rules})
    cluster.wait_for("the CRD to go", lambda: api.request("GET", IMAGES).status == 404)
    east = Replica(cluster, "--shard=east", "--selector=site=east", name="east").start()
    for words in ("liveimages.metald.io", "no permission to get, list, watch liveimages"):
        expect(words in east.log(), f"the start-up warnings lack {words!r}:\n{east.log()}")
    api.create(SECRETS, hosts.bmc_secret())
    api.create(HOSTS, plain)
    api.create(HOSTS, live)
    machines.wait_until_booted(cluster, fleet, [0])
    cluster.wait_for_hosts("the lack", [name], lambda it: "metald manifests" in hosts.error_of(it))
    passed(f"under the earlier release's manifests: {hosts.error_of(cluster.hosts()[name])}")

    cluster.apply(INSTALL)
    image = {"apiVersion": "metald.io/v1alpha1", "kind": "LiveImage", "spec": spec}
    api.create(IMAGES, image | {"metadata": {"name": "rescue"}})
    west = Replica(cluster, "--shard=west", "--selector=site=west", name="west").start()
    standby = Replica(cluster, "--shard=east", "--selector=site=east", name="standby").start()
    machines.wait_until_booted(cluster, fleet, [1], seconds=90)
    first = attached_iso(fleet)
    expect(b" revision=1\n" in first, "the ISO lacks its kernel argument")
    expect(attached_iso(fleet, standby.media_port) == first, "the standby serves other bytes")
    passed("once they are applied the host boots, and a standby serves the same bytes")

    api.merge_patch(f"{IMAGES}/rescue", {"spec": {"kernelArguments": ["revision=2"]}})

    def checks() -> list[tuple[object, ...]]:
        found = api.get(f"{IMAGES}/rescue").get("status", {}).get("checks", [])
        return [(it["shard"].split("/")[1], it["observedGeneration"], it["state"]) for it in found]

    both = [("east", 2, "Ready"), ("west", 2, "Ready")]
    cluster.wait_for("both checks", lambda: checks() == both)
    time.sleep(1)
    before = status_writes(cluster)
    time.sleep(QUIET_SECONDS)
    expect_equal("writes to the LiveImage", status_writes(cluster), before)
    passed(f"two shards report on it, with {before} writes for two generations")

    settings = machines.settings_of(fleet, [1])
    cluster.wait_for_hosts("the older revision", [name], lambda it: revision(it) == "OlderRevision")
    move_west(cluster, name)
    expect_equal("the revision", revision(cluster.hosts()[name]), "BuiltElsewhere")
    expect(attached_iso(fleet) == first, "the edit or the move changed the ISO")
    machines.expect_untouched(fleet, settings, "after an edit and a move")
    reboot = {"reboot.metal3.io": json.dumps({"mode": "hard"})}
    cluster.patch_host(name, {"metadata": {"annotations": reboot}})
    cluster.wait_for_hosts("a boot", [name], lambda it: is_read(it) and revision(it) == "Current")
    expect(b" revision=2\n" in attached_iso(fleet, west.media_port), "west built another revision")
    passed("an edit and a move touch nothing, and the new shard builds the latest for a reboot")


def attached_iso(fleet: Fleet, port: int | None = None) -> bytes:
    url = urlsplit(fleet.machines()[1].inserted_image() or "")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port or url.port}{url.path}", timeout=60) as response:
        return bytes(response.read())


def revision(host: Json) -> str:
    return str(hosts.condition_of(host, "LiveImageCurrent").get("reason"))


def status_writes(cluster: Cluster) -> int:
    requests = map(describe_request, cluster.audit_events())
    return sum(request == f"patch {IMAGES}/rescue/status" for request in requests)
