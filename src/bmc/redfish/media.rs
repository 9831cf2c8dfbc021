//! Virtual media.
//!
//! Each [`Drive`] owns a fixed list of the BMC's slots, worked out from what the BMC offers and never from what is
//! inserted. An insert takes the first slot that accepts, and a reading looks at all of them. So a restart finds a
//! medium where it was put, and never takes one drive's medium for the other's.

use serde_json::{Value, json};

use super::Machine;
use super::answer::{Answer, Failure, tolerate};
use super::json::{Lenient, action_target, canonical};
use super::request::{Effect, Request, secrets_in_url};
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::machine::{Drive, DriveReading};
use crate::resources::text;

const READ_PURPOSE: &str = "show its virtual media";
const MAX_SLOTS: usize = 32;

/// A slot as it was last read. Its actions can change with its contents.
#[derive(Clone)]
struct Slot {
    link: String,
    etag: Option<String>,
    insert: Option<String>,
    eject: Option<String>,
    takes_cd: bool,
    takes_usb_stick: bool,
    inserted: bool,
    image: Option<String>,
}

#[derive(Default)]
pub struct Slots {
    boot: Vec<Slot>,
    data: Vec<Slot>,
}

impl Slot {
    fn parse(link: String, answer: &Answer) -> Self {
        let document = &answer.body;
        let types = &document["MediaTypes"];
        let image = document["Image"].text().or(document["ImageName"].text()).map(str::to_owned);
        Self {
            link,
            etag: answer.etag(),
            insert: action_target(document, "#VirtualMedia.InsertMedia"),
            eject: action_target(document, "#VirtualMedia.EjectMedia"),
            takes_cd: types.lists("CD") || types.lists("DVD"),
            takes_usb_stick: types.lists("USBStick"),
            inserted: document["Inserted"].flag().unwrap_or(image.is_some()),
            image,
        }
    }

    fn has_actions(&self) -> bool {
        self.insert.is_some() || self.eject.is_some()
    }
}

impl Slots {
    /// Deals the CD slots to the two drives in turn, by name. With only one, data goes to a USB slot.
    fn deal(mut slots: Vec<Slot>) -> Self {
        slots.sort_by_cached_key(|slot| name_order(&slot.link));
        slots.truncate(MAX_SLOTS);
        let (mut cds, others): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.takes_cd);
        // Beside slots with actions, one without is reserved for the BMC's own console.
        if cds.iter().any(Slot::has_actions) {
            cds.retain(Slot::has_actions);
        }
        let boot = cds.iter().step_by(2).cloned().collect();
        let data = match cds.len() {
            0 | 1 => others.into_iter().filter(|slot| slot.takes_usb_stick).collect(),
            _ => cds.into_iter().skip(1).step_by(2).collect(),
        };
        Self { boot, data }
    }

    fn of(&mut self, drive: Drive) -> &mut Vec<Slot> {
        match drive {
            Drive::Boot => &mut self.boot,
            Drive::Data => &mut self.data,
        }
    }
}

/// Puts `CD2` before `CD10`.
fn name_order(link: &str) -> (String, usize, String) {
    let link = canonical(link);
    (link.trim_end_matches(|character: char| character.is_ascii_digit()).to_owned(), link.len(), link)
}

impl Machine {
    pub async fn read_drive(&mut self, drive: Drive) -> Result<DriveReading, Fault> {
        let slots = self.read_slots(drive).await?;
        Ok(match slots.iter().find(|slot| slot.inserted) {
            Some(slot) => DriveReading::Inserted { image: slot.image.clone() },
            None if slots.is_empty() => DriveReading::Missing,
            None => DriveReading::Empty,
        })
    }

    pub async fn insert(&mut self, drive: Drive, url: &str) -> Result<(), Fault> {
        let known = self.slots.as_mut().map(|slots| slots.of(drive).clone());
        let slots = match known.filter(|slots| slots.iter().all(|slot| !slot.inserted)) {
            Some(slots) => slots,
            None => self.read_slots(drive).await?,
        };
        if let Some(slot) = slots.iter().find(|slot| slot.inserted) {
            return self.settle_occupied(slot, url);
        }
        let mut refusals = Vec::new();
        for slot in &slots {
            match Box::pin(self.insert_into(slot, url)).await {
                Err(failure) if failure.is_rejection() || failure.has_status(&[409]) => refusals.push(failure),
                result => return Ok(result?),
            }
            // If the slot refused because it is in use, going on would mount a second image.
            if let Some(slot) = self.read_slots(drive).await?.iter().find(|slot| slot.inserted) {
                return self.settle_occupied(slot, url);
            }
        }
        // A slot that cannot insert at all says least about the cause.
        Err(refusals.into_iter().min_by_key(Failure::is_absent).map_or_else(|| self.no_such_drive(drive), Fault::from))
    }

    pub async fn eject(&mut self, drive: Drive) -> Result<(), Fault> {
        for slot in self.read_slots(drive).await? {
            if slot.inserted
                && let Err(failure) = Box::pin(self.eject_from(&slot)).await
            {
                // Someone else may have been quicker.
                let again = self.client.get(&slot.link, READ_PURPOSE).await;
                if !again.is_ok_and(|answer| !Slot::parse(slot.link, &answer).inserted) {
                    return Err(failure.into());
                }
            }
        }
        Ok(())
    }

    fn settle_occupied(&self, slot: &Slot, url: &str) -> Result<(), Fault> {
        if slot.image.as_deref() == Some(url) {
            return Ok(());
        }
        let what = format!("already has another image in {}; eject it", text::quoted(&slot.link));
        Err(self.client.fault(FaultKind::Refused, what))
    }

