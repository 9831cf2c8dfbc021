//! Inspection, cleaning and disk images.

use super::ramdisk::{AGENT, OLD_DATA};
use super::world::{Crash, DISK, FIRST, OTHER_DISK, World, image_at};
use crate::resources::annotations::{DETACHED, INSPECT, REBOOT};
use crate::resources::disk_names::PROTECT_DISKS;
use crate::resources::fault::FaultKind;
use crate::resources::host::State::*;
use crate::resources::host::{
    BootMode, CleaningMode, ErrorType, ImageFormat, InspectionMode, RootDeviceHints, WAITING,
};
use crate::resources::machine::BootOverride;
use crate::resources::machine::Reset::*;

const OLD: Option<&str> = Some(OLD_DATA);
const FENCE: &str = "reboot.metal3.io/fence";

fn new() -> World {
    let mut world = World::new();
    world.set_agent(true);
    world
}

pub(super) fn run_until(world: &mut World, reason: &str) {
    for _ in 0..600 {
        world.run(1);
        if world.reason(WAITING) == reason {
            return;
        }
    }
    panic!("never {reason}: {:?}", world.wait);
}

fn writing() -> World {
    let mut world = new();
    world.ask_for(DISK);
    run_until(&mut world, "WritingImage");
    world
}

fn provisioned() -> World {
    let mut world = writing();
    world.run(200);
    assert_eq!(world.state(), Provisioned);
    world.clear_history();
    world
}

fn assert_agent_is_gone(world: &World) {
    assert!(world.ramdisk.ticket.is_none() && world.progress.as_ref().unwrap().agent.is_none());
    assert_eq!((&world.machine.drives.boot, world.machine.boot_override), (&None, BootOverride::None));
}

#[test]
fn one_boot_inspects_cleans_and_writes() {
    let mut world = new();
    world.ask_for(DISK);
    world.run(200);
    assert_eq!(world.states, [Registering, Inspecting, Preparing, Available, Provisioning, Provisioned]);
    assert_eq!((world.resets(), world.boots()), (vec![On, ForceOff, On], vec![Some(AGENT), None]));
    assert_eq!(world.ramdisk.jobs, ["clean first second", "write first"]);
    assert_eq!(world.ramdisk.contents(), [Some(DISK), None, OLD]);
    assert_eq!((world.reason("Inspected"), world.reason("Cleaned")), ("Agent", "Erased"));
    assert_agent_is_gone(&world);
}

#[test]
fn a_crash_anywhere_costs_no_boot_and_no_second_job() {
    for crash in [Crash::AfterProgress, Crash::AfterStatus, Crash::BeforeTheStep, Crash::BeforeTheAnswer] {
        for turns in 0..75 {
            let mut world = new();
            world.ask_for(DISK);
            for turn in 0..=turns {
                assert!(world.wake_by(world.now + jiff::SignedDuration::from_mins(5)));
                world.turn((turn == turns).then_some(crash));
            }
            world.run(300);
            assert_eq!((world.state(), world.boots()), (Provisioned, vec![Some(AGENT), None]), "{crash:?} in {turns}");
            assert_eq!(world.ramdisk.jobs, ["clean first second", "write first"], "{crash:?} in {turns}");
        }
    }
}

#[test]
fn a_new_url_is_cleaned_for_and_written_in_one_boot() {
    let mut world = provisioned();
    world.ask_for(OTHER_DISK);
    world.run(200);
    assert_eq!(world.states, [Deprovisioning, Available, Provisioning, Provisioned]);
    assert_eq!(world.boots()[2..], [Some(AGENT), None]);
    assert_eq!(world.ramdisk.jobs, ["clean first second", "write first"]);
}

#[test]
fn a_live_iso_is_cleaned_up_after_with_no_idle_wait() {
    let mut world = new();
    world.ask_for(FIRST);
    world.run(60);
    world.edit(|host| (host.spec.image, host.spec.online) = (None, false));
    world.run(60);
    assert_eq!((world.state(), world.boots()), (Available, vec![Some(AGENT), Some(FIRST), Some(AGENT)]));
    assert_eq!(world.ramdisk.jobs, ["clean first second"; 2]);
    assert_agent_is_gone(&world);
}

#[test]
fn nothing_boots_with_cleaning_disabled_and_no_agent_inspection() {
    for mode in [InspectionMode::Fast, InspectionMode::Disabled] {
        let mut world = new();
        world.host.spec.automated_cleaning_mode = Some(CleaningMode::Disabled);
        world.host.spec.inspection_mode = Some(mode);
        world.ask_for(FIRST);
        world.run(100);
        world.edit(|host| (host.spec.image, host.spec.online) = (None, false));
        world.run(100);
        assert_eq!((world.state(), world.boots()), (Available, vec![Some(FIRST)]));
    }
}

