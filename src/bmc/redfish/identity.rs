//! Finds out which BMC this is, chooses its profile, and notices a change of its firmware.
//!
//! The manager is read only where the answer matters, so a plain BMC pays nothing for any of this.

use serde_json::Value;

use super::Machine;
use super::answer::{Answer, Failure, tolerate};
use super::json::{Lenient, name_order, oem_action_target, oem_parts, words};
use super::lessons::Lessons;
use super::system::System;
use crate::bmc::profiles::{Identity, ImageScheme};
use crate::resources::fault::Fault;
use crate::resources::machine::ProfileInUse;

pub const MANAGER_PURPOSE: &str = "show its manager";

#[derive(Clone)]
pub struct Manager {
    pub link: String,
    pub model: String,
    pub firmware: String,
    pub virtual_media: Option<String>,
    pub import: Option<String>,
    pub enable_remote_media: Option<String>,
    pub has_remote_media_on: bool,
}

impl Manager {
    pub fn parse(link: String, answer: &Answer) -> Self {
        let document = &answer.body;
        Self {
            link,
            model: words(&document["Model"]),
            firmware: words(&document["FirmwareVersion"]),
            virtual_media: document["VirtualMedia"].link(),
            import: oem_action_target(document, ".ImportSystemConfiguration"),
            enable_remote_media: oem_action_target(document, ".EnableRMedia"),
            has_remote_media_on: oem_parts(document).any(|oem| oem["VirtualMedia"]["RMediaStatus"].is("Enabled")),
        }
    }

    /// No standard link leads there.
    pub fn attributes(&self) -> String {
        format!("{}/Attributes", self.link.trim_end_matches('/'))
    }
}

impl Machine {
    /// Done with the first reading of the system, which a manager that cannot be read must not block.
    pub(super) async fn identify(&mut self, system: &Value, managers: &[String]) -> Result<(), Fault> {
        let manufacturer = words(&system["Manufacturer"]);
        let mut vendors = self.client.root().await?.vendors;
        if vendors.is_empty() && !manufacturer.is_empty() {
            vendors.push(manufacturer.clone());
        }
        let identity = Identity { vendors, manufacturer, model: words(&system["Model"]), ..Identity::default() };
        let matters = match self.is_pinned {
            true => self.client.quirks().needs_manager(),
            false => identity.vendors.is_empty() || self.profiles.depend_on_manager(&identity),
        };
        let manager = if matters { self.first_manager(managers).await } else { Ok(None) };
        self.lacks_manager = manager.is_err();
        self.identity = Some(identity.into());
        match manager {
            Ok(Some(manager)) => self.meet(manager),
            _ => self.choose_profile(),
        }
        Ok(())
    }

    /// The system, for a write that depends on the profile or on lessons. Both hold for one firmware version only.
    pub(super) async fn system_for_write(&mut self) -> Result<std::sync::Arc<System>, Fault> {
        let system = self.known_system().await?;
        let by_firmware = self.identity.as_ref().is_some_and(|identity| self.profiles.depend_on_firmware(identity));
        if self.lacks_manager || (by_firmware && !self.is_pinned) || self.has_lessons() {
            let manager = tolerate(Box::pin(self.first_manager(&system.managers)).await, Failure::is_local)?;
            manager.flatten().into_iter().for_each(|manager| self.meet(manager));
        }
        self.known_system().await
    }

    /// Notes the firmware version that a new lesson holds for. A failure only puts that off until the next write.
    pub(super) async fn date_lessons(&mut self, system: &System) {
        if self.manager.is_none()
            && self.has_lessons()
            && let Ok(Some(manager)) = Box::pin(self.first_manager(&system.managers)).await
        {
            self.meet(manager);
        }
    }

    fn has_lessons(&self) -> bool {
        self.client.lessons() != Lessons::default()
    }

    /// Takes in a fresh reading of the system's first manager.
    pub(super) fn meet(&mut self, manager: Manager) {
        if self.manager.as_ref().is_some_and(|earlier| earlier.firmware != manager.firmware) {
            self.client.learn(|lessons| *lessons = Lessons::default());
            (self.system, self.slots) = (None, None);
        }
        if let Some(identity) = &mut self.identity {
            (identity.manager_model, identity.firmware) = (manager.model.clone(), manager.firmware.clone());
        }
        (self.manager, self.lacks_manager) = (Some(manager.into()), false);
        self.choose_profile();
    }

    fn choose_profile(&mut self) {
        let Some(identity) = self.identity.as_ref().filter(|_| !self.is_pinned) else { return };
        let profile = self.profiles.for_redfish(identity);
        if profile.name != self.client.profile.name {
            self.client.profile = profile;
            (self.system, self.slots) = (None, None);
        }
    }

    pub(super) fn profile_in_use(&self) -> ProfileInUse {
        ProfileInUse {
            name: self.client.profile.name.clone(),
            evidence: self.client.profile.evidence.to_string(),
            pinned: self.is_pinned,
            needs_https_images: self.needs_https_images(),
        }
    }

    pub(super) fn needs_https_images(&self) -> bool {
        self.client.quirks().image_scheme == Some(ImageScheme::Https) || self.client.lessons().needs_https
    }

    pub(super) async fn first_manager(&self, linked: &[String]) -> Result<Option<Manager>, Failure> {
        let Some(link) = self.manager_links(linked).await?.into_iter().next() else { return Ok(None) };
        let answer = self.client.get(&link, MANAGER_PURPOSE).await?;
        Ok(Some(Manager::parse(link, &answer)))
    }

    /// Those that the system links to, else the BMC's only one: among several, we could pick another machine's.
    pub(super) async fn manager_links(&self, linked: &[String]) -> Result<Vec<String>, Failure> {
        let mut links = linked.to_vec();
        if links.is_empty()
            && let Some(all) = self.client.root().await?.managers
        {
            let all = tolerate(self.client.members(&all, "list its managers").await, Failure::is_absent)?;
            links = all.filter(|all| all.len() == 1).unwrap_or_default();
        }
        links.sort_by_cached_key(|link| name_order(link));
        links.dedup();
        Ok(links)
    }
}
