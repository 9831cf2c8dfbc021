"""A seeded stream of requests that crowd onto a few objects, so that they build on each other."""

import random
from dataclasses import dataclass
from urllib.parse import urlencode

from clients.objects import METAL3, condition, foreign_owner, host_status, manifest, paused_host
from clients.schemas import TABLE
from harness.api import Json

NAMESPACE = "compared"
HOSTS = f"/apis/{METAL3}/namespaces/{NAMESPACE}/baremetalhosts"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"

JSON = "application/json"
MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
APPLY = "application/apply-patch+yaml"

# Each server's own current value is put in place of these.
VERSION = "<resourceVersion>"
UID = "<uid>"

_NAMES = ("a", "b", "c")
_FINALIZERS = ("example.com/x", "example.com/y", "example.com/z")
_SPEC_VALUES: dict[str, list[object]] = {
    "online": [True, False],
    "description": ["one", "two", "é \u2028 <&>"],
    "automatedCleaningMode": ["metadata", "disabled"],
    "bootMode": ["UEFI", "legacy"],
    "consumerRef": [{"name": "m1"}, {"kind": "Machine", "name": "m2"}],
    # Valid for the webhook with or without a format, since only one side has its rules.
    "image": [{"url": f"oci://127.0.0.1:1/{name}", "format": "raw"} for name in "ab"],
    "rootDeviceHints": [{"model": "x"}, {"minSizeGigabytes": 10, "rotational": False}],
    "taints": [[{"key": key, "effect": "NoSchedule"} for key in keys] for keys in ("", "k", "lk")],
    "raid": [
        {"softwareRAIDVolumes": [{"level": "1", "rootVolume": False}]},
        {"hardwareRAIDVolumes": []},
    ],
}
_BAD_SPEC_VALUES: list[Json] = [
    {"online": "yes"},
    {"bootMode": "bios"},
    {"bootMACAddress": "nope"},
    {"rootDeviceHints": {"minSizeGigabytes": -1}},
    {"taints": [{"key": "k"}]},
    {"raid": {"softwareRAIDVolumes": [{"level": "0"}] * 3}},
    {"onlin": True},
]
_SELECTORS = ("x", "!x", "x=1", "x!=1", "x in (1,2),y", "y notin (2)", "x>1", "x in", "=")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: object = None
    content_type: str = JSON
    accept: str = JSON