#[test]
fn turning_the_agent_on_changes_no_host_in_any_state() {
    for turns in 3..45 {
        let mut world = World::new();
        world.ask_for(FIRST);
        for turn in 0..turns {
            assert!(world.wake_by(world.now + jiff::SignedDuration::from_mins(5)), "{turn}");
            world.turn(None);
        }
        if !matches!(world.state(), New | Registering) {
            world.set_agent(true);
            world.run(600);
            assert_eq!((world.boots(), world.ramdisk.contents()), (vec![Some(FIRST)], vec![OLD; 3]), "{turns}");
        }
    }
}

#[test]
fn a_skipped_cleaning_is_not_made_up_by_an_inspection_or_a_stuck_deprovisioning() {
    let mut world = World::provisioned();
    world.machine.outage = Some(FaultKind::Transient);
    world.edit(|host| (host.spec.image, host.spec.online) = (None, false));
    world.run(10);
    world.set_agent(true);
    world.machine.outage = None;
    world.run(100);
    world.annotate(INSPECT, "");
    world.run(100);
    assert_eq!((world.state(), world.reason("Inspected"), world.reason("Cleaned")), (Available, "Agent", "NotOwed"));
    assert_eq!(world.ramdisk.contents(), [OLD; 3]);
    assert_agent_is_gone(&world);
}

