"""What metald makes of real CoreOS layouts is read back by coreos-installer and xorriso."""

import base64
import json
import random
from pathlib import Path

from assisted import booting, configs, keyfiles
from assisted.samples import CONFIG, KEYFILE, ROOTFS_URL, Samples, customise, expect_refusal
from harness import install
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.coreos import installer, real_layout
from harness.processes import attempt, output_of

_FIXED_ARGUMENTS = ("2020-09", "2023-03.s390x")
_NO_MINISO = ("2020-09", "2021-01", "2021-09")
_ASSISTED = ("2021-12", "2022-09", "2023-07.x86_64")
_MINIMAL = (*_ASSISTED, "2023-07.s390x")
_ALL = (*_NO_MINISO, "2023-03.s390x", *_MINIMAL)
_ARGUMENTS = "console=ttyS1,115200 rd.neednet=1"
_ADD_ARGUMENTS = f"--kernel-argument={_ARGUMENTS}"
_ASSISTED_FORM = ("--form=assisted-minimal", f"--rootfs-url={ROOTFS_URL}")


def run(context: Context) -> None:
    install.debian("xorriso")
    samples = Samples(context)
    bases = {name: real_layout(context, name) for name in _ALL}
    for name, base in bases.items():
        check_full(name, base, samples)
        check_pxe(name, base, samples)
    passed("8 layouts: Ignition is read back from the ISO and the initrd; a reset gives the base")
    passed("kernel arguments are read back from 6 layouts and keyfiles from 5; the rest refuse")
    for name in _MINIMAL:
        check_minimal(bases[name], samples)
    for name in _NO_MINISO:
        expect_refusal(bases[name], "has no coreos/miniso.dat", "--form=minimal")
    expect_refusal(bases["2023-03.s390x"], "no area for kernel arguments", "--form=minimal")
    passed("the minimal ISO equals coreos-installer's on 4 layouts; the rest refuse")
    for name in _ASSISTED:
        check_assisted(bases[name], samples)
    expect_refusal(bases["2023-07.s390x"], "not by GRUB or isolinux", *_ASSISTED_FORM)
    passed("coreos-installer and xorriso read the assisted minimal ISO of 3 layouts; s390x refuses")
    check_limits(context, bases["2023-07.x86_64"])
    passed("what coreos-installer can fit, metald can; what it cannot is refused with both sizes")
    configs.run(context)
    keyfiles.run(context, bases["2023-07.x86_64"])
    booting.run(context, samples)


def expect_same(what: str, ours: Path, theirs: Path) -> None:
    expect(ours.read_bytes() == theirs.read_bytes(), f"{what}: {ours} differs from {theirs}")


def arguments_of(iso: Path, *options: str) -> str:
    return installer("iso", "kargs", "show", *options, iso).strip()


def check_full(name: str, base: Path, samples: Samples) -> None:
    flags = [samples.ignition]
    for is_able, flag, refusal in (
        (name not in _FIXED_ARGUMENTS, _ADD_ARGUMENTS, "no area for kernel arguments"),
        (name not in _NO_MINISO, samples.keyfile, "would ignore embedded keyfiles"),
    ):
        if is_able:
            flags.append(flag)
        else:
            expect_refusal(base, refusal, flag)
    iso = customise(base, "full", *flags)
    expect_equal(f"{name}: Ignition", installer("iso", "ignition", "show", iso), CONFIG)
    if _ADD_ARGUMENTS in flags:
        expect_equal(f"{name}: arguments", arguments_of(iso), f"{arguments_of(base)} {_ARGUMENTS}")
    if samples.keyfile in flags:
        expect(KEYFILE in installer("iso", "network", "extract", iso), f"{name}: no keyfile")
    expect_same("a second run", customise(base, "again", *flags), iso)
    installer("iso", "reset", iso)
    expect_same("after a reset", iso, base)


def check_pxe(name: str, base: Path, samples: Samples) -> None:
    theirs = base.with_suffix(".their-pxe")
    theirs.mkdir()
    installer("iso", "extract", "pxe", "--output-dir", theirs, base)
    ours = customise(base, "pxe", "--form=pxe", samples.ignition, samples.ramdisk)
    for file in ("kernel.img" if "s390x" in name else "vmlinuz", "rootfs.img"):
        expect_same("a PXE artifact", ours / file, theirs / f"{name}-{file}")
    stub = (theirs / f"{name}-initrd.img").read_bytes()
    initrd = (ours / "initrd.img").read_bytes()
    expect(initrd.startswith(stub) and initrd.endswith(samples.ramdisk_bytes), f"{name}: initrd")
    # The stub is a few words, which no reader of initrds would get past.
    (ours / "added.img").write_bytes(initrd[len(stub) :].lstrip(b"\0"))
    expect_equal(name, installer("pxe", "ignition", "unwrap", ours / "added.img"), CONFIG)
    if "s390x" in name:
        addrsize = (0x2000000).to_bytes(8) + len(initrd).to_bytes(8)
        expect_equal(f"{name}: addrsize", (ours / "initrd.addrsize").read_bytes(), addrsize)
        expect("initrd.addrsize" in (ours / "generic.ins").read_text(), f"{name}: generic.ins")


