//! Errors, retries and back-off.

use jiff::Timestamp;

use super::machine::Mishap;
use super::world::{FIRST, MAC, MISTYPED, SECOND, World, live_iso};
use crate::lifecycle::{Credentials, Until};
use crate::resources::annotations::{ACCEPT_MACHINE, DETACHED, REBOOT};
use crate::resources::fault::FaultKind;
use crate::resources::host::State::*;
use crate::resources::host::{ErrorType, IMAGE_READ, ImageFormat, WAITING};
use crate::resources::machine::Reset::*;

const OTHER_MAC: &str = "02:00:00:00:00:02";

#[test]
fn a_transient_fault_shows_only_in_a_condition_for_two_minutes() {
    let mut world = World::available();
    world.machine.outage = Some(FaultKind::Transient);
    world.edit(|_| {});
    world.run(119);
    assert_eq!((world.host.status.error_message.as_str(), world.reason(WAITING)), ("", "Retrying"));
    world.run(1);
    assert_eq!((world.host.status.error_type, world.host.status.error_count), (Some(ErrorType::PowerManagement), 1));
    assert_eq!(world.reason("Manageable"), "PowerFailure");
    world.machine.outage = None;
    world.run(30);
    assert_eq!((world.host.status.error_type, world.host.status.error_count), (None, 0));
}

#[test]
fn the_back_off_doubles_up_to_its_cap_and_an_edit_ends_it() {
    let mut world = World::new();
    world.machine.outage = Some(FaultKind::Access);
    let mut seconds = Vec::new();
    for _ in 0..10 {
        world.run(0);
        let Until::Deadline(deadline, _) = world.wait.as_ref().unwrap().until else { panic!("no deadline") };
        seconds.push(world.now.duration_until(deadline).as_secs());
        world.now = deadline;
    }
    assert_eq!(seconds, [90, 180, 360, 720, 1440, 2880, 5760, 11520, 23040, 23040]);
    world.run(1);
    assert_eq!((world.state(), world.host.status.error_type), (Registering, Some(ErrorType::Registration)));
    world.machine.outage = None;
    world.edit(|_| {});
    world.run(0);
    assert_eq!((world.state(), world.host.status.error_count), (Available, 0));
}

#[test]
fn an_unreachable_bmc_or_a_missing_image_never_deprovisions() {
    let mut world = World::available();
    world.ask_for(MISTYPED);
    world.run(3600);
    assert_eq!(world.host.status.error_type, Some(ErrorType::Provisioning));
    world.machine.outage = Some(FaultKind::Transient);
    world.ask_for(FIRST);
    world.run(3600);
    world.machine.outage = None;
    world.run(30);
    assert_eq!((&world.states, world.host.status.provisioning_fail_count), (&vec![Provisioning, Provisioned], 0));
}

#[test]
fn a_refused_provisioning_is_undone_and_retried_up_to_the_limit() {
    let mut world = World::available();
    world.machine.mishaps.extend([Mishap::Refused; 5]);
    world.ask_for(FIRST);
    world.run(3600);
    assert_eq!(world.states, [Provisioning, Deprovisioning, Available].repeat(5));
    let status = &world.host.status;
    assert_eq!((status.provisioning_fail_count, status.error_type), (5, Some(ErrorType::Provisioning)));
    world.ask_for(SECOND);
    world.run(5);
    assert_eq!((world.state(), world.host.status.provisioning_fail_count), (Provisioned, 0));
}

#[test]
fn an_unanswered_power_command_is_repeated_only_if_a_later_reading_shows_no_effect() {
    for (mishap, resets) in [(Mishap::AnswerLost, vec![On]), (Mishap::RequestLost, vec![On, On])] {
        let mut world = World::available();
        world.machine.mishaps.push_back(mishap);
        world.edit(|host| host.spec.online = true);
        world.run(60);
        assert_eq!((world.resets(), world.machine.is_on), (resets, true));
        assert!(world.sent.windows(2).all(|pair| pair[0].at.duration_until(pair[1].at).as_secs() >= 15));
    }
}

#[test]
fn an_unanswered_reset_is_never_repeated() {
    let mut world = World::provisioned();
    world.machine.mishaps.push_back(Mishap::RequestLost);
    world.edit(|host| host.spec.disable_power_off = true);
    world.annotate(REBOOT, "");
    world.run(600);
    assert_eq!((world.resets(), world.has(REBOOT)), (vec![GracefulRestart], false));
    assert!(world.events.contains(&"ResetUnconfirmed"));
}

