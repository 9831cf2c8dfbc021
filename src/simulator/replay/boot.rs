//! The boot override, and what a power-on makes of it.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::super::quirks::Quirk;
use super::super::reply::{Outcome, Reply};
use super::super::state::{Boot, Power, State};
use super::tree::{items, key, merge, target, text};
use super::{Replay, media, oem};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";
const POST_DURATION: Duration = Duration::from_secs(30);

/// Empty if the system has none.
fn settings_path(replay: &Replay) -> String {
    target(&replay.tree.get(&replay.system)["@Redfish.Settings"]["SettingsObject"])
}

pub fn is_boot_resource(replay: &Replay, path: &str) -> bool {
    path == key(&replay.system) || path == settings_path(replay)
}

fn is_in_post(state: &State) -> bool {
    state.machines[0].power != Power::Off && state.replay.last_boot.is_some_and(|at| at.elapsed() < POST_DURATION)
}

/// Brings the host's document up to date.
pub fn show(state: &State, system: &mut Value) {
    let power = state.machines[0].power;
    system["PowerState"] = json!(power);
    if let Some(post_state) = system.pointer_mut("/Oem/Hpe/PostState") {
        *post_state = json!(match power {
            Power::Off => "PowerOff",
            _ if state.quirks.has(Quirk::BootLockedInPost) && is_in_post(state) => "InPost",
            _ => "FinishedPost",
        });
    }
    if state.quirks.has(Quirk::AlwaysContinuous) {
        merge(system, json!({"Boot": {ENABLED: "Continuous"}}));
    }
}

pub fn patch(state: &mut State, path: &str, body: &Value) -> Outcome {
    let mut asked = body["Boot"].as_object().cloned().ok_or_else(|| Reply::missing("Boot"))?;
    check_keys(state, path, &asked)?;
    check_quirks(state, path, &asked)?;
    if asked.contains_key(TARGET) && !asked.contains_key(ENABLED) && state.quirks.shows(Quirk::TargetResetsEnabled) {
        asked.insert(ENABLED.into(), json!("Once"));
    }
    if asked.get(ENABLED).is_some_and(|value| value != "Continuous") && state.quirks.shows(Quirk::AlwaysContinuous) {
        asked.insert(ENABLED.into(), json!("Continuous"));
    }
    let replay = &mut state.replay;
    if path == key(&replay.system) {
        replay.pending_boot.retain(|name, _| !asked.contains_key(name));
        apply(replay, asked);
    } else {
        replay.tree.patch(path, json!({"Boot": asked}));
        replay.pending_boot.extend(asked);
    }
    Ok(())
}

/// A resource takes the keys that it shows, with the values that it or its counterpart lists.
fn check_keys(state: &mut State, path: &str, asked: &Map<String, Value>) -> Outcome {
    let (replay, settings) = (&state.replay, settings_path(&state.replay));
    let [own, current, pending] = [path, &replay.system, &settings].map(|it| &replay.tree.get(it)["Boot"]);
    for (name, value) in asked {
        if own.get(name).is_none() {
            return Err(Reply::about(400, "PropertyUnknown", name, "is not a property of this resource"));
        }
        if path != settings && pending.get(name).is_some() && state.quirks.shows(Quirk::OverrideOnlyInSettings) {
            return Err(Reply::about(400, "PropertyNotWritable", name, "is read-only"));
        }
        let listed =
            [own, current, pending].into_iter().find_map(|it| it.get(format!("{name}@Redfish.AllowableValues")));
        let is_allowed = match (listed, name.as_str()) {
            (Some(values), _) => items(values).contains(value),
            (None, ENABLED) => ["Once", "Continuous", "Disabled"].contains(&text(value)),
            (None, MODE) => ["UEFI", "Legacy"].contains(&text(value)),
            (None, _) => !value.is_null(),
        };
        if !is_allowed {
            return Err(Reply::about(400, "PropertyValueNotInList", name, "has a value that is not allowed"));
        }
    }
    Ok(())
}

fn check_quirks(state: &mut State, path: &str, asked: &Map<String, Value>) -> Outcome {
    let own = &state.replay.tree.get(path)["Boot"];
    let left_out = [TARGET, ENABLED, MODE].into_iter().find(|it| own.get(it).is_some() && !asked.contains_key(*it));
    if is_in_post(state) && state.quirks.shows(Quirk::BootLockedInPost) {
        Err(Reply::bare_error(400, "iLO.2.15.UnableToModifyDuringSystemPOST"))
    } else if asked.contains_key(MODE) && state.quirks.shows(Quirk::BootModeRefused) {
        Err(Reply::about(400, "PropertyNotWritable", MODE, "is read-only"))
    } else if let Some(name) = left_out.filter(|_| state.quirks.shows(Quirk::WholeBootRequired)) {
        Err(Reply::missing(name))
    } else if asked.len() == 1 && asked.contains_key(ENABLED) && state.quirks.shows(Quirk::EnabledAloneRefused) {
        Err(Reply::error(400, "GeneralError", "Missing the BootSourceOverrideTarget and/or BootSourceOverrideMode."))
    } else {
        Ok(())
    }
}

/// Sets keys on the system, and on its settings object where that has them.
fn apply(replay: &mut Replay, values: Map<String, Value>) {
    let settings = settings_path(replay);
    for (name, value) in values {
        let change = json!({"Boot": {&name: value}});
        if replay.tree.get(&settings)["Boot"].get(&name).is_some() {
            replay.tree.patch(&settings, change.clone());
        }
        replay.tree.patch(&replay.system, change);
    }
}

/// Runs the firmware up to its choice of a device: the URL of an ISO, or else how the boot ends.
pub fn select_image(state: &mut State) -> Result<String, Boot> {
    let replay = &mut state.replay;
    (replay.last_boot, replay.boot_slot) = (Some(Instant::now()), None);
    let pending = std::mem::take(&mut replay.pending_boot);
    apply(replay, pending);
    apply_secure_boot(replay);

    let boot = replay.tree.get(&replay.system)["Boot"].clone();
    if boot[ENABLED] == "Once" {
        apply(replay, Map::from_iter([(ENABLED.into(), json!("Disabled")), (TARGET.into(), json!("None"))]));
    }
    let is_selected_by_oem = oem::take_cd_selection(replay);
    let quirks = &mut state.quirks;
    let is_from_cd = match if boot[ENABLED] == "Disabled" { "None" } else { text(&boot[TARGET]) } {
        "Cd" => is_selected_by_oem || !(quirks.shows(Quirk::CdTargetIgnored) || quirks.shows(Quirk::OnlyUsbCdBoots)),
        "UsbCd" | "UefiUsbCd" => !quirks.shows(Quirk::UsbCdIgnored),
        "Hdd" if quirks.shows(Quirk::DiskOverrideHangs) => {
            return Err(Boot::Failed("the firmware waits at its screen for restoring boot options".into()));
        }
        "None" => is_selected_by_oem,
        _ => false,
    };
    let mount = if is_from_cd && oem::drives_are_attached(state) { media::bootable(state) } else { None };
    let mount = mount.ok_or(Boot::Disk)?;
    state.replay.boot_slot = Some(mount.slot);
    Ok(mount.url)
}

fn apply_secure_boot(replay: &mut Replay) {
    let path = target(&replay.tree.get(&replay.system)["SecureBoot"]);
    if let Some(is_on) = replay.tree.get(&path)["SecureBootEnable"].as_bool() {
        replay.tree.patch(&path, json!({"SecureBootCurrentBoot": if is_on { "Enabled" } else { "Disabled" }}));
    }
}
