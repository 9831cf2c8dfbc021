//! Finds the virtual media slots, and deals them to the drives.
//!
//! Each [`Drive`] owns a list of the BMC's slots, worked out from what the BMC offers. An insert takes the first slot
//! that accepts, and a reading looks at all of them. So a restart finds a medium where it was put, and never takes one
//! drive's medium for the other's. The boot drive may borrow a slot from the other, and is then known by its URL.

use super::Machine;
use super::answer::{Answer, Failure, tolerate};
use super::identity::{MANAGER_PURPOSE, Manager};
use super::json::{Lenient, action_target, last_segment, name_order, oem_action_target, oem_parts};
use crate::bmc::profiles::{Quirk, allows};
use crate::resources::fault::Fault;
use crate::resources::machine::Drive;

pub const READ_PURPOSE: &str = "show its virtual media";
const MAX_SLOTS: usize = 32;

/// A slot as it was last read. Its actions can change with its contents.
#[derive(Clone, Default)]
pub struct Slot {
    pub link: String,
    pub etag: Option<String>,
    pub loading: Loading,
    pub insert: Option<String>,
    pub insert_info: Option<String>,
    pub eject: Option<String>,
    pub takes_cd: bool,
    takes_usb_stick: bool,
    pub inserted: bool,
    pub is_disconnected: bool,
    pub verifies_certificate: bool,
    pub image: Option<String>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Loading {
    /// By its actions, or else by PATCH.
    #[default]
    Standard,
    /// It has no standard actions, but this one.
    VmmControl(String),
    /// It stands for an `IsoConfig` resource. What is mounted shows in the collection.
    IsoConfig { collection: String },
    /// It stands for the slots that appear once remote media is on. `insert` turns that on, unless it is on already.
    Dormant,
}

#[derive(Default)]
pub struct Slots {
    pub boot: Vec<Slot>,
    pub data: Vec<Slot>,
}

impl Slot {
    fn parse(link: String, answer: &Answer) -> Self {
        let document = &answer.body;
        let types = &document["MediaTypes"];
        let image = document["Image"].text().or(document["ImageName"].text()).map(str::to_owned);
        let insert = action_target(document, "#VirtualMedia.InsertMedia");
        let control = oem_action_target(document, ".VmmControl").filter(|_| insert.is_none());
        Self {
            link,
            etag: answer.etag(),
            loading: control.map_or(Loading::Standard, Loading::VmmControl),
            insert,
            insert_info: document["Actions"]["#VirtualMedia.InsertMedia"]["@Redfish.ActionInfo"].text().map(Into::into),
            eject: action_target(document, "#VirtualMedia.EjectMedia"),
            takes_cd: types.lists("CD") || types.lists("DVD"),
            takes_usb_stick: types.lists("USBStick"),
            inserted: document["Inserted"].flag().unwrap_or(image.is_some()),
            is_disconnected: document["ConnectedVia"].is("NotConnected"),
            verifies_certificate: document["VerifyCertificate"].flag() == Some(true),
            image,
        }
    }

    fn has_actions(&self) -> bool {
        self.insert.is_some() || self.eject.is_some()
    }

    /// Some BMCs show only the file's name.
    fn holds(&self, url: &str) -> bool {
        self.inserted && self.image.as_deref().is_some_and(|image| image == url || image == last_segment(url))
    }
}

impl Slots {
    /// Deals the CD slots to the two drives in turn, by name. With only one, data goes to a USB slot.
    fn deal(mut slots: Vec<Slot>, names: &[String], boot_image: Option<&str>) -> Self {
        slots.sort_by_cached_key(|slot| name_order(&slot.link));
        slots.truncate(MAX_SLOTS);
        let (mut cds, others): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.takes_cd);
        // Beside slots with actions, one without is reserved for the BMC's own console.
        if cds.iter().any(Slot::has_actions) {
            cds.retain(Slot::has_actions);
        }
        let is_named = |slot: &Slot| allows(names, last_segment(&slot.link));
        if cds.iter().any(is_named) {
            cds.retain(is_named);
        }
        let boot = cds.iter().step_by(2).cloned().collect();
        let data = match cds.len() {
            0 | 1 => others.into_iter().filter(|slot| slot.takes_usb_stick).collect(),
            _ => cds.into_iter().skip(1).step_by(2).collect(),
        };
        let mut slots = Self { boot, data };
        let is_borrowed = |slot: &&Slot| slot.takes_cd && boot_image.is_some_and(|url| slot.holds(url));
        if slots.boot.iter().all(|slot| !slot.inserted)
            && let Some(link) = slots.data.iter().find(is_borrowed).map(|slot| slot.link.clone())
        {
            slots.put_first(&link, Drive::Boot);
        }
        slots
    }

    fn only(slot: Slot) -> Self {
        Self { boot: vec![slot], data: Vec::new() }
    }

    pub fn of(&mut self, drive: Drive) -> &mut Vec<Slot> {
        match drive {
            Drive::Boot => &mut self.boot,
            Drive::Data => &mut self.data,
        }
    }

    /// Makes a slot of either drive this drive's first.
    pub fn put_first(&mut self, link: &str, drive: Drive) {
        let take = |slots: &mut Vec<Slot>| Some(slots.remove(slots.iter().position(|slot| slot.link == link)?));
        if let Some(slot) = take(&mut self.boot).or_else(|| take(&mut self.data)) {
            self.of(drive).insert(0, slot);
        }
    }
}

