"""A daemon that lacks a permission or a CRD says which, and one that starts is closed."""

from pathlib import Path

from cluster.installation import OWN_NAMESPACE, Cluster, Replica
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.processes import attempt

CLUSTER_ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"


def run(context: Context) -> None:
    cluster = Cluster(context, "--rbac-and-crds-only")

    revoke(cluster, "patch", "baremetalhosts/status")
    expect_refusal(cluster, "patch", "baremetalhosts/status")
    passed("a missing permission is named")

    cluster.apply("--rbac-and-crds-only")
    cluster.kubectl.run("delete", "crd", "hardwaredata.metal3.io")
    expect_refusal(cluster, "CRD", "hardwaredata.metal3.io")
    passed("a missing CRD is named")

    cluster.apply("--rbac-and-crds-only")
    replica = Replica(cluster).start()
    passed("applying the manifests again is the remedy")

    unentitled = cluster.kubectl.run("create", "token", "metald", "-n", OWN_NAMESPACE).strip()
    tokens = ["", "made-up", unentitled, cluster.kubernetes.endpoint().token]
    statuses = [replica.status_of("/metrics", token) for token in tokens]
    expect_equal("/metrics, from no token to an administrator's", statuses, [401, 401, 403, 200])
    replica.stop()
    passed("/metrics follows the cluster's RBAC")

    embedded = Daemon(context)
    embedded.stop()
    expect_refusal(cluster, "embedded store", "metald import", data_dir=embedded.data_dir)
    passed("a data folder with an embedded store is refused")


def revoke(cluster: Cluster, verb: str, resource: str) -> None:
    with cluster.connect() as api:
        rules = api.get(f"{CLUSTER_ROLES}/metald-hosts")["rules"]
        (rule,) = (it for it in rules if resource in it["resources"] and verb in it["verbs"])
        rules.remove(rule)
        rules += [
            rule | {"resources": [each], "verbs": [allowed]}
            for each in rule["resources"]
            for allowed in rule["verbs"]
            if (allowed, each) != (verb, resource)
        ]
        api.merge_patch(f"{CLUSTER_ROLES}/metald-hosts", {"rules": rules})


def expect_refusal(cluster: Cluster, *words: str, data_dir: Path | None = None) -> None:
    command = Replica(cluster).command(data_dir or cluster.context.folder / "refused-data")
    result = attempt(command, seconds=60)
    is_named = all(word in result.stderr for word in words)
    expect(
        result.returncode != 0 and is_named,
        f"expected a refusal with {words}, got status {result.returncode} and: {result.stderr}",
    )
