//! Makes a machine boot the agent, and undoes that.
//!
//! Only [`Pass::agent_obstacle`], [`Pass::check_agent_route`], [`Pass::point_at_agent`], [`Pass::withdraw_agent_image`]
//! and [`Pass::boot_trail`] know how the agent reaches the machine.

use super::agent_facts::Agent;
use super::network_boot::Payload;
use super::pass::{Flow, Pass, fingerprint};
use super::step::{Action, Step};
use crate::resources::agent_progress::{AgentBoot, BootStage};
use crate::resources::annotations::{self, DETACHED, REBOOT};
use crate::resources::fault::FaultKind;
use crate::resources::host::{BootMode, State};
use crate::resources::machine::{BootOverride, Drive, DriveReading, Reset};
use crate::resources::network_boot::Milestone;
use crate::resources::progress::{Activity, Command};
use crate::resources::text::{byte_size, url_origin};

pub(super) const NO_AGENT_IMAGE: &str =
    "metald has no agent image; make one with `metald agent-image build` and name it with --agent-image";

impl<'a> Pass<'a> {
    /// Why this host cannot boot the agent.
    pub(super) fn agent_obstacle(&self) -> Option<&'static str> {
        if self.facts.policy.agent.is_none() { Some(NO_AGENT_IMAGE) } else { self.network_obstacle() }
    }

    /// Finds what would stop a boot, without changing the machine.
    fn check_agent_route(&mut self) -> Flow {
        if self.has_virtual_media() { self.require_drive(Drive::Boot).map(drop) } else { Ok(()) }
    }

    fn point_at_agent(&mut self, agent: &Agent, mode: BootMode) -> Flow {
        if !self.has_virtual_media() {
            // iPXE is not signed, even if the agent's image is.
            if mode == BootMode::UefiSecureBoot {
                self.ensure_secure_boot(false)?;
            }
            return self.point_at_network(Payload::Agent);
        }
        self.ensure_inserted_or(&agent.iso, Action::RevokeToken)?;
        if mode == BootMode::UefiSecureBoot && self.facts.policy.agent.as_ref().is_some_and(|it| !it.is_signed) {
            self.ensure_secure_boot(false)?;
        }
        // A lasting override, since firmware may restart the machine during POST.
        self.ensure_boot(BootOverride::CdAlways, Some(mode.firmware_mode()))
    }

    /// With `only_if_ours`, a drive that holds anything else is left alone, and so is the boot device.
    fn withdraw_agent_image(&mut self, only_if_ours: bool) -> Flow {
        if !self.has_virtual_media() {
            // With nothing on offer, a machine that tries the network goes on to its disk.
            return if only_if_ours { Ok(()) } else { self.point_at_disk() };
        }
        if only_if_ours {
            let DriveReading::Inserted { image } = self.drive(Drive::Boot)? else { return Ok(()) };
            let is_ours = self.facts.agent.is_some_and(|agent| image.as_ref() == Some(&agent.iso.url))
                || self.progress.boot_medium == Some(fingerprint(image.as_deref().unwrap_or_default()));
            if !is_ours {
                return Ok(());
            }
            self.ensure_boot(BootOverride::None, None)?;
        }
        self.ensure_ejected(Drive::Boot)?;
        self.ensure_boot(BootOverride::None, None)
    }

    /// How far a boot has got that the agent has not been heard from, and what to check if it ends there.
    pub(super) fn boot_trail(&self, agent: &Agent) -> (&'static str, String) {
        let (origin, endpoint) = (url_origin(&agent.iso.url), &agent.endpoint);
        if !self.has_virtual_media() {
            let (trail, advice) = self.network_trail();
            let has_kernel = self.progress.network_boot.is_some_and(|boot| boot.reached >= Milestone::KernelRequested);
            let more =
                format!(", and that it gets an address from which it can reach {endpoint} (firewall, --host-url)");
            return (trail, if has_kernel { advice + &more } else { advice });
        }
        if agent.iso.bytes_read == 0 {
            let advice = format!(
                "check that the BMC's network can reach {origin} (routes, firewall, --media-url), and on the console \
                 that the machine gets through POST"
            );
            return ("the BMC has not read the agent's ISO", advice);
        }
        let advice = format!(
            "it read {}. Check on the console that the machine booted the CD, with secure boot off, and that it gets \
             an address (DHCP, or spec.preprovisioningNetworkDataName) from which it can reach {endpoint} (routes, \
             firewall, --host-url)",
            byte_size(agent.iso.bytes_read)
        );
        ("the BMC has read from the agent's ISO", advice)
    }

    /// Returns once the machine is on, and was started with this token.
    pub(super) fn ensure_agent_started(&mut self) -> Flow<&'a Agent> {
        self.system()?;
        self.check_due(Activity::Agent)?;
        self.review_boot()?;
        if self.progress.agent.as_ref().is_none_or(|boot| boot.has_ended()) {
            self.plan_boot()?;
        }
        if self.boot_stage() == Some(BootStage::Starting) && !self.needs_power_on()? {
            self.set_boot_stage(BootStage::Running);
        }
        match self.facts.agent {
            Some(agent) if self.boot_stage() == Some(BootStage::Running) => Ok(agent),
            _ => Err(self.start_agent()?),
        }
    }

    fn plan_boot(&mut self) -> Flow {
        let earlier = self.progress.agent.as_deref().cloned();
        if earlier.is_some() {
            self.stop_machine()?;
            // Some BMCs are slow to eject an ISO that has stopped being served.
            if self.facts.agent.is_some() {
                self.withdraw_agent_image(false)?;
            }
        }
        self.ensure_revoked()?;
        let (stage, losses) = earlier.map_or((BootStage::Planned, 0), |boot| (BootStage::Arming, boot.losses));
        self.progress.agent = Some(Box::new(AgentBoot { stage, losses, ..AgentBoot::default() }));
        Ok(())
    }

    fn start_agent(&mut self) -> Flow<Step> {
        self.require(Activity::AgentNetwork, self.facts.data_faults.agent_network.clone().map_or(Ok(()), Err))?;
        self.check_agent_route()?;
        let agent = self.facts.agent.ok_or_else(|| self.attempt(Action::IssueToken))?;
        if self.forced_reboots().any(|key| key == REBOOT) {
            self.host.metadata.annotations.remove(REBOOT);
            return Ok(Step::Again);
        }
        let is_starting = self.boot_stage() == Some(BootStage::Starting);
        let must_reset = !is_starting && self.stop_machine()?;
        let mode = self.boot_mode();
        self.point_at_agent(agent, mode)?;
        self.await_leave_to_start_agent()?;
        self.recover(Activity::Agent);
        let step = self.send(Command::Reset(if must_reset { Reset::ForceRestart } else { Reset::On }))?;
        if let Some(boot) = &mut self.progress.agent {
            (boot.stage, boot.mode, boot.started_at) = (BootStage::Starting, Some(mode), Some(self.now));
        }
        self.progress.answered_reboots = self.reboot_keys().collect();
        Ok(step)
    }

    /// Inspection and cleaning take the power that they need, whatever `online` says. A fence holds all the same.
    fn await_leave_to_start_agent(&mut self) -> Flow {
        match self.fence() {
            Some(key) if self.is_deleting() => {
                let message = format!("annotation {key} keeps the machine off, so it cannot be cleaned; remove it");
                Err(self.fail(Activity::Agent, FaultKind::Transient, message))
            }
            None if self.state() != State::Provisioning => Ok(()),
            _ => self.await_leave_to_start(),
        }
    }

    /// Returns once the machine is as it was before the agent, but off, and the token is gone.
    pub(super) fn dismiss_agent(&mut self) -> Flow {
        match self.boot_stage() {
            None | Some(BootStage::Planned) => {}
            Some(BootStage::Abandoned) => self.withdraw_agent_image(true)?,
            Some(_) => {
                self.set_boot_stage(BootStage::Over);
                if !self.spec.disable_power_off {
                    self.ensure_off(true)?;
                }
                self.withdraw_agent_image(false)?;
            }
        }
        self.ensure_revoked()?;
        if self.progress.agent.take().is_some() {
            self.progress.boot_medium = None;
        }
        Ok(())
    }

    /// A server spends minutes in POST, so a running agent is kept for a disk image that is to be written next.
    pub(super) fn dismiss_idle_agent(&mut self) -> Flow {
        let write_follows = self.boot_stage() == Some(BootStage::Running)
            && self.spec.online
            && self.spec.wanted_image().is_some_and(|image| !image.is_live_iso())
            && !(self.spec.externally_provisioned || self.is_deleting() || self.inspection_is_requested())
            && self.host.metadata.annotation(DETACHED).is_none()
            && !self.has_used_up_attempts();
        if write_follows { Ok(()) } else { self.dismiss_agent() }
    }

    fn ensure_revoked(&self) -> Flow {
        self.facts.agent.map_or(Ok(()), |_| Err(Step::Do(Action::RevokeToken)))
    }

    pub(super) fn forced_reboots(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let reboots = self.facts.host.metadata.annotations.iter().filter(|(key, _)| annotations::is_reboot_key(key));
        reboots.filter(|(_, value)| annotations::parse_reboot(value).is_ok_and(|it| it.force)).map(|(key, _)| key)
    }

    pub(super) fn boot_mode(&self) -> BootMode {
        self.host.status.provisioning.boot_mode.unwrap_or_default()
    }

    pub(super) fn boot_stage(&self) -> Option<BootStage> {
        self.progress.agent.as_ref().map(|boot| boot.stage)
    }

    pub(super) fn set_boot_stage(&mut self, stage: BootStage) {
        if let Some(boot) = &mut self.progress.agent {
            boot.stage = stage;
        }
    }
}
