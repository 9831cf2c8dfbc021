"""Hosts that baremetal-operator has managed are adopted only on request, and only once it is gone.

baremetal-operator itself is not run: its hosts, Lease and webhook are written as it leaves them.
"""

import time
import uuid
from datetime import UTC, datetime

from cluster import machines
from cluster.installation import Cluster, Replica
from harness import hosts
from harness.api import HOSTS, SECRETS, Api, Json
from harness.checks import expect, expect_equal, passed
from harness.context import Context
from harness.fleet import DRIVE, SYSTEM, Fleet, Machine
from harness.ports import free_port

NAMESPACE = "baremetal-operator-system"
LEASES = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
WEBHOOK = "baremetal-operator-validating-webhook-configuration"
MANAGER = "fieldManager=baremetal-operator"
LEASE_SECONDS = 15
RUNNING, MID_OPERATION, NEW = range(3)


def run(context: Context) -> None:
    cluster = Cluster(context, "--rbac-and-crds-only")
    fleet = Fleet(context, 3)
    manifests = fleet.manifests()
    names = [hosts.name_of(host) for host in manifests]
    with cluster.connect() as api:
        login = api.create(SECRETS, hosts.bmc_secret())
        for index, state in ((RUNNING, "provisioned"), (MID_OPERATION, "provisioning")):
            boot_by_hand(fleet.machines()[index], fleet.image_url)
            leave_host(api, manifests[index], state, login)
        leave_webhook(api)
        api.create(HOSTS, manifests[NEW])
    before = machines.settings_of(fleet, [RUNNING, MID_OPERATION])
    requests = [machine.requests for machine in fleet.machines()]

    def expect_no_contact(when: str, *indexes: int) -> None:
        for index in indexes:
            now = fleet.machines()[index].requests
            expect_equal(f"requests to the BMC of {names[index]} {when}", now, requests[index])

    replica = Replica(cluster).start()
    machines.wait_until_booted(cluster, fleet, [NEW])
    cluster.wait_until_provisioned([names[NEW]])
    wait_for_event(cluster, names[RUNNING], "TakeOverNeeded", "--take-over")
    expect_no_contact("without --take-over", RUNNING, MID_OPERATION)
    passed("without --take-over a new host boots, and baremetal-operator's are left alone")

    refuse_twin(cluster, fleet.manifests()[RUNNING])
    replica.stop()
    requests = [machine.requests for machine in fleet.machines()]
    passed("a new host that names the machine of one of them gets an error")

    with cluster.connect() as api:
        api.create("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        api.create(LEASES, lease())
        replica = Replica(cluster, "--take-over", name="taking-over").start()
        # For longer than the Lease lasts, so that only its renewals can hold metald back.
        until = time.monotonic() + LEASE_SECONDS + 5
        while time.monotonic() < until:
            api.merge_patch(f"{LEASES}/baremetal-operator", lease())
            time.sleep(2)
    wait_for_event(cluster, names[RUNNING], "BaremetalOperatorRunning", "Lease")
    expect_no_contact("while the Lease was renewed", RUNNING, MID_OPERATION)
    passed("with --take-over they are left alone while its Lease is renewed")

    cluster.wait_until_provisioned([names[RUNNING]])
    expect(fleet.machines()[RUNNING].requests > requests[RUNNING], "the adopted host was not read")
    cluster.wait_for_hosts("the hold", [names[MID_OPERATION]], is_held)
    expect_no_contact("while it is held", MID_OPERATION)
    machines.expect_untouched(fleet, before, "after the takeover")
    machines.expect_one_boot(fleet)
    expect(WEBHOOK in replica.log(), f"{WEBHOOK} is not named\n{replica.process.log_tail()}")
    passed("then one is adopted untouched, one in mid-operation is held, and its webhook is named")

    def is_adopted(host: Json) -> bool:
        return hosts.condition_of(host, "ImageRead").get("reason") == "ForeignImage"

    cluster.wait_for_hosts("a fresh adoption", [names[NEW]], is_adopted)
    cluster.expect_nothing_forbidden()
    passed("a host that metald had before baremetal-operator ran is adopted afresh")


def refuse_twin(cluster: Cluster, host: Json) -> None:
    owner, host["metadata"]["name"] = hosts.name_of(host), "twin"

    def names_owner(twin: Json) -> bool:
        return owner in twin.get("status", {}).get("errorMessage", "")

    with cluster.connect() as api:
        api.create(HOSTS, host)
        cluster.wait_for_hosts(f"the twin to name {owner}", ["twin"], names_owner)
        api.delete(f"{HOSTS}/twin")
    cluster.wait_for("the twin to go", lambda: "twin" not in cluster.hosts())


def wait_for_event(cluster: Cluster, host: str, reason: str, words: str) -> None:
    selector = f"fieldSelector=involvedObject.name={host},reason={reason}"

    def was_recorded() -> bool:
        with cluster.connect() as api:
            events = api.items(f"/api/v1/namespaces/default/events?{selector}")
        return any(words in event["message"] for event in events)

    cluster.wait_for(f"a {reason} Event on {host} that names {words}", was_recorded)


def is_held(host: Json) -> bool:
    return hosts.condition_of(host, "Waiting").get("reason") == "Held"


def boot_by_hand(machine: Machine, image: str) -> None:
    machine.redfish("POST", f"{DRIVE}/Actions/VirtualMedia.InsertMedia", {"Image": image})
    override = {"BootSourceOverrideTarget": "Cd", "BootSourceOverrideEnabled": "Continuous"}
    machine.redfish("PATCH", SYSTEM, {"Boot": override})
    machine.redfish("POST", f"{SYSTEM}/Actions/ComputerSystem.Reset", {"ResetType": "On"})


def leave_host(api: Api, host: Json, state: str, login: Json) -> None:
    host["metadata"]["finalizers"] = ["baremetalhost.metal3.io"]
    api.create(HOSTS, host)
    credentials = {
        "credentials": {"name": hosts.SECRET_NAME, "namespace": "default"},
        "credentialsVersion": login["metadata"]["resourceVersion"],
    }
    status = {
        "errorCount": 0,
        "errorMessage": "",
        "goodCredentials": credentials,
        "triedCredentials": credentials,
        "hardware": {
            "hostname": "node",
            "nics": [{"name": "eno1", "mac": host["spec"]["bootMACAddress"]}],
        },
        "hardwareProfile": "unknown",
        "lastUpdated": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "operationalStatus": "OK",
        "poweredOn": True,
        "provisioning": {
            # Ironic's name for the node.
            "ID": str(uuid.uuid4()),
            "bootMode": "UEFI",
            "image": host["spec"]["image"] if state == "provisioned" else {"url": ""},
            "rootDeviceHints": {"deviceName": "/dev/sda"},
            "state": state,
        },
    }
    api.merge_patch(f"{HOSTS}/{hosts.name_of(host)}/status?{MANAGER}", {"status": status})


def leave_webhook(api: Api) -> None:
    rule = {
        "apiGroups": ["metal3.io"],
        "apiVersions": ["v1alpha1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["baremetalhosts"],
    }
    webhook = {
        "name": "baremetalhost.metal3.io",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {
            "url": f"https://127.0.0.1:{free_port()}/validate-metal3-io-v1alpha1-baremetalhost"
        },
        # Nothing answers there. Upstream's "Fail" would stop every write to a host.
        "failurePolicy": "Ignore",
        "rules": [rule],
        "sideEffects": "None",
    }
    api.create(WEBHOOKS, {"metadata": {"name": WEBHOOK}, "webhooks": [webhook]})


def lease() -> Json:
    spec = {
        "holderIdentity": "baremetal-operator-controller-manager-0",
        "leaseDurationSeconds": LEASE_SECONDS,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
    }
    return {"metadata": {"name": "baremetal-operator"}, "spec": spec}
