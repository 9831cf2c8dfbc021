"""kubectl logs in by token, password and certificate, to a daemon with a certificate of its own."""

import json
from dataclasses import replace

from harness import install
from harness.api import Endpoint
from harness.certificates import loopback_identity
from harness.checks import expect, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.kubectl import Kubectl
from harness.processes import output_of


def check_all(context: Context) -> None:
    install.debian("apache2-utils")
    folder = context.subfolder("logins")
    server = loopback_identity(folder)
    client_certificate = [
        *("openssl", "req", "-x509", "-days", "2", "-noenc", "-newkey", "rsa:2048"),
        *("-subj", "/O=watchers/CN=bob", "-keyout", "bob.key", "-out", "bob.crt"),
        *("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=critical,CA:FALSE"),
    ]
    output_of(client_certificate, cwd=folder)
    output_of(["htpasswd", "-cbB", folder / "htpasswd", "ann", "a password"])
    (folder / "roles.toml").write_text(
        "users.ann.role = 'viewer'\ngroups.watchers.role = 'viewer'\n"
    )

    class OwnCertificateDaemon(Daemon):
        def endpoint(self) -> Endpoint:
            return replace(super().endpoint(), ca_pem=server.ca.read_text())

    daemon = OwnCertificateDaemon(
        context,
        *("--tls-cert-file", server.certificate, "--tls-key-file", server.key),
        *("--client-ca-file", server.ca, "--htpasswd-file", folder / "htpasswd"),
        *("--roles-file", folder / "roles.toml"),
        name="metald-logins",
    )
    Kubectl(context, daemon.kubeconfig).run("get", "secrets", "--all-namespaces")

    create = ["token", "create", "ci", "--role=viewer", "--output=kubeconfig"]
    configs = {"token:ci": output_of([install.metald(), *create, "--data-dir", daemon.data_dir])}
    cluster = {"server": daemon.endpoint().server, "certificate-authority": str(server.ca)}
    users = {
        "user:ann": {"username": "ann", "password": "a password"},
        "certificate:bob": {"client-certificate": "bob.crt", "client-key": "bob.key"},
    }
    for name, user in users.items():
        config = json.loads(configs["token:ci"])
        config["clusters"][0]["cluster"], config["users"][0]["user"] = cluster, user
        configs[name] = json.dumps(config)
    for name, text in configs.items():
        (folder / "kubeconfig").write_text(text)
        kubectl = Kubectl(context, folder / "kubeconfig")
        kubectl.run("get", "bmh")
        refusal = kubectl.attempt("get", "secrets").stderr
        expect(f"{name} cannot list secrets" in refusal, f"a viewer asked for Secrets: {refusal}")
    daemon.stop()
    passed("kubectl with an own server certificate: by token, htpasswd and client certificate")