    fn no_such_drive(&self, drive: Drive) -> Fault {
        let what = match drive {
            Drive::Boot => "has no virtual CD drive; turn on virtual media in its settings, and check its licence",
            Drive::Data => "has no second virtual drive for a data image; add one in its settings, or do without",
        };
        self.client.fault(FaultKind::Refused, what)
    }

    /// Starts with the URL alone, since some BMCs refuse more, and adds what the BMC says is missing.
    async fn insert_into(&self, slot: &Slot, url: &str) -> Result<(), Failure> {
        let secrets = secrets_in_url(url);
        let remedy =
            format!("check that the BMC can reach {}, and is licensed for virtual media", text::url_origin(url));
        let mut by_action = slot.insert.as_deref();
        let mut body = json!({"Image": url});
        loop {
            if by_action.is_none() {
                (body["Inserted"], body["WriteProtected"]) = (true.into(), true.into());
            }
            let request = |request| Request::effect(request, Effect::Transfer).remedy(&remedy).hiding(&secrets);
            let purpose = "insert the image";
            let result = match by_action {
                Some(target) => self.client.write(&request(Request::post(target, &body, purpose))).await.map(drop),
                None => {
                    self.client.patch(&request(Request::patch(&slot.link, &body, purpose)), slot.etag.as_deref()).await
                }
            };
            match result {
                Err(failure) if failure.is_rejection() && add_missing(&mut body, url, &failure) => {}
                Err(failure) if failure.is_absent() && by_action.is_some() => by_action = None,
                result => return result,
            }
        }
    }

    async fn eject_from(&self, slot: &Slot) -> Result<(), Failure> {
        let secrets = secrets_in_url(slot.image.as_deref().unwrap_or_default());
        let (purpose, remedy) = ("eject the image", "eject it in the BMC's own interface");
        if let Some(target) = &slot.eject {
            let body = json!({});
            match self.client.write(&Request::post(target, &body, purpose).remedy(remedy).hiding(&secrets)).await {
                Err(failure) if failure.is_absent() => {}
                result => return result.map(drop),
            }
        }
        let body = json!({"Image": null, "Inserted": false});
        let request = Request::patch(&slot.link, &body, purpose).remedy(remedy).hiding(&secrets);
        self.client.patch(&request, slot.etag.as_deref()).await
    }

    /// A fresh reading of the drive's slots.
    async fn read_slots(&mut self, drive: Drive) -> Result<Vec<Slot>, Fault> {
        if let Some(slots) = self.slots.as_mut().map(|slots| slots.of(drive)) {
            let links = slots.iter().map(|slot| slot.link.clone()).collect();
            let read = self.client.get_each(links, READ_PURPOSE, |_| false, Slot::parse).await;
            if let Some(fresh) = tolerate(read, Failure::is_absent)?.filter(|fresh| !fresh.is_empty()) {
                slots.clone_from(&fresh);
                return Ok(fresh);
            }
        }
        // A drive that is missing is looked for each time, since someone may have turned it on.
        let mut slots = Box::pin(self.find_slots()).await?;
        let found = slots.of(drive).clone();
        self.slots = (!slots.boot.is_empty()).then_some(slots);
        Ok(found)
    }

    /// Uses one collection only: the system's and the manager's may show the same devices under other names.
    async fn find_slots(&mut self) -> Result<Slots, Fault> {
        let system = self.known_system().await?;
        if let Some(slots) = self.slots_in(system.virtual_media.as_deref()).await? {
            return Ok(slots);
        }
        let mut managers = system.managers.clone();
        if managers.is_empty()
            && let Some(all) = self.client.root().await?.managers
        {
            let all = tolerate(self.client.members(&all, "list its managers").await, Failure::is_absent)?;
            // Among several, we could pick another machine's.
            managers = all.filter(|all| all.len() == 1).unwrap_or_default();
        }
        managers.sort_by_cached_key(|link| name_order(link));
        let media_link = |_, manager: &Answer| manager.body["VirtualMedia"].link();
        for collection in self.client.get_each(managers, "show its manager", Failure::is_absent, media_link).await? {
            if let Some(slots) = self.slots_in(collection.as_deref()).await? {
                return Ok(slots);
            }
        }
        Ok(Slots::default())
    }

    /// `None` unless the collection has a CD slot. A slot that fails to show is an error, as it would shift the rest.
    async fn slots_in(&self, collection: Option<&str>) -> Result<Option<Slots>, Failure> {
        let Some(collection) = collection else { return Ok(None) };
        let links = tolerate(self.client.members(collection, READ_PURPOSE).await, Failure::is_absent)?;
        let slots =
            self.client.get_each(links.unwrap_or_default(), READ_PURPOSE, Failure::is_absent, Slot::parse).await?;
        Ok(Some(Slots::deal(slots)).filter(|slots| !slots.boot.is_empty()))
    }
}

/// Returns whether anything was added.
fn add_missing(body: &mut Value, url: &str, failure: &Failure) -> bool {
    let protocol = url.split(':').next().unwrap_or_default().to_ascii_uppercase();
    let groups: [&[(&str, Value)]; 5] = [
        &[("TransferProtocolType", protocol.into())],
        &[("TransferMethod", "Stream".into())],
        &[("UserName", "none".into()), ("Password", "none".into())],
        &[("Inserted", true.into())],
        &[("WriteProtected", true.into())],
    ];
    let mut added = false;
    for group in groups {
        if group.iter().any(|(name, _)| body.get(name).is_none() && failure.complaint.misses(name)) {
            group.iter().for_each(|(name, value)| body[name] = value.clone());
            added = true;
        }
    }
    added
}
