"""Trust in a BMC's certificate, and TLS that is too old, against `openssl s_server`.

That server has no Redfish, so a client that says so has got through the handshake.
"""

import socket
from dataclasses import dataclass
from pathlib import Path

from harness import hosts, install
from harness.api import HOSTS, SECRETS, Json
from harness.certificates import loopback_identity
from harness.checks import expect, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.ports import free_port
from harness.processes import attempt, output_of

_CONNECTED = "no Redfish service"
_TOO_OLD = "too old"
_ANY_STRENGTH = "@SECLEVEL=0"


@dataclass(frozen=True)
class Case:
    name: str
    identity: str
    trust: str  # "pin", "wrong pin", "ca", "other ca", "usual" or "unchecked"
    words: str
    flags: tuple[str, ...] = ()


def _tls12_with(cipher: str) -> tuple[str, ...]:
    return ("-tls1_2", "-cipher", f"{cipher}:{_ANY_STRENGTH}")


_CASES = (
    Case("tls10", "server", "unchecked", _TOO_OLD, ("-tls1", "-cipher", f"ALL:{_ANY_STRENGTH}")),
    Case("tls11", "server", "pin", _TOO_OLD, ("-tls1_1", "-cipher", f"ALL:{_ANY_STRENGTH}")),
    Case("rsa-key-exchange", "server", "ca", _TOO_OLD, _tls12_with("AES128-GCM-SHA256")),
    Case("cbc-only", "server", "usual", _TOO_OLD, _tls12_with("ECDHE-RSA-AES128-SHA256")),
    Case("ca", "server", "ca", _CONNECTED),
    Case("other-ca", "server", "other ca", "sign"),
    Case("no-ca", "server", "usual", "not trusted"),
    Case("pin", "server", "pin", _CONNECTED),
    Case("wrong-pin", "server", "wrong pin", "not the pinned one"),
    Case("pin-v1-rsa-tls12", "v1-rsa", "pin", _CONNECTED, ("-tls1_2",)),
    Case("pin-v1-rsa-tls13", "v1-rsa", "pin", _CONNECTED, ("-tls1_3",)),
    Case("pin-v1-ec-tls12", "v1-ec", "pin", _CONNECTED, ("-tls1_2",)),
    Case("pin-weak-key", "v1-weak", "pin", "2048", _tls12_with("ECDHE")),
)


def run(context: Context) -> None:
    folder = context.subfolder("certificates")
    loopback_identity(folder)
    loopback_identity(context.subfolder("certificates/other"))
    _expired_v1(folder, "v1-rsa", "rsa:2048")
    _expired_v1(folder, "v1-weak", "rsa:1024")
    _expired_v1(folder, "v1-ec", "ec", "-pkeyopt", "ec_paramgen_curve:P-384")
    daemon = Daemon(context)
    with daemon.connect() as api:
        api.create(SECRETS, hosts.bmc_secret())
    for case in _CASES:
        _try(context, daemon, folder, case)
        passed(f"{case.name}: the daemon and `bmc check` say {case.words!r}")


def _expired_v1(folder: Path, name: str, *key: str) -> None:
    request = ["openssl", "req", "-new", "-noenc", "-subj", "/O=factory", "-keyout", f"{name}.key"]
    sign = ["openssl", "x509", "-req", "-days", "-1", "-key", f"{name}.key", "-out", f"{name}.crt"]
    output_of(sign, stdin=output_of([*request, "-newkey", *key], cwd=folder), cwd=folder)
    shown = output_of(["openssl", "x509", "-noout", "-text", "-in", folder / f"{name}.crt"])
    expect("Version: 1 " in shown, f"openssl did not make a version 1 certificate:\n{shown}")


def _fingerprint(certificate: Path) -> str:
    command = ["openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", str(certificate)]
    return output_of(command).strip()


def _serve(context: Context, folder: Path, case: Case) -> str:
    port = free_port()
    identity = ("-cert", folder / f"{case.identity}.crt", "-key", folder / f"{case.identity}.key")
    listen = ("-www", "-accept", f"127.0.0.1:{port}")
    server = context.start(case.name, ["openssl", "s_server", *listen, *case.flags, *identity])

    def accepts() -> bool:
        with socket.create_connection(("127.0.0.1", port)):
            return True

    server.wait_until_ready(accepts)
    return f"redfish-virtualmedia://127.0.0.1:{port}"


def _try(context: Context, daemon: Daemon, folder: Path, case: Case) -> None:
    address = _serve(context, folder, case)
    own = _fingerprint(folder / f"{case.identity}.crt")
    bmc: Json = {"address": address, "credentialsName": hosts.SECRET_NAME}
    annotations, flags = {}, []
    with daemon.connect() as api:
        if case.trust.endswith("pin"):
            pin = own if case.trust == "pin" else _fingerprint(folder / "ca.crt")
            annotations["metald.io/bmc-fingerprint"] = pin
            flags.append(f"--fingerprint={pin}")
        elif case.trust.endswith("ca"):
            ca = folder / ("ca.crt" if case.trust == "ca" else "other/ca.crt")
            secret = hosts.bmc_secret(case.name) | {"stringData": {"ca.crt": ca.read_text()}}
            api.create(SECRETS, secret)
            annotations["metald.io/bmc-ca-secret"] = case.name
            flags.append(f"--ca-file={ca}")
        elif case.trust == "unchecked":
            bmc["disableCertificateVerification"] = True
            flags.append("--disable-certificate-verification")
        host = {
            "apiVersion": "metal3.io/v1alpha1",
            "kind": "BareMetalHost",
            "metadata": {"name": case.name, "annotations": annotations},
            "spec": {"online": False, "bmc": bmc},
        }
        api.create(HOSTS, host)
        error = daemon.wait_for(
            f"an error on {case.name}",
            lambda: hosts.error_of(api.get(f"{HOSTS}/{case.name}")),
            seconds=30,
        )
    check = ["bmc", "check", address, "--username=admin", "--allow-network=127.0.0.0/8", *flags]
    report = attempt([install.metald(), *check], env={"METALD_BMC_PASSWORD": "unused"}).stderr
    wanted = [case.words, own.partition("=")[2]] if case.trust == "wrong pin" else [case.words]
    for said in (error, report):
        expect(all(it in said for it in wanted), f"{case.name}: expected {wanted} in:\n{said}")
