"""Two shards of two replicas, behind proxies, with metald's webhook in force."""

import time
from dataclasses import dataclass

from clients.objects import paused_host
from cluster.installation import Cluster, Replica
from harness import haproxy, hosts
from harness.api import CONNECTION_ERRORS, HOSTS, SECRETS, Json
from harness.checks import wait_for
from harness.context import Context
from harness.fleet import Fleet
from harness.ports import free_port
from harness.relay import start_relay


@dataclass(frozen=True)
class Shard:
    """It selects the hosts with the label `NAME=yes`."""

    name: str
    replicas: list[Replica]

    def leader(self) -> Replica | None:
        return next((replica for replica in self.replicas if replica.leads(self.name)), None)


class Site:
    def __init__(self, context: Context, machines: int) -> None:
        webhook_port = free_port()
        self.cluster = Cluster(context, *install_flags(webhook_port))
        self.fleet = Fleet(context, machines)
        self.manifests = self.fleet.manifests()
        self.shards = [self._start_shard(context, name) for name in ("east", "west")]
        api_ports = [replica.api_port for replica in self.cluster.replicas]
        haproxy.balance_tls(context, "webhook-proxy", webhook_port, api_ports)
        wait_for_webhook(self.cluster)
        with self.cluster.connect() as api:
            api.create(SECRETS, hosts.bmc_secret())
        for shard in self.shards:
            self.cluster.wait_for(f"a leader of {shard.name}", shard.leader)

    def shard_of(self, index: int) -> Shard:
        return self.shards[index % len(self.shards)]

    def name_of(self, index: int) -> str:
        return hosts.name_of(self.manifests[index])

    def add_host(self, index: int, *shards: Shard) -> None:
        """Tries again while the API server or the webhook is away."""
        host = self.manifests[index]
        host["metadata"]["labels"] = {it.name: "yes" for it in shards or [self.shard_of(index)]}
        last_answer = ""

        def stored() -> bool:
            nonlocal last_answer
            try:
                with self.cluster.connect() as api:
                    response = api.request("POST", HOSTS, host)
            except CONNECTION_ERRORS as error:
                last_answer = repr(error)
                return False
            last_answer = str(response)
            # A conflict is an earlier attempt whose answer was lost.
            return response.status in (201, 409)

        what = f"{self.name_of(index)} to be accepted"
        wait_for(what, stored, seconds=180, interval=0.5, explain=lambda: last_answer)

    def add_hosts(self, indexes: range, over_seconds: float = 0) -> None:
        for index in indexes:
            self.add_host(index)
            time.sleep(over_seconds / len(indexes))

    def try_patch(self, name: str, patch: Json) -> bool:
        """It fails for a moment after a replica that serves the webhook has gone."""
        with self.cluster.connect() as api:
            path = f"{HOSTS}/{name}"
            return api.request("PATCH", path, patch, "application/merge-patch+json").status == 200

    def _start_shard(self, context: Context, name: str) -> Shard:
        relay_port, proxy_port = free_port(), free_port()
        flags = [
            f"--shard={name}",
            f"--selector={name}=yes",
            f"--media-url=http://127.0.0.1:{relay_port}",
            "--webhook-name=metald",
        ]
        replicas = [Replica(self.cluster, *flags, name=f"{name}-{it}").start() for it in "ab"]
        haproxy.balance_http(
            context, f"{name}-proxy", proxy_port, [it.media_port for it in replicas]
        )
        start_relay(context, relay_port, proxy_port)
        return Shard(name, replicas)


def install_flags(webhook_port: int) -> list[str]:
    """For the whole install. Its Deployment is stored, but there is no node to run it."""
    return [
        f"--webhook-url=https://127.0.0.1:{webhook_port}/validate",
        "--media-url=http://127.0.0.1:7180",
    ]


def wait_for_webhook(cluster: Cluster) -> None:
    """Until the API server has the CA that the daemon fills in, it cannot call the webhook."""
    retired_field = paused_host("probe", firmware={})

    def refuses() -> bool:
        with cluster.connect() as api:
            return (
                b"denied the request"
                in api.request("POST", f"{HOSTS}?dryRun=All", retired_field).body
            )

    cluster.wait_for("the webhook to be called", refuses)