impl Machine {
    /// A fresh reading of the drive's slots.
    pub(super) async fn read_slots(&mut self, drive: Drive) -> Result<Vec<Slot>, Fault> {
        let mut slots = match self.reread_slots(drive).await? {
            Some(slots) => slots,
            // A drive that is missing is looked for each time, since someone may have turned it on.
            None => Box::pin(self.find_slots()).await?.of(drive).clone(),
        };
        // Some BMCs go on showing an image that they have let go of.
        self.ejected.retain(|link| slots.iter().all(|slot| slot.link != *link || slot.inserted));
        for slot in slots.iter_mut().filter(|slot| slot.is_disconnected && self.ejected.contains(&slot.link)) {
            (slot.inserted, slot.image) = (false, None);
        }
        Ok(slots)
    }

    async fn reread_slots(&mut self, drive: Drive) -> Result<Option<Vec<Slot>>, Failure> {
        let Some(known) = self.slots.as_mut().map(|slots| slots.of(drive).clone()) else { return Ok(None) };
        let read = match &known[..] {
            [] | [Slot { loading: Loading::Dormant, .. }] => return Ok(None),
            [config @ Slot { loading: Loading::IsoConfig { collection }, .. }] => {
                self.read_collection(collection).await.map(|members| vec![with_mounted(config.clone(), &members)])
            }
            _ => {
                let links = known.iter().map(|slot| slot.link.clone()).collect();
                self.client.get_each(links, READ_PURPOSE, |_| false, Slot::parse).await
            }
        };
        let fresh = tolerate(read, Failure::is_absent)?;
        if let Some((slots, fresh)) = self.slots.as_mut().zip(fresh.as_ref()) {
            slots.of(drive).clone_from(fresh);
        }
        Ok(fresh)
    }

    /// Uses one collection only: the system's and the manager's may show the same devices under other names.
    async fn find_slots(&mut self) -> Result<&mut Slots, Fault> {
        let system = self.known_system().await?;
        let mut slots = self.slots_in(system.virtual_media.as_deref()).await?;
        if slots.is_none() {
            let links = self.manager_links(&system.managers).await?;
            let managers = self.client.get_each(links, MANAGER_PURPOSE, Failure::is_absent, Manager::parse).await?;
            if let Some(first) = managers.first() {
                self.meet(first.clone());
            }
            for manager in &managers {
                if slots.is_none() {
                    slots = self.slots_in(manager.virtual_media.as_deref()).await?;
                }
            }
            slots = slots.or_else(|| self.dormant_slot().map(Slots::only));
        }
        Ok(self.slots.insert(slots.unwrap_or_default()))
    }

    /// `None` unless the collection has a CD slot.
    async fn slots_in(&self, collection: Option<&str>) -> Result<Option<Slots>, Failure> {
        let Some(collection) = collection else { return Ok(None) };
        let quirks = self.client.quirks();
        let members = self.read_collection(collection).await?;
        if quirks.has(Quirk::MountByIsoConfig)
            && !members.iter().any(Slot::has_actions)
            && let Some(config) = self.iso_config(collection).await?
        {
            return Ok(Some(Slots::only(with_mounted(config, &members))));
        }
        Ok(Some(Slots::deal(members, &quirks.slots, self.boot_image.as_deref())).filter(|slots| !slots.boot.is_empty()))
    }

    /// A slot that fails to show is an error, as it would shift the rest.
    async fn read_collection(&self, collection: &str) -> Result<Vec<Slot>, Failure> {
        let links = tolerate(self.client.members(collection, READ_PURPOSE).await, Failure::is_absent)?;
        self.client.get_each(links.unwrap_or_default(), READ_PURPOSE, Failure::is_absent, Slot::parse).await
    }

    async fn iso_config(&self, collection: &str) -> Result<Option<Slot>, Failure> {
        let document = tolerate(self.client.get(collection, READ_PURPOSE).await, Failure::is_absent)?;
        let link = document.and_then(|answer| oem_parts(&answer.body).find_map(|oem| oem["VirtualMediaConfig"].link()));
        let Some(link) = link else { return Ok(None) };
        let config = tolerate(self.client.get(&link, READ_PURPOSE).await, Failure::is_absent)?;
        Ok(config.map(|config| {
            let target = |name: &str| {
                let usual = || format!("{}/Actions/{name}", link.trim_end_matches('/'));
                Some(action_target(&config.body, &format!("#{name}")).unwrap_or_else(usual))
            };
            Slot {
                insert: target("IsoConfig.Mount"),
                eject: target("IsoConfig.UnMount"),
                etag: config.etag(),
                loading: Loading::IsoConfig { collection: collection.to_owned() },
                link: link.clone(),
                ..Slot::default()
            }
        }))
    }

    fn dormant_slot(&self) -> Option<Slot> {
        let manager = self.manager.as_ref().filter(|_| self.client.quirks().has(Quirk::EnableRemoteMedia))?;
        let action = manager.enable_remote_media.clone()?;
        let insert = (!manager.has_remote_media_on).then_some(action);
        Some(Slot { link: manager.link.clone(), loading: Loading::Dormant, insert, ..Slot::default() })
    }
}

fn with_mounted(config: Slot, members: &[Slot]) -> Slot {
    let mounted = members.iter().find(|member| member.inserted && (member.takes_cd || !member.takes_usb_stick));
    Slot { inserted: mounted.is_some(), image: mounted.and_then(|member| member.image.clone()), ..config }
}
