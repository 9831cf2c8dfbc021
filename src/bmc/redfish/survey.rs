//! A read-only look at whether, and how, a BMC can boot an ISO.

use serde_json::Value;

use super::Machine;
use super::boot::mode_name;
use super::endpoint::SERVICE_ROOT;
use super::identity::MANAGER_PURPOSE;
use super::json::{Lenient, oem_parts, words};
use super::slots::{Loading, Slot};
use super::system::System;
use crate::bmc::profiles::Quirk;
use crate::resources::fault::Fault;
use crate::resources::machine::{Drive, FirmwareMode, SystemReading};
use crate::resources::text::quoted;

const LICENCE_PURPOSE: &str = "show its licences";
const MAX_LICENCES: usize = 8;

pub struct Survey {
    /// It starts with a slash, so it cannot change the host of an address that it ends.
    pub system_path: String,
    pub reading: SystemReading,
    pub has_virtual_cd: bool,
    pub findings: Vec<Finding>,
}

#[derive(Debug)]
pub struct Finding {
    pub topic: &'static str,
    pub verdict: Verdict,
    pub seen: String,
    /// Empty if the verdict is good.
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Good,
    Doubtful,
    Bad,
}

impl Finding {
    fn good(topic: &'static str, seen: String) -> Self {
        Self { topic, verdict: Verdict::Good, seen, remedy: String::new() }
    }

    fn but(self, verdict: Verdict, remedy: &str) -> Self {
        Self { verdict, remedy: remedy.to_owned(), ..self }
    }

    /// A fault's message ends in its remedy, which is worded for a host.
    pub fn of_fault(topic: &'static str, verdict: Verdict, message: &str) -> Self {
        let message = message.replace("spec.bmc.address", "the address");
        let (seen, remedy) = message.rsplit_once("; ").unwrap_or((&message, "check the BMC's log"));
        Self::good(topic, seen.to_owned()).but(verdict, remedy)
    }
}

impl Machine {
    /// Fails only if the system cannot be read.
    pub async fn survey(&mut self) -> Result<Survey, Fault> {
        let managers = self.known_system().await?.managers.clone();
        let bmc = match self.first_manager(&managers).await {
            Ok(Some(manager)) => {
                let seen = format!("{}, firmware {}", or_unnamed(&manager.model), or_unnamed(&manager.firmware));
                self.meet(manager);
                Finding::good("bmc", seen)
            }
            Ok(None) => Finding::good("bmc", "the system names no manager".to_owned())
                .but(Verdict::Doubtful, "pin a profile if the one below is wrong"),
            Err(failure) => Finding::of_fault("bmc", Verdict::Doubtful, &failure.fault.message),
        };
        let reading = self.read_system().await?;
        let system = self.known_system().await?;
        let slots = self.read_slots(Drive::Boot).await;
        let has_virtual_cd = slots.as_ref().is_ok_and(|slots| !slots.is_empty());
        let media = match slots {
            Ok(slots) => self.survey_media(&slots),
            Err(fault) => Finding::of_fault("virtual media", Verdict::Bad, &fault.message),
        };
        let licence = Box::pin(self.survey_licences()).await;

        let identity = self.identity.as_deref().cloned().unwrap_or_default();
        let machine = [identity.manufacturer, identity.model].join(" ");
        let machine = format!("{} at {}", or_unnamed(machine.trim()), self.client.shown(&system.link));
        let profile = self.profile_in_use();
        let pinned = if profile.pinned { " (pinned)" } else { "" };
        let vendors = Some(identity.vendors.join(" ")).filter(|vendors| !bmc.seen.starts_with(vendors));
        let findings = vec![
            Finding::good("machine", machine),
            Finding { seen: format!("{} {}", vendors.unwrap_or_default(), bmc.seen).trim().to_owned(), ..bmc },
            Finding::good("profile", format!("{}{pinned}, which rests on {}", profile.name, profile.evidence)),
            licence,
            media,
            self.survey_boot(&system),
            survey_power(&system, &reading),
        ];
        Ok(Survey { system_path: self.client.path_of(&system.link), reading, has_virtual_cd, findings })
    }

