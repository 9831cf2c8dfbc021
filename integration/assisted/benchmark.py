"""What 500 different ISOs of one 1 GiB base cost, and how often ranges reach assisted-service.

The short form has a small base, attaches fewer ISOs to hosts, and judges no time.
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
from contextlib import closing, suppress
from http.client import HTTPSConnection
from pathlib import Path

from assisted.service import AssistedService, InfraEnv, token, write_os_images
from harness import coreos, hosts, install, isos
from harness.api import HOSTS, SECRETS
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.fleet import Fleet

ISOS = 500
RANGES = 1000
MAX_MIB = 50
MAX_READY_MS = 20
MAX_CALLS = 6
_SHORT_HOSTS = 20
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
    daemon, client = _start(context, service, listed)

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

    daemon.stop()
    attached = ids[: _SHORT_HOSTS if context.short else ISOS]
    own, shared = (_fleet_cost(context, service, listed, attached, it) for it in (True, False))

    cores, load = len(os.sched_getaffinity(0)), os.getloadavg()[0]
    print(f"{install.metald()}; {cores} cores at load {load:.1f}")
    compressed = len(zlib.compress(config)) >> 10
    print(f"base {size >> 20} MiB; Ignition {len(config) >> 10} KiB, {compressed} KiB compressed")
    print(f"{ISOS} ISOs: disk +{disk:.1f} MiB, peak memory +{memory:.1f} MiB")
    median, high = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"ready in (ms): median {median:.1f}, 99th percentile {high:.1f}, most {max(times):.1f}")
    print(f"{RANGES} range reads of one more ISO: {calls} calls to assisted-service")
    for what, (fleet_disk, fleet_memory) in (("its own ISO", own), ("one plain ISO", shared)):
        cost = f"disk +{fleet_disk:.1f} MiB, peak memory +{fleet_memory:.1f} MiB"
        print(f"{len(attached)} hosts, each booted from {what} (not judged): {cost}")
    expect(max(disk, memory) < MAX_MIB, f"the ISOs have to add under {MAX_MIB} MiB of each")
    expect(0 < calls <= MAX_CALLS, f"the ranges have to cause at most {MAX_CALLS} calls")
    passed(f"under {MAX_MIB} MiB of disk and of memory, and at most {MAX_CALLS} calls")
    if not context.short:
        expect(max(times) < MAX_READY_MS, f"each ISO has to be ready in under {MAX_READY_MS} ms")
        passed(f"each was ready in under {MAX_READY_MS} ms")


def _start(
    context: Context, service: AssistedService, listed: Path
) -> tuple[Daemon, HTTPSConnection]:
    daemon = Daemon(context, "--assisted-service-url", service.url, "--os-images", listed)
    trust = ssl.create_default_context(cafile=daemon.data_dir / "keys/ca.crt")
    client = HTTPSConnection("127.0.0.1", daemon.media_port + 1, context=trust, timeout=60)
    context.cleanup.enter_context(closing(client))
    daemon.wait_for("the base", lambda: _get(client, "/health")[0] == 200, seconds=600)
    return daemon, client


def _fleet_cost(
    scenario: Context, service: AssistedService, listed: Path, ids: list[str], has_own_isos: bool
) -> tuple[float, float]:
    """The disk and peak memory, in MiB, that booting a host for each InfraEnv adds."""
    with scenario.section("own-isos" if has_own_isos else "plain-iso") as context:
        fleet = Fleet(context, len(ids))
        daemon, _ = _start(context, service, listed)
        disk, memory = _disk_mib(daemon), _resident_mib(daemon)
        with daemon.connect() as api:
            api.create(SECRETS, hosts.bmc_secret())
            for host, infra_env_id in zip(fleet.manifests(), ids, strict=True):
                if has_own_isos:
                    origin = f"https://127.0.0.1:{daemon.media_port + 1}"
                    host["spec"]["image"]["url"] = origin + _path(infra_env_id)
                api.create(HOSTS, host)
        fleet.wait_until_provisioned(daemon, seconds=600)
        return _disk_mib(daemon) - disk, daemon.process.peak_mib() - memory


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


def _path(infra_env_id: str) -> str:
    return f"/byapikey/{token(infra_env_id)}/4.17/x86_64/full.iso"


def _read(client: HTTPSConnection, infra_env_id: str, offset: int, length: int) -> bytes:
    status, body = _get(client, _path(infra_env_id), Range=f"bytes={offset}-{offset + length - 1}")
    expect_equal("a range's status and length", (status, len(body)), (206, length))
    return body


def _disk_mib(daemon: Daemon) -> float:
    """The data folder, and the open files that have no name."""
    named, blocks = list(daemon.data_dir.rglob("*")), 0
    for file in (*named, *Path(f"/proc/{daemon.process.pid}/fd").iterdir()):
        with suppress(FileNotFoundError):  # The daemon is at work.
            status = file.stat()
            if file.is_relative_to(daemon.data_dir) or status.st_nlink == 0:
                blocks += status.st_blocks
    return blocks / 2048


def _resident_mib(daemon: Daemon) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024
