//! Virtual media slots, and the devices behind them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::super::quirks::Quirk;
use super::super::reply::{Outcome, Reply};
use super::super::state::{Shared, State, later};
use super::Replay;
use super::tree::{Tree, has_action, items, key, merge, target, text};

const MOUNT_DURATION: Duration = Duration::from_secs(1);
const STALE_READS: usize = 3;
const MAX_URL_LENGTH: usize = 255;
const EJECT: &str = "#VirtualMedia.EjectMedia";

#[derive(Clone, Debug, serde::Serialize)]
pub struct Mount {
    /// The slot through which it was inserted.
    pub slot: String,
    pub url: String,
}

pub fn is_slot(document: &Value) -> bool {
    document["MediaTypes"].is_array()
}

fn is_cd(slot: &Value) -> bool {
    items(&slot["MediaTypes"]).iter().any(|kind| kind == "CD" || kind == "DVD")
}

fn id(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The keys of a collection's slots, lowest id first.
fn slots_in<'a>(tree: &'a Tree, collection: &str) -> Vec<&'a String> {
    let is_member = |path: &str| path.rsplit_once('/').is_some_and(|(parent, _)| parent == collection);
    tree.documents().filter(|(path, it)| is_slot(it) && is_member(path)).map(|(path, _)| path).collect()
}

fn is_first_cd(tree: &Tree, slot: &str) -> bool {
    let siblings = slots_in(tree, slot.rsplit_once('/').unwrap_or_default().0);
    siblings.into_iter().find(|path| is_cd(tree.get(path))).is_some_and(|first| first == slot)
}

/// A manager's slot is the system's slot of that id. Failing that, its CD is the system's first, and others the last.
fn device(replay: &Replay, slot: &str) -> String {
    let tree = &replay.tree;
    let own = slots_in(tree, &target(&tree.get(&replay.system)["VirtualMedia"]));
    let by_kind = if is_cd(tree.get(slot)) { own.iter().find(|path| is_cd(tree.get(path))) } else { own.last() };
    own.iter().find(|path| id(path) == id(slot)).or(by_kind).map_or(slot, |path| path.as_str()).to_owned()
}

/// Only on a BMC that has no action for it.
pub fn takes_patch(tree: &Tree, document: &Value) -> bool {
    let inserts = |slot: &Value| has_action(slot, "InsertMedia") || has_action(slot, "VmmControl");
    is_slot(document) && !tree.documents().any(|(_, other)| is_slot(other) && inserts(other))
}

/// Takes over the images that were in the slots when the tree was recorded.
pub fn start(state: &mut State) {
    let recorded = state.replay.tree.documents().filter(|(_, it)| is_slot(it));
    let slots: Vec<(String, Value)> = recorded.map(|(path, slot)| (path.clone(), slot.clone())).collect();
    for (path, slot) in slots {
        if slot["Inserted"] == true {
            mount(&mut state.replay, &path, text(&slot["Image"]));
        }
        if has_action(&slot, "InsertMedia") && !has_action(&slot, "EjectMedia") {
            let eject = json!({"target": format!("{}/Actions/VirtualMedia.EjectMedia", text(&slot["@odata.id"]))});
            state.replay.tree.patch(&path, json!({"Actions": {EJECT: eject}}));
            state.quirks.switch_on(Quirk::NoEjectWhileEmpty);
        }
    }
}

/// Brings a slot's document up to date.
pub fn show(state: &State, path: &str, slot: &mut Value) {
    let device = device(&state.replay, path);
    let stale = state.replay.ejected.get(&device).filter(|(_, reads)| *reads > 0).map(|(url, _)| url);
    if let Some(url) = state.replay.mounts.get(&device).map(|mount| &mount.url).or(stale) {
        merge(slot, json!({"Inserted": true, "Image": url, "ImageName": id(url), "ConnectedVia": "URI"}));
        return;
    }
    if slot["Inserted"] == true {
        merge(slot, json!({"Inserted": false, "Image": "", "ImageName": "", "ConnectedVia": "NotConnected"}));
    }
    if state.quirks.has(Quirk::NoEjectWhileEmpty) {
        merge(slot, json!({"Actions": {EJECT: null}}));
    }
}

pub fn note_read(state: &mut State, path: &str) {
    let device = device(&state.replay, path);
    if let Some((_, reads @ 1..)) = state.replay.ejected.get_mut(&device) {
        *reads -= 1;
        state.quirks.shows(Quirk::StaleAfterEject);
    }
}

pub fn patch(shared: &Arc<Shared>, state: &mut State, slot: &str, body: &Value) -> Outcome {
    match (body.get("Image"), body["Inserted"].as_bool()) {
        (Some(Value::String(url)), Some(true)) => insert(shared, state, slot, url, body),
        (_, Some(false)) => eject(state, slot),
        (None, None) if body["VerifyCertificate"].is_boolean() => {
            state.replay.tree.patch(slot, json!({"VerifyCertificate": body["VerifyCertificate"]}));
            Ok(())
        }
        (_, Some(true)) => Err(Reply::missing("Image")),
        (_, None) => Err(Reply::missing("Inserted")),
    }
}