    fn survey_media(&self, slots: &[Slot]) -> Finding {
        let finding = |seen| Finding::good("virtual media", seen);
        let Some(slot) = slots.iter().find(|slot| slot.inserted).or(slots.first()) else {
            let is_off = self.manager.as_ref().is_some_and(|manager| manager.enable_remote_media.is_some());
            let seen = if is_off { "no virtual CD drive: remote media is disabled" } else { "no virtual CD drive" };
            let remedy = "turn on virtual media in the BMC's settings, and check its licence";
            return finding(seen.to_owned()).but(Verdict::Bad, remedy);
        };
        let way = match &slot.loading {
            Loading::Dormant => {
                let remedy = "metald turns it on before the first insert; do so yourself to check the drive now";
                return finding("no virtual CD drive yet: remote media is disabled".to_owned())
                    .but(Verdict::Doubtful, remedy);
            }
            Loading::VmmControl(_) if self.client.quirks().has(Quirk::ConnectByVmmControl) => "VmmControl",
            Loading::IsoConfig { .. } => "IsoConfig.Mount",
            _ if slot.insert.is_some() || slot.eject.is_some() => "InsertMedia",
            _ => "PATCH",
        };
        let scheme = if self.needs_https_images() { ", over HTTPS" } else { "" };
        let seen = format!("{}, loaded by {way}{scheme}", self.client.shown(&slot.link));
        match slot.inserted {
            true => {
                finding(format!("{seen}; it holds an image")).but(Verdict::Doubtful, "provisioning will eject that")
            }
            false => finding(seen),
        }
    }

    fn survey_boot(&self, system: &System) -> Finding {
        let boot = &system.boot;
        let mode = format!("mode {}", boot.mode.map_or("not shown", mode_name));
        let lasting = if boot.offers_continuous { "once or always" } else { "once, so it is set before each boot" };
        let finding = |seen| Finding::good("boot", seen);
        if self.boots_by_import() {
            finding(format!("the virtual CD is chosen by a configuration import; {mode}"))
        } else if !boot.offers_cd {
            finding(format!("no CD among the boot targets; {mode}"))
                .but(Verdict::Bad, "update the BMC's firmware, or name its target in a profile's cd-targets")
        } else {
            let finding = finding(format!("target {}, {lasting}; {mode}", boot.cd_target));
            match boot.mode {
                Some(FirmwareMode::Legacy) => {
                    finding.but(Verdict::Doubtful, "metald changes the mode to UEFI unless spec.bootMode is legacy")
                }
                _ => finding,
            }
        }
    }

    /// No standard says which licence a feature needs, so this names those in sight, and any refusal for want of one.
    async fn survey_licences(&mut self) -> Finding {
        // Failures matter here only if they name a licence, which the client notes.
        let _ = self.read_secure_boot().await;
        let mut names = Vec::new();
        if let Some(manager) = &self.manager
            && let Ok(manager) = self.client.get(&manager.link, MANAGER_PURPOSE).await
        {
            names.extend(oem_parts(&manager.body).map(|oem| words(&oem["License"]["LicenseString"])));
        }
        names.extend(self.listed_licences().await.unwrap_or_default());
        names.retain(|name| !name.is_empty());
        match self.take_omissions().unlicensed {
            Some(notice) => Finding::of_fault("licence", Verdict::Doubtful, &notice),
            None if names.is_empty() => {
                Finding::good("licence", "none is shown, and no read was refused for one".into())
            }
            None => Finding::good("licence", names.join(", ")),
        }
    }

    async fn listed_licences(&self) -> Option<Vec<String>> {
        let follow = |document: &Value, key: &str| document[key].link();
        let root = self.client.get(SERVICE_ROOT, LICENCE_PURPOSE).await.ok()?;
        let service = self.client.get(&follow(&root.body, "LicenseService")?, LICENCE_PURPOSE).await.ok()?;
        let mut links = self.client.members(&follow(&service.body, "Licenses")?, LICENCE_PURPOSE).await.ok()?;
        links.truncate(MAX_LICENCES);
        self.client.get_each(links, LICENCE_PURPOSE, |_| true, |_, licence| words(&licence.body["Name"])).await.ok()
    }
}

fn survey_power(system: &System, reading: &SystemReading) -> Finding {
    let power = &system.power;
    let offered =
        if power.reset_types.is_empty() { "not listed".to_owned() } else { quoted(&power.reset_types.join(", ")) };
    let finding = Finding::good("power", format!("{:?}; reset types: {offered}", reading.power));
    if power.target.is_none() {
        finding.but(Verdict::Bad, "it has no Reset action: check that the address names the server's own system")
    } else if !reading.offers_graceful_shutdown {
        finding.but(Verdict::Doubtful, "with no GracefulShutdown, powering off cuts the power")
    } else {
        finding
    }
}

fn or_unnamed(name: &str) -> &str {
    if name.is_empty() { "(unnamed)" } else { name }
}