#[test]
fn a_written_host_reboots_and_takes_edits_without_the_agent() {
    let mut world = provisioned();
    world.edit(|host| host.spec.root_device_hints = Some(RootDeviceHints { hctl: "1".into(), ..Default::default() }));
    world.edit(|host| host.spec.image.as_mut().unwrap().format = Some(ImageFormat::LiveIso));
    world.annotate(REBOOT, r#"{"force": true}"#);
    world.run(100);
    world.progress = None;
    world.restart();
    world.machine.turn(false);
    world.run(600);
    assert_eq!((world.boots()[2..].to_vec(), world.ramdisk.jobs.len()), (vec![None, None], 0));
}

#[test]
fn a_power_cut_or_a_restart_in_mid_write_boots_the_agent_with_a_new_token() {
    for comes_back in [false, true] {
        let mut world = writing();
        world.machine.turn(false);
        world.machine.turn(comes_back);
        world.run(300);
        assert_eq!((world.state(), world.ramdisk.contents()[0]), (Provisioned, Some(DISK)));
        assert_eq!(world.ramdisk.jobs, ["clean first second", "write first", "write first"]);
        assert_ne!(world.machine.boots.first(), world.machine.boots.iter().nth_back(1));
        assert!(world.events.contains(&"AgentLost") && !world.events.contains(&"ProvisioningError"));
    }
}

#[test]
fn a_machine_that_keeps_losing_power_ends_in_an_error() {
    let mut world = new();
    for _ in 0..4 {
        run_until(&mut world, "StartingAgent");
        world.machine.turn(false);
        world.run(15);
    }
    assert!(world.host.status.error_message.starts_with("4 boots of the agent in a row were cut short"));
}

#[test]
fn an_agent_that_is_not_heard_from_says_how_far_it_got() {
    let mut world = new();
    world.ramdisk.is_cut_off = true;
    world.run(30 * 60 + 5);
    let status = &world.host.status;
    assert_eq!(status.error_type, Some(ErrorType::Inspection));
    assert!(status.error_message.contains("has read from the agent's ISO") && status.error_message.contains(":7182"));

    let mut world = writing();
    world.run(20);
    world.ramdisk.is_cut_off = true;
    world.run(5 * 60 + 5);
    assert!(world.host.status.error_message.contains("fallen silent in mid-job, at 35%"), "{:?}", world.wait);
    world.ramdisk.is_cut_off = false;
    world.run(600);
    assert_eq!((world.state(), world.ramdisk.contents()[0]), (Provisioned, Some(DISK)));
}

#[test]
fn a_write_that_is_withdrawn_or_deleted_is_cleaned_up_by_the_same_agent() {
    for deletes in [false, true] {
        let mut world = writing();
        if deletes {
            world.delete()
        } else {
            world.edit(|host| (host.spec.image, host.spec.online) = (None, false))
        }
        world.run(200);
        assert_eq!((world.boots(), world.machine.is_on, world.is_gone), (vec![Some(AGENT)], false, deletes));
        assert_eq!(world.ramdisk.contents(), [None, None, OLD]);
        assert_agent_is_gone(&world);
    }
}

#[test]
fn hints_and_protections_are_corrected_without_another_boot() {
    let mut world = new();
    world.annotate(PROTECT_DISKS, "frist");
    world.ask_for(DISK);
    world.run(600);
    assert_eq!((world.host.status.error_type, world.ramdisk.jobs.len()), (Some(ErrorType::Preparation), 0));
    world.annotate(PROTECT_DISKS, "first");
    world.run(600);
    assert!(world.host.status.error_message.contains("protects, so nothing is written"));
    let hints = RootDeviceHints { serial_number: "second".into(), ..Default::default() };
    world.edit(|host| host.spec.root_device_hints = Some(hints));
    world.run(200);
    assert_eq!((world.ramdisk.contents(), world.boots()), (vec![OLD, Some(DISK), OLD], vec![Some(AGENT), None]));
}

#[test]
fn a_machine_that_may_not_be_powered_off_is_reset() {
    let mut world = new();
    (world.host.spec.disable_power_off, world.machine.is_on) = (true, true);
    world.ask_for(DISK);
    world.run(200);
    assert_eq!((world.state(), world.resets()), (Provisioned, vec![ForceRestart; 2]));
    assert_eq!(world.boots(), [Some(AGENT), None]);
}

#[test]
fn secure_boot_is_off_for_the_agent_and_on_for_the_disk() {
    let mut world = new();
    (world.host.spec.boot_mode, world.machine.secure_boot) = (Some(BootMode::UefiSecureBoot), true);
    world.ask_for(DISK);
    run_until(&mut world, "WritingImage");
    assert!(!world.machine.secure_boot);
    world.run(200);
    assert!(world.state() == Provisioned && world.machine.secure_boot);
}

#[test]
fn a_fence_holds_back_the_agent_and_the_disk_and_only_a_forced_reboot_cuts_a_write_short() {
    let mut world = new();
    world.annotate(FENCE, "");
    world.run(600);
    assert_eq!((world.reason(WAITING), world.boots()), ("KeptOff", vec![]));

    let mut world = writing();
    world.annotate(FENCE, "");
    world.annotate(REBOOT, "");
    world.run(600);
    assert_eq!(
        (world.reason(WAITING), world.machine.is_on, world.ramdisk.contents()[0]),
        ("KeptOff", false, Some(DISK))
    );
    world.remove_annotation(FENCE);
    world.run(100);
    assert_eq!((world.state(), world.boots()), (Provisioned, vec![Some(AGENT), None]));

    let mut world = writing();
    world.annotate(REBOOT, r#"{"force": true}"#);
    world.run(300);
    assert_eq!((world.state(), world.boots()), (Provisioned, vec![Some(AGENT), Some(AGENT), None]));
}

#[test]
fn a_deletion_ends_even_if_a_fence_keeps_the_cleaning_from_it() {
    let mut world = provisioned();
    world.annotate(FENCE, "");
    world.delete();
    world.run(15 * 60);
    assert!(world.is_gone && world.events.contains(&"DeletionStepAbandoned") && !world.resets().contains(&On));
}

#[test]
fn a_forced_detachment_stops_the_write_and_leaves_the_machine() {
    let mut world = writing();
    world.clear_history();
    world.annotate(DETACHED, r#"{"force": true}"#);
    world.run(600);
    assert!(world.sent.is_empty() && world.ramdisk.contents()[0] != Some(DISK));
}

#[test]
fn a_request_that_cannot_be_written_leaves_the_old_system_running() {
    let mut world = provisioned();
    for (format, url, named) in [
        (ImageFormat::Vdi, OTHER_DISK, "vdi"),
        (ImageFormat::Vmdk, OTHER_DISK, "vmdk"),
        (ImageFormat::Raw, "oci://r/i", "oci://"),
    ] {
        world.edit(|host| {
            host.spec.image = image_at(url).map(|image| crate::resources::host::Image { format: Some(format), ..image })
        });
        world.run(100);
        assert!(world.host.status.error_message.contains(named), "{named}");
    }
    world.data_faults.config_drive = Some("no such Secret".to_owned());
    world.ask_for(OTHER_DISK);
    world.run(600);
    assert_eq!(
        (world.host.status.error_message.as_str(), world.state(), world.sent.len()),
        ("no such Secret", Provisioned, 0)
    );
}
