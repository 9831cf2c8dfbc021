//! The quirk `boot-by-import`: choosing the virtual CD by importing a system configuration.

use serde_json::json;

use super::Machine;
use super::answer::Failure;
use super::json::{Lenient, last_segment};
use super::request::{Effect, Request};
use crate::bmc::profiles::Quirk;
use crate::resources::machine::{BootOverride, Power};

const VIRTUAL_CD: &str = "VCD-DVD";

/// The imported choice. The system's boot override does not show it, and only newer managers' attributes do.
#[derive(Default)]
pub struct Imported {
    /// As last read or, failing that, as last imported. `None` before either, and once a boot has used it up.
    choice: Option<BootOverride>,
    /// What an import may have set, until a reading shows it.
    awaited: Option<BootOverride>,
    is_never_shown: bool,
    /// Whether the machine has been off since the import, so that being on means a boot.
    was_off: bool,
}

impl Imported {
    /// A boot uses up a one-time choice.
    pub fn note_boot(&mut self) {
        if self.choice == Some(BootOverride::CdOnce) {
            (self.choice, self.awaited) = (None, None);
        }
    }

    /// The attributes are large, so a running machine's polls leave them out.
    fn is_worth_reading(&self, power: Power) -> bool {
        let may_have_changed = match self.choice {
            None | Some(BootOverride::CdOnce) => true,
            Some(BootOverride::CdAlways) => power == Power::Off,
            Some(_) => false,
        };
        !self.is_never_shown && (may_have_changed || self.awaited.is_some())
    }
}

impl Machine {
    pub(super) fn boots_by_import(&self) -> bool {
        self.client.quirks().has(Quirk::BootByImport)
            && self.manager.as_ref().is_some_and(|manager| manager.import.is_some())
            && !self.client.lessons().lacks_import
    }

    /// Never fails, since the power state must be readable whatever the attributes do.
    pub(super) async fn read_imported_boot(&mut self, power: Power) -> BootOverride {
        let imported = &mut self.imported;
        if power == Power::On && std::mem::take(&mut imported.was_off) {
            imported.note_boot();
        }
        imported.was_off |= power == Power::Off;
        if let Some(manager) = self.manager.as_ref().filter(|_| imported.is_worth_reading(power)) {
            match self.client.get(&manager.attributes(), "show its first boot device").await {
                Ok(answer) => {
                    let attribute = |name: &str| &answer.body["Attributes"][format!("ServerBoot.1.{name}")];
                    match attribute("FirstBootDevice").text() {
                        None => imported.is_never_shown = true,
                        Some(VIRTUAL_CD) if attribute("BootOnce").is("Disabled") => {
                            imported.choice = Some(BootOverride::CdAlways);
                        }
                        Some(VIRTUAL_CD) => imported.choice = Some(BootOverride::CdOnce),
                        Some(_) => imported.choice = Some(BootOverride::None),
                    }
                    imported.awaited.take_if(|awaited| Some(*awaited) == imported.choice);
                }
                Err(failure) => imported.is_never_shown = failure.is_absent() || failure.has_status(&[400, 403]),
            }
        }
        imported.choice.unwrap_or(BootOverride::None)
    }

    /// Waits for the import's task. Returns false if the BMC turns out not to have the action.
    pub(super) async fn import_boot(&mut self, wanted: BootOverride) -> Result<bool, Failure> {
        let Some(manager) = &self.manager else { return Ok(false) };
        let Some(action) = &manager.import else { return Ok(false) };
        let (device, once) = match wanted {
            BootOverride::None => ("Normal", "Enabled"),
            BootOverride::CdOnce => (VIRTUAL_CD, "Enabled"),
            BootOverride::CdAlways => (VIRTUAL_CD, "Disabled"),
            _ => return Ok(false),
        };
        let component = last_segment(&manager.link).replace(['"', '<', '>', '&'], "");
        let configuration = format!(
            "<SystemConfiguration><Component FQDD=\"{component}\">\
             <Attribute Name=\"ServerBoot.1#BootOnce\">{once}</Attribute>\
             <Attribute Name=\"ServerBoot.1#FirstBootDevice\">{device}</Attribute>\
             </Component></SystemConfiguration>"
        );
        self.imported.awaited = Some(wanted);
        let client = &self.client;
        let import = |as_text: bool| {
            let target = if as_text { json!("ALL") } else { json!(["ALL"]) };
            let body = json!({"ShareParameters": {"Target": target}, "ImportBuffer": configuration});
            async move {
                let request = Request::post(action, &body, "import its boot device").effect(Effect::Job);
                client.write(&request.remedy("check the BMC's job queue")).await.map(drop)
            }
        };
        let as_text = client.lessons().import_target_is_text;
        match import(as_text).await {
            Err(failure) if failure.is_absent() => {
                client.learn(|lessons| lessons.lacks_import = true);
                return Ok(false);
            }
            // Old firmware takes a word where new firmware takes a list.
            Err(failure) if failure.is_rejection() => {
                import(!as_text).await.map_err(|second| match second.is_rejection() {
                    true if !failure.complaint.mentions("Target") => failure,
                    _ => second,
                })?;
                client.learn(|lessons| lessons.import_target_is_text = !as_text);
            }
            result => result?,
        }
        (self.imported.choice, self.imported.was_off) = (Some(wanted), false);
        Ok(true)
    }
}
