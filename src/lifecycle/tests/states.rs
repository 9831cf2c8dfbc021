//! Each state and annotation, on a BMC that behaves.

use jiff::SignedDuration;

use super::world::{Crash, FIRST, MISTYPED, SECOND, World, live_iso};
use crate::resources::annotations::{BOOT_ONCE, DETACHED, HARDWARE_DETAILS, HOLD, INSPECT, PAUSED, REBOOT, STATUS};
use crate::resources::hardware::{HardwareData, HardwareDataSpec, HardwareDetails};
use crate::resources::host::State::*;
use crate::resources::host::{BootMode, IMAGE_READ, OperationalStatus, WAITING};
use crate::resources::machine::Reset::*;
use crate::resources::machine::{BootOverride, FirmwareMode};

/// The same machine, under a new host that brings only the status annotation.
fn moved(source: &World) -> World {
    let mut world = World::new();
    (world.machine, world.host.spec) = (source.machine.clone(), source.host.spec.clone());
    world.annotate(STATUS, &serde_json::to_string(&source.host.status).unwrap());
    world
}

#[test]
fn a_new_host_passes_through_every_state_to_provisioned() {
    let mut world = World::new();
    world.ask_for(FIRST);
    world.run(5);
    assert_eq!(world.states, [Registering, Inspecting, Preparing, Available, Provisioning, Provisioned]);
    assert_eq!((world.resets(), world.boots()), (vec![On], vec![Some(FIRST)]));
    assert_eq!(world.host.spec.architecture, "x86_64");
    assert_eq!((world.reason("Inspected"), world.reason("Cleaned")), ("OutOfBand", "NoAgent"));
}

#[test]
fn a_crash_anywhere_in_a_provisioning_boots_the_machine_once() {
    for crash in [Crash::AfterProgress, Crash::AfterStatus, Crash::BeforeTheStep, Crash::BeforeTheAnswer] {
        for turns in 0..30 {
            let mut world = World::new();
            world.ask_for(FIRST);
            let end = world.now + SignedDuration::from_secs(300);
            for turn in 0..=turns {
                assert!(world.wake_by(end) || world.state() == Provisioned);
                world.turn((turn == turns).then_some(crash));
            }
            world.run(60);
            let outcome = (world.state(), world.resets(), world.boots());
            assert_eq!(outcome, (Provisioned, vec![On], vec![Some(FIRST)]), "{crash:?} in turn {turns}");
        }
    }
}

#[test]
fn an_idle_host_is_never_written() {
    let mut world = World::provisioned();
    let (host, progress) = (world.host.clone(), world.progress.clone());
    world.run(3600);
    assert!(world.host == host && world.progress == progress && world.sent.is_empty() && world.events.is_empty());
}

#[test]
fn a_new_url_goes_through_deprovisioning_but_a_new_checksum_does_not() {
    let mut world = World::provisioned();
    world.edit(|host| host.spec.image.as_mut().unwrap().checksum = "0".repeat(64));
    world.run(100);
    assert!(world.states.is_empty() && world.sent.is_empty());
    world.ask_for(SECOND);
    world.run(5);
    assert_eq!(world.states, [Deprovisioning, Available, Provisioning, Provisioned]);
    assert_eq!(world.events.iter().filter(|reason| **reason == "CleaningSkipped").count(), 1);
    assert_eq!((world.resets(), world.boots()), (vec![ForceOff, On], vec![Some(FIRST), Some(SECOND)]));
}

