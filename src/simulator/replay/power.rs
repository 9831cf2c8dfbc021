//! The host's reset action.

use std::sync::Arc;

use serde_json::Value;

use super::super::quirks::Quirk;
use super::super::reply::{Outcome, Reply};
use super::super::state::{Power, Shared, State};
use super::super::writes;
use super::tree::{Tree, items, text};

pub fn reset(shared: &Arc<Shared>, state: &mut State, action: &Value, body: &Value) -> Outcome {
    let asked = body["ResetType"].as_str().ok_or_else(|| Reply::missing_parameter("ResetType"))?;
    if !offers(&state.replay.tree, action, asked) {
        return Err(Reply::about(400, "ActionParameterValueNotInList", "ResetType", "has a value that is not allowed"));
    }
    let is_off = state.machines[0].power == Power::Off;
    let command = match asked {
        "ForceOn" => "On",
        "PushPowerButton" | "PowerCycle" if is_off => "On",
        "PushPowerButton" => "GracefulShutdown",
        "PowerCycle" => "ForceRestart",
        "Nmi" => return Ok(()),
        other => other,
    };
    let just_changed = std::mem::take(&mut state.replay.power_just_changed);
    if just_changed && is_off && command == "On" && state.quirks.shows(Quirk::PowerOnConflict) {
        return Err(Reply::error(409, "ActionParameterValueConflict", "ResetType conflicts with the current state."));
    }
    if (just_changed || (is_off && command.ends_with("Restart"))) && state.quirks.shows(Quirk::ResetRefusedAfterChange)
    {
        return Err(Reply::bare_error(400, "iLO.2.15.InvalidOperationForSystemState"));
    }
    let before = state.machines[0].power_changes;
    writes::change_power(shared, state, 0, command)?;
    state.replay.power_just_changed = state.machines[0].power_changes != before;
    Ok(())
}

fn offers(tree: &Tree, action: &Value, reset_type: &str) -> bool {
    let parameters = items(&tree.get(text(&action["@Redfish.ActionInfo"]))["Parameters"]);
    let described = parameters.iter().find(|it| it["Name"] == "ResetType").map(|it| &it["AllowableValues"]);
    let listed = action.get("ResetType@Redfish.AllowableValues").or(described);
    listed.is_none_or(|values| items(values).iter().any(|value| value == reset_type))
}
