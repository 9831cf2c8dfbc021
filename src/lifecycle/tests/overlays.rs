//! LiveImages, and installer ISOs.

use super::world::{FIRST, LIVE, LIVE_AGAIN, Live, OWN_ROUTE, World};
use crate::resources::annotations::{BOOT_ONCE, REBOOT, STATUS};
use crate::resources::host::State;
use crate::resources::machine::Reset;

const CURRENT: &str = "LiveImageCurrent";
const FENCE: &str = "reboot.metal3.io/fence";

fn running(url: &str, prepare: impl FnOnce(&mut World)) -> World {
    let mut world = World::available();
    prepare(&mut world);
    world.ask_for(url);
    world.run(10);
    assert_eq!(world.state(), State::Provisioned);
    world.clear_history();
    world
}

fn reboot(world: &mut World) {
    world.annotate(REBOOT, "");
    world.run(30);
}

fn pivot(world: &mut World) {
    (world.progress, world.attachments) = Default::default();
    let status = std::mem::take(&mut world.host.status);
    world.annotate(STATUS, &serde_json::to_string(&status).unwrap());
    world.restart();
    world.run(10);
}

#[test]
fn installers_boot_once_unless_the_host_says_otherwise() {
    let label = |world: &mut World| {
        world.host.metadata.labels.insert("infraenvs.agent-install.openshift.io".into(), "lab".into());
    };
    type Preparation = fn(&mut World);
    let cases: [(&str, Preparation, bool); 6] = [
        (FIRST, label, true),
        (OWN_ROUTE, |_| {}, true),
        (LIVE, |world| world.live_image = Live::Installer, true),
        (LIVE, |world| world.policy.boot_once = true, true),
        (LIVE, |_| {}, false),
        (OWN_ROUTE, |world| world.annotate(BOOT_ONCE, "false"), false),
    ];
    for (url, prepare, once) in cases {
        let mut world = running(url, prepare);
        reboot(&mut world);
        assert_eq!(world.boots(), [Some(url), (!once).then_some(url)]);
    }
}

#[test]
fn an_edit_is_only_reported_and_a_reboot_keeps_the_older_revision() {
    let mut world = running(LIVE, |_| {});
    let edits = [(Live::Installer, "OlderRevision"), (Live::First, "Current"), (Live::Missing, "Unavailable")];
    for (live_image, reason) in edits {
        world.edit_live_image(live_image);
        world.run(120);
        assert_eq!((world.reason(CURRENT), world.sent.len(), &*world.host.status.error_message), (reason, 0, ""));
    }
    reboot(&mut world);
    world.edit_live_image(Live::Second);
    world.run(1);
    assert!(world.host.status.condition(CURRENT).unwrap().message.ends_with(LIVE_AGAIN));
    world.ask_for(LIVE_AGAIN);
    world.run(30);
    assert_eq!(world.booted_revisions(), [Some("First"), Some("First"), Some("Second")]);
    assert_eq!(world.reason(CURRENT), "Current");
}

#[test]
fn a_host_that_has_moved_gets_the_latest_revision_at_its_next_boot() {
    let mut world = running(LIVE, |_| {});
    world.edit_live_image(Live::Second);
    pivot(&mut world);
    assert_eq!((world.reason(CURRENT), world.sent.len()), ("BuiltElsewhere", 0));
    reboot(&mut world);
    assert_eq!((world.booted_revisions(), world.reason(CURRENT)), (vec![Some("First"), Some("Second")], "Current"));
}

#[test]
fn a_reboot_does_not_stop_a_machine_whose_iso_cannot_be_built_again() {
    for (live_image, words) in [(Live::Missing, "404"), (Live::Broken, "404"), (Live::Installer, "coreos.inst")] {
        let mut world = running(LIVE, |_| {});
        pivot(&mut world);
        world.edit_live_image(live_image);
        reboot(&mut world);
        assert!(world.sent.is_empty() && world.host.status.error_message.contains(words), "{live_image:?}");
        world.edit_live_image(Live::First);
        world.run(10);
        assert_eq!(world.booted_revisions(), [Some("First"); 2]);
    }
}

#[test]
fn the_end_of_a_fence_never_starts_a_live_image_that_has_become_an_installer() {
    let mut world = running(LIVE, |_| {});
    pivot(&mut world);
    world.edit_live_image(Live::Installer);
    world.annotate(FENCE, r#"{"mode": "hard"}"#);
    world.run(10);
    world.remove_annotation(FENCE);
    world.run(600);
    assert_eq!(world.resets(), [Reset::ForceOff]);
    world.annotate(BOOT_ONCE, "true");
    world.run(10);
    assert_eq!(world.booted_revisions(), [Some("First"), None]);
}

#[test]
fn an_adopted_installer_is_not_booted_again_even_if_the_bmc_would() {
    let mut world = running(OWN_ROUTE, |world| world.annotate(BOOT_ONCE, "false"));
    world.remove_annotation(BOOT_ONCE);
    pivot(&mut world);
    reboot(&mut world);
    assert!(world.attachments.boot.is_none() && world.sent.len() == world.resets().len());
}

#[test]
fn a_reboot_that_needs_the_old_iso_does_not_hold_up_its_replacement() {
    let mut world = running(LIVE, |_| {});
    pivot(&mut world);
    world.annotate(REBOOT, "");
    world.ask_for(FIRST);
    world.run(30);
    assert_eq!(world.boots(), [Some(LIVE), Some(FIRST)]);
}
