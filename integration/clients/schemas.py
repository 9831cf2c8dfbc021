"""Compares the schemas and columns that metald publishes with Metal3's CRDs."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clients.objects import METAL3
from harness.api import Api, Json
from harness.checks import expect, expect_equal, passed
from harness.paths import shared

TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_AT_LEAST = {"baremetalhosts", "hardwaredata", "dataimages", "bmceventsubscriptions"}


def upstream_files() -> list[Path]:
    return sorted(shared("data/metal3-crds").glob("metal3.io_*.yaml"))


def check_equality(ours: Api, theirs: Api) -> None:
    """`theirs` holds the CRDs, and so has parsed them."""
    resources = {each["name"]: each for each in ours.get(f"/apis/{METAL3}")["resources"]}
    plurals = {name for name in resources if "/" not in name}
    expect(plurals >= _AT_LEAST, f"metald serves only {plurals}")
    published = ours.get(f"/openapi/v3/apis/{METAL3}")["components"]["schemas"]
    for plural in sorted(plurals):
        crds = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
        crd = theirs.get(f"{crds}/{plural}.metal3.io")["spec"]
        names, (version,) = crd["names"], crd["versions"]
        own = resources[plural]
        expect_equal(
            f"names of {plural}",
            (own["kind"], own["singularName"], own["shortNames"], own["namespaced"]),
            (names["kind"], names["singular"], names.get("shortNames", []), True),
        )
        has_status = "status" in version.get("subresources", {})
        expect_equal(
            f"{plural} has a status subresource", f"{plural}/status" in resources, has_status
        )

        schema = published[f"io.metal3.v1alpha1.{names['kind']}"]
        # A CRD leaves metadata to the server.
        schema["properties"]["metadata"] = {"type": "object"}
        del schema["x-kubernetes-group-version-kind"]
        found = dict(_keywords(schema, plural))
        wanted = dict(_keywords(version["schema"]["openAPIV3Schema"], plural))
        differences = [
            f"{place}: ours {found.get(place)}, upstream's {wanted.get(place)}"
            for place in sorted(found.keys() | wanted.keys())
            if found.get(place) != wanted.get(place)
        ]
        expect(not differences, "\n".join(differences))
        expect_equal(f"columns of {plural}", _columns(ours, plural), _columns(theirs, plural))
        passed(f"{plural}: names, columns and all {len(wanted)} schema keywords equal upstream's")


def _keywords(schema: Json, path: str) -> Iterator[tuple[str, str]]:
    """Everything but the descriptions, which are our own."""
    for keyword, value in schema.items():
        if keyword == "properties":
            for name, child in value.items():
                yield from _keywords(child, f"{path}.{name}")
        elif keyword in ("items", "additionalProperties"):
            yield from _keywords(value, f"{path}[]")
        elif keyword != "description":
            is_set = keyword in ("required", "enum")
            yield f"{path} {keyword}", json.dumps(sorted(value) if is_set else value)


def _columns(api: Api, plural: str) -> list[Any]:
    table = api.request("GET", f"/apis/{METAL3}/{plural}", accept=TABLE).json()
    return [(each["name"], each["type"], each["priority"]) for each in table["columnDefinitions"]]
