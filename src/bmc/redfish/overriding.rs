//! Sets the boot override and the firmware mode, in the first form that the BMC takes.

use serde_json::{Map, Value, json};

use super::Machine;
use super::answer::{Failure, tolerate};
use super::boot::{BootControl, ENABLED, MODE, TARGET, mode_name};
use super::json::{Lenient, settings_link};
use super::lessons::{Keys, Place, starting_with};
use super::request::Request;
use super::system::System;
use crate::bmc::profiles::Quirk;
use crate::resources::fault::Fault;
use crate::resources::machine::{BootOverride, FirmwareMode};

const MODE_REMEDY: &str = "make spec.bootMode match the machine, or change the mode in its firmware setup";
const BIOS_MODE: &str = "BootMode";

/// A target and its `Enabled`.
type Choice<'a> = (&'a str, &'static str);

/// The boot keys for the system, and those for its settings object.
#[derive(Default, PartialEq)]
struct Patches([Map<String, Value>; 2]);

impl Patches {
    fn new(
        boot: &BootControl,
        choice: Option<Choice>,
        mode: Option<FirmwareMode>,
        (place, keys): (Place, Keys),
    ) -> Self {
        let (override_at, mode_at) = match (place, &boot.settings) {
            (Place::System, _) | (_, None) => (0, 0),
            (Place::Settings, _) => (1, 1),
            (Place::AsShown, Some(settings)) => (settings.takes_override.into(), settings.takes_mode.into()),
        };
        let mut patches = Self::default();
        if let Some((target, enabled)) = choice {
            patches.0[override_at].insert(TARGET.into(), target.into());
            if keys != Keys::Changed || boot.enabled != Some(enabled) {
                patches.0[override_at].insert(ENABLED.into(), enabled.into());
            }
        }
        let (mode, mode_at) = match keys {
            Keys::All if choice.is_some() => (mode.or(boot.standing_mode), override_at),
            _ => (mode, mode_at),
        };
        patches.0[mode_at].extend(mode.map(|mode| (MODE.into(), mode_name(mode).into())));
        patches
    }
}

impl Machine {
    pub async fn set_boot(&mut self, wanted: BootOverride, mode: Option<FirmwareMode>) -> Result<(), Fault> {
        let system = self.system_for_write().await?;
        if mode.is_some() && system.boot.settings.is_some() {
            // Makes the next reading look at the settings object again.
            self.system = None;
        }
        let result = Box::pin(self.choose_boot(&system, wanted, mode)).await;
        self.date_lessons(&system).await;
        Ok(result?)
    }

    async fn choose_boot(
        &mut self,
        system: &System,
        wanted: BootOverride,
        mode: Option<FirmwareMode>,
    ) -> Result<(), Failure> {
        // The firmware's own order knows which disk was written, and "Hdd" does not.
        let mut by_override = Some(if wanted == BootOverride::Disk { BootOverride::None } else { wanted });
        if self.boots_by_import() && wanted != BootOverride::Disk && !wanted.is_network() {
            // A standard override would compete with the imported one.
            if system.boot.is_overridden {
                self.try_forms(system, Some(BootOverride::None), None).await?;
            }
            // A pending change of mode would block the import, so that comes after it.
            if self.import_boot(wanted).await? {
                by_override = None;
            }
        }
        let Some(mode) = mode else { return self.try_forms(system, by_override, None).await };
        if self.client.lessons().mode_in_bios && self.set_mode_in_bios(system, mode).await? {
            return self.try_forms(system, by_override, None).await;
        }
        match self.try_forms(system, by_override, Some(mode)).await {
            Err(failure) if failure.is_rejection() => {
                if !self.set_mode_in_bios(system, mode).await? {
                    return Err(failure);
                }
                self.try_forms(system, by_override, None).await?;
                self.client.learn(|lessons| lessons.mode_in_bios = true);
                Ok(())
            }
            result => result,
        }
    }