def check_minimal(base: Path, samples: Samples) -> None:
    for label, flags in (("bare", []), ("url", ["--rootfs-url=http://192.0.2.1/rootfs.img"])):
        theirs = base.with_suffix(f".their-{label}")
        installer("iso", "extract", "minimal-iso", *flags, base, theirs)
        expect_same("the minimal ISO", customise(base, label, "--form=minimal", *flags), theirs)
    iso = customise(base, "minimal", "--form=minimal", samples.ignition, _ADD_ARGUMENTS)
    expect_equal(f"{iso.name}: Ignition", installer("iso", "ignition", "show", iso), CONFIG)
    installer("iso", "reset", iso)
    expect_same("after a reset", iso, base.with_suffix(".their-bare"))


def unpack(iso: Path, names: str) -> dict[str, bytes]:
    """By path. `names` picks Rock Ridge (any), Joliet (norock) or plain ISO 9660 (ecma119)."""
    folder = iso.with_name(f"{iso.name}-{names}")
    reading = ["xorriso", "-abort_on", "WARNING", "-read_fs", names, "-osirrox", "on"]
    output_of([*reading, "-indev", iso, "-extract", "/", folder])
    files = (file for file in folder.rglob("*") if file.is_file())
    spell = str.lower if names == "ecma119" else str
    return {spell(str(file.relative_to(folder))): file.read_bytes() for file in files}


def check_assisted(base: Path, samples: Samples) -> None:
    flags = (samples.ignition, samples.ramdisk, _ADD_ARGUMENTS)
    iso, plain = customise(base, "assisted", *_ASSISTED_FORM, *flags), base.with_suffix(".bare")
    expect_equal(f"{iso.name}: Ignition", installer("iso", "ignition", "show", iso), CONFIG)
    expect_equal(f"{iso.name}: default", arguments_of(iso, "--default"), arguments_of(plain))
    expect_equal(f"{iso.name}: arguments", arguments_of(iso), f"{arguments_of(plain)} {_ARGUMENTS}")
    installer("iso", "reset", iso)
    unused = customise(base, "unused", *_ASSISTED_FORM, samples.ramdisk)
    expect_same("after a reset", iso, unused)
    for names in ("any", "norock", "ecma119"):
        files, before = unpack(iso, names), unpack(plain, names)
        ramdisk = files.pop("images/assisted_installer_custom.img")
        expect(ramdisk == samples.ramdisk_bytes.ljust(1 << 20, b"\0"), f"{iso.name}: the ramdisk")
        expect_equal(f"{iso.name}: {names} names", set(files), set(before))
        changed = sorted(Path(path).stem for path in files if files[path] != before[path])
        expect_equal(f"{iso.name}: changed files", changed, ["grub", "isolinux", "kargs"])


def check_limits(context: Context, base: Path) -> None:
    chance, config = random.Random(context.seed), context.folder / "large.ign"
    for fits, content in (
        (True, chance.randbytes(150_000) * 2),
        (False, chance.randbytes(270_000)),
    ):
        source = f"data:;base64,{base64.b64encode(content).decode()}"
        storage = {"files": [{"path": "/large", "contents": {"source": source}}]}
        config.write_text(json.dumps({"ignition": {"version": "3.1.0"}, "storage": storage}))
        embed = ["iso", "ignition", "embed", "-i", str(config), "-o", f"{base}.{fits}", str(base)]
        expect_equal("it fits", attempt([install.coreos_installer(), *embed]).returncode == 0, fits)
        if fits:
            shown = installer("iso", "ignition", "show", customise(base, "xz", f"-i{config}"))
            expect(shown == config.read_text(), "a large config was not read back")
        else:
            expect_refusal(base, "compressed, but the ISO has room for 262144", f"-i{config}")
    for length in (1022, 1023):
        word = "a" * length
        modify = ["iso", "kargs", "modify", "-a", word, "-o", f"{base}.{length}", str(base)]
        if attempt([install.coreos_installer(), *modify]).returncode == 0:
            expect_same("a full area", customise(base, "long", f"-k{word}"), Path(modify[-2]))
        else:
            expect_refusal(base, "take 1023 bytes, but the ISO has room for 1022", f"-k{word}")
