"""Running hosts arrive from another API server and from the embedded store, and notice nothing."""

import json

from cluster import machines
from cluster.installation import Cluster, Replica
from harness import hosts, install
from harness.api import HOSTS, SECRETS, Api, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.fleet import Fleet
from harness.kubectl import Kubectl
from harness.kubernetes import CRDS
from harness.processes import output_of

FULL_HOSTS = 50
SHORT_HOSTS = 5
PAUSED = "baremetalhost.metal3.io/paused"
STATUS = "baremetalhost.metal3.io/status"
DETACHED = "baremetalhost.metal3.io/detached"
CLUSTERCTL = "clusterctl.cluster.x-k8s.io"


def run(context: Context) -> None:
    count = SHORT_HOSTS if context.short else FULL_HOSTS
    with context.section("target") as section:
        # Installed for one namespace, so that the Roles are put to the test as well.
        target = Cluster(section, "--rbac-and-crds-only", "--watch-namespace=default")
        target.kubernetes.start_collectors()
        Replica(target, "--watch-namespace=default").start()
        fleet = Fleet(section, 2 * count)
        with context.section("source") as source:
            pivot(source, target, fleet, range(count))
        with context.section("embedded") as source:
            import_from_embedded_store(source, target, fleet, range(count, 2 * count))
        machines.expect_one_boot(fleet)
        target.expect_nothing_forbidden()


def pivot(context: Context, target: Cluster, fleet: Fleet, indexes: range) -> None:
    """The steps of Cluster API's Metal3 provider and of `clusterctl move`, which is not run."""
    source = Cluster(context, "--rbac-and-crds-only")
    source.kubernetes.start_collectors()
    Replica(source).start()
    with source.connect() as api:
        names = create_hosts(api, fleet, indexes, "pivoted-login")
    machines.wait_until_booted(source, fleet, indexes)
    source.wait_until_provisioned(names)
    before, originals = machines.settings_of(fleet, indexes), source.hosts()

    for name, host in originals.items():
        status = {field: value for field, value in host["status"].items() if field != "hardware"}
        annotations = {PAUSED: "metal3.io/capm3", STATUS: json.dumps(status)}
        source.patch_host(name, {"metadata": {"annotations": annotations}})
    with source.connect() as old, target.connect() as new:
        moving = objects_to_move(old)
        kinds = {each["kind"] for _, each in moving}
        expect_equal("the kinds that move", kinds, {"BareMetalHost", "HardwareData", "Secret"})
        copy(moving, new)
        for collection, each in reversed(moving):
            path = f"{collection}/{hosts.name_of(each)}"
            old.merge_patch(path, {"metadata": {"finalizers": None}})
            old.delete(path)
    source.wait_for("the hosts to leave the source", lambda: not source.hosts())
    for name in names:
        target.patch_host(name, {"metadata": {"annotations": {PAUSED: None}}})

    expect_adopted(target, originals)
    machines.expect_untouched(fleet, before, "after the pivot")
    machines.expect_served(fleet.machines()[indexes[0]])
    source.expect_nothing_forbidden()
    passed(f"{len(names)} running hosts pivoted untouched, and the source still serves their ISOs")


def objects_to_move(api: Api) -> list[tuple[str, Json]]:
    """With their collections, owners first, chosen by the labels on the CRDs."""
    roots: list[tuple[str, Json]] = []
    others: list[tuple[str, Json, bool]] = [(SECRETS, each, False) for each in api.items(SECRETS)]
    for crd in api.items(f"{CRDS}?labelSelector={CLUSTERCTL}"):
        labels, spec = crd["metadata"]["labels"], crd["spec"]
        version = f"{spec['group']}/{spec['versions'][0]['name']}"
        collection = f"/apis/{version}/namespaces/default/{spec['names']['plural']}"
        for each in api.items(collection):
            if f"{CLUSTERCTL}/move-hierarchy" in labels:
                roots.append((collection, each))
            else:
                others.append((collection, each, f"{CLUSTERCTL}/move" in labels))
    uids = {each["metadata"]["uid"] for _, each in roots}
    return roots + [
        # The items of a list of Secrets do not say what they are.
        (collection, {"apiVersion": "v1", "kind": "Secret"} | each)
        for collection, each, always in others
        if always or any(owner["uid"] in uids for owner in owners_of(each))
    ]


def copy(moving: list[tuple[str, Json]], target: Api) -> None:
    new_uids: dict[str, str] = {}
    for collection, each in moving:
        old = each["metadata"]
        kept = ("name", "labels", "annotations", "finalizers")
        metadata = {field: old[field] for field in kept if field in old}
        metadata["ownerReferences"] = [it | {"uid": new_uids[it["uid"]]} for it in owners_of(each)]
        created = target.create(collection, each | {"metadata": metadata})
        new_uids[old["uid"]] = created["metadata"]["uid"]


def owners_of(each: Json) -> list[Json]:
    return list(each["metadata"].get("ownerReferences", []))


def import_from_embedded_store(
    context: Context, target: Cluster, fleet: Fleet, indexes: range
) -> None:
    daemon = Daemon(context)
    kubectl = Kubectl(context, daemon.kubeconfig)
    with daemon.connect() as api:
        names = create_hosts(api, fleet, indexes, "imported-login")
    machines.wait_until_booted(target, fleet, indexes)
    wait = ["wait", "bmh", "--all", "--timeout=100s"]
    kubectl.run(*wait, "--for=jsonpath={.status.provisioning.state}=provisioned")
    before = machines.settings_of(fleet, indexes)
    originals = {name: kubectl.get("bmh", name) for name in names}

    kubectl.run("annotate", "bmh", "--all", f"{DETACHED}=")
    kubectl.run(*wait, "--for=jsonpath={.status.operationalStatus}=detached")
    export = context.folder / "export.yaml"
    export.write_text(kubectl.run("get", "bmh,hardwaredata,secret", "--output=yaml"))
    admin = target.kubernetes.kubeconfig
    output_of([install.metald(), "import", "-f", export, "--kubeconfig", admin])
    expect_adopted(target, originals)
    kubectl.run("delete", "bmh", "--all")

    machines.expect_untouched(fleet, before, "after the import")
    machines.expect_served(fleet.machines()[indexes[0]])
    passed(f"{len(names)} running hosts were imported from the embedded store untouched")


def create_hosts(api: Api, fleet: Fleet, indexes: range, login: str) -> list[str]:
    api.create(SECRETS, hosts.bmc_secret(login))
    manifests = fleet.manifests()[indexes.start : indexes.stop]
    for host in manifests:
        host["spec"]["bmc"]["credentialsName"] = login
        api.create(HOSTS, host)
    return [hosts.name_of(host) for host in manifests]


def expect_adopted(target: Cluster, originals: dict[str, Json]) -> None:
    # Only a daemon that has read the BMC can tell that the ISO is another's.
    def was_read(host: Json) -> bool:
        return hosts.condition_of(host, "ImageRead").get("reason") == "ForeignImage"

    target.wait_for_hosts("the target to read each BMC", originals, was_read)
    target.wait_until_provisioned(originals)
    adopted = target.hosts()
    for name, original in originals.items():
        status = adopted[name]["status"]
        expect_equal(f"{name}'s hardware", status.get("hardware"), original["status"]["hardware"])
        expect(status["poweredOn"] and status["operationalStatus"] == "OK", f"{name} has {status}")
