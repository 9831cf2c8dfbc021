"""What 500 different ISOs of one 1 GiB base cost, and how often ranges reach assisted-service.

The short form has a small base and judges no time.
"""

import base64
import json
import os
import random
import ssl
import statistics
import time
import uuid
import zlib
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

from assisted.service import AssistedService, InfraEnv, token, write_os_images
from harness import coreos, install, isos
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon

ISOS = 500
RANGES = 1000
MAX_MIB = 50
MAX_READY_MS = 20
MAX_CALLS = 6
_SECTOR = 2048
_CERTIFICATE_BYTES = 56 << 10
_SCRIPT_BYTES = 18 << 10


def run(context: Context) -> None:
    install.debian("ca-certificates")
    base = context.subfolder("mirror") / "base.iso"
    coreos.write_bootable_iso(context, base, filler_bytes=1 << (20 if context.short else 30))
    area = json.loads(coreos.installer("dev", "show", "iso", "--ignition", base))
    service = context.cleanup.enter_context(AssistedService())
    mirror = isos.serve(context, base.parent)
    listed = write_os_images(context.folder / "list.json", {"4.17": f"{mirror}/{base.name}"})
    daemon = Daemon(context, "--assisted-service-url", service.url, "--os-images", listed)
    trust = ssl.create_default_context(cafile=daemon.data_dir / "keys/ca.crt")
    client = HTTPSConnection("127.0.0.1", daemon.media_port + 1, context=trust, timeout=60)
    context.cleanup.enter_context(closing(client))
    daemon.wait_for("the base", lambda: _get(client, "/health")[0] == 200, seconds=600)

    chance = random.Random(context.seed)
    ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(ISOS + 1)]
    for infra_env_id in ids:
        config = discovery_ignition(infra_env_id, chance)
        service.infra_envs[infra_env_id] = InfraEnv(config, b"", ["ip=dhcp"], token(infra_env_id))

    disk, memory, times = _disk_mib(daemon), _resident_mib(daemon), []
    for infra_env_id in ids[:ISOS]:
        started = time.perf_counter()
        _read(client, infra_env_id, area["offset"], _SECTOR)
        times.append(1000 * (time.perf_counter() - started))
        archive = _read(client, infra_env_id, area["offset"], area["length"])
        config = service.infra_envs[infra_env_id].ignition
        expect(config in zlib.decompressobj(31).decompress(archive), "an ISO has another config")
    disk, memory = _disk_mib(daemon) - disk, daemon.process.peak_mib() - memory

    service.calls.clear()
    size = base.stat().st_size
    for _ in range(RANGES):
        _read(client, ids[ISOS], chance.randrange(size // _SECTOR) * _SECTOR, _SECTOR)
    calls = len(service.calls)

    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{install.metald()}; {cores} cores at load {load:.1f}")
    compressed = len(zlib.compress(config)) >> 10
    print(f"base {size >> 20} MiB; Ignition {len(config) >> 10} KiB, {compressed} KiB compressed")
    print(f"{ISOS} ISOs: disk +{disk:.1f} MiB, peak memory +{memory:.1f} MiB")
    median, high = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"ready in (ms): median {median:.1f}, 99th percentile {high:.1f}, most {max(times):.1f}")
    print(f"{RANGES} range reads of one more ISO: {calls} calls to assisted-service")
    expect(max(disk, memory) < MAX_MIB, f"the ISOs have to add under {MAX_MIB} MiB of each")
    expect(0 < calls <= MAX_CALLS, f"the ranges have to cause at most {MAX_CALLS} calls")
    passed(f"under {MAX_MIB} MiB of disk and of memory, and at most {MAX_CALLS} calls")
    if not context.short:
        expect(max(times) < MAX_READY_MS, f"each ISO has to be ready in under {MAX_READY_MS} ms")
        passed(f"each was ready in under {MAX_READY_MS} ms")


def discovery_ignition(infra_env_id: str, chance: random.Random) -> bytes:
    """About 100 KiB: real CA certificates, program text and a pull secret, all in base64."""
    bundle = Path("/etc/ssl/certs/ca-certificates.crt").read_bytes()[:_CERTIFICATE_BYTES]
    login = base64.b64encode(chance.randbytes(1024)).decode()
    contents = {
        "/etc/pki/ca-trust/source/anchors/domain.crt": bundle.rpartition(b"-----BEGIN")[0],
        "/usr/local/bin/agent-setup": Path(random.__file__).read_bytes()[:_SCRIPT_BYTES],
        "/root/.docker/config.json": json.dumps({"auths": {"registry": {"auth": login}}}).encode(),
    }
    files = [
        {"path": path, "contents": {"source": f"data:;base64,{base64.b64encode(data).decode()}"}}
        for path, data in contents.items()
    ]
    start = f"[Service]\nExecStart=/usr/local/bin/agent --infra-env-id {infra_env_id}\n"
    units = [{"name": "agent.service", "enabled": True, "contents": start}]
    parts = {"storage": {"files": files}, "systemd": {"units": units}}
    return json.dumps({"ignition": {"version": "3.1.0"}, **parts}).encode()


def _get(client: HTTPSConnection, path: str, **headers: str) -> tuple[int, bytes]:
    client.request("GET", path, headers=headers)
    response = client.getresponse()
    return response.status, response.read()


def _read(client: HTTPSConnection, infra_env_id: str, offset: int, length: int) -> bytes:
    path = f"/byapikey/{token(infra_env_id)}/4.17/x86_64/full.iso"
    status, body = _get(client, path, Range=f"bytes={offset}-{offset + length - 1}")
    expect_equal("a range's status and length", (status, len(body)), (206, length))
    return body


def _disk_mib(daemon: Daemon) -> float:
    """The data folder, and the open files that have no name."""
    opened = Path(f"/proc/{daemon.process.pid}/fd").iterdir()
    unnamed = [file for file in opened if file.is_file() and file.stat().st_nlink == 0]
    return sum(file.stat().st_blocks for file in (*daemon.data_dir.rglob("*"), *unnamed)) / 2048


def _resident_mib(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024
