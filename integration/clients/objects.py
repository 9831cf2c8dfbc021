"""Manifests that the daemon stores without acting on them."""

from harness.api import Json

PAUSED = {"baremetalhost.metal3.io/paused": ""}
METAL3 = "metal3.io/v1alpha1"


def manifest(kind: str, name: str, metadata: Json | None = None, **fields: object) -> Json:
    version = "v1" if kind in ("Namespace", "Secret", "Event") else METAL3
    named = {"name": name} if name else {}
    return {"apiVersion": version, "kind": kind, "metadata": named | (metadata or {}), **fields}


def paused_host(name: str, metadata: Json | None = None, **spec: object) -> Json:
    host = manifest("BareMetalHost", name, metadata, spec={"online": False, **spec})
    host["metadata"]["annotations"] = host["metadata"].get("annotations", {}) | PAUSED
    return host


def host_status(**fields: object) -> Json:
    required = {
        "errorMessage": "",
        "operationalStatus": "OK",
        "poweredOn": False,
        "provisioning": {"ID": "", "state": "available"},
    }
    return required | fields


def condition(name: str, status: str = "True") -> Json:
    when = "2026-01-01T00:00:00Z"
    return {
        "type": name,
        "status": status,
        "reason": "A",
        "message": "",
        "lastTransitionTime": when,
    }


def foreign_owner(uid: str) -> Json:
    """Of a kind that neither server has, so that nothing is collected."""
    return {"apiVersion": "example.com/v1", "kind": "Machine", "name": f"m{uid}", "uid": uid}
