"""Everyday kubectl commands, with no flag that works around the server."""

import json
from concurrent.futures import ThreadPoolExecutor

from clients.objects import METAL3, condition, host_status, manifest, paused_host
from harness import hosts
from harness.checks import expect, expect_equal, passed, wait_for
from harness.context import Context
from harness.kubectl import Kubectl
from harness.paths import shared

# The others are accepted.
_REFUSED_EXAMPLES = {
    "bmo-demo-hosts.yaml": 'no matches for kind "Machine"',
    "bmo-sample-network-interfaces.yaml": 'unknown field "spec.foo"',
    "bmo-worker-0.yaml": "spec.userData.namespace",
}
_EXAMPLE_COUNT = 10


def check_all(context: Context, kubectl: Kubectl) -> None:
    session = _Session(context, kubectl)
    session.discover()
    session.create()
    session.apply()
    session.apply_server_side()
    session.read()
    session.change()
    session.watch_and_wait()
    session.delete()
    session.dry_run_examples()


class _Session:
    def __init__(self, context: Context, kubectl: Kubectl) -> None:
        self._context = context
        self._kubectl = kubectl

    def discover(self) -> None:
        self._says("api-resources", "bmh,bmhost", "hostprogresses", "secrets")
        self._says("version", "Server Version: v1.")
        self._says("explain bmh.spec.bmc", "credentialsName", "-required-")
        self._says("explain secret.metadata.labels", "map[string]string")
        passed("kubectl api-resources, version, explain")

    def create(self) -> None:
        self._says("create namespace lab", "created")
        self._says("create secret generic made --from-literal=password=é --from-literal=empty=")
        expect_equal(
            "its data",
            self._kubectl.get("secret", "made")["data"],
            {"password": "w6k=", "empty": ""},
        )
        self._fails("create secret generic made", "already exists")
        passed("kubectl create namespace, create secret (protobuf)")

    def apply(self) -> None:
        login = manifest(
            "Secret", "login", {"finalizers": ["example.com/a"]}, data={"a": "eA==", "b": "eA=="}
        )
        first = [login, paused_host("one", description="first")]
        self._says("apply -f -", "secret/login created", "/one created", stdin=first)
        self._says("apply -f -", "secret/login unchanged", "/one unchanged", stdin=first)
        self._says('patch secret login -p {"metadata":{"finalizers":["example.com/b"]}}')
        second = [
            manifest("Secret", "login", {"finalizers": []}, data={"a": "eQ=="}),
            paused_host("one", online=True),
        ]
        self._says("apply -f -", "secret/login configured", "/one configured", stdin=second)
        secret = self._kubectl.get("secret", "login")
        expect_equal(
            "the Secret",
            (secret["data"], secret["metadata"]["finalizers"]),
            ({"a": "eQ=="}, ["example.com/b"]),
        )
        expect_equal(
            "the spec", self._spec("one"), {"online": True, "automatedCleaningMode": "metadata"}
        )
        self._fails("apply -f -", 'did you mean "online"', stdin=[paused_host("typo", onlin=True)])
        faulty = paused_host(
            "faulty", firmware={}, image={"url": "file:///a", "format": "live-iso"}
        )
        self._fails("apply -f -", "spec.firmware", "spec.image.url", stdin=[faulty])
        self._fails("diff -f -", "+  online: false", stdin=[paused_host("one")])
        passed("kubectl apply: new, unchanged, changed and refused; diff")

    def apply_server_side(self) -> None:
        apply = "apply --server-side -f -"
        self._says(apply, "serverside-applied", stdin=[paused_host("two")])
        self._fails(
            f"{apply} --field-manager=other",
            ".spec.online",
            stdin=[paused_host("two", online=True)],
        )
        self._says(
            f"{apply} --field-manager=other --force-conflicts",
            stdin=[paused_host("two", online=True)],
        )
        expect_equal("online after force", self._spec("two")["online"], True)

        self._says("apply -f -", stdin=[paused_host("moved", description="client-side")])
        self._says(apply, stdin=[paused_host("moved", online=True)])
        expect_equal(
            "the spec", self._spec("moved"), {"online": True, "automatedCleaningMode": "metadata"}
        )
        passed(
            "kubectl apply --server-side: new, in conflict, forced, and after a client-side apply"
        )

    def read(self) -> None:
        header, *rows = self._says("get bmh").splitlines()
        expect_equal(
            "columns", header.split(), ["NAME", "STATE", "CONSUMER", "ONLINE", "ERROR", "AGE"]
        )
        expect_equal(
            "rows",
            [row.split()[:2] for row in rows],
            [[name, "true"] for name in ("moved", "one", "two")],
        )
        expect_equal(
            "rows in pages",
            len(self._says("get bmh -A --chunk-size=1 --no-headers").splitlines()),
            3,
        )
        self._says("get bmh -o wide --sort-by=.spec.automatedCleaningMode", "BMC")
        self._says("get bmh one -o yaml", "online: true")
        self._says("get secrets,namespaces", "secret/login", "Opaque", "Active")
        self._fails("get bmh absent -n absent", 'namespaces "absent" not found')

        uid = self._kubectl.get("bmh", "one")["metadata"]["uid"]
        about = {"kind": "BareMetalHost", "name": "one", "namespace": "default", "uid": uid}
        about["apiVersion"] = METAL3
        self._says(
            "create -f -", stdin=[manifest("Event", "e", involvedObject=about, message="It moved")]
        )
        self._says("describe bmh one", "Automated Cleaning Mode", "It moved")
        expect("It moved" not in self._says("describe bmh two"), "describe shows another's Event")
        self._says("describe secret made", "password:", "2 bytes")
        self._says("describe namespace lab", "Active")
        self._says("events --for bmh/one", "It moved")
        passed("kubectl get, describe, events")

    def change(self) -> None:
        self._says('patch bmh one --type=merge -p {"spec":{"description":"merged"}}', "patched")
        self._says(
            'patch bmh one --type=json -p [{"op":"replace","path":"/spec/online","value":false}]'
        )
        self._fails('patch bmh one -p {"spec":{}}', "application/merge-patch+json")
        self._says("annotate bmh one example.com/note=a", "annotated")
        self._says("label bmh one rack=7", "labeled")
        self._kubectl.env["KUBE_EDITOR"] = "sed -i s/merged/edited/"
        self._says("edit bmh one", "edited")
        self._says("replace -f -", "replaced", stdin=[paused_host("two", description="replaced")])
        shown = "{.items[*].spec.description},{..spec.online},{..annotations.example\\.com/note}"
        expect_equal(
            "the host", self._says(f"get bmh -l rack=7 -o jsonpath={shown}"), "edited,false,a"
        )
        passed("kubectl patch, annotate, label, edit, replace")

    def watch_and_wait(self) -> None:
        watch = self._context.start(
            "watch", [self._kubectl.binary, "get", "bmh", "-w"], self._kubectl.env
        )
        wait_for(
            "the list", lambda: "two" in watch.log.read_text(), seconds=30, explain=watch.log_tail
        )
        self._fails("wait bmh/one --for=condition=Ready --timeout=1s", "timed out")
        status = json.dumps({"status": host_status(conditions=[condition("Ready")])})
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(
                self._says, "wait bmh/one --for=condition=Ready --timeout=60s", "condition met"
            )
            self._kubectl.run(
                "patch", "bmh", "one", "--subresource=status", "--type=merge", "-p", status
            )
            waiting.result()
        wait_for(
            "the new row",
            lambda: "available" in watch.log.read_text(),
            seconds=30,
            explain=watch.log_tail,
        )
        watch.stop()
        passed("kubectl get -w, wait, patch --subresource=status")

    def delete(self) -> None:
        self._says("delete bmh one two moved", '"one" deleted')
        self._fails("delete secret login --timeout=1s", "timed out")
        self._says('patch secret login --type=merge -p {"metadata":{"finalizers":null}}')
        self._says("wait secret/login --for=delete")

        # Without a BMC, a host still gets its finalizer, which the controller has to take off.
        self._says(
            "apply -n lab -f -", stdin=[manifest("BareMetalHost", "bare", spec={"online": False})]
        )
        self._says("wait -n lab bmh/bare --for=jsonpath={.status.provisioning.state}=unmanaged")
        self._says("create -n lab secret generic inside")
        self._says("delete namespace lab --timeout=60s", "deleted")
        expect_equal(
            "what is left", self._says("get -n lab bmh,secrets,events,hostprogresses -o name"), ""
        )

        for cascade in ("background", "foreground", "orphan"):
            self._says(f"create secret generic {cascade}")
            owner = {
                "apiVersion": "v1",
                "kind": "Secret",
                "name": cascade,
                "blockOwnerDeletion": True,
            }
            owner["uid"] = self._kubectl.get("secret", cascade)["metadata"]["uid"]
            self._says(
                "create -f -",
                stdin=[manifest("Secret", f"of-{cascade}", {"ownerReferences": [owner]})],
            )
            self._says(f"delete secret {cascade} --cascade={cascade} --timeout=60s")
        left = json.loads(self._says("get secrets -o json"))["items"]
        expect_equal("the Secrets left", list(map(hosts.name_of, left)), ["made", "of-orphan"])
        passed("kubectl delete: held by a finalizer, a whole namespace, and each --cascade")

    def dry_run_examples(self) -> None:
        examples = sorted(shared("data/manifests").glob("*.yaml"))
        expect_equal("example files", len(examples), _EXAMPLE_COUNT)
        for namespace in ("openshift-machine-api", "demo-worker4"):
            self._says(f"create namespace {namespace}")
        for example in examples:
            command, text = "apply --dry-run=server -f -", example.read_text()
            if complaint := _REFUSED_EXAMPLES.get(example.name):
                self._fails(command, complaint, stdin=text)
            else:
                self._says(command, "created (server dry run)", stdin=text)
        worker = shared("data/manifests/bmo-worker-0.yaml").read_text()
        self._says("apply --dry-run=server -n openshift-machine-api -f -", stdin=worker)
        expect_equal("hosts after dry runs", self._says("get bmh -A -o name"), "")
        passed(f"{len(examples)} upstream example files are accepted or refused, in a dry run")

    def _spec(self, name: str) -> dict[str, object]:
        return dict(self._kubectl.get("bmh", name)["spec"])

    def _says(self, command: str, *phrases: str, stdin: object = "") -> str:
        """The command has to succeed without a warning."""
        return self._run(command, phrases, stdin, should_succeed=True)

    def _fails(self, command: str, *phrases: str, stdin: object = "") -> None:
        self._run(command, phrases, stdin, should_succeed=False)

    def _run(
        self, command: str, phrases: tuple[str, ...], stdin: object, should_succeed: bool
    ) -> str:
        text = "\n".join(map(json.dumps, stdin)) if isinstance(stdin, list) else str(stdin)
        result = self._kubectl.attempt(*command.split(), stdin=text)
        said = result.stdout + result.stderr
        report = f"`kubectl {command}` exited with {result.returncode}:\n{said}"
        is_clean = result.returncode == 0 and not result.stderr
        expect(is_clean if should_succeed else result.returncode != 0, report)
        for phrase in phrases:
            expect(phrase in said, f"{phrase!r} is missing; {report}")
        return result.stdout
