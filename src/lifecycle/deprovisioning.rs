//! Undoes a provisioning: power off, eject, and boot as before.

use super::pass::{Flow, Pass};
use super::step::{Action, Step};
use crate::resources::annotations::REBOOT;
use crate::resources::host::{BootMode, State};
use crate::resources::machine::{BootOverride, Drive};
use crate::resources::progress::Stage;

impl Pass<'_> {
    pub(super) fn begin_deprovisioning(&mut self) -> Step {
        self.event("DeprovisioningStarted", "Image deprovisioning started");
        self.enter(State::Deprovisioning)
    }

    pub(super) fn deprovision(&mut self) -> Flow<Step> {
        let is_intact = self.progress.deployment.as_ref().is_some_and(|it| it.stage == Stage::Booting && !it.undoing);
        if is_intact && !self.request_is_withdrawn() && !self.is_deleting() {
            self.event("DeprovisioningCancelled", "The running image was asked for again before anything was changed");
            return Ok(self.enter(State::Provisioned));
        }
        let was_touched =
            self.progress.deployment.as_ref().is_none_or(|deployment| deployment.stage > Stage::Untouched);
        if was_touched {
            let restored = self.restore_machine();
            if let Some(deployment) = &mut self.progress.deployment {
                deployment.undoing |= matches!(restored, Ok(()) | Err(Step::Do(Action::Send(_))));
            }
            restored?;
        }
        self.ensure_released(Drive::Boot)?;
        if was_touched {
            self.skip_cleaning();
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
        }
        self.remove_data_image()?;
        if self.host.status.provisioning.boot_mode == Some(BootMode::UefiSecureBoot) {
            self.ensure_secure_boot(false)?;
        }
        Ok(())
    }
}