pub fn insert_by_action(shared: &Arc<Shared>, state: &mut State, slot: &str, body: &Value) -> Outcome {
    let url = body["Image"].as_str().ok_or_else(|| Reply::missing_parameter("Image"))?;
    if body["Inserted"] == false {
        return Err(Reply::about(400, "ActionParameterNotSupported", "Inserted", "cannot be false"));
    }
    insert(shared, state, slot, url, body)
}

pub fn insert(shared: &Arc<Shared>, state: &mut State, slot: &str, url: &str, body: &Value) -> Outcome {
    check_slot(state, slot)?;
    check_parameters(state, body)?;
    check_url(state, url)?;
    let device = device(&state.replay, slot);
    if state.replay.mounts.contains_key(&device) {
        return Err(Reply::error(400, "ResourceInUse", "The slot already holds an image."));
    }
    if state.replay.ejected.remove(&device).is_some() && state.quirks.shows(Quirk::InsertFailsAfterEject) {
        return Err(Reply::error(500, "InternalError", "The request failed due to an internal service error."));
    }
    if state.quirks.shows(Quirk::SlowMount) {
        let (slot, url) = (slot.to_owned(), url.to_owned());
        later(shared, MOUNT_DURATION, move |_, state| mount(&mut state.replay, &slot, &url));
    } else {
        mount(&mut state.replay, slot, url);
    }
    Ok(())
}

fn mount(replay: &mut Replay, slot: &str, url: &str) {
    let spelt = replay.tree.get(slot)["@odata.id"].as_str().unwrap_or(slot).to_owned();
    replay.mounts.insert(device(replay, slot), Mount { slot: spelt, url: url.to_owned() });
}

fn check_slot(state: &mut State, slot: &str) -> Outcome {
    let (is_first, quirks) = (is_first_cd(&state.replay.tree, slot), &mut state.quirks);
    if quirks.shows(Quirk::UnlicensedMedia) {
        Err(Reply::unlicensed())
    } else if is_first && quirks.shows(Quirk::FirstSlotNotAllowed) {
        Err(Reply::not_allowed())
    } else if (is_first && quirks.shows(Quirk::FirstSlotReserved))
        || (!id(slot).starts_with("ext") && quirks.shows(Quirk::OnlyExtSlotsMount))
    {
        Err(Reply::error(400, "GeneralError", "This slot is reserved for the remote console."))
    } else {
        Ok(())
    }
}

fn check_parameters(state: &mut State, body: &Value) -> Outcome {
    let quirks = &mut state.quirks;
    let extra = ["Inserted", "WriteProtected"].into_iter().find(|name| body.get(name).is_some());
    let login = ["UserName", "Password"].into_iter().find(|name| text(&body[name]).is_empty());
    if let Some(name) = extra.filter(|_| quirks.shows(Quirk::InsertTakesImageOnly)) {
        Err(Reply::about(400, "PropertyUnknown", name, "is not in the list of valid properties"))
    } else if body.get("TransferProtocolType").is_none() && quirks.shows(Quirk::InsertNeedsProtocol) {
        Err(Reply::missing_parameter("TransferProtocolType"))
    } else if let Some(name) = login.filter(|_| quirks.shows(Quirk::InsertNeedsLogin)) {
        Err(Reply::missing_parameter(name))
    } else {
        Ok(())
    }
}

fn check_url(state: &mut State, url: &str) -> Outcome {
    let quirks = &mut state.quirks;
    let (is_http, is_https) = (url.starts_with("http://"), url.starts_with("https://"));
    if url.len() > MAX_URL_LENGTH || quirks.shows(Quirk::CannotFetchImage) {
        Err(Reply::error(400, "IDRAC.2.8.RAC0720", "Unable to locate the ISO or IMG image file."))
    } else if (is_http || is_https) && quirks.shows(Quirk::ShareImagesOnly) {
        Err(Reply::error(400, "iBMC.1.0.FileTransferProtocolMismatch", "The file transfer protocol does not match."))
    } else if is_http && quirks.shows(Quirk::HttpsImagesOnly) {
        Err(Reply::error(400, "ResourceAtUriInUnknownFormat", &format!("The resource at {url} has an unknown format.")))
    } else if is_https && quirks.shows(Quirk::HttpImagesOnly) {
        Err(Reply::error(400, "GeneralError", "The image could not be mounted."))
    } else if url.contains(['?', '=']) && quirks.shows(Quirk::NoQueryInImage) {
        Err(Reply::about(400, "PropertyValueFormatError", "Image", "is in a format that is not accepted"))
    } else {
        Ok(())
    }
}

pub fn eject(state: &mut State, slot: &str) -> Outcome {
    let device = device(&state.replay, slot);
    let empty = || Reply::error(400, "GeneralError", "No image is connected.");
    let mount = state.replay.mounts.remove(&device).ok_or_else(empty)?;
    let reads = if state.quirks.has(Quirk::StaleAfterEject) { STALE_READS } else { 0 };
    state.replay.ejected.insert(device, (mount.url, reads));
    Ok(())
}

/// The image in the first optical drive that the machine looks at.
pub fn bootable(state: &mut State) -> Option<Mount> {
    let (replay, quirks) = (&state.replay, &mut state.quirks);
    let mut discs = replay.mounts.values().filter(|mount| is_cd(replay.tree.get(&mount.slot)));
    discs.find(|it| is_first_cd(&replay.tree, &key(&it.slot)) || !quirks.shows(Quirk::OnlyFirstSlotBoots)).cloned()
}
