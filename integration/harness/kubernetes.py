"""Runs a real kube-apiserver and etcd on loopback, without controllers or webhooks."""

import base64
import json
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


class Kubernetes:
    """An API server that serves the CRDs in `crd_files` when the constructor returns."""

    def __init__(self, context: Context, *crd_files: Path) -> None:
        tools = install.kubernetes_server()
        folder = context.subfolder("kubernetes")
        identity = loopback_identity(folder)
        port = free_port()
        token = secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self._endpoint = Endpoint(f"https://127.0.0.1:{port}", identity.ca.read_text(), token)
        self.kubeconfig = folder / "admin.kubeconfig"
        self._write_kubeconfig()

        command: list[str | Path] = [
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
        ]
        self.process = context.start("kube-apiserver", command)
        # Its graceful shutdown waits on watches, and there is nothing to save.
        context.cleanup.callback(self.process.kill)
        self.process.wait_until_ready(self._is_ready, seconds=180)

        self.kubectl = Kubectl(context, self.kubeconfig)
        if crd_files:
            files = [f"--filename={file}" for file in crd_files]
            self.kubectl.run("create", *files)
            wait_for("the CRDs to be established", self._serves_every_crd, seconds=60)

    def endpoint(self) -> Endpoint:
        return self._endpoint

    def connect(self) -> Api:
        return Api(self._endpoint)

    def _write_kubeconfig(self) -> None:
        cluster = {
            "server": self._endpoint.server,
            "certificate-authority-data": base64.b64encode(self._endpoint.ca_pem.encode()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self._endpoint.token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "current-context": "lab",
        }
        self.kubeconfig.write_text(json.dumps(config))

    def _is_ready(self) -> bool:
        # The default namespace is made shortly after the server reports ready.
        with self.connect() as api:
            paths = ("/readyz", "/api/v1/namespaces/default")
            return all(api.request("GET", path).status == 200 for path in paths)

    def _serves_every_crd(self) -> bool:
        with self.connect() as api:
            crds = api.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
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
