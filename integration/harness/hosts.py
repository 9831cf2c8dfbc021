"""Builds BareMetalHost manifests and reads their status."""

import base64

from harness.api import Json

BMC_USERNAME = "admin"
BMC_PASSWORD = "password"
SECRET_NAME = "bmc-login"


def bmc_secret(name: str = SECRET_NAME, *, password: str = BMC_PASSWORD) -> Json:
    login = {"username": BMC_USERNAME, "password": password}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": "default"},
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in login.items()},
    }


def live_iso_host(name: str, *, bmc: str, mac: str, image: str, boot_mode: str = "UEFI") -> Json:
    return {
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "BareMetalHost",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "online": True,
            "bootMACAddress": mac,
            "bootMode": boot_mode,
            "bmc": {"address": bmc, "credentialsName": SECRET_NAME},
            "image": {"url": image, "format": "live-iso"},
        },
    }


def name_of(manifest: Json) -> str:
    return str(manifest["metadata"]["name"])


def state_of(host: Json) -> str:
    return str(host.get("status", {}).get("provisioning", {}).get("state", ""))


def error_of(host: Json) -> str:
    return str(host.get("status", {}).get("errorMessage", ""))


def condition_of(host: Json, kind: str) -> Json:
    """The condition of that type, or an empty one."""
    conditions: list[Json] = host.get("status", {}).get("conditions") or []
    return next((condition for condition in conditions if condition["type"] == kind), {})


def describe(host: Json) -> str:
    """What the host itself says about why it is where it is."""
    lines = [f"host {name_of(host)} is {state_of(host)!r}"]
    if error := error_of(host):
        lines.append(f"  errorMessage: {error}")
    for kind in ("Waiting", "ImageRead"):
        if condition := condition_of(host, kind):
            lines.append(f"  {kind}={condition['status']}: {condition.get('message', '')}")
    return "\n".join(lines)
