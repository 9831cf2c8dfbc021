//! Edits that are meant to save a disk when its cleaning or writing is already under way.

use super::agent::run_until;
use super::ramdisk::OLD_DATA;
use super::world::{DISK, World};
use crate::resources::disk_names::PROTECT_DISKS;
use crate::resources::host::{CleaningMode, RootDeviceHints, State};

fn waiting_for(reason: &str) -> World {
    let mut world = World::new();
    world.set_agent(true);
    world.ask_for(DISK);
    run_until(&mut world, reason);
    world
}

/// Whether the token that the agent has at first is good for nothing a second after the edit.
fn ends_token(world: &mut World, edit: impl FnOnce(&mut World)) -> bool {
    let iso = |world: &World| world.ramdisk.ticket.as_ref().map(|ticket| ticket.iso.url.clone());
    let before = iso(world);
    edit(world);
    world.run(1);
    iso(world) != before || world.progress.as_ref().unwrap().agent.as_ref().unwrap().has_ended()
}

#[test]
fn protecting_the_disk_that_is_being_written_stops_the_write() {
    let mut world = waiting_for("WritingImage");
    assert!(!ends_token(&mut world, |world| world.annotate(PROTECT_DISKS, "second")));
    assert!(ends_token(&mut world, |world| world.annotate(PROTECT_DISKS, "first")));
    assert!(world.host.status.error_message.contains("now protects /dev/sda"), "{:?}", world.wait);
    let hints = RootDeviceHints { serial_number: "second".into(), ..Default::default() };
    world.edit(|host| host.spec.root_device_hints = Some(hints));
    world.run(600);
    assert_eq!(world.state(), State::Provisioned);
    assert_eq!(world.ramdisk.jobs, ["clean first second", "write first", "clean second", "write second"]);
}

#[test]
fn disabling_a_cleaning_stops_it_though_a_write_follows() {
    let mut world = waiting_for("CleaningDisks");
    let disable = |world: &mut World| {
        world.edit(|host| host.spec.automated_cleaning_mode = Some(CleaningMode::Disabled));
    };
    assert!(ends_token(&mut world, disable));
    world.run(300);
    assert_eq!((world.state(), world.reason("Cleaned")), (State::Provisioned, "Disabled"));
}

#[test]
fn a_mistyped_protection_stops_a_cleaning() {
    for name in ["secnod", "/dev/sdb"] {
        let mut world = waiting_for("CleaningDisks");
        assert!(ends_token(&mut world, |world| world.annotate(PROTECT_DISKS, name)), "{name}");
        world.run(100);
        world.annotate(PROTECT_DISKS, "second");
        world.run(300);
        assert_eq!(world.ramdisk.jobs, ["clean first second", "clean first", "write first"], "{name}");
    }
}

#[test]
fn a_new_host_that_turns_out_to_be_externally_provisioned_is_not_cleaned() {
    let mut world = waiting_for("StartingAgent");
    world.edit(|host| host.spec.externally_provisioned = true);
    world.run(300);
    assert_eq!((world.state(), world.ramdisk.contents()), (State::ExternallyProvisioned, vec![Some(OLD_DATA); 3]));
}
