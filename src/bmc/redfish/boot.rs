//! Reads the boot override and the firmware mode, and reads and sets secure boot.
//!
//! Some BMCs take boot keys only in a settings object, and show them on the system after the next boot. Readings
//! report what that next boot will use, so that a write can be confirmed.

use serde_json::{Value, json};

use super::Machine;
use super::answer::{Failure, tolerate};
use super::client::Client;
use super::json::{Lenient, canonical, settings_link};
use super::lessons::Place;
use super::request::Request;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::machine::{BootOverride, FirmwareMode};

pub const TARGET: &str = "BootSourceOverrideTarget";
pub const ENABLED: &str = "BootSourceOverrideEnabled";
pub const MODE: &str = "BootSourceOverrideMode";

/// A virtual CD is a USB device, so a BMC that lists `UsbCd` beside `Cd` means it by the first.
const CD_TARGETS: [&str; 5] = ["UsbCd", "Cd", "UefiUsbCd", "UefiCd", "CD/DVD"];
const MODES: [FirmwareMode; 2] = [FirmwareMode::Uefi, FirmwareMode::Legacy];

pub struct BootControl {
    pub current: BootOverride,
    pub enabled: Option<&'static str>,
    /// Whether there is an override to any device.
    pub is_overridden: bool,
    pub mode: Option<FirmwareMode>,
    /// The mode to name where one must be named: the current one, else the only one on offer.
    pub standing_mode: Option<FirmwareMode>,
    pub cd_target: String,
    pub offers_cd: bool,
    pub offers_none: bool,
    pub offers_continuous: bool,
    pub settings: Option<Settings>,
}

/// The system's settings object.
#[derive(Clone)]
pub struct Settings {
    pub link: String,
    pub etag: Option<String>,
    pub takes_override: bool,
    pub takes_mode: bool,
    /// Whether it holds a mode that the system does not show yet.
    mode_pending: bool,
}

impl BootControl {
    /// Reads the settings object the first time, and after that only while it can differ from the system.
    pub async fn learn(client: &Client, system: &Value, earlier: Option<&Self>) -> Result<Self, Fault> {
        let (boot, place) = (&system["Boot"], client.lessons().boot_place);
        let mut pending = Value::Null;
        let mut settings = earlier.and_then(|earlier| earlier.settings.clone());
        let can_differ = |known: &Settings| known.takes_override || known.mode_pending || place == Place::Settings;
        if let Some(link) = settings_link(system)
            && Some(canonical(&link)) != system.link().as_deref().map(canonical)
            && (earlier.is_none() || settings.as_ref().is_some_and(can_differ))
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

        let next = |key: &str| match pending[key].text() {
            Some(_) if place != Place::System => &pending[key],
            _ => &boot[key],
        };
        let listed = |key: &str| allowable_values(&pending, boot, key);
        let offers = |key: &str, value: &str| listed(key).is_none_or(|list| list.lists(value));
        let preferred = || client.quirks().cd_targets.iter().map(String::as_str);
        let cd_target = match listed(TARGET) {
            Some(list) => preferred().chain(CD_TARGETS).find(|target| list.lists(target)),
            None => None,
        };
        // With no list to go by, only the standard name is safe, unless the profile leaves that out.
        let cd_target = cd_target.or(preferred().next().filter(|_| preferred().all(|target| target != "Cd")));
        let cd_target = cd_target.unwrap_or("Cd");
        let enabled = ["Once", "Continuous", "Disabled"].into_iter().find(|word| next(ENABLED).is(word));
        let mode = MODES.into_iter().find(|mode| next(MODE).is(mode_name(*mode)));
        let only_mode = listed(MODE).filter(|list| list.items().len() == 1);
        Ok(Self {
            current: match (next(TARGET).is(cd_target), enabled) {
                (true, Some("Once")) => BootOverride::CdOnce,
                (true, Some("Continuous")) => BootOverride::CdAlways,
                _ => BootOverride::None,
            },
            enabled,
            is_overridden: matches!(enabled, Some("Once" | "Continuous")) && !next(TARGET).is("None"),
            mode,
            standing_mode: mode
                .or(only_mode.and_then(|list| MODES.into_iter().find(|mode| list.lists(mode_name(*mode))))),
            cd_target: cd_target.to_owned(),
            offers_cd: offers(TARGET, cd_target),
            offers_none: offers(TARGET, "None"),
            offers_continuous: offers(ENABLED, "Continuous"),
            settings,
        })
    }
}

fn allowable_values<'a>(pending: &'a Value, boot: &'a Value, key: &str) -> Option<&'a Value> {
    let key = format!("{key}@Redfish.AllowableValues");
    [&pending[&key], &boot[&key]].into_iter().find(|list| !list.items().is_empty())
}

pub fn mode_name(mode: FirmwareMode) -> &'static str {
    match mode {
        FirmwareMode::Uefi => "UEFI",
        FirmwareMode::Legacy => "Legacy",
    }
}

impl Machine {
    pub async fn read_secure_boot(&mut self) -> Result<Option<bool>, Fault> {
        let Some(link) = &self.known_system().await?.secure_boot else { return Ok(None) };
        // A resource that needs a licence must not stop a host that does not ask for secure boot.
        let unavailable =
            |failure: &Failure| failure.is_absent() || failure.is_unlicensed() || failure.has_status(&[403]);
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
