use super::*;

fn merged(parent: Value, child: Value) -> Value {
    config("3.4.0", parent).unwrap().merge(&config("3.3.0", child).unwrap()).unwrap().value
}

#[test]
fn items_with_one_key_merge_field_by_field_and_the_child_wins() {
    let parent = json!({
        "passwd": {"users": [{"name": "core", "shell": "/bin/sh", "uid": 1, "sshAuthorizedKeys": ["a", "b"]}]},
        "storage": {"filesystems": [{"device": "/dev/a", "format": "xfs", "options": ["-f"]}]},
    });
    let child = json!({
        "passwd": {"users": [{"name": "new"}, {"name": "core", "shell": null, "uid": 2, "sshAuthorizedKeys": ["b", "c"]}]},
        "storage": {"filesystems": [{"device": "/dev/a", "format": "xfs", "options": ["-f"]}]},
    });
    let result = merged(parent, child);
    let core = json!({"name": "core", "shell": "/bin/sh", "uid": 2, "sshAuthorizedKeys": ["a", "b", "c"]});
    assert_eq!(result["passwd"]["users"], json!([core, {"name": "new"}]));
    assert_eq!(result["storage"]["filesystems"][0]["options"], json!(["-f", "-f"]));
    assert_eq!(result["ignition"]["version"], "3.4.0");
}

#[test]
fn a_link_displaces_a_file_and_an_unwanted_argument_a_wanted_one() {
    let parent = json!({"storage": {"files": [{"path": "/a"}]}, "kernelArguments": {"shouldExist": ["x", "y"]}});
    let child =
        json!({"storage": {"links": [{"path": "/a", "target": "b"}]}, "kernelArguments": {"shouldNotExist": ["x"]}});
    let result = merged(parent, child);
    assert_eq!(result["storage"], json!({"files": [], "links": [{"path": "/a", "target": "b"}]}));
    assert_eq!(result["kernelArguments"], json!({"shouldExist": ["y"], "shouldNotExist": ["x"]}));
}

#[test]
fn a_header_without_a_value_removes_the_parents() {
    let with = |headers| json!({"storage": {"files": [{"path": "/a", "contents": {"source": "http://h/", "httpHeaders": headers}}]}});
    let result =
        merged(with(json!([{"name": "a", "value": "1"}, {"name": "b", "value": "2"}])), with(json!([{"name": "a"}])));
    assert_eq!(result["storage"], with(json!([{"name": "b", "value": "2"}]))["storage"]);
}

#[test]
fn configs_that_name_others_are_left_for_ignition_to_merge_in_order() {
    let remote = json!({"source": "https://h/worker"});
    let plain = config("3.2.0", json!({"storage": {"files": [{"path": "/a"}]}})).unwrap();
    let pointer = config("3.2.0", json!({"ignition": {"config": {"merge": [remote]}}})).unwrap();
    let replaced = config("3.2.0", json!({"ignition": {"config": {"replace": remote}}})).unwrap();
    let inline = |config: &Config| json!({"source": data_url::encode(config.to_json().as_bytes())});
    let children = |parent: &Config, child| parent.merge(child).unwrap().value["ignition"]["config"].clone();
    assert_eq!(children(&pointer, &plain), json!({"merge": [remote, inline(&plain)]}));
    assert_eq!(children(&plain, &replaced), json!({"merge": [inline(&replaced)]}));
    assert_eq!(children(&replaced, &plain), json!({"merge": [inline(&replaced), inline(&plain)]}));
    assert_says(replaced.clone().set_hostname("a"), "ignition.config.replace");
}

#[test]
fn specs_2_and_3_do_not_mix_and_a_clash_after_merging_is_refused() {
    assert_says(Config::empty(Spec::V3_1).merge(&Config::empty(Spec::V2_3)), "cannot be merged");
    let link = config("3.2.0", json!({"storage": {"links": [{"path": "/a", "target": "b"}]}})).unwrap();
    assert_says(
        link.merge(&config("3.2.0", json!({"storage": {"files": [{"path": "/a/c"}]}})).unwrap()),
        "after merging",
    );
}

#[test]
fn a_whole_file_inherits_nothing_and_a_merged_one_that_could_not_be_unpacked_is_refused() {
    let hash = format!("sha256-{}", "0".repeat(64));
    let contents = json!({"source": "data:;base64,H4sI", "compression": "gzip", "verification": {"hash": hash}});
    let old = json!({"path": "/a", "user": {"name": "core"}, "contents": contents, "append": [{"source": "data:,x"}]});
    let parent = config("3.2.0", json!({"storage": {"files": [old]}})).unwrap();
    let mut child = Config::empty(Spec::V3_1);
    child.add_file("/a", b"A", 0o644).unwrap();
    assert_says(parent.merge(&child), "storage.files[0].contents.compression: is gzip, but");

    let contents = json!({"source": "data:;base64,QQ==", "compression": ""});
    let expected = json!([{"path": "/a", "mode": 420, "overwrite": true, "contents": contents}]);
    assert_eq!(parent.merge_whole_files(child).unwrap().value["storage"]["files"], expected);
}
