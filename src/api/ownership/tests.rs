use serde_json::json;

use super::*;
use crate::store::Part;

fn manager(name: &str) -> Manager {
    Manager { name: name.to_owned(), kind: Kind::BareMetalHost, part: Part::Main }
}

fn applied(name: &str, live: &Value, config: Value) -> Value {
    apply(&manager(name), live, &config, false).unwrap()
}

#[test]
fn a_field_goes_when_its_last_manager_drops_it() {
    let with_image = json!({"metadata": {}, "spec": {"online": true, "image": {"url": "a"}}});
    let without = json!({"metadata": {}, "spec": {"online": true}});
    let shared = applied("b", &applied("a", &Value::Null, with_image.clone()), with_image.clone());
    let left_by_a = applied("a", &shared, without.clone());
    assert_eq!(left_by_a["spec"], with_image["spec"]);
    assert_eq!(applied("b", &left_by_a, without.clone())["spec"], without["spec"]);
}

#[test]
fn a_list_item_goes_whole_even_if_another_manager_changed_a_field_of_it() {
    let of_status = |name| Manager { part: Part::Status, ..manager(name) };
    let with = |name: &str| json!({"status": {"conditions": [{"type": name, "status": "True"}]}});
    let live = apply(&of_status("a"), &json!({"metadata": {}}), &with("Old"), false).unwrap();
    let mut changed = live.clone();
    changed["status"]["conditions"][0]["status"] = "False".into();
    record_update(&of_status("b"), &live, &mut changed);
    assert_eq!(apply(&of_status("a"), &changed, &with("New"), false).unwrap()["status"], with("New")["status"]);
}

#[test]
fn applied_items_and_others_are_ordered_as_in_kubernetes() {
    let with = |finalizers: &str| json!({"metadata": {"finalizers": finalizers.chars().collect::<Vec<_>>()}});
    for (live, config, expected) in [("xyz", "zx", "yzx"), ("zyx", "zx", "zyx"), ("xy", "zx", "zxy"), ("y", "x", "yx")]
    {
        let merged = applied("a", &with(live), with(config));
        assert_eq!(merged["metadata"]["finalizers"], with(expected)["metadata"]["finalizers"], "{live} {config}");
    }
}

#[test]
fn changing_anothers_field_needs_force() {
    let mut live = json!({"metadata": {}, "spec": {"online": true}});
    record_update(&manager("a"), &Value::Null, &mut live);
    assert_eq!(live["metadata"]["managedFields"][0]["fieldsV1"], json!({"f:spec": {".": {}, "f:online": {}}}));
    let config = json!({"spec": {"online": false}});
    let refusal = apply(&manager("b"), &live, &config, false).unwrap_err().status();
    assert_eq!(refusal["details"]["causes"][0]["field"], ".spec.online");
    let forced = apply(&manager("b"), &live, &config, true).unwrap();
    assert_eq!(forced["metadata"]["managedFields"][1]["fieldsV1"], json!({"f:spec": {}}));
}

#[test]
fn what_the_daemon_added_survives_any_apply() {
    let own = json!({"labels": {"mine": "1"}, "finalizers": ["mine"], "ownerReferences": [{"uid": "mine"}]});
    let mut live = applied("a", &Value::Null, json!({"metadata": own}));
    live["metadata"]["labels"]["daemon"] = "1".into();
    live["metadata"]["finalizers"] = json!(["mine", "daemon"]);
    live["metadata"]["ownerReferences"] = json!([{"uid": "mine"}, {"uid": "daemon"}]);
    let expected = json!({"labels": {"daemon": "1"}, "finalizers": ["daemon"], "ownerReferences": [{"uid": "daemon"}]});
    for metadata in [json!({}), json!({"labels": {}, "finalizers": []}), json!({"labels": null, "finalizers": null})] {
        let mut next = applied("a", &live, json!({"metadata": metadata}));
        next["metadata"].as_object_mut().unwrap().remove("managedFields");
        assert_eq!(next["metadata"], expected, "{metadata}");
    }
}

#[test]
fn a_field_that_the_daemon_removed_is_no_conflict() {
    let reboot = |value: &str| json!({"metadata": {"annotations": {"reboot.metal3.io": value}}});
    let mut live = applied("a", &Value::Null, reboot(""));
    live["metadata"].as_object_mut().unwrap().remove("annotations");
    assert_eq!(applied("b", &live, reboot("{}"))["metadata"]["annotations"]["reboot.metal3.io"], "{}");
}

#[test]
fn old_updaters_are_folded_together() {
    let mut live = Value::Null;
    for index in 0..30 {
        let mut next = live.clone();
        next["metadata"]["labels"][index.to_string()] = "".into();
        record_update(&manager(&format!("client-{index:02}")), &live, &mut next);
        live = next;
    }
    let ledger = Ledger::of(&live);
    assert_eq!((ledger.0.len(), ledger.0.iter().map(|entry| entry.fields.len()).sum::<usize>()), (10, 31));
}
