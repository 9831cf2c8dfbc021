"""ignition-validate accepts what `metald ignition build` writes, and refuses what it refuses.

Debian's build knows specs 3.0 to 3.3, so nothing here checks spec 2 or the later ones.
"""

import json
from pathlib import Path

from harness import install
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.processes import attempt, output_of


def _file(**fields: object) -> dict[str, object]:
    return {"storage": {"files": [{"path": "/a", **fields}]}}


def _source(url: str, **fields: object) -> dict[str, object]:
    return _file(contents={"source": url, **fields})


def _storage(**lists: object) -> dict[str, object]:
    return {"storage": lists}


def _units(*units: object) -> dict[str, object]:
    return {"systemd": {"units": units}}


def _users(*users: object) -> dict[str, object]:
    return {"passwd": {"users": users}}


_LINK = {"path": "/a", "target": "/b"}
_DISK = "/dev/sda"
_GOOD: tuple[dict[str, object], ...] = (
    {},
    {"storage": None, "unknown": 1},
    _file(mode=0o4755, user={"name": "core"}, append=[{"source": "data:,a"}] * 2),
    _file(overwrite=True, contents={"source": ""}),
    _source("data:,"),
    _source("data:,a%20b/c:d@e&f=g+h$i,j;k?l-_.!~*'()"),
    _source("data:text/plain;charset=utf-8;base64,YQ=="),
    _source("https://h/a", httpHeaders=[{"name": "a", "value": "b"}], compression="gzip"),
    _source("gs://bucket/a", verification={"hash": "sha256-" + "0" * 64}),
    _storage(directories=[{"path": "/a"}], links=[{"path": "/a/b", "target": "../c"}]),
    _storage(filesystems=[{"device": _DISK, "format": "xfs", "options": ["-f", "-f"]}]),
    _storage(disks=[{"device": _DISK, "partitions": [{"label": "a"}, {"label": "b"}]}]),
    _storage(luks=[{"name": "a", "device": _DISK, "clevis": {"tpm2": True}}]),
    _units({"name": "a.service", "dropins": [{"name": "a.conf", "contents": "[Unit]\n"}]}),
    _users({"name": "core", "sshAuthorizedKeys": ["a", "b"], "groups": ["wheel"]}),
)
# With the path that metald must name.
_BAD: tuple[tuple[dict[str, object], str], ...] = (
    (_file(path="a"), "storage.files[0].path"),
    (_file(path="/a/../b"), "storage.files[0].path"),
    (_file(path="/a/"), "storage.files[0].path"),
    (_file(path=None), "storage.files[0].path"),
    (_file(mode="0644"), "storage.files[0].mode"),
    (_file(mode=4096), "storage.files[0].mode"),
    (_file(mode=-1), "storage.files[0].mode"),
    (_file(overwrite=True), "storage.files[0].overwrite"),
    (_file(overwrite="true"), "storage.files[0].overwrite"),
    (_file(user={"id": 0, "name": "root"}), "storage.files[0].user.name"),
    (_file(contents="text"), "storage.files[0].contents"),
    (_source("plain text"), "storage.files[0].contents.source"),
    (_source("ftp://h/a"), "storage.files[0].contents.source"),
    (_source("data:,a b"), "storage.files[0].contents.source"),
    (_source("data:,100%"), "storage.files[0].contents.source"),
    (_source("data:,[a]"), "storage.files[0].contents.source"),
    (_source("data:;base64,YQ"), "storage.files[0].contents.source"),
    (_source("data:,a", compression="xz"), "storage.files[0].contents.compression"),
    (_source("data:,a", verification={"hash": "md5-00"}), "contents.verification.hash"),
    (_source("data:,a", httpHeaders=[{"name": "a", "value": "b"}]), "contents.httpHeaders"),
    (_storage(files={"path": "/a"}), "storage.files"),
    (_storage(files=[{"path": "/a"}] * 2), "storage.files[1]"),
    (_storage(files=[{"path": "/a"}], links=[_LINK]), "storage.links[0]"),
    (_storage(files=[{"path": "/a/b"}], links=[_LINK]), "storage.files[0].path"),
    (_storage(filesystems=[{"device": _DISK, "format": "ntfs"}]), "filesystems[0].format"),
    (_storage(filesystems=[{"device": _DISK, "path": "/var"}]), "filesystems[0].format"),
    (_storage(disks=[{"device": "sda"}]), "storage.disks[0].device"),
    (_storage(disks=[{"device": _DISK, "partitions": [{"number": 1}] * 2}]), "partitions[1]"),
    (_storage(luks=[{"name": "a"}]), "storage.luks[0].device"),
    (_units({"name": "a"}), "systemd.units[0].name"),
    (_units({"name": "a.service"}, {"name": "a.service"}), "systemd.units[1]"),
    (_units({"name": "a.service", "dropins": [{"name": "a"}]}), "units[0].dropins[0].name"),
    (_users({"name": "core"}, {"name": "core"}), "passwd.users[1]"),
    (_users({"name": "core", "uid": "1"}), "passwd.users[0].uid"),
    (_users({"name": "core", "sshAuthorizedKeys": ["a", "a"]}), "users[0].sshAuthorizedKeys[1]"),
    ({"kernelArguments": {"shouldExist": ["a"], "shouldNotExist": ["a"]}}, "shouldNotExist"),
    ({"ignition": {"version": "3.3.0", "config": {"merge": [{}]}}}, "config.merge[0].source"),
    ({"ignition": {"version": "3.3"}}, "ignition.version"),
    ({"ignition": {"version": "3.3.0-experimental"}}, "ignition.version"),
    ({"ignition": {}}, "ignition.version"),
)


def run(context: Context) -> None:
    validate = install.unpacked_debian("ignition", "ignition") / "usr/bin/ignition-validate"
    base, root = context.folder / "base.ign", context.subfolder("root")
    build: list[str | Path] = [install.metald(), "ignition", "build", "-i", base, "-f", root]
    disagreements = []
    for sections, path in (*((good, "") for good in _GOOD), *_BAD):
        base.write_text(json.dumps({"ignition": {"version": "3.3.0"}, **sections}))
        ours, theirs = attempt(build), attempt([validate, base])
        statuses = (ours.returncode, theirs.returncode)
        if statuses != ((1, 1) if path else (0, 0)) or (path and f"{path}: " not in ours.stderr):
            disagreements.append(f"{sections}: {statuses}\n{ours.stderr}{theirs.stdout}")
    expect(not disagreements, "\n".join(disagreements))
    passed(f"ignition-validate agrees on {len(_GOOD)} good and {len(_BAD)} bad configs")

    manifests = context.subfolder("manifests")
    (manifests / "extra.yaml").write_text("kind: ConfigMap\n")
    (root / "a").write_bytes(bytes(range(256)))
    (root / "empty file").touch()
    (root / "b").symlink_to("a")
    storage = {"files": [{"path": "/opt/openshift/a"}, {"path": "/b"}], "links": [_LINK]}
    for minor in range(4):
        base.write_text(json.dumps({"ignition": {"version": f"3.{minor}.0"}, "storage": storage}))
        for flags in ([], ["--dereference-symlinks", "--pretty"]):
            bootstrap = [f"--manifests={manifests}", "--unschedulable-control-plane"]
            built = output_of([*build, *bootstrap, *flags])
            expect_equal("warnings", output_of([validate, "-"], stdin=built), "")
            expect_equal("files", len(json.loads(built)["storage"]["files"]), 6 if flags else 5)
    passed("ignition-validate accepts what is built for specs 3.0 to 3.3, without a warning")
