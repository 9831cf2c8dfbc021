"""A stand-in for the three calls that an image service makes to assisted-service."""

import base64
import json
import threading
from dataclasses import dataclass, field
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import parse_qs, urlsplit

_ROOT = "/api/assisted-install/v2/infra-envs/"
_ISO_TYPES = (None, "full-iso", "minimal-iso", "disconnected-iso")


@dataclass
class InfraEnv:
    ignition: bytes
    ramdisk: bytes = b""  # A gzip cpio, for the minimal ISO and the PXE initrd.
    kernel_arguments: list[str] = field(default_factory=list)
    credential: str | None = None  # Needed as `api_key`, `Image-Token` or `Authorization`.
    updated: float = 1_700_000_000


def token(infra_env_id: str) -> str:
    """A JWT of the shape that local authentication issues. Its signature is made up."""
    parts = [json.dumps({"alg": "ES256"}), json.dumps({"infra_env_id": infra_env_id}), "s" * 64]
    return ".".join(base64.urlsafe_b64encode(part.encode()).decode().rstrip("=") for part in parts)


def write_os_images(file: Path, urls: dict[str, str], arch: str = "x86_64") -> Path:
    """List one base ISO for each OpenShift version, for `--os-images`."""
    entries = [
        {"openshift_version": name, "cpu_architecture": arch, "url": url, "version": f"os-{name}"}
        for name, url in urls.items()
    ]
    file.write_text(json.dumps(entries))
    return file


class AssistedService:
    """Listens on loopback inside a `with` block. Fill `infra_envs`, by ID, at any time."""

    def __init__(self) -> None:
        self.infra_envs: dict[str, InfraEnv] = {}
        self.calls: list[str] = []  # The path of each request, without its query.
        self.down = False  # Hang up on every request.
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                service._answer(self)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.down = True
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        url = urlsplit(request.path)
        self.calls.append(url.path)
        if self.down:
            request.close_connection = True
            return
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        infra_env_id, _, resource = url.path.removeprefix(_ROOT).partition("/")
        infra_env = self.infra_envs.get(infra_env_id)
        headers = request.headers
        shown = (query.get("api_key"), headers["Image-Token"], headers["Authorization"])
        if infra_env is None:
            status, body = 404, b""
        elif infra_env.credential is not None and infra_env.credential not in shown:
            status, body = 401, b""
        else:
            status, body = _content(infra_env, resource, query)
        request.send_response(status)
        if infra_env and status == 200:
            request.send_header("Last-Modified", formatdate(infra_env.updated, usegmt=True))
        if status != 204:
            request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)


def _content(infra_env: InfraEnv, resource: str, query: dict[str, str]) -> tuple[int, bytes]:
    if resource == "":
        changes = [{"operation": "append", "value": value} for value in infra_env.kernel_arguments]
        fields = {"kernel_arguments": json.dumps(changes)} if changes else {}
        return 200, json.dumps({"kind": "InfraEnv", **fields}).encode()
    if resource == "downloads/minimal-initrd":
        return (200 if infra_env.ramdisk else 204), infra_env.ramdisk
    if resource != "downloads/files":
        return 404, b""
    if query.get("file_name") == "discovery.ign" and query.get("discovery_iso_type") in _ISO_TYPES:
        return 200, infra_env.ignition
    return 422, b""
