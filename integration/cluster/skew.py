"""metald works with older and newer CRDs, and keeps what others have written."""

import copy
import json
import time

from clients.schemas import upstream_files
from cluster import machines
from cluster.installation import Cluster, Replica, describe_request
from harness import hosts
from harness.api import HOSTS, SECRETS, Json
from harness.checks import expect, expect_equal, passed, wait_for
from harness.context import Context
from harness.fleet import Fleet
from harness.kubernetes import CRDS

HOST_CRD = f"{CRDS}/baremetalhosts.metal3.io"
HOST = f"{HOSTS}/host-0000"
SECRET = f"{SECRETS}/{hosts.SECRET_NAME}"
LABEL = "environment.metal3.io"
PRUNED = {
    "spec": ["architecture"],
    "status": ["conditions", "provisioningFailCount", "lastAttemptedImage"],
}
POLL_SECONDS = 60


class Lab:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.fleet = Fleet(context, 2)
        self.cluster = Cluster(context, "--rbac-and-crds-only")
        self.cluster.kubectl.run("replace", *(f"--filename={file}" for file in upstream_files()))
        self.api = context.cleanup.enter_context(self.cluster.connect())
        self.daemon = Replica(self.cluster)
        self._upstream: Json = self.api.get(HOST_CRD)["spec"]["versions"][0]

    def upstream_version(self) -> tuple[Json, Json]:
        """A copy to edit, and the schemas of its `spec` and `status`."""
        version = copy.deepcopy(self._upstream)
        return version, version["schema"]["openAPIV3Schema"]["properties"]

    def publish(self, version: Json, field: str) -> None:
        """Replace the hosts' schema, and wait until `field` has come or gone."""

        def is_published() -> bool:
            document = self.api.request("GET", "/openapi/v3/apis/metal3.io/v1alpha1").body
            return (f'"{field}"'.encode() in document) == (f'"{field}"' in json.dumps(version))

        self.api.merge_patch(HOST_CRD, {"spec": {"versions": [version]}})
        wait_for("the new schema", is_published, seconds=60, interval=0.5)

    def wait_for_power(self, on: bool) -> Json:
        def settled() -> Json | None:
            host = self.api.get(HOST)
            is_settled = hosts.state_of(host) == "provisioned" and host["status"]["poweredOn"] == on
            return host if is_settled else None

        return self.cluster.wait_for(f"poweredOn={on}", settled)

    def requests(self) -> list[str]:
        """The daemon's writes so far, and its reads of single Secrets. Leases are left out."""

        def counts(event: Json) -> bool:
            resource = event.get("objectRef", {}).get("resource")
            is_write = event["verb"] not in ("get", "list", "watch") and resource != "leases"
            return is_write or (event["verb"], resource) == ("get", "secrets")

        return [describe_request(event) for event in self.cluster.audit_events() if counts(event)]

    def wait_until_quiet(self, seconds: float) -> int:
        """Returns the number of `requests`."""

        def unchanged() -> int:
            before = len(self.requests())
            time.sleep(seconds)
            return before if len(self.requests()) == before else 0

        return self.cluster.wait_for("the daemon to stop writing", unchanged)


def run(context: Context) -> None:
    lab = Lab(context)
    check_older_crds(lab)
    check_newer_crd(lab)
    check_newer_value(lab)
    check_label_loss(lab)
    # An API server that is starting refuses requests until it has read its roles.
    lab.cluster.expect_nothing_forbidden()
    check_outage(lab)
    check_deletion(lab)
    lab.daemon.stop()


def check_older_crds(lab: Lab) -> None:
    version, parts = lab.upstream_version()
    for part, names in PRUNED.items():
        for name in names:
            del parts[part]["properties"][name]
    required = {*parts["status"]["required"], "hardwareProfile"} - {*PRUNED["status"]}
    parts["status"]["required"] = sorted(required)
    lab.api.delete(f"{CRDS}/dataimages.metal3.io")
    lab.publish(version, "provisioningFailCount")
    wait_for(
        "the DataImage CRD to go",
        lambda: b"dataimages" not in lab.api.request("GET", "/apis/metal3.io/v1alpha1").body,
        seconds=60,
    )

    log = lab.daemon.start().log()
    for name in ["dataimages.metal3.io", "spec.architecture", "status.conditions"]:
        expect(name in log, f"the start-up warnings do not name {name}:\n{log}")
    passed("the missing CRD and the missing fields are named at start-up")

    lab.api.create(SECRETS, hosts.bmc_secret())
    for manifest in lab.fleet.manifests():
        lab.api.create(HOSTS, manifest)
    machines.wait_until_booted(lab.cluster, lab.fleet, range(2))
    host = lab.wait_for_power(True)
    expect("conditions" not in host["status"], "the edited CRD did not prune the conditions")
    times = host["status"]["operationHistory"]["deprovision"]
    expect_equal("the end of an operation that has not run", times.get("end", "absent"), None)
    passed("hosts boot under an older CRD")

    before = lab.wait_until_quiet(6)
    readings = lab.fleet.machines()[0].requests
    lab.api.merge_patch(HOST, {"metadata": {"annotations": {"example.com/note": "a pass"}}})
    time.sleep(5 if lab.context.short else POLL_SECONDS + 5)
    expect(lab.fleet.machines()[0].requests > readings, "the daemon made no pass")
    expect_equal("requests", lab.requests()[before:], [])
    passed("later passes write nothing and read no Secret, though fields were pruned")