class RandomRequests:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def next(self) -> Request:
        collection = self._random.choice((HOSTS, HOSTS, SECRETS))
        name = self._random.choice(_NAMES)
        makers = (
            *(self._create, self._replace, self._apply, self._apply, self._merge, self._merge),
            *(self._json_patch, self._read, self._delete, self._release),
            self._write_status if collection == HOSTS else self._strategic_merge,
        )
        return self._random.choice(makers)(collection, name)

    def _create(self, collection: str, name: str) -> Request:
        return Request("POST", collection + self._options(), self._object(collection, name))

    def _replace(self, collection: str, name: str) -> Request:
        body = self._object(collection, name)
        body["metadata"]["resourceVersion"] = self._random.choice(
            (VERSION, VERSION, VERSION, "1", "")
        )
        return Request("PUT", f"{collection}/{name}{self._options()}", body)

    def _apply(self, collection: str, name: str) -> Request:
        options = self._options(force=self._random.choice(("true", "false")))
        body = self._valid(collection, name)
        # With several managers, whether kube-apiserver stores a repeat of it depends on the clock.
        body.pop("stringData", None)
        return Request("PATCH", f"{collection}/{name}{options}", body, APPLY)

    def _merge(self, collection: str, name: str) -> Request:
        patch = self._object(collection, name)
        patch["metadata"]["labels"] = self._some({"x": ["1", "2", None], "y": ["2", None]})
        if collection == HOSTS and self._chance(0.5):
            patch["spec"][self._random.choice(list(_SPEC_VALUES))] = None
        return Request("PATCH", f"{collection}/{name}{self._options()}", patch, MERGE)

    def _strategic_merge(self, collection: str, name: str) -> Request:
        finalizers = [self._random.sample(_FINALIZERS, count) for count in (1, 2)]
        metadata = self._random.choice(
            [
                {"finalizers": self._random.choice(finalizers)},
                {"$deleteFromPrimitiveList/finalizers": self._random.choice(finalizers)},
                {"ownerReferences": [foreign_owner(self._random.choice("12"))]},
            ]
        )
        patch = {
            "metadata": metadata,
            "data": self._some({"k": ["eA==", None], "l": ["eQ==", None]}),
        }
        return Request("PATCH", f"{collection}/{name}{self._options()}", patch, STRATEGIC)

    def _json_patch(self, collection: str, name: str) -> Request:
        unique = self._random.getrandbits(32)
        operations = [
            {"op": "add", "path": "/metadata/labels", "value": {"x": "2"}},
            {"op": "remove", "path": "/metadata/labels/x"},
            {"op": "test", "path": "/metadata/resourceVersion", "value": VERSION},
            {"op": "test", "path": "/metadata/name", "value": "a"},
            {"op": "add", "path": "/metadata/finalizers/-", "value": f"example.com/{unique}"},
            {"op": "copy", "from": "/metadata/name", "path": "/metadata/labels/y"},
        ]
        patch = self._random.sample(operations, self._random.randint(1, 2))
        return Request("PATCH", f"{collection}/{name}{self._options()}", patch, JSON_PATCH)

    def _write_status(self, collection: str, name: str) -> Request:
        types = self._random.sample(("Ready", "Healthy", "Other"), self._random.randint(1, 2))
        conditions = [condition(each, self._random.choice(("True", "False"))) for each in types]
        status = host_status(poweredOn=self._chance(0.5), conditions=conditions)
        path = f"{collection}/{name}/status"
        if self._chance(0.4):
            body = manifest("BareMetalHost", name, status=status)
            return Request("PATCH", path + self._options(force="true"), body, APPLY)
        if self._chance(0.2):
            status["operationalStatus"] = "fine"
        # No metadata: kube-apiserver would ignore it, yet give the writer its ownership.
        patch = {"spec": self._some(_SPEC_VALUES), "status": status}
        return Request("PATCH", path + self._options(), patch, MERGE)

    def _read(self, collection: str, name: str) -> Request:
        accept = self._random.choice((JSON, JSON, TABLE))
        if self._chance(0.3):
            return Request("GET", f"{collection}/{name}", accept=accept)
        choices: dict[str, list[object]] = {
            "labelSelector": list(_SELECTORS),
            "fieldSelector": [f"metadata.name={name}", f"metadata.name!={name}", "type=Opaque"],
        }
        query = self._some(choices) or {"limit": 1}
        return Request("GET", f"{collection}?{urlencode(query)}", accept=accept)

    def _delete(self, collection: str, name: str) -> Request:
        options: list[Json | None] = [
            None,
            {"propagationPolicy": "Background"},
            {"dryRun": ["All"]},
            {"preconditions": {"uid": UID, "resourceVersion": VERSION}},
            {"preconditions": {"uid": "other"}},
            {"preconditions": {"resourceVersion": "1"}},
        ]
        return Request("DELETE", f"{collection}/{name}", self._random.choice(options))

    def _release(self, collection: str, name: str) -> Request:
        patch = {"metadata": {"finalizers": None}}
        return Request("PATCH", f"{collection}/{name}{self._options()}", patch, MERGE)

    def _valid(self, collection: str, name: str) -> Json:
        metadata = self._some(
            {
                "labels": [{"x": "1"}, {"x": "2", "y": "2"}, {"y": "1"}],
                "finalizers": [self._random.sample(_FINALIZERS, count) for count in (1, 2)],
                "ownerReferences": [[foreign_owner(uid) for uid in uids] for uids in ("1", "21")],
            }
        )
        if collection == HOSTS:
            return paused_host(name, metadata, **self._some(_SPEC_VALUES))
        data: list[object] = [{"k": "eA=="}, {"k": "eQ==", "l": ""}]
        fields = self._some({"data": data, "stringData": [{"l": "é"}], "type": ["Opaque"]})
        return manifest("Secret", name, metadata, **fields)

    def _object(self, collection: str, name: str) -> Json:
        """Now and then with a fault."""
        body = self._valid(collection, name)
        if self._chance(0.2) and collection == HOSTS:
            body["spec"] |= self._random.choice(_BAD_SPEC_VALUES)
        elif self._chance(0.1):
            body["metadata"]["labels"] = {"x": "not a value"}
        return body

    def _options(self, **more: str) -> str:
        options = {"fieldManager": self._random.choice(("ann", "bob", "cy")), **more}
        if self._chance(0.1):
            options["dryRun"] = "All"
        if self._chance(0.5):
            options["fieldValidation"] = "Strict"
        return f"?{urlencode(options)}"

    def _some(self, choices: dict[str, list[object]]) -> Json:
        pick = self._random.choice
        return {name: pick(values) for name, values in choices.items() if self._chance(0.35)}

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
