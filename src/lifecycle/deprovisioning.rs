//! Undoes a provisioning: power off, eject, boot as before, and clean.

use super::pass::{Flow, Pass};
use super::step::{Action, Step};
use crate::resources::agent_progress::Cleaning;
use crate::resources::annotations::REBOOT;
use crate::resources::host::{BootMode, State};
use crate::resources::machine::{BootOverride, Drive};
use crate::resources::progress::Stage;

impl Pass<'_> {
    pub(super) fn begin_deprovisioning(&mut self) -> Step {
        self.event("DeprovisioningStarted", "Image deprovisioning started");
        if self.state() != State::Provisioning || self.has_left_data() {
            self.owe_cleaning();
        } else {
            self.progress.cleaning = None;
        }
        self.enter(State::Deprovisioning)
    }

    /// A provisioning that neither wrote nor started anything is no reason to wipe what the disks held before it.
    fn has_left_data(&self) -> bool {
        let deployment = self.progress.deployment.as_ref();
        deployment.is_none_or(|it| it.disk.is_some() || (it.stage == Stage::Booting && !it.failed))
    }

    pub(super) fn deprovision(&mut self) -> Flow<Step> {
        let is_intact = self.progress.deployment.as_ref().is_some_and(|it| it.stage == Stage::Booting && !it.undoing);
        if is_intact && !self.request_is_withdrawn() && !self.is_deleting() {
            self.event("DeprovisioningCancelled", "The running image was asked for again before anything was changed");
            return Ok(self.enter(State::Provisioned));
        }
        let was_touched =
            self.progress.deployment.as_ref().is_none_or(|deployment| deployment.stage > Stage::Untouched);
        let has_cleaning = self.cleaning_is_due() || self.progress.cleaning == Some(Cleaning::Done);
        if !has_cleaning {
            self.dismiss_agent()?;
        }
        if was_touched {
            // An agent that is there already, perhaps still writing, does the cleaning.
            let restored = if self.progress.agent.is_some() { Ok(()) } else { self.restore_machine() };
            if let Some(deployment) = &mut self.progress.deployment {
                deployment.undoing |= matches!(restored, Ok(()) | Err(Step::Do(Action::Send(_))));
            }
            restored?;
        }
        self.ensure_released(Drive::Boot)?;
        self.clean()?;
        self.dismiss_idle_agent()?;
        if was_touched && (self.has_left_data() || has_cleaning || self.agent_obstacle().is_some()) {
            self.report_cleaning();
        }
        self.host.metadata.annotations.remove(REBOOT);
        self.event("DeprovisioningComplete", "Image deprovisioning completed");
        Ok(self.leave_deprovisioning())
    }

    pub(super) fn leave_deprovisioning(&mut self) -> Step {
        let provisioning = &mut self.host.status.provisioning;
        (provisioning.image, provisioning.custom_deploy) = (None, None);
        self.enter(if self.is_deleting() { State::PoweringOffBeforeDelete } else { State::Available })
    }

    fn restore_machine(&mut self) -> Flow {
        if !self.spec.disable_power_off {
            self.ensure_off(true)?;
        }
        if self.has_virtual_media() {
            self.ensure_ejected(Drive::Boot)?;
            self.ensure_boot(BootOverride::None, None)?;
        } else {
            self.point_at_disk()?;
        }
        self.remove_data_image()?;
        if self.host.status.provisioning.boot_mode == Some(BootMode::UefiSecureBoot) {
            self.ensure_secure_boot(false)?;
        }
        Ok(())
    }
}