    /// A refused PATCH changes nothing, so each form is safe to try. The first refusal is the one to report.
    async fn try_forms(
        &self,
        system: &System,
        wanted: Option<BootOverride>,
        mode: Option<FirmwareMode>,
    ) -> Result<(), Failure> {
        let lessons = self.client.lessons();
        let usual_keys = if self.client.quirks().has(Quirk::BootKeysTogether) { Keys::All } else { Keys::Pair };
        let clears = wanted == Some(BootOverride::None);
        let (mut tried, mut first_refusal) = (Vec::new(), None);
        for place in starting_with(lessons.boot_place, &[Place::AsShown, Place::Settings, Place::System]) {
            for (rank, choice) in self.choices(&system.boot, wanted).into_iter().enumerate() {
                for keys in
                    starting_with(lessons.boot_keys.unwrap_or(usual_keys), &[Keys::Pair, Keys::All, Keys::Changed])
                {
                    let patches = Patches::new(&system.boot, choice, mode, (place, keys));
                    if tried.contains(&patches) {
                        continue;
                    }
                    match self.patch_boot(system, &patches).await {
                        Err(failure) if failure.is_rejection() || clears && failure.has_status(&[500]) => {
                            first_refusal.get_or_insert(failure);
                            tried.push(patches);
                        }
                        Ok(()) if first_refusal.is_some() && wanted.is_some() => {
                            self.client.learn(|lessons| {
                                (lessons.boot_place, lessons.boot_keys) = (place, Some(keys));
                                let flag =
                                    if clears { &mut lessons.refuses_none } else { &mut lessons.refuses_continuous };
                                *flag ^= rank > 0;
                            });
                            return Ok(());
                        }
                        result => return result,
                    }
                }
            }
        }
        first_refusal.map_or(Ok(()), Err)
    }

    /// The override itself, and what may stand in for it.
    fn choices<'a>(&self, boot: &'a BootControl, wanted: Option<BootOverride>) -> Vec<Option<Choice<'a>>> {
        let lessons = self.client.lessons();
        let target = match wanted {
            Some(BootOverride::PxeOnce | BootOverride::PxeAlways) => "Pxe",
            Some(BootOverride::HttpOnce | BootOverride::HttpAlways) => "UefiHttp",
            _ => &*boot.cd_target,
        };
        let (once, always) = ((target, "Once"), (target, "Continuous"));
        // A BMC that ignores `Enabled` still leaves the CD alone if the target is the disk.
        let (none, disk) = (("None", "Disabled"), ("Hdd", "Disabled"));
        let choices = match wanted {
            None => return vec![None],
            Some(BootOverride::None) if !boot.offers_none => vec![disk],
            Some(BootOverride::None) if lessons.refuses_none => vec![disk, none],
            Some(BootOverride::None) => vec![none, disk],
            Some(BootOverride::CdOnce | BootOverride::PxeOnce | BootOverride::HttpOnce) => vec![once],
            Some(_) if !boot.offers_continuous => vec![once],
            Some(_) if lessons.refuses_continuous => vec![once, always],
            Some(_) => vec![always, once],
        };
        choices.into_iter().map(Some).collect()
    }

    async fn patch_boot(&self, system: &System, patches: &Patches) -> Result<(), Failure> {
        let settings = system.boot.settings.as_ref().map(|settings| (&settings.link, &settings.etag));
        for (place, keys) in [Some((&system.link, &system.etag)), settings].into_iter().zip(&patches.0) {
            let Some((link, etag)) = place.filter(|_| !keys.is_empty()) else { continue };
            let (purpose, remedy) = match keys.contains_key(MODE) {
                true => ("set the boot device and mode", MODE_REMEDY),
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

    /// Returns false if the BIOS has no such setting, or takes none of its known spellings.
    async fn set_mode_in_bios(&self, system: &System, mode: FirmwareMode) -> Result<bool, Failure> {
        let purpose = "set the boot mode in the BIOS";
        let Some(bios) = &system.bios else { return Ok(false) };
        let current = tolerate(self.client.get(bios, purpose).await, Failure::is_local)?;
        let Some(current) = current.filter(|bios| bios.body["Attributes"][BIOS_MODE].text().is_some()) else {
            return Ok(false);
        };
        let (link, etag) = match settings_link(&current.body) {
            Some(link) => {
                let settings = tolerate(self.client.get(&link, purpose).await, Failure::is_local)?;
                (link, settings.and_then(|settings| settings.etag()))
            }
            None => (bios.clone(), current.etag()),
        };
        let spellings: &[&str] = match mode {
            FirmwareMode::Uefi => &["Uefi", "UEFI"],
            FirmwareMode::Legacy => &["LegacyBios", "Legacy", "Bios"],
        };
        for spelling in spellings {
            let body = json!({"Attributes": {BIOS_MODE: spelling}});
            let request = Request::patch(&link, &body, purpose).remedy(MODE_REMEDY);
            if tolerate(self.client.patch(&request, etag.as_deref()).await, Failure::is_rejection)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