def check_newer_crd(lab: Lab) -> None:
    version, parts = lab.upstream_version()
    spec, status = parts["spec"]["properties"], parts["status"]["properties"]
    for node in [
        parts["spec"],
        parts["status"],
        status["provisioning"],
        status["conditions"]["items"],
    ]:
        node["properties"]["newerField"] = {"type": "string"}
    spec["bootMode"]["enum"].append("newer")
    lab.publish(version, "newerField")
    lab.api.merge_patch(HOST, {"spec": {"online": False}})
    lab.wait_for_power(False)
    lab.wait_until_quiet(2)

    conditions = lab.api.get(HOST)["status"]["conditions"]
    theirs = {**conditions[0], "type": "example.com/Theirs"}
    marked = [{**condition, "newerField": "kept"} for condition in [*conditions, theirs]]
    kept = {"newerField": "kept"}
    lab.api.merge_patch(
        f"{HOST}/status", {"status": {**kept, "provisioning": kept, "conditions": marked}}
    )
    # The daemon takes this annotation off again, which is a write outside the status.
    reboot = {"annotations": {"reboot.metal3.io": ""}}
    lab.api.merge_patch(HOST, {"metadata": reboot, "spec": {**kept, "online": True}})
    lab.wait_for_power(True)
    lab.wait_until_quiet(3)
    host = lab.api.get(HOST)
    expect(
        "reboot.metal3.io" not in host["metadata"]["annotations"], "the reboot is still asked for"
    )
    waiting, other = (hosts.condition_of(host, name) for name in ("Waiting", theirs["type"]))
    places = [host["spec"], host["status"], host["status"]["provisioning"], waiting, other]
    expect_equal("newer fields", [place.get("newerField") for place in places], ["kept"] * 5)
    passed("fields of a newer CRD and another controller's condition survive the daemon's writes")


def check_newer_value(lab: Lab) -> None:
    def is_explained() -> bool:
        events = lab.api.items("/api/v1/namespaces/default/events")
        return any(event["type"] == "Warning" and "`newer`" in event["message"] for event in events)

    actions = lab.fleet.machines()[0].power_actions
    lab.api.merge_patch(HOST, {"spec": {"bootMode": "newer", "online": False}})
    lab.cluster.wait_for("an Event that names the value", is_explained)
    before, lines = lab.wait_until_quiet(2), lab.daemon.log()
    time.sleep(5)
    expect_equal("requests", lab.requests()[before:], [])
    expect_equal("the log", lab.daemon.log(), lines)
    expect_equal("power commands", lab.fleet.machines()[0].power_actions, actions)
    owners = [owner["name"] for owner in lab.api.get(SECRET)["metadata"]["ownerReferences"]]
    expect_equal("the Secret's owners", sorted(owners), ["host-0000", "host-0001"])
    lab.api.merge_patch(HOST, {"spec": {"bootMode": "UEFI"}})
    lab.wait_for_power(False)
    passed("a host with a value from a newer CRD is left alone, says so, and resumes when edited")


def check_label_loss(lab: Lab) -> None:
    lab.api.merge_patch(SECRET, {"metadata": {"labels": None}})
    lab.cluster.wait_for(
        "the label to return",
        lambda: lab.api.get(SECRET)["metadata"].get("labels") == {LABEL: "baremetal"},
    )
    expect_equal("errors", [hosts.error_of(host) for host in lab.api.items(HOSTS)], ["", ""])
    passed("a Secret that loses its label gets it back, and no host takes it for deleted")


def check_outage(lab: Lab) -> None:
    lab.cluster.kubernetes.process.kill()
    lab.cluster.kubernetes.start()
    lab.api = lab.context.cleanup.enter_context(lab.cluster.connect())
    # Served a little later than the server's own kinds.
    lab.cluster.wait_for("hosts to be served", lambda: lab.api.request("GET", HOST).status == 200)
    lab.api.merge_patch(HOST, {"spec": {"online": True}})
    lab.wait_for_power(True)
    expect_equal("the other machine's boots", lab.fleet.machines()[1].boots, 1)
    passed("changes are followed again after a restart of the API server")


def check_deletion(lab: Lab) -> None:
    def leftovers() -> list[str]:
        attachments = "/api/v1/secrets?fieldSelector=type=metald.io/attachment"
        paths = [HOSTS, "/apis/metald.io/v1alpha1/hostprogresses", attachments]
        return [item["metadata"]["name"] for path in paths for item in lab.api.items(path)]

    lab.api.delete(HOSTS)
    wait_for("all to go", lambda: not leftovers(), seconds=90, explain=lambda: str(leftovers()))
    expect_equal("the Secret's finalizers", lab.api.get(SECRET)["metadata"].get("finalizers"), None)
    passed("deleted hosts leave no record, attachment or finalizer behind")