#[test]
fn a_mistyped_url_leaves_the_machine_running_and_still_able_to_be_fenced() {
    let mut world = World::provisioned();
    world.ask_for(MISTYPED);
    world.run(3600);
    assert!(world.sent.is_empty() && world.states.is_empty() && world.host.status.error_message == "404");
    world.annotate("reboot.metal3.io/fence", r#"{"mode":"hard"}"#);
    world.run(0);
    assert_eq!((world.resets(), world.host.status.powered_on), (vec![ForceOff], false));
}

#[test]
fn a_request_withdrawn_before_the_machine_was_touched_changes_nothing() {
    let mut world = World::available();
    world.machine.turn(true);
    world.ask_for(MISTYPED);
    world.run(10);
    world.edit(|host| host.spec.image = None);
    world.run(10);
    assert_eq!(world.states, [Provisioning, Deprovisioning, Available]);
    assert!(world.sent.is_empty() && world.host.status.error_type.is_none());
}

#[test]
fn a_power_off_turns_forceful_only_after_the_grace_period_even_across_a_restart() {
    let mut world = World::provisioned();
    world.machine.ignores_shutdown = true;
    world.edit(|host| host.spec.online = false);
    world.run(100);
    world.restart();
    world.run(79);
    assert_eq!((world.resets(), world.reason(WAITING)), (vec![GracefulShutdown], "ShuttingDown"));
    world.run(1);
    assert_eq!((world.resets(), world.state()), (vec![GracefulShutdown, ForceOff], Provisioned));
}

#[test]
fn a_shutdown_that_is_no_longer_wanted_is_never_forced() {
    let mut world = World::provisioned();
    world.machine.ignores_shutdown = true;
    world.edit(|host| host.spec.online = false);
    world.run(100);
    world.edit(|host| host.spec.online = true);
    world.run(600);
    assert_eq!((world.resets(), world.reason(WAITING)), (vec![GracefulShutdown], "Settled"));
}

#[test]
fn a_bmc_without_graceful_shutdown_has_the_power_cut_at_once() {
    let mut world = World::provisioned();
    world.machine.offers_graceful = false;
    world.edit(|host| host.spec.online = false);
    world.run(0);
    assert_eq!(world.resets(), [ForceOff]);
}

#[test]
fn a_machine_that_is_powering_off_is_still_on() {
    let mut world = World::provisioned();
    (world.machine.lag, world.machine.shows_transitions) = (SignedDuration::from_secs(10), true);
    world.annotate("reboot.metal3.io/fence", r#"{"mode":"hard"}"#);
    world.run(9);
    assert!(world.host.status.powered_on);
    world.run(5);
    assert!(!world.host.status.powered_on);
}

#[test]
fn a_reboot_is_removed_once_the_machine_is_off_but_keys_keep_it_off() {
    let mut world = World::provisioned();
    world.annotate(REBOOT, "");
    world.annotate("reboot.metal3.io/a", "");
    world.annotate("reboot.metal3.io/b", r#"{"mode":"hard"}"#);
    world.run(100);
    assert_eq!((world.resets(), world.has(REBOOT), world.reason(WAITING)), (vec![ForceOff], false, "KeptOff"));
    world.remove_annotation("reboot.metal3.io/b");
    world.run(100);
    assert!(!world.machine.is_on);
    world.remove_annotation("reboot.metal3.io/a");
    world.run(0);
    assert_eq!(world.boots(), [Some(FIRST), Some(FIRST)]);
}

#[test]
fn an_available_host_reboots_only_when_forced() {
    let mut world = World::available();
    world.edit(|host| host.spec.online = true);
    world.annotate(REBOOT, "");
    world.run(100);
    assert_eq!(world.resets(), [On]);
    world.annotate(REBOOT, r#"{"force":true}"#);
    world.run(100);
    assert_eq!(world.resets(), [On, GracefulShutdown, On]);
}

#[test]
fn a_host_that_may_not_be_powered_off_is_reset_once_per_request_and_deleted_running() {
    let mut world = World::available();
    world.machine.turn(true);
    world.edit(|host| host.spec.disable_power_off = true);
    world.ask_for(FIRST);
    world.run(100);
    world.annotate("reboot.metal3.io/key", "");
    world.run(300);
    world.annotate(REBOOT, r#"{"mode":"hard"}"#);
    world.run(300);
    world.delete();
    world.run(5);
    assert_eq!(world.resets(), [ForceRestart, GracefulRestart, ForceRestart]);
    assert!(world.is_gone && world.machine.is_on && world.machine.drives.boot.is_none());
}

#[test]
fn a_one_time_iso_is_not_booted_again_whatever_the_setting_becomes() {
    let mut world = World::available();
    world.policy.boot_once = true;
    world.ask_for(FIRST);
    world.run(5);
    world.policy.boot_once = false;
    world.annotate(REBOOT, "");
    world.run(5);
    assert_eq!(world.boots(), [Some(FIRST), None]);
    world.annotate(BOOT_ONCE, "false");
    world.annotate(REBOOT, "");
    world.run(5);
    assert_eq!(world.boots(), [Some(FIRST), None, Some(FIRST)]);
}

#[test]
fn media_that_the_bmc_lost_is_put_back_before_the_next_power_on_only() {
    let mut world = World::provisioned();
    (world.machine.drives.boot, world.machine.boot_override) = (None, BootOverride::None);
    world.run(600);
    assert!(world.sent.is_empty());
    world.machine.turn(false);
    world.run(60);
    assert_eq!(world.boots(), [Some(FIRST), Some(FIRST)]);
}

#[test]
fn secure_boot_and_the_firmware_mode_are_set_for_a_provisioning_and_secure_boot_undone_after() {
    let mut world = World::available();
    world.machine.firmware_mode = FirmwareMode::Legacy;
    world.edit(|host| host.spec.boot_mode = Some(BootMode::UefiSecureBoot));
    world.ask_for(FIRST);
    world.run(5);
    assert_eq!((world.machine.firmware_mode, world.machine.secure_boot), (FirmwareMode::Uefi, true));
    world.edit(|host| host.spec.image = None);
    world.run(5);
    assert_eq!((world.state(), world.machine.secure_boot), (Available, false));
}

#[test]
fn a_mode_that_flips_with_the_boot_device_is_set_back() {
    let mut world = World::available();
    world.machine.falls_to_mode = Some(FirmwareMode::Legacy);
    world.ask_for(FIRST);
    world.run(5);
    assert_eq!((world.state(), world.machine.firmware_mode), (Provisioned, FirmwareMode::Uefi));
}

#[test]
fn each_state_has_its_own_way_out_when_deleted() {
    let unmanaged = || {
        let mut world = World::new();
        world.host.spec.bmc = None;
        world
    };
    let external = || {
        let mut world = World::new();
        (world.host.spec.externally_provisioned, world.host.spec.online, world.machine.is_on) = (true, true, true);
        world
    };
    let annotated = |key| {
        let mut world = World::provisioned();
        world.annotate(key, "");
        world
    };
    let cases = [
        (unmanaged(), vec![Deleting], vec![]),
        (annotated(DETACHED), vec![Deleting], vec![]),
        (annotated(HOLD), vec![Deleting], vec![]),
        (World::available(), vec![PoweringOffBeforeDelete, Deleting], vec![]),
        (external(), vec![PoweringOffBeforeDelete, Deleting], vec![ForceOff]),
        (World::provisioned(), vec![Deprovisioning, PoweringOffBeforeDelete, Deleting], vec![ForceOff]),
    ];
    for (mut world, states, resets) in cases {
        world.run(5);
        world.clear_history();
        world.delete();
        world.run(5);
        assert_eq!((&world.states, world.resets(), world.is_gone), (&states, resets, true));
    }
}

#[test]
fn detaching_and_deleting_in_one_breath_leaves_the_machine_alone() {
    let mut world = World::provisioned();
    world.annotate(DETACHED, "");
    world.delete();
    world.run(5);
    assert!(world.is_gone && world.sent.is_empty() && world.attachments.boot.is_some());
}

#[test]
fn a_pause_or_a_delay_holds_a_deletion() {
    for (key, value) in [(PAUSED, ""), (DETACHED, r#"{"deleteAction":"delay"}"#)] {
        let mut world = World::provisioned();
        world.annotate(key, value);
        world.delete();
        world.run(3600);
        assert!(!world.is_gone && world.sent.is_empty());
        world.remove_annotation(key);
        world.run(5);
        assert!(world.is_gone && !world.machine.is_on);
    }
}

#[test]
fn detaching_waits_for_a_steady_state_unless_forced() {
    for (value, state) in [("", Provisioned), (r#"{"force":true}"#, Provisioning)] {
        let mut world = World::available();
        world.ask_for(FIRST);
        world.run(0);
        world.annotate(DETACHED, value);
        world.run(100);
        assert_eq!((world.state(), world.host.status.operational_status), (state, OperationalStatus::Detached));
    }
}

#[test]
fn clearing_externally_provisioned_records_the_image_as_installed() {
    let mut world = World::new();
    world.machine.turn(true);
    world.edit(|host| host.spec.externally_provisioned = true);
    world.ask_for(FIRST);
    world.run(5);
    world.edit(|host| host.spec.externally_provisioned = false);
    world.run(100);
    assert_eq!(world.states, [Registering, ExternallyProvisioned, Provisioned]);
    assert!(world.sent.is_empty() && world.host.status.provisioning.image == live_iso(FIRST));
}

#[test]
fn a_moved_host_is_adopted_running_and_gets_our_copy_at_its_next_boot() {
    let mut world = moved(&World::provisioned());
    world.run(600);
    assert_eq!((&world.states, world.sent.len(), world.reason(IMAGE_READ)), (&vec![Provisioned], 0, "ForeignImage"));
    world.annotate(REBOOT, "");
    world.run(5);
    assert_eq!(world.machine.boots.last().unwrap().as_ref(), world.attachments.boot.as_ref().map(|ours| &ours.url));
    assert_eq!(world.reason(IMAGE_READ), "NotRead");
}

#[test]
fn a_moved_host_whose_installer_booted_once_does_not_boot_it_again() {
    let mut source = World::available();
    source.policy.boot_once = true;
    source.ask_for(FIRST);
    source.run(5);
    let mut world = moved(&source);
    world.annotate(REBOOT, "");
    world.run(5);
    assert_eq!((world.boots(), world.sent.len()), (vec![Some(FIRST), None], 2));
}

#[test]
fn a_host_that_arrives_mid_operation_or_out_of_step_is_held() {
    let (mut busy, mut edited) = (World::provisioned(), World::provisioned());
    busy.host.status.provisioning.state = Deprovisioning;
    edited.host.spec.image = live_iso(SECOND);
    for source in [busy, edited] {
        let mut world = moved(&source);
        world.run(600);
        assert_eq!((world.has(HOLD), world.reason(WAITING), world.sent.len()), (true, "Held", 0));
        world.remove_annotation(HOLD);
        world.run(5);
        assert_eq!((world.state(), world.resets()), (Provisioned, vec![ForceOff, On]));
    }
}

#[test]
fn an_adoption_never_deprovisions_an_externally_provisioned_host() {
    let mut world = World::new();
    world.annotate(STATUS, r#"{"provisioning":{"state":"externally provisioned"}}"#);
    world.machine.turn(true);
    world.run(600);
    assert_eq!((world.reason(WAITING), world.sent.len()), ("Held", 0));
}

#[test]
fn an_adopted_host_is_manageable_only_once_its_bmc_has_answered() {
    let mut world = moved(&World::provisioned());
    world.machine.outage = Some(crate::resources::fault::FaultKind::Transient);
    world.run(10);
    assert_eq!(world.reason("Manageable"), "Registering");
    world.machine.outage = None;
    world.run(10);
    assert_eq!(world.reason("Manageable"), "Manageable");
}

#[test]
fn an_empty_status_annotation_means_none() {
    let mut world = World::new();
    world.annotate(STATUS, "");
    world.run(5);
    assert_eq!(world.state(), Available);
}

#[test]
fn a_status_annotation_is_ignored_once_the_host_has_a_status() {
    let mut world = World::available();
    world.annotate(STATUS, r#"{"provisioning":{"state":"provisioned"}}"#);
    world.run(5);
    assert_eq!((world.state(), world.has(STATUS)), (Available, false));
}

#[test]
fn stored_hardware_data_is_replaced_only_on_request() {
    let given = HardwareDetails { hostname: "given".to_owned(), ..HardwareDetails::default() };
    let mut world = World::new();
    world.hardware_data =
        Some(HardwareData { spec: HardwareDataSpec { hardware: Some(given.clone()) }, ..Default::default() });
    world.run(5);
    world.annotate(INSPECT, "disabled");
    world.annotate(HARDWARE_DETAILS, r#"{"hostname":"annotated"}"#);
    world.run(5);
    assert_eq!((world.host.status.hardware.as_ref(), world.has(HARDWARE_DETAILS)), (Some(&given), false));
    world.annotate(INSPECT, "");
    world.run(5);
    assert_eq!((world.host.status.hardware.as_ref().unwrap().hostname.as_str(), world.has(INSPECT)), ("", false));
}

#[test]
fn a_fenced_machine_is_made_ready_for_a_new_image_but_not_started() {
    let mut world = World::provisioned();
    world.annotate("reboot.metal3.io/fence", "");
    world.run(5);
    world.ask_for(SECOND);
    world.run(600);
    assert_eq!((world.resets(), world.reason(WAITING)), (vec![GracefulShutdown], "KeptOff"));
    world.remove_annotation("reboot.metal3.io/fence");
    world.run(5);
    assert_eq!(world.boots(), [Some(FIRST), Some(SECOND)]);
}

#[test]
fn conditions_about_the_old_image_do_not_claim_the_new_generation() {
    let mut world = World::provisioned();
    world.ask_for(MISTYPED);
    world.host.metadata.generation = Some(2);
    world.run(600);
    let generations =
        ["Provisioned", IMAGE_READ, WAITING].map(|name| world.host.status.condition(name).unwrap().observed_generation);
    assert_eq!(generations, [Some(1), Some(1), Some(2)]);
}
