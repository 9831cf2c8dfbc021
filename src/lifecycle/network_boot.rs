//! Makes a machine without virtual media boot from the network, and from its disk again.
//!
//! An image is on offer to the machine only while the progress says so, from the command that starts it. No reading
//! shows a boot device of this kind, so it is set before each start, and the boot itself is the proof.

use jiff::SignedDuration;

use super::pass::{Flow, Pass};
use crate::resources::agent_progress::BootStage;
use crate::resources::annotations::{self, Delivery, IMAGE_DELIVERY};
use crate::resources::bmc_address::Driver;
use crate::resources::host::{BootMode, State};
use crate::resources::mac::Mac;
use crate::resources::machine::{BootOverride, Drive, Reset};
use crate::resources::network_boot::{Milestone, NetworkBoot};
use crate::resources::progress::{Activity, BootCommand, Boots, Command};

/// An IPMI BMC may drop a boot device after 60 s.
const IPMI_MEMORY: SignedDuration = SignedDuration::from_secs(50);

#[derive(Clone, Debug)]
pub struct NetworkPolicy {
    pub interface: String,
    /// If not, a boot shows only once iPXE asks for its script.
    pub answers_dhcp: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Payload {
    Agent,
    IsoOnce,
    IsoAlways,
}

impl Pass<'_> {
    /// Why this host cannot boot anything, if it would have to do that over the network.
    pub(super) fn network_obstacle(&self) -> Option<&'static str> {
        if self.has_virtual_media() {
            None
        } else if self.facts.policy.network.is_none() {
            Some(
                "the scheme of spec.bmc.address boots over the network, and network boot is off; start metald with \
                 --netboot-interface, or use redfish-virtualmedia (detach the host to change its address)",
            )
        } else if self.spec.boot_mac_address.parse::<Mac>().is_err() {
            Some("the scheme of spec.bmc.address boots over the network, which needs spec.bootMACAddress; set that")
        } else if self.driver() == Some(Driver::RedfishUefiHttp) && self.spec.boot_mode == Some(BootMode::Legacy) {
            Some("redfish-uefihttp needs UEFI; change spec.bootMode, or use the scheme redfish")
        } else {
            None
        }
    }

    pub(super) fn check_iso_route(&self) -> Result<(), String> {
        self.network_obstacle().map_or(Ok(()), Err)?;
        if !self.has_virtual_media() && annotations::delivery(&self.host.metadata)? != Delivery::Http {
            return Err(format!(
                "over the network, an ISO is read from metald by plain HTTP; remove annotation {IMAGE_DELIVERY}"
            ));
        }
        Ok(())
    }

    /// Returns once a start would boot from the network. The start that follows in this pass makes the offer.
    pub(super) fn point_at_network(&mut self, payload: Payload) -> Flow {
        // The agent's is a lasting override, since firmware may restart the machine during POST.
        let source = match (self.driver() == Some(Driver::RedfishUefiHttp), payload == Payload::IsoOnce) {
            (false, true) => BootOverride::PxeOnce,
            (false, false) => BootOverride::PxeAlways,
            (true, true) => BootOverride::HttpOnce,
            (true, false) => BootOverride::HttpAlways,
        };
        self.progress.points_at_network = true;
        self.ensure_boot_device(source)?;
        self.payload = Some(payload);
        Ok(())
    }

    /// Does nothing unless metald has pointed the machine at the network.
    pub(super) fn point_at_disk(&mut self) -> Flow {
        if self.progress.points_at_network {
            self.ensure_boot_device(BootOverride::Disk)?;
            self.drop_intent(Activity::BootOverride);
            self.progress.points_at_network = false;
        }
        Ok(())
    }

    fn ensure_boot_device(&mut self, source: BootOverride) -> Flow {
        let (current, wanted) = (self.system()?.firmware_mode, self.boot_mode().firmware_mode());
        let is_ipmi = self.driver().is_some_and(|driver| !driver.is_redfish());
        let must_change = source.is_network() && current.is_some_and(|current| current != wanted);
        let mode = (is_ipmi || must_change).then_some(wanted);
        let is_kept_off = self.fence().is_some()
            || (!self.spec.online && self.state() == State::Provisioning)
            || self.check_due(Activity::Power).is_err();
        let is_set = self.intent(Activity::BootOverride).is_some_and(|intent| {
            let is_same = |sent: BootCommand| sent.source == source && (mode.is_none() || sent.mode == mode);
            intent.acknowledged
                && matches!(intent.command, Command::Boot(sent) if is_same(sent))
                && (!is_ipmi || is_kept_off || self.now < intent.sent_at + IPMI_MEMORY)
        });
        if !is_set {
            return Err(self.send(Command::Boot(BootCommand { source, mode }))?);
        }
        self.recover(Activity::BootOverride);
        Ok(())
    }

    /// Goes with every command.
    pub(super) fn make_offer(&mut self, command: Command) {
        let starts = matches!(command, Command::Reset(Reset::On | Reset::ForceRestart | Reset::GracefulRestart));
        if let Some(payload) = self.payload.filter(|_| starts) {
            self.progress.network_boot = Some(NetworkBoot {
                since: self.now,
                of_agent: payload == Payload::Agent,
                once: payload == Payload::IsoOnce,
                reached: Milestone::Offered,
                by_sanboot: false,
            });
        }
    }

    /// For the next start of a provisioned host. `boots` is `None` if it has no live ISO.
    pub(super) fn prepare_network_boot(&mut self, boots: Option<Boots>) -> Flow {
        match boots {
            Some(Boots::Always) => self.point_at_network(Payload::IsoAlways),
            _ if self.owes_single_boot() => self.point_at_network(Payload::IsoOnce),
            _ => {
                self.progress.network_boot = None;
                self.point_at_disk()
            }
        }
    }

    /// Whether the ISO boots once, and the start that was made for it came to nothing.
    pub(super) fn owes_single_boot(&self) -> bool {
        self.boots() == Some(Boots::Once)
            && self.progress.network_boot.is_some_and(|boot| boot.once && !boot.is_spent())
    }

    pub(super) fn absorb_boot_report(&mut self) {
        if let Some((boot, report)) = self.progress.network_boot.as_mut().zip(self.facts.boot_report)
            && report.boot.since == boot.since
        {
            boot.reached = boot.reached.max(report.boot.reached);
            boot.by_sanboot |= report.boot.by_sanboot;
            // Until the agent has used its token, a machine that restarts may have it again.
            boot.once |= boot.of_agent && self.facts.agent.is_some_and(|agent| agent.is_bound);
        }
    }

    /// A spent offer of an ISO stays until the next start, as the record that it has been booted.
    pub(super) fn withdraw_stale_offer(&mut self) {
        let Some(boot) = self.progress.network_boot else { return };
        let is_current = if boot.of_agent {
            matches!(self.boot_stage(), Some(BootStage::Starting | BootStage::Running))
        } else {
            let has_had_its_boot = !boot.once
                && boot.reached >= Milestone::KernelRequested
                && self.state() == State::Provisioned
                && self.boots() != Some(Boots::Always);
            matches!(self.state(), State::Provisioning | State::Provisioned | State::Deprovisioning)
                && self.progress.deployment.as_ref().is_some_and(|deployment| !deployment.undoing)
                && (boot.is_spent() || self.attachment(Drive::Boot).is_some())
                && !has_had_its_boot
        };
        if !is_current || self.has_virtual_media() {
            self.progress.network_boot = None;
        }
    }
}
