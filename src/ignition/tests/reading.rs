use super::*;

#[test]
fn a_config_saved_on_windows_is_embedded_as_plain_utf_8() {
    let text = "{\"ignition\": {\"version\": \"3.2.0\"},\r\n \"passwd\": {\"users\": [{\"name\": \"zoë\"}]}}\r\n";
    let marked = format!("\u{feff}{text}");
    let little = marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let big = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert_says(Config::parse(&little[2..]), "save it as UTF-8");
    for bytes in [text.into(), marked.into_bytes(), little, big] {
        assert_eq!(Config::parse(&bytes).unwrap().to_json(), text);
    }
}

#[test]
fn what_is_given_in_place_of_ignition_is_named() {
    for (text, expected) in [
        ("#cloud-config\nhostname: a\n", "cloud-init"),
        ("\u{feff}\n#!/bin/sh\n", "cloud-init"),
        ("runcmd:\n- reboot\n", "cloud-init"),
        ("# mine\nvariant: fcos\r\nversion: 1.5.0\nignition:\n  config: {}\n", "Butane"),
        (r#"{"variant": "fcos", "version": "1.5.0"}"#, "Butane"),
        ("ignition:\n  version: 3.2.0\n", "reads only JSON"),
        ("apiVersion: v1\nkind: Secret\n", "Kubernetes manifest"),
        ("eyJpZ25pdGlvbiI6e319", "base64"),
        (" \n", "empty"),
        ("[1]", "no \"ignition\" object"),
        ("{\"ignition\": {\n\"version\": \"3.2.0\",}}", "line 2"),
        (r#"{"ignition": {}}"#, "ignition.version: is missing"),
        (r#"{"ignition": {"version": "3.7.0"}}"#, "ignition.version: is not a known version"),
        (&"[".repeat(1000), "not valid JSON"),
        (&format!("[{}0]", "0,".repeat(500_000)), "more than 500000 values"),
    ] {
        assert_says(Config::parse(text.as_bytes()), expected);
    }
}

#[test]
fn a_fault_is_given_by_its_path_and_without_its_value() {
    let file = |extra: Value| json!({"storage": {"files": [{"path": "/a"}, extra]}});
    let source = |url: &str| file(json!({"path": "/b", "contents": {"source": url}}));
    let link = |path: &str| json!({"storage": {"files": [{"path": path}], "links": [{"path": "/a", "target": "b"}]}});
    for (sections, path) in [
        (file(json!({"path": "secret"})), "storage.files[1].path"),
        (file(json!({"path": "/b/../secret"})), "storage.files[1].path"),
        (file(json!({"mode": 420})), "storage.files[1].path"),
        (file(json!({"path": "/a"})), "storage.files[1]"),
        (file(json!({"path": "/b", "mode": "0644"})), "storage.files[1].mode"),
        (file(json!({"path": "/b", "overwrite": true})), "storage.files[1].overwrite"),
        (file(Value::Null), "storage.files[1]"),
        (source("data:,a secret"), "storage.files[1].contents.source"),
        (source("ftp://secret/"), "storage.files[1].contents.source"),
        (source("gs://secret/a"), "storage.files[1].contents.source"),
        (file(json!({"path": "/a/secret"})), "storage.files[1].path"),
        (file(json!({"path": "/b", "Mode": 420})), "storage.files[1].Mode"),
        (
            json!({"storage": {"files": [{"path": "/a/b/c"}, {"path": "/a.d"}, {"path": "/a"}]}}),
            "storage.files[0].path",
        ),
        (link("/a"), "storage.links[0]"),
        (link("/a/b"), "storage.files[0].path"),
        (json!({"systemd": {"units": [{"name": "secret"}]}}), "systemd.units[0].name"),
        (
            json!({"passwd": {"users": [{"name": "a", "sshAuthorizedKeys": "secret"}]}}),
            "passwd.users[0].sshAuthorizedKeys",
        ),
    ] {
        let fault = config("3.1.0", sections).unwrap_err();
        assert_eq!(fault.path, path, "{fault}");
        assert!(!fault.problem.contains("secret"), "{fault}");
    }
}

#[test]
fn spec_2_needs_a_filesystem_allows_repeats_and_is_not_for_live_isos() {
    assert_says(config("2.2.0", json!({"storage": {"files": [{"path": "/a"}]}})), "storage.files[0].filesystem");
    let file = json!({"path": "/a", "filesystem": "root", "append": true});
    let old = config("2.2.0", json!({"storage": {"files": [file, file]}, "networkd": {}})).unwrap();
    assert_eq!(old.warnings(), []);
    assert_says(old.check_for_live_iso(), "only spec 3");
}

#[test]
fn a_field_that_ignition_would_ignore_is_a_warning() {
    let found = config("3.2.0", json!({"kernelArguments": {}, "storage": {"file\n": []}})).unwrap().warnings();
    let expected = [
        "kernelArguments: needs version 3.3.0, so Ignition will ignore it",
        "storage.file\\n: is not a field of version 3.2.0, so Ignition will ignore it",
    ];
    assert_eq!(found.iter().map(Fault::to_string).collect::<Vec<_>>(), expected);
}

#[test]
fn a_name_that_an_object_has_twice_is_refused_rather_than_half_lost() {
    let twice = r#"{"ignition": {"version": "3.2.0"}, "storage": {"files": [{"path": "/a"}]},
        "storage": {"links": []}}"#;
    assert_says(Config::parse(twice.as_bytes()), r#"has "storage" twice; join the two at line 2"#);
    assert_says(keyfiles(br#"{"links": [{"id": "a", "type": "phy", "name": "a", "name": "b"}]}"#), "twice");
}

#[test]
fn a_mode_that_was_meant_to_be_octal_is_a_warning() {
    let warnings = |mode: u32| {
        let found = config("3.4.0", json!({"storage": {"files": [{"path": "/a", "mode": mode}]}})).unwrap().warnings();
        found.iter().map(Fault::to_string).collect::<String>()
    };
    assert_eq!(warnings(644), "storage.files[0].mode: is decimal, so 644 means 01204; write 420 for 0644");
    assert_eq!([0o644, 0o777, 0o1777, 0o4755].map(warnings), [""; 4]);
}
