//! Machines that boot from the network.

use super::ramdisk::AGENT;
use super::world::{DISK, FIRST, MAC, OWN_ROUTE, World};
use crate::resources::annotations::{BOOT_ONCE, IMAGE_DELIVERY, REBOOT};
use crate::resources::host::State::*;
use crate::resources::host::{BootMode, ErrorType, NETWORK_BOOT, WAITING};
use crate::resources::machine::BootOverride::{self, *};
use crate::resources::machine::FirmwareMode;
use crate::resources::progress::{BootCommand, Command};

const FENCE: &str = "reboot.metal3.io/fence";
const STRANGER: &str = "02:00:00:00:00:10";

fn running(scheme: &str, image: &str) -> World {
    let mut world = World::by_network(scheme);
    world.ask_for(image);
    world.run(60);
    world
}

fn boot_commands(world: &World) -> Vec<BootCommand> {
    world
        .sent
        .iter()
        .filter_map(|sent| if let Command::Boot(boot) = sent.command { Some(boot) } else { Option::None })
        .collect()
}

fn devices(world: &World) -> Vec<BootOverride> {
    boot_commands(world).iter().map(|boot| boot.source).collect()
}

fn reboot(world: &mut World) {
    world.annotate(REBOOT, "");
    world.run(60);
}

fn restart_from_within(world: &mut World) {
    [false, true].into_iter().for_each(|on| world.machine.turn(on));
    world.run(60);
}

#[test]
fn every_scheme_is_inspected_cleaned_and_written_in_one_boot_and_then_starts_from_its_disk() {
    for scheme in ["ipmi", "libvirt", "redfish", "idrac-redfish", "ilo5-redfish", "redfish-uefihttp"] {
        let mut world = World::by_network(scheme);
        world.set_agent(true);
        world.host.spec.hardware_profile = "unknown".to_owned();
        world.ask_for(DISK);
        world.run(600);
        assert_eq!((world.state(), world.reason("Inspected")), (Provisioned, "Agent"), "{scheme}");
        assert_eq!(devices(&world), [if scheme == "redfish-uefihttp" { HttpAlways } else { PxeAlways }, Disk]);
        assert_eq!(world.boots(), [Some(AGENT), Option::None]);
        assert!(world.machine.offer.is_none() && world.reason(NETWORK_BOOT).is_empty());

        world.delete();
        world.run(600);
        assert!(world.is_gone && !world.ramdisk.contents().contains(&Some(DISK)), "{scheme}");
        assert_eq!((world.machine.is_on, world.machine.boot_override), (false, Disk));
    }
}

#[test]
fn the_agent_is_on_offer_until_it_has_called_home() {
    let mut world = World::by_network("ipmi");
    world.set_agent(true);
    world.ask_for(DISK);
    world.run(2);
    restart_from_within(&mut world);
    assert_eq!(world.reason("Inspected"), "Agent");
    restart_from_within(&mut world);
    assert_eq!(world.boots(), [Some(AGENT), Some(AGENT), Option::None]);
}

#[test]
fn ipmi_is_always_told_the_mode_and_redfish_only_of_a_change() {
    for (scheme, mode, told) in [
        ("ipmi", BootMode::Uefi, Some(FirmwareMode::Uefi)),
        ("redfish", BootMode::Uefi, Option::None),
        ("redfish", BootMode::Legacy, Some(FirmwareMode::Legacy)),
    ] {
        let mut world = World::by_network(scheme);
        world.host.spec.boot_mode = Some(mode);
        world.ask_for(FIRST);
        world.run(60);
        assert_eq!(boot_commands(&world), [BootCommand { source: PxeAlways, mode: told }]);
    }
}

#[test]
fn a_live_iso_is_offered_at_every_boot_until_the_host_is_deprovisioned_or_told_to_boot_once() {
    let mut world = running("ipmi", FIRST);
    assert_eq!(
        (world.state(), world.reason(NETWORK_BOOT), world.reason(WAITING)),
        (Provisioned, "KernelFetched", "Settled")
    );
    reboot(&mut world);
    restart_from_within(&mut world);
    assert_eq!(world.boots(), [Some(FIRST); 3]);
    world.annotate(BOOT_ONCE, "true");
    world.run(5);
    assert!(world.machine.offer.is_none());

    let mut world = running("ipmi", FIRST);
    world.edit(|host| host.spec.image = Option::None);
    world.run(60);
    assert_eq!((world.state(), world.boots()), (Available, vec![Some(FIRST), Option::None]));
}

#[test]
fn an_installer_is_booted_once_even_if_the_first_start_came_to_nothing() {
    let mut world = World::by_network("ipmi");
    world.machine.is_unplugged = true;
    world.ask_for(OWN_ROUTE);
    world.run(60);
    world.machine.is_unplugged = false;
    reboot(&mut world);
    world.restart();
    reboot(&mut world);
    assert_eq!(world.boots(), [Option::None, Some(OWN_ROUTE), Option::None]);
    assert_eq!(devices(&world), [PxeOnce, PxeOnce, Disk]);
}

