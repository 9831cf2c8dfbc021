//! Vendors' own calls. Each works where the tree offers or links to it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::super::documents::{self, TASKS};
use super::super::quirks::Quirk;
use super::super::reply::{Outcome, Reply};
use super::super::state::{Shared, State, later};
use super::super::tasks;
use super::tree::{items, key, target, text};
use super::{Replay, media};

const FIRST_BOOT_DEVICE: &str = "ServerBoot.1.FirstBootDevice";
const BOOT_ONCE: &str = "ServerBoot.1.BootOnce";
const ATTACHED: &str = "VirtualMedia.1.Attached";
/// Long enough to catch a client that does not wait.
const JOB_DURATION: Duration = Duration::from_millis(700);

/// Adds what recordings link to but leave out.
pub fn start(state: &mut State) {
    let attached = if state.quirks.has(Quirk::MediaDetached) { "Detached" } else { "Attached" };
    let attributes = [(FIRST_BOOT_DEVICE, "Normal"), (BOOT_ONCE, "Enabled"), (ATTACHED, attached)];
    state.replay.attributes = attributes.into_iter().map(|(name, value)| (name.to_owned(), json!(value))).collect();

    let tree = &mut state.replay.tree;
    let link = |(_, document): (_, &Value)| {
        document["Oem"]["Supermicro"]["VirtualMediaConfig"]["@odata.id"].as_str().map(str::to_owned)
    };
    let form = tree.documents().find_map(link);
    if let Some(form) = form.filter(|form| !tree.has(form)) {
        let action = |name: &str| json!({"target": format!("{form}/Actions/IsoConfig.{name}")});
        let actions = json!({"#IsoConfig.Mount": action("Mount"), "#IsoConfig.UnMount": action("UnMount")});
        tree.patch(&form, json!({"Host": "", "Path": "", "Username": "", "Password": "", "Actions": actions}));
    }
}

/// Whether `path` is either name of a manager's attributes.
fn is_attributes(replay: &Replay, path: &str) -> bool {
    let manager = path.strip_suffix("/attributes").or_else(|| Some(path.split_once("/oem/")?.0));
    manager.is_some_and(|manager| {
        let own = items(&replay.tree.get(manager)["Links"]["Oem"]["Dell"]["DellAttributes"]).first();
        own.is_some_and(|link| path.ends_with("/attributes") || target(link) == path)
    })
}

pub fn document(replay: &Replay, path: &str) -> Option<Value> {
    is_attributes(replay, path).then(|| json!({"@odata.id": path, "Attributes": replay.attributes}))
}

pub fn takes_patch(replay: &Replay, path: &str) -> bool {
    is_attributes(replay, path) || replay.tree.get(path)["Actions"]["#IsoConfig.Mount"].is_object()
}

pub fn patch(state: &mut State, path: &str, body: &Value) -> Outcome {
    if is_attributes(&state.replay, path) {
        let asked = body["Attributes"].as_object().ok_or_else(|| Reply::missing("Attributes"))?;
        return set_attributes(&mut state.replay, asked.clone());
    }
    for name in ["Host", "Path"].into_iter().filter(|name| body[name].is_string()) {
        state.replay.tree.patch(path, json!({name: body[name]}));
    }
    Ok(())
}

fn set_attributes(replay: &mut Replay, asked: Map<String, Value>) -> Outcome {
    if let Some(name) = asked.keys().find(|name| !replay.attributes.contains_key(*name)) {
        return Err(Reply::about(400, "PropertyUnknown", name, "is not an attribute"));
    }
    replay.attributes.extend(asked);
    Ok(())
}

/// Whether the attributes choose the virtual CD for this boot.
pub fn take_cd_selection(replay: &mut Replay) -> bool {
    let is_selected = replay.attributes[FIRST_BOOT_DEVICE] == "VCD-DVD";
    if replay.attributes[BOOT_ONCE] == "Enabled" {
        replay.attributes[FIRST_BOOT_DEVICE] = json!("Normal");
    }
    is_selected
}

pub fn drives_are_attached(state: &mut State) -> bool {
    state.replay.attributes[ATTACHED] != "Detached" || !state.quirks.shows(Quirk::MediaDetached)
}