#[test]
fn an_ignored_power_off_is_an_error_and_the_machine_is_never_reported_off() {
    let mut world = World::provisioned();
    world.machine.mishaps.push_back(Mishap::Ignored);
    world.annotate("reboot.metal3.io/fence", r#"{"mode":"hard"}"#);
    world.run(125);
    assert_eq!((world.host.status.error_type, world.host.status.powered_on), (Some(ErrorType::PowerManagement), true));
    world.run(100);
    assert_eq!((world.host.status.error_type, world.host.status.powered_on), (None, false));
}

#[test]
fn a_busy_bmc_does_not_turn_a_soft_power_off_into_a_hard_one() {
    let mut world = World::provisioned();
    world.machine.outage = Some(FaultKind::Transient);
    world.run(600);
    world.edit(|host| host.spec.online = false);
    world.machine.outage = None;
    world.run(60);
    assert_eq!(world.resets(), [GracefulShutdown]);
}

#[test]
fn a_deletion_that_cannot_reach_its_bmc_says_so_and_ends() {
    for outage in [FaultKind::Transient, FaultKind::Access] {
        let mut world = World::provisioned();
        world.machine.outage = Some(outage);
        world.delete();
        world.run(10);
        assert!(world.host.status.condition(WAITING).unwrap().message.contains("skips deprovisioning after 4 errors"));
        world.run(30 * 60);
        assert_eq!((&world.states, world.is_gone), (&vec![Deprovisioning, PoweringOffBeforeDelete, Deleting], true));
        assert!(world.attachments.boot.is_some(), "the machine may still be reading its ISO");
    }
}

#[test]
fn a_missing_secret_is_one_error_however_long_it_lasts() {
    let mut world = World::new();
    world.credentials = Credentials::Missing;
    world.run(3600);
    assert_eq!((world.host.status.error_type, world.host.status.error_count), (Some(ErrorType::Registration), 1));
    assert_eq!(world.events, ["BMCCredentialError", "RegistrationError"]);
}

#[test]
fn another_machine_gets_no_command_even_after_a_detachment_until_it_is_accepted() {
    let mut world = World::provisioned();
    world.machine.uuid = "second".to_owned();
    world.edit(|host| host.spec.online = false);
    world.run(600);
    world.annotate(DETACHED, "");
    world.run(1);
    world.remove_annotation(DETACHED);
    world.annotate(ACCEPT_MACHINE, "third");
    world.run(600);
    assert!(world.sent.is_empty() && world.host.status.error_message.ends_with("metald.io/accept-machine=second"));
    world.annotate(ACCEPT_MACHINE, "second");
    world.run(1);
    world.remove_annotation(ACCEPT_MACHINE);
    world.run(100);
    assert_eq!((world.resets(), world.host.status.error_type), (vec![GracefulShutdown], None));
}

#[test]
fn a_running_machine_without_the_boot_mac_is_not_taken() {
    for (mac, is_on, state) in
        [(MAC, true, Provisioned), (OTHER_MAC, false, Provisioned), (OTHER_MAC, true, Inspecting)]
    {
        let mut world = World::new();
        (world.host.spec.boot_mac_address, world.machine.is_on) = (mac.to_owned(), is_on);
        world.ask_for(FIRST);
        world.run(600);
        assert_eq!((world.state(), world.sent.is_empty()), (state, state == Inspecting));
    }
}

#[test]
fn a_mistyped_url_does_not_start_the_old_image_except_to_finish_a_reboot() {
    let mut world = World::provisioned();
    world.edit(|host| host.spec.online = false);
    world.run(5);
    world.ask_for(MISTYPED);
    world.run(600);
    assert_eq!(world.resets(), [GracefulShutdown]);
    world.annotate(REBOOT, "");
    world.run(5);
    assert_eq!(world.resets(), [GracefulShutdown, On]);
}

#[test]
fn the_power_is_followed_while_an_image_is_missing() {
    let mut world = World::available();
    world.ask_for(MISTYPED);
    world.run(3600);
    world.machine.turn(true);
    world.run(60);
    assert!(world.host.status.powered_on);
}

#[test]
fn an_installer_that_ran_and_stopped_between_two_readings_is_not_run_again() {
    let mut world = World::available();
    world.policy.boot_once = true;
    world.ask_for(FIRST);
    while world.resets().is_empty() {
        world.wake_by(Timestamp::MAX);
        world.turn(None);
    }
    world.machine.turn(false);
    world.run(3600);
    assert_eq!((world.state(), world.boots()), (Provisioned, vec![Some(FIRST), None]));
}

#[test]
fn an_edit_that_is_undone_before_the_bmc_hears_of_it_changes_nothing() {
    for image in [None, live_iso(SECOND)] {
        let mut world = World::provisioned();
        world.machine.outage = Some(FaultKind::Access);
        world.edit(|host| host.spec.image = image);
        world.run(600);
        world.machine.outage = None;
        world.ask_for(FIRST);
        world.run(600);
        assert_eq!((world.state(), world.sent.len()), (Provisioned, 0));
    }
}

#[test]
fn a_reboot_waits_for_an_image_that_was_lost() {
    for (url, resets) in [(MISTYPED, vec![]), (FIRST, vec![GracefulShutdown, On])] {
        let mut world = World::provisioned();
        world.attachments.boot.as_mut().unwrap().is_lost = true;
        world.progress.as_mut().unwrap().deployment.as_mut().unwrap().image.url = url.to_owned();
        world.run(60);
        assert_eq!(world.reason(IMAGE_READ), "NotServed");
        world.annotate(REBOOT, "");
        world.run(600);
        assert_eq!(world.resets(), resets);
    }
}

#[test]
fn a_disk_image_is_refused_without_stopping_what_runs() {
    let mut world = World::provisioned();
    world.ask_for(SECOND);
    world.edit(|host| host.spec.image.as_mut().unwrap().format = Some(ImageFormat::Qcow2));
    world.run(600);
    let status = &world.host.status;
    assert_eq!((world.sent.len(), status.error_type, status.error_count), (0, Some(ErrorType::Provisioning), 1));
}
