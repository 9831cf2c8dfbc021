//! Reads, fills and empties the virtual drives, choosing among their slots.

use super::Machine;
use super::answer::Failure;
use super::slots::Slot;
use crate::bmc::profiles::{ImageScheme, Quirk};
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::machine::{Drive, DriveReading};

impl Machine {
    /// Lets the boot drive find its image again, after a restart, in a slot that it had to borrow.
    pub fn expect_boot_image(&mut self, url: Option<&str>) {
        if self.boot_image.as_deref() != url {
            self.boot_image = url.map(Into::into);
        }
    }

    pub async fn read_drive(&mut self, drive: Drive) -> Result<DriveReading, Fault> {
        let slots = self.read_slots(drive).await?;
        Ok(match slots.iter().find(|slot| slot.inserted) {
            Some(slot) => DriveReading::Inserted { image: slot.image.clone() },
            None if slots.is_empty() => DriveReading::Missing,
            None => DriveReading::Empty,
        })
    }

    pub async fn insert(&mut self, drive: Drive, url: &str) -> Result<(), Fault> {
        let system = self.system_for_write().await?;
        let result = Box::pin(self.fill(drive, url)).await;
        self.date_lessons(&system).await;
        result
    }

    async fn fill(&mut self, drive: Drive, url: &str) -> Result<(), Fault> {
        let known = self.slots.as_mut().map(|slots| slots.of(drive).clone());
        let slots = match known.filter(|slots| !slots.is_empty() && slots.iter().all(|slot| !slot.inserted)) {
            Some(slots) => slots,
            None => self.read_slots(drive).await?,
        };
        if let Some(slot) = slots.iter().find(|slot| slot.inserted) {
            return self.settle_occupied(slot, url);
        }
        if is_plain_http(url) && self.needs_https_images() && !self.has_asked_for_https {
            // The caller chose the URL from a reading that did not say so yet.
            return Err(self.client.fault(FaultKind::Transient, "takes images only over HTTPS"));
        }
        if !slots.is_empty() {
            self.set_media_attributes().await?;
        }
        let mut refusals = Vec::new();
        for (rank, slot) in slots.iter().enumerate() {
            if self.offer(drive, slot, url, &mut refusals).await? {
                if rank > 0 {
                    self.move_slot(slot, drive);
                }
                return Ok(());
            }
        }
        if drive == Drive::Boot && !slots.is_empty() && !self.client.quirks().has(Quirk::FixedBootSlot) {
            let spare = self.slots.as_ref().is_some_and(|slots| slots.data.iter().any(|slot| slot.takes_cd));
            let spare = if spare { self.read_slots(Drive::Data).await? } else { Vec::new() };
            for slot in spare.iter().filter(|slot| slot.takes_cd && !slot.inserted) {
                // First, so that an insert which gets no answer is looked for there.
                self.move_slot(slot, Drive::Boot);
                if self.offer(drive, slot, url, &mut refusals).await? {
                    return Ok(());
                }
                self.move_slot(slot, Drive::Data);
            }
        }
        if !is_plain_http(url) {
            // HTTPS was no help, so plain HTTP deserves another try.
            self.client.learn(|lessons| lessons.needs_https = false);
        }
        // A slot that cannot insert at all says least about the cause.
        Err(refusals.into_iter().min_by_key(Failure::is_absent).map_or_else(|| self.no_such_drive(drive), Fault::from))
    }

    /// Returns false if the slot refuses the image, and another may be tried.
    async fn offer(
        &mut self,
        drive: Drive,
        slot: &Slot,
        url: &str,
        refusals: &mut Vec<Failure>,
    ) -> Result<bool, Fault> {
        let result = Box::pin(self.insert_into(slot, url)).await;
        if result.as_ref().err().is_none_or(|failure| failure.fault.kind == FaultKind::Unanswered) {
            self.ejected.retain(|link| *link != slot.link);
        }
        let Err(failure) = result else { return Ok(true) };
        let may_change = self.client.quirks().image_scheme != Some(ImageScheme::Http) && !self.needs_https_images();
        if may_change && is_plain_http(url) && failure.objects_to_scheme() {
            self.client.learn(|lessons| lessons.needs_https = true);
            return Err(failure.with_kind(FaultKind::Transient).into());
        }
        let is_conflict = failure.has_status(&[409]) && failure.fault.kind == FaultKind::Refused;
        if !failure.is_rejection() && !is_conflict {
            return Err(failure.into());
        }
        refusals.push(failure);
        // If the slot refused because it is in use, going on would mount a second image.
        match self.read_slots(drive).await?.iter().find(|slot| slot.inserted) {
            Some(slot) => self.settle_occupied(slot, url).map(|()| true),
            None => Ok(false),
        }
    }

    fn move_slot(&mut self, slot: &Slot, drive: Drive) {
        if let Some(slots) = &mut self.slots {
            slots.put_first(&slot.link, drive);
            self.client.learn(|lessons| lessons.moved_slots = true);
        }
    }

    pub async fn eject(&mut self, drive: Drive) -> Result<(), Fault> {
        for slot in self.read_slots(drive).await?.into_iter().filter(|slot| slot.inserted) {
            match Box::pin(self.eject_from(&slot)).await {
                // A slot that read as disconnected while in use tells nothing by that.
                Ok(()) if slot.is_disconnected || self.ejected.contains(&slot.link) => {}
                Ok(()) => self.ejected.push(slot.link),
                Err(failure) => {
                    // Someone else may have been quicker.
                    let again = self.read_slots(drive).await;
                    if !again.is_ok_and(|again| again.iter().all(|other| other.link != slot.link || !other.inserted)) {
                        return Err(failure.into());
                    }
                }
            }
        }
        Ok(())
    }

    fn settle_occupied(&self, slot: &Slot, url: &str) -> Result<(), Fault> {
        if slot.image.as_deref() == Some(url) {
            return Ok(());
        }
        let what = format!("already has another image in {}; eject it", self.client.shown(&slot.link));
        Err(self.client.fault(FaultKind::Refused, what))
    }

    fn no_such_drive(&self, drive: Drive) -> Fault {
        let what = match drive {
            Drive::Boot => "has no virtual CD drive; turn on virtual media in its settings, and check its licence",
            Drive::Data => "has no second virtual drive for a data image; add one in its settings, or do without",
        };
        self.client.fault(FaultKind::Refused, what)
    }
}

pub fn is_plain_http(url: &str) -> bool {
    url.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("http:"))
}