pub fn act(shared: &Arc<Shared>, state: &mut State, owner: &str, name: &str, body: &Value) -> Outcome {
    match name {
        "ImportSystemConfiguration" => import(shared, state, body),
        "EnableRMedia" if body["RMediaState"] == "Enable" => {
            let manager = owner.to_owned();
            later(shared, JOB_DURATION, move |_, state| enable_remote_media(&mut state.replay, &manager));
            Ok(())
        }
        "EnableRMedia" => Err(Reply::missing_parameter("RMediaState")),
        "Mount" | "UnMount" => use_form(shared, state, owner, name == "Mount"),
        "VmmControl" => {
            let (slot, body) = (owner.to_owned(), body.clone());
            let id = tasks::start(shared, state, JOB_DURATION, move |shared, state| {
                match text(&body["VmmControlType"]) {
                    "Connect" => media::insert(shared, state, &slot, text(&body["Image"]), &body),
                    "Disconnect" => media::eject(state, &slot),
                    _ => Err(Reply::missing_parameter("VmmControlType")),
                }
                .err()
                .unwrap_or_else(Reply::done)
            });
            Err(Reply::json(202, documents::task(&id, None)))
        }
        _ => Err(Reply::error(400, "ActionNotSupported", "The simulator does not carry out this action.")),
    }
}

fn import(shared: &Arc<Shared>, state: &mut State, body: &Value) -> Outcome {
    let (scope, quirks) = (&body["ShareParameters"]["Target"], &mut state.quirks);
    let buffer = body["ImportBuffer"].as_str().ok_or_else(|| Reply::missing_parameter("ImportBuffer"))?;
    if scope.is_null() {
        return Err(Reply::missing_parameter("Target"));
    }
    if quirks.shows(if scope.is_array() { Quirk::ImportTargetIsText } else { Quirk::ImportTargetIsArray }) {
        return Err(Reply::about(400, "ActionParameterValueTypeError", "Target", "is of another type"));
    }
    if quirks.shows_once(Quirk::ImportBusy) {
        return Err(Reply::error(400, "IDRAC.2.8.RAC0679", "A job operation is already running."));
    }
    if state.replay.last_boot.is_none() && quirks.shows(Quirk::ImportBlocked) {
        return Err(Reply::error(400, "IDRAC.2.8.LC068", "There are pending configuration values."));
    }
    let attribute = |element: &str| {
        let (name, rest) = element.split_once("\">")?;
        Some((name.replace('#', "."), json!(rest.split_once("</Attribute>")?.0)))
    };
    let asked: Map<String, Value> = buffer.split("<Attribute Name=\"").skip(1).filter_map(attribute).collect();
    let id = tasks::start(shared, state, JOB_DURATION, |_, state| {
        set_attributes(&mut state.replay, asked).err().unwrap_or_else(Reply::done)
    });
    Err(Reply { status: 202, ..Reply::done() }.with("Location", format!("{TASKS}/{id}")))
}

fn enable_remote_media(replay: &mut Replay, manager: &str) {
    replay.tree.patch(manager, json!({"Oem": {"Ami": {"VirtualMedia": {"RMediaStatus": "Enabled"}}}}));
    let collection = text(&replay.tree.get(manager)["VirtualMedia"]["@odata.id"]).to_owned();
    let slot = add_cd(replay, &collection);
    replay.tree.patch(&slot, json!({"Actions": documents::media_actions(&slot)}));
}

/// Makes `CD1` the collection's only member, and returns its path.
fn add_cd(replay: &mut Replay, collection: &str) -> String {
    let slot = format!("{collection}/CD1");
    replay.tree.patch(&slot, json!({"Name": "CD1", "MediaTypes": ["CD"], "Inserted": false, "Image": ""}));
    replay.tree.patch(collection, json!({"Members": [{"@odata.id": slot}], "Members@odata.count": 1}));
    slot
}

/// The slot exists only while the form's image is mounted.
fn use_form(shared: &Arc<Shared>, state: &mut State, form: &str, is_mount: bool) -> Outcome {
    let form = state.replay.tree.get(form).clone();
    let collection = text(&form["@odata.id"]).rsplit_once('/').unwrap_or_default().0;
    let slot = key(&add_cd(&mut state.replay, collection));
    let url = format!("{}{}", text(&form["Host"]), text(&form["Path"]));
    let outcome =
        if is_mount { media::insert(shared, state, &slot, &url, &json!({})) } else { media::eject(state, &slot) };
    if state.replay.mounts.is_empty() {
        state.replay.tree.remove(&slot);
        state.replay.tree.patch(collection, json!({"Members": null, "Members@odata.count": 0}));
    }
    outcome
}
