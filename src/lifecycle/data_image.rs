//! A host's DataImage: a second image, changed only just before the machine boots.

use super::facts::ImageSource;
use super::pass::{Flow, Pass};
use crate::resources::companions::{DATA_IMAGE_FINALIZER, DataImageError, DataImageSpec};
use crate::resources::host::Image;
use crate::resources::machine::Drive;
use crate::resources::progress::Activity;

impl Pass<'_> {
    pub(super) fn wanted_data_source(&self) -> Option<ImageSource> {
        let wanted = self.facts.data_image.filter(|image| !image.metadata.is_deleting())?;
        Some(self.source(Drive::Data, &Image { url: wanted.spec.url.clone(), ..Image::default() }))
    }

    /// Finds what would stop [`Self::prepare_data_image`], without changing the machine.
    pub(super) fn check_data_image(&mut self) -> Flow {
        let attached = self.attachment(Drive::Data).map(|attached| &attached.source);
        let Some(source) = self.wanted_data_source().filter(|wanted| Some(wanted) != attached) else { return Ok(()) };
        self.require_drive(Drive::Data)?;
        self.ensure_fetched(&source)
    }

    pub(super) fn prepare_data_image(&mut self) -> Flow {
        let wanted = self.wanted_data_source();
        if self.progress.inherited_data
            || self.attachment(Drive::Data).map(|attached| &attached.source) != wanted.as_ref()
        {
            self.remove_data_image()?;
        }
        let Some(source) = wanted else { return Ok(()) };
        self.require_drive(Drive::Data)?;
        let attachment = self.ensure_attached(&source)?;
        self.ensure_inserted(attachment)
    }

    pub(super) fn remove_data_image(&mut self) -> Flow {
        if self.progress.inherited_data || self.attachment(Drive::Data).is_some() {
            self.ensure_ejected(Drive::Data)?;
            self.progress.inherited_data = false;
        }
        self.ensure_released(Drive::Data)
    }

    pub(super) fn report_data_image(&mut self) {
        let attachment = self.attachment(Drive::Data);
        let activities = [Activity::ReadDataDrive, Activity::DataDrive, Activity::DataImage];
        let failure = activities.into_iter().find_map(|activity| self.setback(activity)).map(|setback| {
            DataImageError { count: self.host.status.error_count.max(1), message: setback.message.clone() }
        });
        let Some(image) = &mut self.data_image else { return };

        if image.metadata.is_deleting() {
            if attachment.is_none() || self.detached {
                image.metadata.remove_finalizer(DATA_IMAGE_FINALIZER);
            }
        } else if !self.detached {
            image.metadata.add_finalizer(DATA_IMAGE_FINALIZER);
            if !image.metadata.is_owned_by(&self.host.metadata.uid) {
                image.metadata.owner_references.push(self.host.as_owner());
            }
        }
        let before = image.status.clone();
        image.status.error = failure;
        image.status.attached_image = attachment
            .filter(|_| self.progress.data_medium.is_some())
            .map(|attachment| DataImageSpec { url: attachment.source.url.clone() });
        if image.status != before || before.last_reconciled.is_none() {
            image.status.last_reconciled = Some(self.now.into());
        }
    }
}
