"""The agent, as a process, writes images into files, and other people's tools judge them."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from disks import checks, origin, samples, signatures
from disks.checks import MIB
from harness import install, isos
from harness.certificates import loopback_identity
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.processes import attempt, output_of

_UUID = "0b7f3c1e-58a4-4c0e-9d55-3f2a6c1d9e70"
_USER_DATA = "#cloud-config\n" + "# Grüße, over several clusters\n" * 400
_NETWORK_DATA = {"links": [], "networks": [], "services": [{"type": "dns", "address": "192.0.2.1"}]}


@dataclass(frozen=True)
class Lab:
    context: Context
    url: str
    images: Path
    disk: Path
    config_drive: Path

    def attempt(
        self, image: Path, *options: str | Path, url: str = "", checksum: str = "", mib: int = 96
    ) -> subprocess.CompletedProcess[str]:
        source = ["--url", f"{url or self.url}/{image.name}"]
        source += ["--checksum", checksum or samples.digest(image)]
        disk = samples.used_disk(self.disk, mib)
        return attempt([samples.agent(), "write", *source, "--disk", disk, *options])

    def write(self, image: Path, *options: str | Path, url: str = "", checksum: str = "") -> None:
        result = self.attempt(image, *options, url=url, checksum=checksum)
        expect_equal(f"writing {image.name}", (result.returncode, result.stderr), (0, ""))

    def expect_refusal(
        self, image: Path, reason: str, *options: str, url: str = "", mib: int = 96
    ) -> None:
        result = self.attempt(image, *options, url=url, mib=mib)
        is_refused = result.returncode == 1 and reason in result.stderr
        expect(is_refused, f"{image.name} should be refused as {reason!r}: {result.stderr}")
        with self.disk.open("rb") as disk:
            expect(disk.read(4 * MIB) == samples.OLD * 4 * MIB, f"{image.name} changed the disk")


def run(context: Context) -> None:
    checks.install_tools()
    install.debian("efibootmgr", "gzip", "xorriso", "xz-utils", "zstd")
    images, drive = context.subfolder("images"), context.subfolder("drive")
    latest = context.subfolder("drive/openstack/latest")
    (latest / "meta_data.json").write_text(json.dumps({"uuid": _UUID, "hostname": "node-1"}))
    (latest / "network_data.json").write_text(json.dumps(_NETWORK_DATA))
    (latest / "user_data").write_text(_USER_DATA)
    (latest / "empty").touch()
    lab = Lab(context, origin.serve(context, images), images, context.folder / "disk", drive)
    raw = samples.gpt_image(images / "gpt.raw", context.seed)

    _raw_images(lab, raw)
    _qcow2_images(lab, raw)
    _config_drives(lab, raw)
    _boot_entry(lab, raw)
    _bad_images(lab, raw)
    signatures.run(context)


def _raw_images(lab: Lab, raw: Path) -> None:
    tools = {"a.gz": "gzip -1", "a.xz": "xz -1 -T2 --block-size=1M", "a.zst": "zstd --long"}
    images = [raw, *(samples.packed(raw, name, tool) for name, tool in tools.items())]
    for image, algorithm in zip(images, ["sha256", "md5", "sha512", "sha256"], strict=True):
        lab.write(image, "--format=raw", checksum=samples.digest(image, algorithm))
        checks.expect_image(lab.disk, raw, "raw")
    checks.expect_sound_table(lab.disk)
    passed("raw, gzip, xz and zstd images equal their source, by MD5, SHA-256 and SHA-512")

    identity = loopback_identity(lab.context.subfolder("tls"))
    secure = origin.serve(lab.context, lab.images, identity)
    lab.write(images[-1], "--ca", identity.ca, url=f"{secure}/moved")
    checks.expect_image(lab.disk, raw, "raw")
    lab.expect_refusal(raw, "UnknownIssuer", "--retry-for=600", url=secure)
    passed("HTTPS works through a redirect, and an unknown CA is refused at once")


def _qcow2_images(lab: Lab, raw: Path) -> None:
    forms = [
        ["-o", "compat=0.10"],
        ["-c"],
        ["-c", "-o", "compression_type=zstd"],
        ["-c", "-o", "cluster_size=512"],
        ["-c", "-o", "cluster_size=2M"],
        ["-o", "preallocation=metadata,lazy_refcounts=on"],
        ["-o", "cluster_size=1k"],
    ]
    images = [samples.converted(raw, f"{n}.qcow2", "qcow2", *form) for n, form in enumerate(forms)]
    # As after real use: clusters out of order, zero clusters, and the L1 table behind the rest.
    used = images[-1]
    output_of(["qemu-img", "snapshot", "-c", "before", used])
    output_of(["qemu-img", "resize", used, "80M"])
    edits = ["write -P 7 12M 100k", "write -P 8 5M 5k", "write -z 7M 128k"]
    output_of(["qemu-io", *(f"--cmd={edit}" for edit in edits), used])
    without_ranges = isos.serve(lab.context, lab.images)
    for image in images:
        for url in (lab.url, without_ranges):
            lab.write(image, "--format=qcow2", url=url)
            checks.expect_image(lab.disk, image, "qcow2")
    passed(f"qemu-img finds {len(images)} kinds of qcow2 equal, with ranges and without")


def _config_drives(lab: Lab, raw: Path) -> None:
    seed = lab.context.seed
    own = samples.mbr_image(lab.images / "own.raw", seed, "1M,4M\n5M,10M,E\n6M,2M\n9M,6M")
    iso = lab.images / "drive.iso"
    output_of(["xorriso", "-as", "mkisofs", "-V", "config-2", "-o", iso, lab.images / "EFI"])
    samples.put(own, 9 * MIB, iso.read_bytes())
    cases = [
        ("GPT", raw, 512, (2, 31, 64)),
        ("GPT of 4096-byte sectors", samples.gpt_image_for_4096(raw.with_stem("4k"), seed), 4096,
         (2, 31, 64)),
        ("MBR", samples.mbr_image(raw.with_stem("mbr"), seed), 512, (2, 32, 64)),
        ("logical partition labelled config-2", own, 512, (6, 9, 6)),
    ]  # fmt: skip
    for name, image, sector, (number, start, size) in cases:
        lab.write(image, f"--sector-size={sector}", "--config-drive", lab.config_drive)
        checks.expect_sound_table(lab.disk, sector)
        checks.expect_same_bytes(lab.disk, image, "raw", MIB, min(start, 15) * MIB)
        drive = checks.config_drive(lab.disk, sector)
        expect_equal(
            name, (drive.number, drive.start, drive.size), (number, start * MIB, size * MIB)
        )
        found = checks.read_config_drive(lab.disk, sector)
        expect_equal("instance-id", found["metadata"]["instance-id"], _UUID)
        expect_equal("user data", found["userdata"], _USER_DATA)
        expect_equal("network data", found["networkdata"], _NETWORK_DATA)
        passed(f"{name}: the table is sound, and fsck.vfat and cloud-init accept the config drive")


def _boot_entry(lab: Lab, raw: Path) -> None:
    variables = lab.context.subfolder("efivars")
    for _ in range(2):
        lab.write(raw, "--efivars", variables)
    listing = output_of(["efibootmgr", "--verbose"], env={"EFIVARFS_PATH": f"{variables}/"})
    path = rf"HD(1,GPT,{samples.GUID},0x800,0x2000)/File(\EFI\lab\shimx64.efi)"
    expected = ["BootOrder: 0000", f"Boot0000* Lab OS\t{path}"]
    expect_equal("efibootmgr's listing", listing.splitlines(), expected)
    passed("efibootmgr reads one boot entry, for the loader that BOOTX64.CSV names")


def _bad_images(lab: Lab, raw: Path) -> None:
    for kind, name in {"vmdk": "vmdk", "vdi": "vdi", "vhdx": "vhdx", "vpc": "vhd"}.items():
        lab.expect_refusal(samples.converted(raw, f"a.{kind}", kind), f"is a {name},")
    qcow2 = samples.converted(raw, "plain.qcow2", "qcow2")
    options = {
        "a backing file": f"backing_file={qcow2},backing_fmt=qcow2",
        "an external data file": f"data_file={lab.images}/data",
        "extended L2 entries": "extended_l2=on",
    }
    for reason, option in options.items():
        image = lab.images / "odd.qcow2"
        output_of(["qemu-img", "create", "-f", "qcow2", "-o", option, image, "16M"])
        lab.expect_refusal(image, reason)
    lab.expect_refusal(samples.packed(qcow2, "b.xz", "xz -0"), "a qcow2 inside")
    lab.expect_refusal(samples.packed(raw, "c.xz", "xz --lzma2=preset=0,dict=384M"), "256 MiB")
    lab.expect_refusal(qcow2, "declared as raw", "--format=raw")
    lab.expect_refusal(raw, "sectors of 512 bytes", "--sector-size=4096")
    for image in (raw, qcow2):
        lab.expect_refusal(image, "but the disk holds", mib=samples.IMAGE_MIB - 1)
    passed("other formats, dependent qcow2s and images that do not fit are refused untouched")

    wrong = "0" * 64
    for image in (raw, qcow2):
        said = lab.attempt(image, checksum=wrong, mib=samples.IMAGE_MIB).stderr
        expect(wrong in said and samples.digest(image) in said, f"a digest is missing: {said}")
        checks.expect_blank(lab.disk)
    passed("after a wrong checksum, wipefs finds nothing on a disk that the image filled")
