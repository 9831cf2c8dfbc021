"""Makes certificates for peers on loopback, with openssl."""

from dataclasses import dataclass
from pathlib import Path

from harness import install
from harness.processes import output_of


@dataclass(frozen=True)
class ServerIdentity:
    ca: Path
    certificate: Path
    key: Path


def loopback_identity(folder: Path) -> ServerIdentity:
    """A new CA, and a certificate from it for 127.0.0.1."""
    install.debian("openssl")
    request = ["openssl", "req", "-x509", "-days", "2", "-noenc", "-newkey", "rsa:2048"]
    authority = [
        *("-subj", "/CN=lab CA", "-keyout", "ca.key", "-out", "ca.crt"),
        *("-addext", "keyUsage=critical,keyCertSign"),
    ]
    server = [
        *("-subj", "/CN=lab server", "-keyout", "server.key", "-out", "server.crt"),
        *("-CA", "ca.crt", "-CAkey", "ca.key"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
    ]
    for arguments in (authority, server):
        output_of([*request, *arguments], cwd=folder)
    return ServerIdentity(folder / "ca.crt", folder / "server.crt", folder / "server.key")
