//! Power states and the Reset action.

use serde_json::{Value, json};

use super::Machine;
use super::answer::{Failure, tolerate};
use super::client::Client;
use super::json::{Lenient, action_target};
use super::request::{Effect, Request};
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::machine::{Power, Reset};

pub const RESET_ACTION: &str = "#ComputerSystem.Reset";

pub struct PowerControl {
    pub target: Option<String>,
    /// Empty if the BMC does not list them.
    pub reset_types: Vec<String>,
}

impl PowerControl {
    /// A list behind an ActionInfo link is fetched only once.
    pub async fn learn(client: &Client, system: &Value, earlier: Option<&Self>) -> Result<Self, Fault> {
        let action = &system["Actions"][RESET_ACTION];
        let mut reset_types = action["ResetType@Redfish.AllowableValues"].texts();
        if let Some(info) = action["@Redfish.ActionInfo"].text().filter(|_| reset_types.is_empty()) {
            reset_types = match earlier {
                Some(earlier) => earlier.reset_types.clone(),
                None => {
                    let info = tolerate(client.get(info, "list its power commands").await, Failure::is_local)?;
                    let parameters = info.iter().flat_map(|info| info.body["Parameters"].items());
                    let reset_type = parameters.filter(|parameter| parameter["Name"].is("ResetType"));
                    reset_type.flat_map(|parameter| parameter["AllowableValues"].texts()).collect()
                }
            };
        }
        Ok(Self { target: action_target(system, RESET_ACTION), reset_types })
    }

    pub fn offers(&self, reset_type: &str) -> bool {
        self.reset_types.is_empty() || self.reset_types.iter().any(|listed| listed == reset_type)
    }
}

pub fn power_of(system: &Value) -> Power {
    use Power::*;
    let names = [("On", On), ("Off", Off), ("PoweringOn", PoweringOn), ("PoweringOff", PoweringOff)];
    names.into_iter().find(|(name, _)| system["PowerState"].is(name)).map_or(Unknown, |(_, power)| power)
}

impl Machine {
    pub async fn reset(&mut self, reset: Reset) -> Result<(), Fault> {
        let system = self.known_system().await?;
        let power = &system.power;
        let (reset_type, synonym, purpose) = match reset {
            Reset::On => ("On", Some("ForceOn"), "power the machine on"),
            Reset::ForceOff => ("ForceOff", None, "power the machine off"),
            Reset::GracefulShutdown => ("GracefulShutdown", None, "shut the machine down"),
            Reset::ForceRestart => ("ForceRestart", Some("PowerCycle"), "reset the machine"),
            Reset::GracefulRestart => ("GracefulRestart", None, "restart the machine"),
        };
        // Some BMCs list only what suits the present state, so an unlisted type is still sent.
        let reset_type = synonym.filter(|other| !power.offers(reset_type) && power.offers(other)).unwrap_or(reset_type);
        let Some(target) = &power.target else {
            let what = format!("offers no way to {purpose}; check that spec.bmc.address names the server's own system");
            return Err(self.client.fault(FaultKind::Refused, what));
        };
        let body = json!({"ResetType": reset_type});
        let request = Request::post(target, &body, purpose).effect(Effect::Power);
        match self.client.act(&request.remedy("check the machine's power state and the BMC's log"), &system.link).await
        {
            Ok(()) => {
                if matches!(reset, Reset::ForceRestart | Reset::GracefulRestart) {
                    self.imported.note_boot();
                }
                Ok(())
            }
            // The command does not suit the power state, which is probably still changing.
            Err(failure) if failure.has_status(&[409]) => Err(failure.with_kind(FaultKind::Transient).into()),
            Err(failure) => Err(failure.into()),
        }
    }
}
