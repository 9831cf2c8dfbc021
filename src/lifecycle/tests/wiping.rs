//! The random test's part about the agent. It judges by the host's spec and states, and by what is on the disks.

use proptest::prelude::*;
use proptest::sample::select;

use super::ramdisk::{AGENT, OLD_DATA, targets};
use super::world::World;
use crate::lifecycle::Work;
use crate::resources::disk_names::PROTECT_DISKS;
use crate::resources::host::{BareMetalHost, CleaningMode, RootDeviceHints, State};
use crate::resources::machine::BootOverride;

#[derive(Clone, Debug)]
pub enum AgentHappening {
    /// A new daemon setting.
    AgentImage(bool),
    Cleaning(CleaningMode),
    Protect(Option<&'static str>),
    Hint(&'static str),
    CutOff(bool),
    FailJob,
    ResetButton,
}

pub fn agent_happenings() -> impl Strategy<Value = AgentHappening> {
    use AgentHappening::*;
    prop_oneof![
        2 => select(vec![true, true, false]).prop_map(AgentImage),
        2 => select(vec![CleaningMode::Metadata, CleaningMode::Disabled]).prop_map(Cleaning),
        2 => select(vec![None, None, Some("first"), Some("second"), Some("mistyped")]).prop_map(Protect),
        1 => select(vec!["first", "second", "mistyped"]).prop_map(Hint),
        2 => select(vec![true, false, false]).prop_map(CutOff),
        1 => Just(FailJob),
        2 => Just(ResetButton),
    ]
}

impl AgentHappening {
    pub fn apply(self, world: &mut World) {
        match self {
            Self::AgentImage(is_on) => world.set_agent(is_on),
            Self::Cleaning(mode) => world.edit(|host| host.spec.automated_cleaning_mode = Some(mode)),
            Self::Protect(Some(serial)) => world.annotate(PROTECT_DISKS, serial),
            Self::Protect(None) => world.remove_annotation(PROTECT_DISKS),
            Self::Hint(serial) => {
                let hints = RootDeviceHints { serial_number: serial.to_owned(), ..RootDeviceHints::default() };
                world.edit(|host| host.spec.root_device_hints = Some(hints));
            }
            Self::CutOff(is_cut_off) => world.ramdisk.is_cut_off = is_cut_off,
            Self::FailJob => world.ramdisk.fails_next_job = true,
            Self::ResetButton if world.machine.is_on => [false, true].into_iter().for_each(|on| world.machine.turn(on)),
            Self::ResetButton => {}
        }
    }
}

#[derive(Default)]
pub struct Wiping {
    /// The host has registered or begun to deprovision with the agent on, and has not come to rest since.
    may_wipe: bool,
    /// The host has had a token, and has not come to rest since.
    has_had_token: bool,
}

impl Wiping {
    /// Call it after each turn. Returns whether the turn's commands may be for the agent's sake.
    pub fn judge(&mut self, before: &BareMetalHost, world: &mut World, change_is_owed: bool) -> bool {
        let (state, next, spec) = (before.status.provisioning.state, world.state(), &before.spec);
        let protected = before.metadata.annotation(PROTECT_DISKS);
        for assignment in std::mem::take(&mut world.assigned) {
            assert_ne!(protected, Some("mistyped"), "a job despite a protection that matches nothing");
            assert!(targets(&assignment).iter().all(|disk| protected != Some(&disk.serial_number)), "a protected disk");
            if let Work::Clean(_) = assignment.work {
                assert!(self.may_wipe && matches!(state, State::Preparing | State::Deprovisioning), "wiped in {state}");
                assert_ne!(spec.automated_cleaning_mode, Some(CleaningMode::Disabled));
            } else {
                assert!(state == State::Provisioning && change_is_owed, "an unasked write in {state}");
                let attached = world.attachments.boot.as_ref().map(|attached| &attached.source.url);
                assert_eq!(attached, spec.image.as_ref().map(|image| &image.url), "another image was written");
            }
        }
        let contents = world.ramdisk.contents();
        assert_eq!(contents[2], Some(OLD_DATA), "a remote disk was changed");
        if (state, next) == (State::Provisioning, State::Provisioned)
            && let Some(image) = world.host.status.provisioning.image.as_ref().filter(|image| !image.is_live_iso())
        {
            assert!(contents.contains(&Some(&image.url)), "provisioned without the whole image");
        }
        if next.is_provisioned() {
            let holds_agent = world.machine.drives.boot.as_ref().is_some_and(|url| url.ends_with(AGENT));
            let boots_agent = holds_agent && world.machine.boot_override != BootOverride::None;
            assert!(
                world.ramdisk.ticket.is_none() && !(boots_agent && state == State::Provisioning),
                "the agent stayed"
            );
        }
        if state != next && (state == State::Registering || next == State::Deprovisioning) {
            self.may_wipe = world.policy.agent.is_some();
        }
        self.has_had_token |= world.ramdisk.ticket.is_some();
        let serves_agent = self.has_had_token && !state.is_provisioned();
        if next == State::Available || next.is_provisioned() {
            self.may_wipe = false;
            self.has_had_token &= world.progress.as_ref().is_some_and(|progress| progress.agent.is_some());
        }
        serves_agent
    }
}
