use serde_json::json;

use super::*;

fn host(change: Value) -> Value {
    let mut host = json!({
        "metadata": {"name": "a", "namespace": "lab"},
        "spec": {"online": true, "bmc": {"address": "redfish://192.0.2.1", "credentialsName": "absent"}},
    });
    json_patch::merge(&mut host, &change);
    host
}

fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}, "spec": {"bootMACAddress": "52:54:00:00:00:01"}})
}

fn paths(kind: Kind, object: &Value, stored: Option<&Value>) -> String {
    admit(kind, object, stored).iter().map(|fault| fault.path.to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_rule_for_a_new_host_names_its_field() {
    let ipmi = json!({"address": "ipmi://192.0.2.1"});
    let root = json!({"level": "1", "rootVolume": true});
    let cases = [
        (json!({}), ""),
        (json!({"metadata": {"name": "00000000-0000-4000-8000-000000000001"}}), "metadata.name"),
        (spec(json!({"bmc": {"address": "ilo4://192.0.2.1"}})), "spec.bmc.address"),
        (spec(json!({"bootMode": "UEFISecureBoot", "inspectionMode": "fast"})), ""),
        (
            spec(json!({"bmc": ipmi, "bootMode": "UEFISecureBoot", "inspectionMode": "fast"})),
            "spec.bootMode spec.inspectionMode",
        ),
        (
            spec(json!({"bmc": ipmi, "raid": {"hardwareRAIDVolumes": [{"level": "1"}]}})),
            "spec.raid.hardwareRAIDVolumes",
        ),
        (spec(json!({"bootMACAddress": "52:54:00:00:00:01:02"})), "spec.bootMACAddress"),
        (spec(json!({"inspectionMode": "disabled"})), "spec.bootMACAddress"),
        (spec(json!({"bmc": {"address": "libvirt://192.0.2.1"}})), "spec.bootMACAddress"),
        (spec(json!({"image": {"url": "http://a/b.iso", "format": "live-iso"}})), ""),
        (spec(json!({"image": {"url": ""}})), "spec.image.url"),
        (spec(json!({"image": {"url": "file:///b.raw"}})), "spec.image.url spec.image.checksum"),
        (spec(json!({"image": {"url": "oci://a/b"}})), ""),
        (spec(json!({"image": {"url": "oci://a/b", "checksum": "00"}})), "spec.image.checksum"),
        (spec(json!({"userData": {"namespace": "lab"}, "metaData": {"namespace": "b"}})), "spec.metaData.namespace"),
        (spec(json!({"rootDeviceHints": {"deviceName": "/dev/disk/by-path/pci-0"}})), ""),
        (spec(json!({"rootDeviceHints": {"deviceName": "/dev/disk/by-id/a"}})), "spec.rootDeviceHints.deviceName"),
        (spec(json!({"raid": {"hardwareRAIDVolumes": [{"level": "1"}], "softwareRAIDVolumes": [root]}})), "spec.raid"),
        (spec(json!({"raid": {"softwareRAIDVolumes": [root, root]}})), "spec.raid.softwareRAIDVolumes[1].rootVolume"),
        (
            spec(json!({"raid": {"hardwareRAIDVolumes": [{"physicalDisks": ["a"], "numberOfPhysicalDisks": 2}]}})),
            "spec.raid.hardwareRAIDVolumes[0].controller spec.raid.hardwareRAIDVolumes[0].numberOfPhysicalDisks",
        ),
        (spec(json!({"firmware": {}, "disablePowerOff": true, "online": false})), "spec.firmware spec.online"),
        (
            spec(json!({"networkInterfaces": [{"name": "a"}, {"name": "A"}, {}]})),
            "spec.networkInterfaces[1] spec.networkInterfaces[2]",
        ),
    ];
    for (change, expected) in cases {
        assert_eq!(paths(Kind::BareMetalHost, &host(change.clone()), None), expected, "{change}");
    }
}

#[test]
fn annotation_values_are_checked() {
    let cases = [
        ("reboot.metal3.io/fence", r#"{"mode":"hard"}"#, "hard"),
        ("inspect.metal3.io", "disabled", "off"),
        ("baremetalhost.metal3.io/status", r#"{"operationalStatus":"servicing"}"#, r#"{"operationalStatus":"fine"}"#),
        ("baremetalhost.metal3.io/status", r#"{"lastUpdated":null}"#, r#"{"poweredOff":true}"#),
        ("inspect.metal3.io/hardwaredetails", "", r#"{"hostname":"inspection-is-enabled"}"#),
        ("metald.io/boot-once", "true", "yes"),
        ("metald.io/image-delivery", "direct", "nfs"),
    ];
    for (key, good, bad) in cases {
        assert_eq!(paths(Kind::BareMetalHost, &host(annotated(key, good)), None), "", "{good}");
        assert_eq!(
            paths(Kind::BareMetalHost, &host(annotated(key, bad)), None),
            format!("metadata.annotations[{key}]")
        );
    }
}

#[test]
fn some_changes_depend_on_the_hosts_state() {
    let moved = json!({"bmc": {"address": "redfish://192.0.2.2"}});
    let external = json!({"externallyProvisioned": true});
    let cases = [
        (&moved, "registering", "error", ""),
        (&moved, "provisioned", "detached", ""),
        (&moved, "provisioned", "OK", "spec.bmc.address"),
        (&external, "available", "OK", ""),
        (&external, "provisioned", "OK", "spec.externallyProvisioned"),
        (&json!({"bootMACAddress": "52:54:00:00:00:AB"}), "available", "OK", ""),
        (&json!({"bootMACAddress": "52:54:00:00:00:ac"}), "registering", "OK", "spec.bootMACAddress"),
    ];
    for (change, state, health, expected) in cases {
        let stored = host(json!({
            "spec": {"bootMACAddress": "52:54:00:00:00:ab"},
            "status": {"provisioning": {"state": state}, "operationalStatus": health},
        }));
        let mut next = stored.clone();
        json_patch::merge(&mut next["spec"], change);
        assert_eq!(paths(Kind::BareMetalHost, &next, Some(&stored)), expected, "{change} while {state}");
    }
}

#[test]
fn a_finalizer_comes_off_a_host_that_breaks_a_rule() {
    let next = host(spec(json!({"firmware": {}, "image": {"url": "file:///a"}})));
    let mut stored = next.clone();
    stored["metadata"]["finalizers"] = json!(["baremetalhost.metal3.io"]);
    assert_eq!(paths(Kind::BareMetalHost, &next, Some(&stored)), "");
}

#[test]
fn a_stored_host_that_lacks_a_field_or_has_a_newer_value_can_be_edited() {
    for flaw in [json!({"inspectionMode": "disabled"}), json!({"bootMode": "FromANewerRelease"})] {
        let stored = host(spec(flaw));
        assert_eq!(admit(Kind::BareMetalHost, &stored, None).len(), 1, "{stored}");
        let mut next = stored.clone();
        next["spec"]["architecture"] = "x86_64".into();
        assert_eq!(admit(Kind::BareMetalHost, &next, Some(&stored)), []);
    }
}

#[test]
fn a_subscription_is_complete_and_never_changes() {
    let with = |destination: &str| spec(json!({"hostName": "a", "destination": destination}));
    let kind = Kind::BmcEventSubscription;
    assert_eq!(paths(kind, &with("https://events.example/"), None), "");
    assert_eq!(paths(kind, &with("https://events.example"), None), "spec.destination");
    assert_eq!(paths(kind, &json!({}), None), "spec.hostName spec.destination");
    assert_eq!(paths(kind, &with("https://events.example/a"), Some(&with("https://events.example/b"))), "spec");
}

#[test]
fn a_data_image_needs_a_url() {
    assert_eq!(paths(Kind::DataImage, &spec(json!({"url": "http://a/b.iso"})), None), "");
    assert_eq!(paths(Kind::DataImage, &spec(json!({"url": "b.iso"})), None), "spec.url");
}

#[test]
fn a_host_with_a_value_from_a_newer_crd_still_cannot_change_its_bmc() {
    let at = |address| host(spec(json!({"bootMode": "Newer", "bmc": {"address": address}})));
    let stored = at("redfish://192.0.2.1");
    assert_eq!(paths(Kind::BareMetalHost, &stored, Some(&stored)), "");
    assert_eq!(paths(Kind::BareMetalHost, &at("redfish://192.0.2.2"), Some(&stored)), "spec.bmc.address");
}
