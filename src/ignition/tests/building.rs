use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::*;

fn write(root: &Path, path: &str, text: &str, mode: u32) {
    let file = root.join(path);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, text).unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_tree_becomes_files_and_links_in_the_base_configs_spec() {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "etc/a", "A", 0o750);
    symlink("/usr/share/zoneinfo/UTC", root.path().join("etc/localtime")).unwrap();
    fs::create_dir(root.path().join("empty")).unwrap();
    for (spec, key, value) in [(Spec::V2_3, "filesystem", json!("root")), (Spec::V3_1, "overwrite", json!(true))] {
        let mut config = Config::empty(spec);
        config.add_file("/etc/localtime", b"old", 0o644).unwrap();
        assert_eq!(config.add_tree(root.path(), Links::Keep).unwrap(), [root.path().join("empty")]);
        let expected = json!({
            "files": [{"path": "/etc/a", "mode": 488, "contents": {"source": "data:;base64,QQ=="}, key: value}],
            "links": [{"path": "/etc/localtime", "target": "/usr/share/zoneinfo/UTC", "hard": false, key: value}],
        });
        assert_eq!(config.value["storage"], expected);
        assert_eq!(config.warnings(), []);
    }
}

#[test]
fn a_link_may_point_anywhere_in_its_root_and_nowhere_else() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("root");
    write(&root, "etc/a", "A", 0o600);
    write(folder.path(), "root-2/secret", "S", 0o600);
    let add = |target: &Path, links| {
        let _ = fs::remove_file(root.join("etc/link"));
        symlink(target, root.join("etc/link")).unwrap();
        let mut config = Config::empty(Spec::V3_1);
        config.add_tree(&root, links).map(|_| config)
    };
    assert_eq!(content(&add("../etc/a".as_ref(), Links::Dereference).unwrap(), "/etc/link"), "A");
    for links in [Links::Keep, Links::Dereference] {
        assert_eq!(add("..".as_ref(), links).unwrap().value["storage"]["links"][0]["target"], "..");
        assert_says(add("../../root-2/secret".as_ref(), links), "etc/link: is a link that leaves its root");
    }
    assert_says(add(&folder.path().join("root-2/secret"), Links::Dereference), "leaves its root");
    assert_says(add("link".as_ref(), Links::Dereference), "leads nowhere");
}

#[test]
fn a_mode_or_size_that_the_config_cannot_hold_is_refused() {
    assert_says(Config::empty(Spec(3, 3)).add_file("/a", b"", 0o4755), "needs a config of version 3.4.0");
    assert!(Config::empty(Spec(3, 4)).add_file("/a", b"", 0o4755).is_ok());
    assert_says(Config::empty(Spec::V3_1).add_file("etc/a", b"", 0o644), "must start with /");
    assert_says(Config::empty(Spec::V3_1).add_file("/", b"", 0o644), "must name a file");
    let root = tempfile::tempdir().unwrap();
    fs::File::create(root.path().join("disk")).unwrap().set_len(1 << 40).unwrap();
    assert_says(Config::empty(Spec::V3_1).add_tree(root.path(), Links::Keep), "over 32 MiB");
}

#[test]
fn ssh_keys_and_a_hostname_are_added_once_and_checked() {
    let (old, new) = ("ssh-rsa AAAAB3 old", "from=\"a b\" ssh-ed25519 AAAAC3");
    let mut config =
        config("3.1.0", json!({"passwd": {"users": [{"name": "core", "sshAuthorizedKeys": [old]}]}})).unwrap();
    config.add_ssh_keys(&format!("# mine\r\n{new}\r\n\r\n{old}\r\n")).unwrap();
    config.set_hostname("node-1.example").unwrap();
    let read_back = Config::parse(config.to_json().as_bytes()).unwrap();
    assert_eq!(read_back.value["passwd"]["users"], json!([{"name": "core", "sshAuthorizedKeys": [old, new]}]));
    assert_eq!(content(&read_back, "/etc/hostname"), "node-1.example\n");
    assert_says(config.add_ssh_keys("-----BEGIN OPENSSH PRIVATE KEY-----\n"), "is a private key");
    assert_says(config.add_ssh_keys("ssh-rsa AAAAB3\nwrapped"), "SSH key 2 is not");
    for name in ["", "a\nb", "-a", "a..b", &"a.".repeat(33)] {
        assert_says(config.set_hostname(name), "cannot be a hostname");
    }
}

#[test]
fn manifests_and_the_scheduler_go_only_into_a_bootstrap_config() {
    const SCHEDULER: &str = "/opt/openshift/manifests/cluster-scheduler-02-config.yml";
    let folder = tempfile::tempdir().unwrap();
    for name in ["a.yaml", "README", "._a.yaml"] {
        write(folder.path(), name, "\u{feff}kind: A\n", 0o600);
    }
    let mut config = Config::empty(Spec::V3_1);
    assert_says(config.add_manifests(folder.path()), "bootstrap.ign");
    assert_says(config.make_control_plane_unschedulable(), "bootstrap.ign");

    config.add_file("/opt/openshift/tls/ca.crt", b"", 0o600).unwrap();
    assert_eq!(config.add_manifests(folder.path()).unwrap(), ["README"]);
    assert_eq!(content(&config, "/opt/openshift/manifests/a.yaml"), "kind: A\n");
    let spec = |config: &mut Config| {
        config.make_control_plane_unschedulable().unwrap();
        serde_saphyr::from_str::<Value>(&content(config, SCHEDULER)).unwrap()["spec"].clone()
    };
    assert_eq!(spec(&mut config), json!({"mastersSchedulable": false, "policy": {"name": ""}}));
    config
        .add_file(SCHEDULER, b"kind: Scheduler\nspec: {mastersSchedulable: true, profile: NoScoring}", 0o644)
        .unwrap();
    assert_eq!(spec(&mut config), json!({"mastersSchedulable": false, "profile": "NoScoring"}));
    assert_eq!(items(&config.value["storage"]["files"]).len(), 3);
}
