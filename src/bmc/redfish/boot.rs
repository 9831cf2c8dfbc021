//! The boot override, the firmware mode and secure boot.
//!
//! Some BMCs take boot keys only in a settings object, and show them on the system after the next boot. Readings
//! report what that next boot will use, so that a write can be confirmed.

use serde_json::{Map, Value, json};

use super::Machine;
use super::answer::{Failure, tolerate};
use super::client::Client;
use super::json::{Lenient, canonical};
use super::request::Request;
use super::system::System;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::machine::{BootOverride, FirmwareMode};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";

/// The standard name first.
const CD_TARGETS: [&str; 5] = ["Cd", "UsbCd", "UefiUsbCd", "UefiCd", "CD/DVD"];

pub struct BootControl {
    pub current: BootOverride,
    pub mode: Option<FirmwareMode>,
    cd_target: &'static str,
    offers_none: bool,
    offers_continuous: bool,
    settings: Option<Settings>,
}

/// A settings object that has boot keys.
#[derive(Clone)]
struct Settings {
    link: String,
    etag: Option<String>,
    takes_override: bool,
    takes_mode: bool,
    /// Whether it holds a mode that the system does not show yet.
    mode_pending: bool,
}

impl BootControl {
    /// Reads the settings object the first time, and after that only while it can differ from the system.
    pub async fn learn(client: &Client, system: &Value, earlier: Option<&Self>) -> Result<Self, Fault> {
        let boot = &system["Boot"];
        let mut pending = Value::Null;
        let mut settings = earlier.and_then(|earlier| earlier.settings.clone());
        let link = system["@Redfish.Settings"]["SettingsObject"].link();
        if let Some(link) = link.filter(|link| Some(canonical(link)) != system.link().as_deref().map(canonical))
            && (earlier.is_none() || settings.as_ref().is_some_and(|known| known.takes_override || known.mode_pending))
        {
            let harmless = if earlier.is_none() { Failure::is_local } else { Failure::is_absent };
            settings = tolerate(client.get(&link, "show its pending settings").await, harmless)?.map(|answer| {
                pending = answer.body["Boot"].clone();
                Settings {
                    link,
                    etag: answer.etag(),
                    takes_override: pending.get(TARGET).is_some(),
                    takes_mode: pending.get(MODE).is_some(),
                    mode_pending: pending[MODE].text().is_some_and(|mode| !boot[MODE].is(mode)),
                }
            });
        }

        let next = |key: &str| if pending[key].text().is_some() { &pending[key] } else { &boot[key] };
        let offers = |key: &str, value: &str| {
            let key = format!("{key}@Redfish.AllowableValues");
            let list = [&pending[&key], &boot[&key]].into_iter().find(|list| !list.items().is_empty());
            list.is_none_or(|list| list.lists(value))
        };
        let cd_target = CD_TARGETS.into_iter().find(|target| offers(TARGET, target)).unwrap_or(CD_TARGETS[0]);
        let current = match next(TARGET).is(cd_target) {
            true if next(ENABLED).is("Once") => BootOverride::CdOnce,
            true if next(ENABLED).is("Continuous") => BootOverride::CdAlways,
            _ => BootOverride::None,
        };
        Ok(Self {
            current,
            mode: [FirmwareMode::Uefi, FirmwareMode::Legacy].into_iter().find(|mode| next(MODE).is(mode_name(*mode))),
            cd_target,
            offers_none: offers(TARGET, "None"),
            offers_continuous: offers(ENABLED, "Continuous"),
            settings,
        })
    }

    /// The target and its `Enabled`: a first choice, and perhaps a second for when that is refused.
    fn choices(&self, wanted: BootOverride) -> ((&'static str, &'static str), Option<(&'static str, &'static str)>) {
        // A BMC that ignores `Enabled` still leaves the CD alone if the target is the disk.
        let disk = ("Hdd", "Disabled");
        let once = (self.cd_target, "Once");
        match wanted {
            BootOverride::None if self.offers_none => (("None", "Disabled"), Some(disk)),
            BootOverride::None => (disk, None),
            BootOverride::CdAlways if self.offers_continuous => ((self.cd_target, "Continuous"), Some(once)),
            BootOverride::CdAlways | BootOverride::CdOnce => (once, None),
        }
    }
}

