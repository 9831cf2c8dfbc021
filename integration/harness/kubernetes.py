"""Runs a real kube-apiserver and etcd on loopback, without nodes."""

import secrets
from pathlib import Path

from harness import install
from harness.api import Api, Endpoint
from harness.certificates import loopback_identity
from harness.checks import wait_for
from harness.context import Context
from harness.hosts import condition_of
from harness.kubectl import Kubectl
from harness.ports import free_port
from harness.processes import Command

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Kubernetes:
    """An API server that serves the CRDs in `crd_files` when the constructor returns."""

    def __init__(self, context: Context, *crd_files: Path, flags: Command = ()) -> None:
        self._context = context
        tools = install.kubernetes_server()
        folder = context.subfolder("kubernetes")
        identity = loopback_identity(folder)
        port = free_port()
        token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._endpoint = Endpoint(f"https://127.0.0.1:{port}", identity.ca.read_text(), token)
        self.kubeconfig = self._endpoint.write_kubeconfig(folder / "admin.kubeconfig")

        self._command: Command = [
            tools / "kube-apiserver",
            f"--etcd-servers={_start_etcd(context, tools / 'etcd')}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={port}",
            f"--tls-cert-file={identity.certificate}",
            f"--tls-private-key-file={identity.key}",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={identity.key}",
            f"--service-account-signing-key-file={identity.key}",
            "--service-account-issuer=https://lab.invalid",
            "--service-cluster-ip-range=10.98.0.0/24",
            *flags,
        ]
        self.start()

        self.kubectl = Kubectl(context, self.kubeconfig)
        if crd_files:
            self.kubectl.run("create", *(f"--filename={file}" for file in crd_files))
            self.wait_for_crds()

    def start(self) -> None:
        """Start the API server again, on the same etcd and port, after it was killed."""
        self.process = self._context.start("kube-apiserver", self._command)
        # Its graceful shutdown waits on watches, and there is nothing to save.
        self._context.cleanup.callback(self.process.kill)
        self.process.wait_until_ready(self._is_ready, seconds=180)

    def wait_for_crds(self) -> None:
        wait_for("the CRDs to be established", self._serves_every_crd, seconds=60)

    def start_collectors(self) -> None:
        """Delete dependents and empty deleted namespaces. Install the CRDs first."""
        command: Command = [
            install.kubernetes_server() / "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            "--controllers=garbage-collector-controller,namespace-controller",
            "--leader-elect=false",
            "--secure-port=0",
        ]
        collectors = self._context.start("kube-controller-manager", command)
        self._context.cleanup.callback(collectors.kill)

    def endpoint(self) -> Endpoint:
        return self._endpoint

    def connect(self) -> Api:
        return Api(self._endpoint)

    def _is_ready(self) -> bool:
        # The default namespace is made shortly after the server reports ready.
        with self.connect() as api:
            paths = ("/readyz", "/api/v1/namespaces/default")
            return all(api.request("GET", path).status == 200 for path in paths)

    def _serves_every_crd(self) -> bool:
        with self.connect() as api:
            crds = api.items(CRDS)
        return all(condition_of(crd, "Established").get("status") == "True" for crd in crds)


def _start_etcd(context: Context, binary: Path) -> str:
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    command: list[str | Path] = [
        binary,
        f"--data-dir={context.folder / 'etcd-data'}",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    context.start("etcd", command)
    return clients
