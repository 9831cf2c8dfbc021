use serde_json::Value;

use super::source::Obstacle;
use super::*;
use crate::manifest::Namespace;

/// A running host that is detached at its source, with `changes` merged in.
fn host(changes: Value) -> Value {
    let image = json!({"url": "http://192.0.2.9/a.iso", "format": "live-iso"});
    let mut host = json!({
        "apiVersion": "metal3.io/v1alpha1",
        "kind": "BareMetalHost",
        "metadata": {
            "name": "node-1", "namespace": "rack", "uid": "old", "resourceVersion": "41",
            "finalizers": ["baremetalhost.metal3.io"], "annotations": {DETACHED: ""},
        },
        "spec": {"online": true, "image": image, "bmc": {"address": "redfish://192.0.2.1", "credentialsName": "login"}},
        "status": {
            "operationalStatus": "detached", "poweredOn": true, "errorMessage": "",
            "provisioning": {"state": "provisioned", "ID": "1", "image": image},
        },
    });
    json_patch::merge(&mut host, &changes);
    host
}

fn annotated(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn plan(objects: &[Value]) -> Plan {
    Plan::new(Manifests::parse("in.json", &json!(objects).to_string(), Namespace::Default("default")).unwrap()).unwrap()
}

fn planned(changes: Value) -> Host {
    plan(&[host(changes)]).hosts.remove(0)
}

fn restored(host: &Host) -> Value {
    serde_json::from_str(host.document.object["metadata"]["annotations"][STATUS].as_str().unwrap()).unwrap()
}

#[test]
fn a_detached_host_arrives_with_its_status_and_nothing_else_of_the_source() {
    let host = planned(json!({}));
    let status = restored(&host);
    assert_eq!((&status["provisioning"]["state"], &status["operationalStatus"]), (&json!("provisioned"), &json!("OK")));
    let metadata = json!({"name": "node-1", "namespace": "rack", "annotations": {STATUS: status.to_string()}});
    assert_eq!((&host.document.object["metadata"], host.document.object.get("status")), (&metadata, None));
}

#[test]
fn a_host_is_held_exactly_when_adopting_it_would_touch_the_machine() {
    let state = |state: &str| json!({"provisioning": {"state": state}});
    let fence = json!({"annotations": {"reboot.metal3.io/fence": ""}});
    let cases = [
        (annotated(json!({DETACHED: null})), vec![Hazard::NotDetached]),
        (json!({"status": {"operationalStatus": "OK"}}), vec![Hazard::NotDetached]),
        (json!({"status": state("provisioning")}), vec![Hazard::MidOperation("provisioning".into())]),
        (json!({"status": null}), vec![Hazard::NoState, Hazard::NotDetached]),
        (json!({"status": null, "spec": {"bmc": null}}), vec![]),
        (json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), vec![Hazard::BeingDeleted]),
        (annotated(json!({HOLD: "why"})), vec![Hazard::AlreadyHeld("why".into())]),
        (annotated(json!({"reboot.metal3.io": ""})), vec![Hazard::Reboot("reboot.metal3.io".into())]),
        (json!({"metadata": fence}), vec![Hazard::Reboot("reboot.metal3.io/fence".into())]),
        (json!({"metadata": fence, "status": {"poweredOn": false}}), vec![]),
        (json!({"spec": {"online": false}}), vec![Hazard::PowerOff]),
        (json!({"status": {"poweredOn": false}}), vec![Hazard::PowerOn]),
        (json!({"spec": {"image": null}}), vec![Hazard::Deprovision]),
        (json!({"spec": {"image": {"url": "http://192.0.2.9/b.iso"}}}), vec![Hazard::Deprovision]),
        (json!({"spec": {"customDeploy": {"method": "install_coreos"}}}), vec![Hazard::Deprovision]),
        (json!({"spec": {"image": {"checksum": "abc"}}}), vec![]),
        (json!({"status": state("available")}), vec![Hazard::Provision]),
        (json!({"status": state("ready"), "spec": {"image": null}}), vec![]),
        (json!({"status": state("externally provisioned"), "spec": {"image": null}}), vec![Hazard::Deprovision]),
        (json!({"status": state("externally provisioned"), "spec": {"externallyProvisioned": true}}), vec![]),
    ];
    for (changes, expected) in cases {
        let host = planned(changes.clone());
        assert_eq!(host.hazards, expected, "{changes}");
        assert_eq!(
            host.document.object["metadata"]["annotations"][HOLD].is_string(),
            !expected.is_empty(),
            "{changes}"
        );
    }
}

