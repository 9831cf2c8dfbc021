"""A host's log is read from its shard's leader, by those whom the cluster lets read the host."""

from cluster.installation import Cluster, Replica
from harness import hosts, install
from harness.checks import expect, passed
from harness.processes import attempt


def expect_log_follows_rbac(cluster: Cluster, leader: Replica, standby: Replica, host: str) -> None:
    kubectl, folder = cluster.kubectl, cluster.context.folder
    for account in ("reader", "stranger"):
        kubectl.run("create", "serviceaccount", account)
    rule = ["--verb=get", "--resource=baremetalhosts.metal3.io", f"--resource-name={host}"]
    kubectl.run("create", "role", "reader", *rule)
    binding = ["--role=reader", "--serviceaccount=default:reader"]
    kubectl.run("create", "rolebinding", "reader", *binding)
    reader, stranger = (kubectl.run("create", "token", it) for it in ("reader", "stranger"))
    ca = folder / "metald-ca.crt"
    ca.write_text(leader.ca_pem())

    def ask(replica: Replica, token: str) -> str:
        daemon = [f"--daemon=https://127.0.0.1:{replica.api_port}", f"--daemon-ca-file={ca}"]
        command = ["logs", host, *daemon, "--token-file=/dev/stdin"]
        result = attempt([install.metald(), *command], stdin=token)
        return result.stdout + result.stderr

    cluster.wait_for("the log to show the insert", lambda: "InsertMedia" in ask(leader, reader))
    log = ask(leader, reader)
    expect(hosts.BMC_PASSWORD not in log and ".iso" not in log, f"the log has a secret:\n{log}")
    for replica, token, words in (
        (leader, stranger, "RBAC does not allow"),
        (leader, "made-up", "refused the credentials"),
        (standby, reader, "holds the Lease"),
    ):
        said = ask(replica, token)
        expect(words in said and "InsertMedia" not in said, f"expected {words!r}, got:\n{said}")
    kubeconfig = f"--kubeconfig={cluster.kubernetes.kubeconfig}"
    direct = attempt([install.metald(), "logs", host, kubeconfig])
    expect("--daemon" in direct.stderr, f"asking the API server gave:\n{direct.stderr}")
    passed("the leader shows a host's log to a token that may get the host, and to no other")