fn mode_name(mode: FirmwareMode) -> &'static str {
    match mode {
        FirmwareMode::Uefi => "UEFI",
        FirmwareMode::Legacy => "Legacy",
    }
}

impl Machine {
    pub async fn set_boot(&mut self, wanted: BootOverride, mode: Option<FirmwareMode>) -> Result<(), Fault> {
        let system = self.known_system().await?;
        if mode.is_some() && system.boot.settings.is_some() {
            // Makes the next reading look at the settings object again.
            self.system = None;
        }
        let (first, second) = system.boot.choices(wanted);
        let refused =
            |failure: &Failure| failure.is_rejection() || wanted == BootOverride::None && failure.has_status(&[500]);
        match (self.patch_boot(&system, first, mode).await, second) {
            (Err(failure), Some(second)) if refused(&failure) => Ok(self.patch_boot(&system, second, mode).await?),
            (result, _) => Ok(result?),
        }
    }

    /// Target and `Enabled` always go together: some BMCs reset the one that is left out.
    async fn patch_boot(
        &self,
        system: &System,
        (target, enabled): (&str, &str),
        mode: Option<FirmwareMode>,
    ) -> Result<(), Failure> {
        let settings = system.boot.settings.as_ref();
        let (mut on_system, mut on_settings) = (Map::new(), Map::new());
        let keys =
            if settings.is_some_and(|settings| settings.takes_override) { &mut on_settings } else { &mut on_system };
        keys.extend([(TARGET.into(), target.into()), (ENABLED.into(), enabled.into())]);
        if let Some(mode) = mode {
            let keys =
                if settings.is_some_and(|settings| settings.takes_mode) { &mut on_settings } else { &mut on_system };
            keys.insert(MODE.into(), mode_name(mode).into());
        }

        let places = [(&system.link, &system.etag, on_system)].into_iter();
        let places = places.chain(settings.map(|settings| (&settings.link, &settings.etag, on_settings)));
        for (link, etag, keys) in places.collect::<Vec<_>>() {
            let (purpose, remedy) = match keys.contains_key(MODE) {
                _ if keys.is_empty() => continue,
                true => (
                    "set the boot device and mode",
                    "make spec.bootMode match the machine, or change the mode in its firmware setup",
                ),
                false => (
                    "set the boot device",
                    "check that the machine is not in its self-test, and that no BMC job is pending",
                ),
            };
            let body = json!({"Boot": keys});
            self.client.patch(&Request::patch(link, &body, purpose).remedy(remedy), etag.as_deref()).await?;
        }
        Ok(())
    }

    pub async fn read_secure_boot(&mut self) -> Result<Option<bool>, Fault> {
        let Some(link) = &self.known_system().await?.secure_boot else { return Ok(None) };
        // A resource that needs a licence must not stop a host that does not ask for secure boot.
        let unavailable = |failure: &Failure| failure.is_absent() || failure.has_status(&[403]);
        let answer = tolerate(self.client.get(link, "show secure boot").await, unavailable)?;
        Ok(answer.and_then(|answer| answer.body["SecureBootEnable"].flag()))
    }

    pub async fn set_secure_boot(&mut self, enabled: bool) -> Result<(), Fault> {
        let remedy = "change it in the machine's firmware setup, or change spec.bootMode";
        let Some(link) = &self.known_system().await?.secure_boot else {
            return Err(self.client.fault(FaultKind::Refused, format!("has no control of secure boot; {remedy}")));
        };
        let purpose = if enabled { "turn secure boot on" } else { "turn secure boot off" };
        let etag = self.client.get(link, purpose).await?.etag();
        let body = json!({"SecureBootEnable": enabled});
        Ok(self.client.patch(&Request::patch(link, &body, purpose).remedy(remedy), etag.as_deref()).await?)
    }
}