#[test]
fn the_status_annotation_counts_only_when_there_is_no_status() {
    let mut changes = annotated(json!({STATUS: r#"{"provisioning": {"state": "available"}}"#}));
    assert_eq!(restored(&planned(changes.clone()))["provisioning"]["state"], "provisioned");
    changes["status"] = Value::Null;
    assert_eq!(restored(&planned(changes))["provisioning"]["state"], "available");
}

#[test]
fn a_node_that_assisted_service_detached_stays_detached() {
    let host = planned(annotated(json!({DETACHED: DETACHED_BY_ASSISTED_SERVICE})));
    assert_eq!(host.document.object["metadata"]["annotations"][DETACHED], DETACHED_BY_ASSISTED_SERVICE);
    assert_eq!(restored(&host)["operationalStatus"], "detached");
}

#[test]
fn only_what_a_host_needs_comes_along_and_only_imported_owners_count() {
    let owner = |kind, name| json!({"apiVersion": "metal3.io/v1alpha1", "kind": kind, "name": name, "uid": "old"});
    let owners = [owner("BareMetalHost", "node-1"), owner("BareMetalHost", "left-behind"), owner("Other", "node-1")];
    let object = |api_version, kind, name| {
        let metadata = json!({"name": name, "namespace": "rack", "ownerReferences": owners});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    };
    let plan = plan(&[
        host(json!({})),
        object("v1", "Secret", "login"),
        object("v1", "Secret", "unrelated"),
        object("metald.io/v1alpha1", "HostProgress", "node-1"),
        object("metal3.io/v1alpha1", "HostFirmwareSettings", "node-1"),
    ]);
    let [login] = &plan.companions[..] else { panic!("one companion was expected") };
    assert_eq!(login.document.object["metadata"], json!({"name": "login", "namespace": "rack"}));
    assert_eq!(json!(login.owners), json!([owners[0]]));
    assert_eq!(json!(plan.skipped), json!({"HostFirmwareSettings": 1, "HostProgress": 1, "Secret": 1}));
}

#[test]
fn a_host_is_deleted_at_the_source_only_after_it_is_seen_detached() {
    assert_eq!(
        planned(annotated(json!({PAUSED: ""}))).removal_command().unwrap(),
        "kubectl wait -n rack bmh node-1 '--for=jsonpath={.metadata.uid}=old' --timeout=0 &&\n  \
         kubectl annotate -n rack bmh node-1 --overwrite baremetalhost.metal3.io/detached= \
         baremetalhost.metal3.io/paused- &&\n  \
         kubectl wait -n rack bmh node-1 '--for=jsonpath={.status.operationalStatus}=detached' --timeout=10m &&\n  \
         kubectl delete -n rack bmh node-1"
    );
    let busy = planned(json!({"status": {"provisioning": {"state": "provisioning"}}}));
    assert!(busy.detach_command().is_some() && busy.removal_command().is_none());
    assert!(busy.release_command("/two\nlines").lines().all(|line| line.starts_with("# ")));
    assert!(busy.release_command("/it's here").ends_with(r"'--kubeconfig=/it'\''s here'"));
}

#[test]
fn no_command_is_printed_where_it_could_harm_the_machine() {
    let paused = json!({"annotations": {PAUSED: ""}});
    let paused_in = |state| json!({"metadata": paused, "status": {"provisioning": {"state": state}}});
    let unsteady = ["", "registering", "inspecting", "preparing", "provisioning", "deprovisioning"];
    let mut cases = Vec::from(unsteady.map(|state| (paused_in(state), Obstacle::PausedUnsettled)));
    let deleted = json!({"annotations": {PAUSED: ""}, "deletionTimestamp": "2026-01-01T00:00:00Z"});
    cases.extend([
        (json!({"metadata": deleted}), Obstacle::PausedUnsettled),
        (json!({"metadata": paused, "status": {"operationalStatus": "servicing"}}), Obstacle::PausedUnsettled),
        (json!({"metadata": {"uid": null}}), Obstacle::NoUid),
    ]);
    for (changes, obstacle) in cases {
        let host = planned(changes.clone());
        let found = (host.obstacle(), host.detach_command(), host.removal_command());
        assert_eq!(found, (Some(obstacle), None, None), "{changes}");
    }
}

#[test]
fn what_metald_could_not_provision_again_is_noted() {
    for (spec, cause) in [
        (json!({}), None),
        (json!({"image": {"format": "qcow2", "checksum": "http://192.0.2.9/sum"}}), Some("disk image")),
        (json!({"image": null, "customDeploy": {"method": "install_coreos"}}), Some("customDeploy")),
        (json!({"bmc": {"address": "redfish://192.0.2.1"}}), Some("over the network")),
    ] {
        let mut object = host(json!({"spec": {"bmc": {"address": "redfish-virtualmedia://192.0.2.1"}}}));
        json_patch::merge(&mut object["spec"], &spec);
        let notes = plan(&[object]).hosts.remove(0).notes;
        assert_eq!(notes.len(), usize::from(cause.is_some()), "{notes:?}");
        assert!(notes.iter().zip(cause).all(|(note, cause)| note.contains(cause)), "{notes:?}");
    }
}

#[test]
fn a_live_image_comes_along_with_its_secrets() {
    let image = json!({"url": "liveimage://rescue#2"});
    let host = host(json!({"spec": {"image": image}, "status": {"provisioning": {"image": image}}}));
    let metadata = |name: &str| json!({"name": name, "namespace": "rack"});
    let live_image = |name: &str| {
        let spec = json!({"url": "http://192.0.2.9/a.iso", "ignition": {"secretRef": {"name": name}}});
        json!({"apiVersion": "metald.io/v1alpha1", "kind": "LiveImage", "metadata": metadata(name), "spec": spec})
    };
    let secret = |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name)});
    let plan = plan(&[host, live_image("rescue"), secret("rescue"), live_image("other"), secret("other")]);
    let keys: Vec<_> = plan.companions.iter().map(|it| it.document.key.to_string()).collect();
    assert_eq!(keys, ["LiveImage rack/rescue", "Secret rack/rescue"]);
}
