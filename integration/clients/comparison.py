"""Sends the same requests to metald and to kube-apiserver, and compares what comes back."""

import json
import re
from collections import Counter
from dataclasses import replace
from typing import Any

from clients import catalogue
from clients.traffic import APPLY, HOSTS, SECRETS, UID, VERSION, RandomRequests, Request
from harness.api import Api, Json, Response
from harness.checks import expect, expect_equal, passed

_MAX_REPORTED = 5
# kube-apiserver's own fault: an apply that empties an object makes it null, which it then refuses.
_EMPTIED_TO_NULL = "emptied to null"
_AGE = re.compile(r"(\d+[smh])+")


class Side:
    """One server, and what is needed to put its answers in terms that both share."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._uids: dict[str, int] = {}
        self._versions: dict[str, list[str]] = {}

    def send(self, request: Request) -> Response:
        body = request.body
        text = "" if isinstance(body, bytes) else json.dumps(body)
        if VERSION in text or UID in text:
            current = self._api.request("GET", request.path.partition("?")[0]).json()["metadata"]
            text = text.replace(VERSION, current.get("resourceVersion", "1"))
            body = text.replace(UID, current.get("uid", "none")).encode()
        return self._api.request(
            request.method, request.path, body, request.content_type, request.accept
        )

    def answer(self, request: Request) -> Json:
        response = self.send(request)
        if response.status < 400:
            return {"code": response.status, "body": self._neutral(response.json())}
        # Some of kube-apiserver's 404s are plain text.
        status: Json = response.json() if response.body.startswith(b"{") else {"reason": "NotFound"}
        if request.content_type == APPLY and 'Invalid value: "null"' in status.get("message", ""):
            return {"code": response.status, "reason": _EMPTIED_TO_NULL}
        causes = status.get("details", {}).get("causes", [])
        conflicts = [each for each in causes if each.get("reason") == "FieldManagerConflict"]
        fields = sorted(each["field"] for each in conflicts)
        return {"code": response.status, "reason": status.get("reason"), "conflicts": fields}

    def latest_version(self, collection: str) -> str:
        return str(self._api.get(collection)["metadata"]["resourceVersion"])

    def changes(self, collection: str, since: str, selector: str) -> list[Any]:
        query = f"watch=true&timeoutSeconds=2&resourceVersion={since}&labelSelector={selector}"
        lines = self._api.request("GET", f"{collection}?{query}").body.splitlines()
        return [self._neutral(json.loads(line)) for line in lines]

    def _neutral(self, value: Any) -> Any:
        """Replace what no two servers have in common: UIDs, versions and times."""
        if isinstance(value, list):
            return [self._neutral(item) for item in value]
        if not isinstance(value, dict):
            return value
        # Go writes the unset fields of an Event, and leaves the type out of a list's items.
        if "involvedObject" in value:
            value = {name: field for name, field in value.items() if field not in (None, "")}
        for item in value.get("items", []):
            item.pop("apiVersion", None)
            item.pop("kind", None)
        for row in value.get("rows") or []:
            row["cells"] = ["AGE" if _AGE.fullmatch(str(cell)) else cell for cell in row["cells"]]
        for column in value.get("columnDefinitions", []):
            del column["description"]
        if value.get("kind") == "Status":
            value["details"]["uid"] = self._uids.get(value["details"]["uid"])
        return {
            name: self._neutral_metadata(field) if name == "metadata" else self._neutral(field)
            for name, field in value.items()
        }

    def _neutral_metadata(self, metadata: Json) -> Json:
        version = metadata.pop("resourceVersion", None)
        if uid := metadata.get("uid"):
            # Counting an object's versions shows whether a write was stored or changed nothing.
            versions = self._versions.setdefault(uid, [])
            # The answer to the write that removes an object has a new version only in metald.
            if "deletionTimestamp" not in metadata or "finalizers" in metadata:
                if version not in versions:
                    versions.append(version)
                metadata["resourceVersion"] = versions.index(version)
            metadata["uid"] = self._uids.setdefault(uid, len(self._uids))
        if metadata.get("generateName"):
            metadata["name"] = (metadata["name"][:-5], len(metadata["name"]))
        for name in ("creationTimestamp", "deletionTimestamp", "continue"):
            metadata[name] = bool(metadata.get(name))
        managers = metadata.pop("managedFields", [])
        metadata["managedFields"] = {
            f"{each['manager']} {each['operation']} {each.get('subresource')}": each["fieldsV1"]
            for each in managers
        }
        return metadata


def check_answers(our_api: Api, their_api: Api, *, seed: int, random_requests: int) -> None:
    ours, theirs = Side(our_api), Side(their_api)
    _compare(ours, theirs, list(catalogue.same_answers()), "written out")
    meant = catalogue.meant_differences()
    codes = [(theirs.send(each).status, ours.send(each).status) for each, *_ in meant]
    expect_equal("the differences that the manual lists", codes, [each[1:] for each in meant])
    passed(f"{len(meant)} requests differ as docs/api.md says")

    # In rounds, since kube-apiserver keeps only a short history for watches.
    source = RandomRequests(seed)
    requests = [source.next() for _ in range(random_requests)]
    _compare(ours, theirs, requests[:-200], f"from seed {seed}")
    starts = {
        (side, of): side.latest_version(of) for side in (ours, theirs) for of in (HOSTS, SECRETS)
    }
    _compare(ours, theirs, requests[-200:], "more, under watch")
    for collection, selector in ((HOSTS, ""), (HOSTS, "x%3D2"), (SECRETS, "")):
        found, wanted = (
            side.changes(collection, starts[side, collection], selector) for side in (ours, theirs)
        )
        expect(wanted, f"kube-apiserver saw no change in {collection}")
        differences = _differences(found, wanted, "events")
        expect(not differences, "\n".join([f"watch {collection} {selector}", *differences]))
        passed(f"a watch of {collection.rpartition('/')[2]} has the same {len(found)} events")


def _compare(ours: Side, theirs: Side, requests: list[Request], origin: str) -> None:
    codes: Counter[int] = Counter()
    reports = []
    for number, request in enumerate(requests):
        wanted = theirs.answer(request)
        if wanted.get("reason") == _EMPTIED_TO_NULL:
            print(f"note request {number} is left out: kube-apiserver refused its own null")
            continue
        codes[wanted["code"]] += 1
        if differences := _differences(ours.answer(request), wanted, "answer"):
            shown = replace(request, body=repr(request.body)[:700])
            reports.append("\n  ".join([f"request {number}: {shown}", *differences]))
    expect(not reports, "\n".join([*reports[:_MAX_REPORTED], f"{len(reports)} answers differ"]))
    spread = ", ".join(f"{count} x {code}" for code, count in sorted(codes.items()))
    passed(f"{codes.total()} requests {origin} get the same answers: {spread}")


def _differences(ours: Any, theirs: Any, path: str) -> list[str]:
    if ours == theirs:
        return []
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return [f"{path}: metald {str(ours)[:300]}, kube-apiserver {str(theirs)[:300]}"]
    return [
        difference
        for name in sorted(ours.keys() | theirs.keys())
        for difference in _differences(
            ours.get(name, "nothing"), theirs.get(name, "nothing"), f"{path}.{name}"
        )
    ]
