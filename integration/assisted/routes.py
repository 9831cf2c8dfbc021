"""curl downloads from the image service's routes, and other programs read what it got."""

import gzip
import json
import random
import uuid
from email.parser import BytesParser
from pathlib import Path

from assisted.service import AssistedService, InfraEnv, token, write_os_images
from harness import coreos, install, isos
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.daemon import Daemon
from harness.processes import output_of

_WITHOUT_ARGUMENTS = ("2020-09",)
_WITH_MINIMAL = ("2021-12", "2022-09", "2023-07.x86_64")
_X86_64 = (*_WITHOUT_ARGUMENTS, "2021-01", "2021-09", *_WITH_MINIMAL)
_S390X = ("2023-03.s390x", "2023-07.s390x")
_ARGUMENTS = ["console=ttyS0,115200", "ip=dhcp"]
_RAMDISK = gzip.compress(b"a custom ramdisk")
_RANGES = 20


class Client:
    """Downloads one InfraEnv's files with curl, which checks the daemon's certificate."""

    def __init__(self, context: Context, daemon: Daemon, service: AssistedService) -> None:
        self.id = str(uuid.UUID(int=random.Random(context.seed).getrandbits(128)))
        self.key = token(self.id)
        file = {"path": "/etc/infra-env", "contents": {"source": f"data:,{self.id}"}}
        config = {"ignition": {"version": "3.1.0"}, "storage": {"files": [file]}}
        self.infra_env = InfraEnv(json.dumps(config).encode(), _RAMDISK, credential=self.key)
        service.infra_envs[self.id] = self.infra_env
        self.origin = f"https://127.0.0.1:{daemon.media_port + 1}"
        self.headers = context.folder / "headers"
        self._file = context.folder / "download"
        self._ca = daemon.data_dir / "keys/ca.crt"

    def iso(self, version: str, arch: str = "x86_64", kind: str = "full") -> str:
        return f"/byapikey/{self.key}/{version}/{arch}/{kind}.iso"

    def get(self, path: str, *options: str, status: int = 200) -> Path:
        """The body, in a file that the next request replaces."""
        self._file.write_bytes(b"")
        command: list[str | Path] = ["curl", "-sS", "--noproxy", "*", "--cacert", self._ca]
        command += ["-D", self.headers, "-o", self._file, "-w", "%{http_code}", *options]
        found = output_of([*command, self.origin + path])
        what = f"the status of {path.replace(self.key, 'KEY')} ({self._file.read_bytes()[:200]!r})"
        expect_equal(what, int(found), status)
        return self._file

    def expect_ignition(self, iso: Path) -> None:
        shown = coreos.installer("iso", "ignition", "show", iso)
        expect_equal("the Ignition config", shown.encode(), self.infra_env.ignition)


def run(context: Context) -> None:
    install.debian("curl", "xorriso")
    service = context.cleanup.enter_context(AssistedService())
    bases = {name: coreos.real_layout(context, name) for name in (*_X86_64, *_S390X)}
    bases["4.18"] = context.folder / "4.18.iso"
    coreos.write_bootable_iso(context, bases["4.18"])
    mirror = isos.serve(context, context.folder)
    # The fixtures' own names would read as releases far beyond 4.18.
    entries = [
        {
            "openshift_version": name if name == "4.18" else "4.17",
            "version": name,
            "cpu_architecture": "s390x" if name in _S390X else "x86_64",
            "url": f"{mirror}/{file.name}",
        }
        for name, file in bases.items()
    ]
    listed = context.folder / "os-images.json"
    listed.write_text(json.dumps(entries))
    daemon = Daemon(context, "--assisted-service-url", service.url, "--os-images", listed)
    client = Client(context, daemon, service)

    _full_isos(context, client, bases)
    _minimal_isos(context, client, bases)
    _pxe(context, client, bases["4.18"])
    _ranges(context, client)
    expect(client.key not in daemon.process.log.read_text(), "the token is in the log")
    _in_the_originals_place(context, service, f"{mirror}/{bases['2023-07.x86_64'].name}")


def _full_isos(context: Context, client: Client, bases: dict[str, Path]) -> None:
    for name in (*_X86_64, *_S390X):
        path = client.iso(name, "s390x" if name in _S390X else "x86_64")
        client.infra_env.kernel_arguments = _ARGUMENTS
        if name in (*_S390X, *_WITHOUT_ARGUMENTS):
            refusal = client.get(path, status=400 if name in _S390X else 500).read_text()
            expect("kernel arguments" in refusal, f"{name} was refused with {refusal!r}")
            client.infra_env.kernel_arguments = []
        iso = client.get(path)
        client.expect_ignition(iso)
        if client.infra_env.kernel_arguments:
            before, after = (
                coreos.installer("iso", "kargs", "show", file).split()
                for file in (bases[name], iso)
            )
            expect_equal(f"the arguments of {name}", after, before + _ARGUMENTS)
        reset = context.folder / f"{name}-reset.iso"
        coreos.installer("iso", "reset", "-o", reset, iso)
        expect(reset.read_bytes() == bases[name].read_bytes(), f"{name} differs elsewhere too")
    passed("coreos-installer reads 8 layouts' Ignition and the arguments of 5, and resets all")


