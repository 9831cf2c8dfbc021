"""Uses PyPI's `kubernetes` client on the kubeconfig in argv, from that package's environment."""

import sys
from pathlib import Path

from kubernetes import client, config, dynamic, watch  # type: ignore[import-not-found]

NAMESPACE = "python"
HOSTS = ("metal3.io", "v1alpha1", NAMESPACE, "baremetalhosts")


def host(name: str, *, online: bool) -> dict[str, object]:
    metadata = {"name": name, "annotations": {"baremetalhost.metal3.io/paused": ""}}
    type_meta = {"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost"}
    return {**type_meta, "metadata": metadata, "spec": {"online": online}}


def use_core_kinds() -> None:
    core = client.CoreV1Api()
    assert client.VersionApi().get_code().major == "1"
    namespace = core.create_namespace(client.V1Namespace(metadata={"name": NAMESPACE}))
    assert namespace.status.phase == "Active"
    for name in "abc":
        secret = client.V1Secret(metadata={"name": name}, string_data={"k": "x"})
        assert core.create_namespaced_secret(NAMESPACE, secret).data == {"k": "eA=="}

    first = core.list_namespaced_secret(NAMESPACE, limit=2)
    assert core.delete_namespaced_secret("c", NAMESPACE).status == "Success"
    rest = core.list_namespaced_secret(NAMESPACE, limit=2, _continue=first.metadata._continue)
    assert [each.metadata.name for each in first.items + rest.items] == ["a", "b", "c"]

    stale = core.read_namespaced_secret("a", NAMESPACE)
    assert core.patch_namespaced_secret("a", NAMESPACE, {"data": {"k": None}}).data is None
    try:
        core.replace_namespaced_secret("a", NAMESPACE, stale)
    except client.ApiException as error:
        assert error.status == 409
    else:
        raise AssertionError("a stale write was accepted")

    about = client.V1ObjectReference(name="a", namespace=NAMESPACE)
    event = client.CoreV1Event(metadata={"generateName": "e-"}, involved_object=about, reason="R")
    core.create_namespaced_event(NAMESPACE, event)
    assert len(core.list_namespaced_event(NAMESPACE, field_selector="reason=R").items) == 1


def use_hosts() -> None:
    custom = client.CustomObjectsApi()
    since = custom.list_namespaced_custom_object(*HOSTS)["metadata"]["resourceVersion"]
    custom.create_namespaced_custom_object(*HOSTS, host("a", online=False))
    patched = custom.patch_namespaced_custom_object(*HOSTS, "a", {"spec": {"online": True}})
    assert patched["metadata"]["generation"] == 2
    custom.delete_namespaced_custom_object(*HOSTS, "a")
    events = watch.Watch().stream(
        custom.list_namespaced_custom_object, *HOSTS, resource_version=since, timeout_seconds=1
    )
    assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "DELETED"]


def use_discovery(cache: Path) -> None:
    api = dynamic.DynamicClient(client.ApiClient(), cache_file=str(cache))
    hosts = api.resources.get(api_version="metal3.io/v1alpha1", kind="BareMetalHost")
    applied = hosts.server_side_apply(
        host("b", online=True), namespace=NAMESPACE, field_manager="py"
    )
    assert applied.metadata.managedFields[0].manager == "py"
    assert hosts.get(name="b", namespace=NAMESPACE).spec.automatedCleaningMode == "metadata"


if __name__ == "__main__":
    kubeconfig = Path(sys.argv[1])
    config.load_kube_config(str(kubeconfig))
    use_core_kinds()
    use_hosts()
    use_discovery(kubeconfig.parent.with_name("python-discovery.json"))