#[test]
fn an_installer_that_powers_off_before_it_was_seen_on_is_not_started_again() {
    let mut world = World::by_network("redfish");
    world.ask_for(OWN_ROUTE);
    while world.machine.boots.is_empty() && world.wake_by(world.now + jiff::SignedDuration::from_mins(1)) {
        world.turn(Option::None);
    }
    world.machine.turn(false);
    world.run(600);
    assert_eq!((world.state(), world.boots()), (Provisioned, vec![Some(OWN_ROUTE), Option::None]));
}

#[test]
fn a_boot_that_never_shows_ends_in_an_error_that_names_the_strangers() {
    for (image, error_type) in [(FIRST, ErrorType::Provisioning), (DISK, ErrorType::Inspection)] {
        let mut world = World::by_network("ipmi");
        world.set_agent(image == DISK);
        (world.machine.is_unplugged, world.strangers) = (true, vec![STRANGER.parse().unwrap()]);
        world.ask_for(image);
        world.run(29 * 60);
        let shown = &world.host.status.condition(NETWORK_BOOT).unwrap().message;
        assert!(shown.contains(STRANGER) && world.host.status.error_message.is_empty(), "{shown}");
        world.run(90);
        let error = &world.host.status.error_message;
        assert!(["no DHCP request", MAC, "eth1", STRANGER].iter().all(|words| error.contains(words)), "{error}");
        assert_eq!(world.host.status.error_type, Some(error_type));
    }
}

#[test]
fn a_stalled_iso_is_never_rebooted_unasked_and_its_error_ends_when_it_boots() {
    let mut world = World::by_network("ipmi");
    world.machine.is_unplugged = true;
    world.ask_for(FIRST);
    world.run(5 * 3600);
    assert_eq!((world.resets().len(), world.host.status.error_count), (1, 1));
    world.machine.is_unplugged = false;
    restart_from_within(&mut world);
    assert_eq!((world.reason(WAITING), &*world.host.status.error_message), ("Settled", ""));
}

#[test]
fn what_keeps_a_host_from_booting_is_named_before_the_machine_is_touched() {
    type Cause = fn(&mut World);
    let causes: [(Cause, &str, &str); 5] = [
        (|world| world.set_network(false), FIRST, "--netboot-interface"),
        (|world| world.set_network(false), DISK, "--netboot-interface"),
        (|world| world.host.spec.boot_mac_address.clear(), FIRST, "spec.bootMACAddress"),
        (|world| world.host.spec.boot_mode = Some(BootMode::Legacy), FIRST, "needs UEFI"),
        (|world| world.annotate(IMAGE_DELIVERY, "https"), FIRST, "plain HTTP"),
    ];
    for (cause, image, words) in causes {
        let mut world = World::by_network("redfish-uefihttp");
        world.set_agent(image == DISK);
        cause(&mut world);
        world.ask_for(image);
        world.run(600);
        assert!(world.host.status.error_message.contains(words), "{}", world.host.status.error_message);
        assert!(world.sent.is_empty(), "{words}");
    }
}

#[test]
fn turning_network_boot_off_stops_no_machine_even_for_a_reboot() {
    let mut world = running("ipmi", FIRST);
    world.clear_history();
    world.set_network(false);
    world.run(3600);
    assert_eq!(world.reason(WAITING), "Settled");
    reboot(&mut world);
    assert!(world.sent.is_empty() && world.host.status.error_message.contains("--netboot-interface"));
    world.set_network(true);
    world.run(60);
    assert_eq!((world.boots(), &*world.host.status.error_message), (vec![Some(FIRST); 2], ""));
}

#[test]
fn a_reboot_stops_no_machine_whose_single_boot_is_owed_and_cannot_be_offered() {
    let mut world = World::by_network("ipmi");
    world.machine.is_unplugged = true;
    world.ask_for(OWN_ROUTE);
    world.run(60);
    world.clear_history();
    world.machine.is_unplugged = false;
    world.set_network(false);
    reboot(&mut world);
    assert!(world.sent.is_empty() && world.host.status.error_message.contains("--netboot-interface"));
    world.set_network(true);
    world.run(60);
    assert_eq!(world.boots(), [Option::None, Some(OWN_ROUTE)]);
}

#[test]
fn turning_network_boot_on_starts_no_machine() {
    let mut world = World::by_network("ipmi");
    world.set_agent(true);
    world.set_network(false);
    world.run(60);
    assert!(world.host.status.condition("Inspected").unwrap().message.contains("--netboot-interface"));
    world.set_network(true);
    world.run(3600);
    assert!(world.state() == Available && world.sent.is_empty());
}

#[test]
fn an_ipmi_boot_device_is_set_again_after_a_long_fence_but_not_during_it() {
    let mut world = World::by_network("ipmi");
    world.annotate(FENCE, "");
    world.ask_for(FIRST);
    world.run(3600);
    assert!(devices(&world) == [PxeAlways] && world.machine.offer.is_none());
    world.remove_annotation(FENCE);
    world.run(60);
    assert_eq!((devices(&world), world.boots()), (vec![PxeAlways; 2], vec![Some(FIRST)]));
}