def _minimal_isos(context: Context, client: Client, bases: dict[str, Path]) -> None:
    client.infra_env.kernel_arguments = _ARGUMENTS
    for name in (*_WITH_MINIMAL, "4.18"):
        iso = client.get(client.iso(name, kind="minimal"))
        client.expect_ignition(iso)
        arguments = coreos.installer("iso", "kargs", "show", iso).split()
        expect_equal(f"the last arguments of {name}", arguments[-2:], _ARGUMENTS)
        tree = _unpacked(context, iso, f"{name}-minimal")
        ramdisk = (tree / "images/assisted_installer_custom.img").read_bytes()
        expect(ramdisk.startswith(_RAMDISK), f"{name} lacks the custom ramdisk")
        nmstate = tree / "images/nmstate.img"
        expect_equal(f"whether {name} has nmstate.img", nmstate.exists(), name == "4.18")
        if nmstate.exists():
            expect(coreos.NMSTATECTL in gzip.decompress(nmstate.read_bytes()), "no nmstatectl")
        rootfs = f"/boot-artifacts/rootfs?arch=x86_64&version={name}"
        expect(rootfs in next(tree.glob("EFI/*/grub.cfg")).read_text(), f"{name} names no rootfs")
        whole = _unpacked(context, bases[name], f"{name}-base") / "images/pxeboot/rootfs.img"
        expect(client.get(rootfs).read_bytes() == whole.read_bytes(), f"another rootfs for {name}")
    passed("minimal ISOs have the ramdisk, from 4.18 nmstate.img, and the URL of their own rootfs")


def _pxe(context: Context, client: Client, base: Path) -> None:
    pxeboot = _unpacked(context, base, "pxe") / "images/pxeboot"
    kernel = client.get("/boot-artifacts/kernel?version=4.18").read_bytes()
    expect(kernel == (pxeboot / "vmlinuz").read_bytes(), "another kernel")
    path = f"/images/{client.id}/pxe-initrd?version=4.18&api_key={client.key}"
    before, found, after = client.get(path).read_bytes().partition(_RAMDISK)
    expect(found and before.startswith((pxeboot / "initrd.img").read_bytes()), "another initrd")
    expect(coreos.NMSTATECTL in gzip.decompress(after.lstrip(b"\0")), "no nmstatectl")
    client.infra_env.ramdisk = b""
    shown = coreos.installer("pxe", "ignition", "unwrap", client.get(path))
    expect_equal("the initrd's Ignition config", shown.encode(), client.infra_env.ignition)
    client.infra_env.ramdisk = _RAMDISK
    passed("the PXE initrd has the Ignition, the ramdisk and nmstate.img")


def _ranges(context: Context, client: Client) -> None:
    chance = random.Random(context.seed)
    for kind in ("full", "minimal"):
        path = client.iso("2023-07.x86_64", kind=kind)
        whole = client.get(path).read_bytes()
        starts = [chance.randrange(len(whole)) for _ in range(_RANGES)]
        spans = [(start, start + chance.randrange(len(whole) // _RANGES)) for start in starts]
        slices = [whole[first : last + 1] for first, last in spans]
        asked = [f"{first}-{last}" for first, last in spans]
        for span, expected in zip(asked, slices, strict=True):
            found = client.get(path, "--range", span, status=206).read_bytes()
            expect(found == expected, f"bytes {span} of the {kind} ISO differ from the whole")
        body = client.get(path, "--range", ",".join(asked), status=206).read_bytes()
        headers = client.headers.read_bytes().partition(b"\r\n")[2]
        parts = list(BytesParser().parsebytes(headers + body).walk())[1:]
        expect([part.get_payload(decode=True) for part in parts] == slices, "the parts differ")
    passed("random ranges equal the same slices of the whole, singly and in one multipart answer")


def _in_the_originals_place(context: Context, service: AssistedService, base: str) -> None:
    listed = write_os_images(context.folder / "one.json", {"4.17": base})
    variables = [
        "ASSISTED_SERVICE_SCHEME=http",
        f"ASSISTED_SERVICE_HOST={service.url.removeprefix('http://')}",
        f"OS_IMAGES={listed.read_text()}",
        'OS_IMAGES_REQUEST_QUERY_PARAMS={"key": "mirror-secret"}',
        "IMAGE_SERVICE_BASE_URL=https://images.example/os",
        "LOGLEVEL=debug",
    ]
    daemon = Daemon(context, name="by-variables", wrapper=["env", *variables])
    client = Client(context, daemon, service)
    client.origin = f"http://127.0.0.1:{daemon.media_port}"
    iso = client.get("/os" + client.iso("4.17", kind="minimal"))
    client.expect_ignition(iso)
    expect(b"https://images.example/os/boot-artifacts/" in iso.read_bytes(), "another rootfs URL")
    mirror_log = (context.folder / "image-server.log").read_text()
    expect("?key=mirror-secret" in mirror_log, "the mirror was not given the query parameter")
    for file in (daemon.process.log, *filter(Path.is_file, daemon.data_dir.rglob("*"))):
        for secret in ("mirror-secret", client.key):
            expect(secret.encode() not in file.read_bytes(), f"{file} holds a secret")
    passed("assisted-image-service's variables alone turn the routes on, and no secret is kept")


def _unpacked(context: Context, iso: Path, name: str) -> Path:
    tree = context.folder / name
    output_of(["xorriso", "-osirrox", "on", "-indev", iso, "-extract", "/", tree])
    output_of(["chmod", "-R", "u+w", tree])
    return tree
