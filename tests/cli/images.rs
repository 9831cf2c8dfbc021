//! `metald image` and `metald ignition`. The scenario `assisted` gives their output to coreos-installer and Ignition.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;
use tempfile::TempDir;

use crate::shell::{Ran, finish, metald};
use crate::support::simulator::coreos;

const CONFIG: &str = r#"{"ignition": {"version": "3.2.0"}}"#;

struct Folder(TempDir);

impl Folder {
    fn with_base() -> Self {
        let folder = Self(tempfile::tempdir().expect("a folder"));
        folder.write("base.iso", coreos::LiveIso::new("rhcos-\u{1b}[2J").build());
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let file = self.0.path().join(name);
        fs::create_dir_all(file.parent().expect("a parent")).and_then(|()| fs::write(file, content)).expect("written");
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).expect(name)
    }

    fn count(&self, name: &str) -> usize {
        fs::read_dir(self.0.path().join(name)).expect(name).count()
    }

    async fn run(&self, words: &str, input: &str) -> Ran {
        finish(metald(words).current_dir(self.0.path()), input).await
    }
}

#[tokio::test]
async fn a_customised_iso_is_private_and_replaces_nothing_unasked() {
    let folder = Folder::with_base();
    folder.run("image customise base.iso -o new.iso -i - -k a=1", CONFIG).await.ok();
    let written = folder.read("new.iso");
    assert_eq!(coreos::embedded(&written).unwrap()["config.ign"], CONFIG.as_bytes());
    assert_eq!(fs::metadata(folder.0.path().join("new.iso")).unwrap().permissions().mode() & 0o777, 0o600);
    let shown = folder.run("image inspect new.iso", "").await.ok();
    assert!(shown.contains("in use") && shown.contains("metal a=1\n") && !shown.contains('\u{1b}'), "{shown}");

    assert!(folder.run("image customise base.iso -o new.iso", "").await.error().contains("--force"));
    let refusal = folder.run("image customise base.iso -o new.iso --force -i -", "#cloud-config\n").await.error();
    assert!(refusal.contains("cloud-init"), "{refusal}");
    assert!(folder.read("new.iso") == written);
    folder.run("image customise new.iso -o new.iso --force -k b=2", "").await.ok();
    assert!(coreos::kernel_arguments(&folder.read("new.iso")).unwrap()[0].ends_with("a=1 b=2"));
    assert_eq!(folder.count(""), 2);
}

#[tokio::test]
async fn a_dash_sends_the_iso_to_standard_output() {
    let folder = Folder::with_base();
    let piped = metald("image customise base.iso -o - -k a=1").current_dir(folder.0.path()).output().await.unwrap();
    assert!(folder.run("image customise base.iso -o - --form pxe", "").await.error().contains("folder"));
    assert_eq!(folder.count(""), 1);
    folder.run("image customise base.iso -o new.iso -k a=1", "").await.ok();
    assert!(piped.status.success() && piped.stdout == folder.read("new.iso"));
}

#[tokio::test]
async fn pxe_artifacts_appear_together_or_not_at_all() {
    let folder = Folder::with_base();
    folder.write("blocked/initrd.img/file", "");
    assert!(folder.run("image customise base.iso --form pxe -o blocked", "").await.error().contains("initrd.img"));
    assert_eq!(folder.count("blocked"), 1);
    folder.run("image customise base.iso --form pxe -o pxe", "").await.ok();
    assert!(folder.read("pxe/vmlinuz").starts_with(b"kernel of") && folder.count("pxe") == 3);
}

#[tokio::test]
async fn the_tool_that_nmstate_needs_is_named_when_it_is_missing() {
    let folder = Folder::with_base();
    for (name, expected) in [("root.squashfs", "cannot run unsquashfs"), ("root.erofs", "cannot run dump.erofs")] {
        let rootfs = format!("070701{:088x}{:08x}{:08x}{name}\0\0\0\0", 0, name.len() + 1, 0);
        folder.write("base.iso", coreos::LiveIso::new("rhcos").with("images/pxeboot/rootfs.img", rootfs).build());
        let mut command = metald("image customise base.iso --form pxe --nmstate -o pxe");
        let refusal = finish(command.current_dir(folder.0.path()).env("PATH", folder.0.path()), "").await.error();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test]
async fn later_roots_win_and_a_refusal_leaves_the_output_as_it_was() {
    let folder = Folder::with_base();
    for (name, text) in [("one/a", "1"), ("one/b", "1"), ("two/a", "2"), ("node.ign", CONFIG)] {
        folder.write(name, text);
    }
    folder.run("ignition build -i node.ign -f one -f two/ -p -o node.ign", "").await.ok();
    let written = folder.read("node.ign");
    let config: Value = serde_json::from_slice(&written).unwrap();
    let files = config["storage"]["files"].as_array().unwrap().iter();
    let files: Vec<_> = files.map(|file| format!("{} {}", file["path"], file["contents"]["source"])).collect();
    assert_eq!(files, [r#""/b" "data:;base64,MQ==""#, r#""/a" "data:;base64,Mg==""#]);
    let yaml = folder.run("ignition build -i node.ign -f two --format yaml", "").await.ok();
    assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), config);

    symlink("../one/b", folder.0.path().join("two/c")).unwrap();
    let refusal = folder.run("ignition build -i node.ign -f two -o node.ign", "").await.error();
    assert!(refusal.contains("two/c: is a link that leaves its root"), "{refusal}");
    assert_eq!(folder.read("node.ign"), written);
}
