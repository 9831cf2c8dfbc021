//! ISOs that metald builds itself: from a LiveImage, or for one of its own image service routes.
//!
//! An attached ISO is never built again because its recipe has changed. Only one that is gone is, from the recipe as
//! it then stands.

use super::facts::{ImageSource, Recipe};
use super::pass::{Flow, Pass};
use crate::resources::annotations::{self, BOOT_ONCE, IMAGE_DELIVERY};
use crate::resources::fault::FaultKind;
use crate::resources::host::{Image, State};
use crate::resources::live_image;
use crate::resources::machine::Drive;
use crate::resources::meta::Truth;
use crate::resources::progress::{Activity, Boots};

/// On the hosts that assisted-service boots into its installer.
const INFRA_ENV_LABEL: &str = "infraenvs.agent-install.openshift.io";
const LIVE_IMAGE_CURRENT: &str = "LiveImageCurrent";

impl<'a> Pass<'a> {
    pub(super) fn recipe(&self, image: &Image) -> Option<&'a Recipe> {
        self.facts.recipes.iter().find(|recipe| recipe.url == image.url)
    }

    /// Without the host's annotation. An installer that boots each time never lets the installed disk start.
    pub(super) fn boots_once_by_default(&self, image: &Image) -> bool {
        self.facts.policy.boot_once
            || self.host.metadata.labels.contains_key(INFRA_ENV_LABEL)
            || self.recipe(image).is_some_and(|recipe| recipe.is_installer)
    }

    pub(super) fn wants_live_image(&self) -> bool {
        self.spec.wanted_image().is_some_and(|image| live_image::name_in(&image.url).is_some())
    }

    pub(super) fn check_delivery(&self) -> Result<(), String> {
        if annotations::delivery(&self.host.metadata)?.is_direct() && self.wants_live_image() {
            return Err(format!("only metald can serve a LiveImage; set annotation {IMAGE_DELIVERY} to http or https"));
        }
        Ok(())
    }

    /// For a provisioning that has to build its ISO again after it has changed the machine.
    pub(super) fn boot_new_installer_once(&mut self, image: &Image) {
        if self.is_live_installer(image)
            && annotations::boot_once(&self.host.metadata) != Ok(Some(false))
            && let Some(deployment) = &mut self.progress.deployment
        {
            deployment.boots = Boots::Once;
        }
    }

    /// For a provisioned host that boots its ISO each time, and needs it built again. A reboot must not wipe it.
    pub(super) fn refuse_new_installer(&mut self, image: &Image) -> Flow {
        if !self.is_live_installer(image) {
            return Ok(());
        }
        let message = format!(
            "the host's ISO has to be built again, but its LiveImage has coreos.inst arguments, and would install \
             at every boot; take them out, set annotation {BOOT_ONCE} to \"true\" to start the disk, or set \
             spec.image.url to {} to install",
            live_image::next_url(&image.url)
        );
        Err(self.fail(Activity::BootImage, FaultKind::Refused, message))
    }

    fn is_live_installer(&self, image: &Image) -> bool {
        live_image::name_in(&image.url).is_some() && self.recipe(image).is_some_and(|recipe| recipe.is_installer)
    }

    pub(super) fn report_revision(&mut self) {
        let running = self.host.status.provisioning.image.as_ref().filter(|_| self.state() == State::Provisioned);
        let Some((name, recipe)) = running
            .and_then(|image| self.recipe(image))
            .and_then(|recipe| Some((live_image::name_in(&recipe.url)?, recipe)))
        else {
            return self.host.status.conditions.retain(|condition| condition.r#type != LIVE_IMAGE_CURRENT);
        };
        let built = self.attachment(Drive::Boot).map(|attachment| &attachment.source);
        let move_on = format!(
            "To provision the host again with the latest, which reboots it, set spec.image.url to {}",
            live_image::next_url(&recipe.url)
        );
        let (status, reason, message) = match (&recipe.revision, built) {
            (Err(lack), Some(_)) => (Truth::Unknown, "Unavailable", format!("the host keeps its ISO, but {lack}")),
            (Err(lack), None) => (Truth::Unknown, "Unavailable", format!("its ISO cannot be built again: {lack}")),
            (Ok(_), None) => {
                let message = format!(
                    "the host's ISO was built elsewhere, from an unknown revision of LiveImage {name}; a power-on that \
                     needs the ISO gets the latest. {move_on}"
                );
                (Truth::Unknown, "BuiltElsewhere", message)
            }
            (Ok(latest), Some(ImageSource { revision, .. })) if latest == revision => {
                (Truth::True, "Current", format!("the host's ISO has the latest revision of LiveImage {name}"))
            }
            (Ok(_), Some(_)) => {
                let message = format!(
                    "LiveImage {name}, a Secret of it, or the host's userData or networkData has changed; the host \
                     keeps its older ISO, also across reboots. {move_on}"
                );
                (Truth::False, "OlderRevision", message)
            }
        };
        self.set_condition(LIVE_IMAGE_CURRENT, status, reason, &message);
    }
}
