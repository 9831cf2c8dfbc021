//! Has the agent write a disk image, and then starts the machine from its disk.

use jiff::SignedDuration;

use super::agent_facts::{Assignment, Work};
use super::agent_watch::Job;
use super::disks::{DiskRules, describe};
use super::facts::DiskFormat;
use super::pass::{Flow, Pass, fingerprint};
use super::step::{Reason, Step};
use crate::resources::disk_names::PROTECT_DISKS;
use crate::resources::host::{BootMode, Image, ImageFormat};
use crate::resources::machine::{Drive, Reset};
use crate::resources::progress::{Activity, Command, Deployment, Stage};
use crate::resources::text::url_origin;

const WRITE_LIMIT: SignedDuration = SignedDuration::from_hours(4);

impl DiskFormat {
    /// `None` for a live ISO.
    pub(super) fn of(image: &Image) -> Option<Self> {
        match image.format {
            Some(ImageFormat::LiveIso) => None,
            Some(ImageFormat::Raw) => Some(Self::Raw),
            Some(ImageFormat::Qcow2) => Some(Self::Qcow2),
            Some(ImageFormat::Vdi | ImageFormat::Vmdk) | None => Some(Self::Undeclared),
        }
    }
}

impl Pass<'_> {
    /// Why this disk image cannot be written, whatever it holds.
    pub(super) fn check_disk_image(&self, image: &Image) -> Result<(), String> {
        let unread = |name| {
            format!("metald does not write {name} images; convert it to raw or qcow2, as with `qemu-img convert`")
        };
        Err(match (image.format, self.agent_obstacle()) {
            (Some(ImageFormat::Vdi), _) => unread("vdi"),
            (Some(ImageFormat::Vmdk), _) => unread("vmdk"),
            _ if image.url.get(..6).is_some_and(|scheme| scheme.eq_ignore_ascii_case("oci://")) => {
                "metald does not pull oci:// images; serve the disk image over HTTP or HTTPS".to_owned()
            }
            _ if self.recipe(image).is_some() => "the image is an ISO; set spec.image.format to live-iso".to_owned(),
            (_, Some(obstacle)) => {
                format!(
                    "writing a disk image needs an agent, and {obstacle}. For an ISO, set spec.image.format: live-iso"
                )
            }
            _ => return Ok(()),
        })
    }

    /// What a write needs besides its image. It changes nothing on the machine.
    pub(super) fn check_write_settings(&mut self) -> Flow {
        let faults = self.facts.data_faults;
        let fault = faults
            .config_drive
            .clone()
            .or_else(|| faults.agent_network.clone())
            .or_else(|| DiskRules::of(&self.facts.host.metadata).err());
        self.require(Activity::WriteSettings, fault.map_or(Ok(()), Err))
    }

    pub(super) fn write_image(&mut self, deployment: &Deployment) -> Flow<Step> {
        if deployment.disk.is_none() {
            self.check_write_settings()?;
        }
        if self.boot_stage().is_none() {
            self.check_abilities(self.boot_mode())?;
        }
        let live = self.ensure_agent()?;
        // The agent may still be waiting for the image, with the disk as it was.
        if let Some(disk) = &deployment.disk
            && self.progress.agent.as_ref().is_some_and(|boot| boot.writes > 0)
            && DiskRules::of(&self.facts.host.metadata).is_ok_and(|rules| rules.protects(&live.inventory.disks, disk))
        {
            return Err(self.give_up_on_agent(format!(
                "the write was stopped, because annotation {PROTECT_DISKS} now protects {disk}; what was on that disk \
                 may already be lost"
            )));
        }
        let job = Job {
            // It names no disk, so that an edit to the hints cannot move a write that has begun.
            id: format!("write-{}", fingerprint(&deployment.image.url)),
            reason: Reason::WritingImage,
            doing: format!("writing the image to {}", deployment.disk.as_deref().unwrap_or("its disk")),
            limit: WRITE_LIMIT,
        };
        self.ensure_done(&live, &job, |pass| {
            pass.check_write_settings()?;
            let hints = pass.host.status.provisioning.root_device_hints.clone().unwrap_or_default();
            let are_explicit = pass.spec.root_device_hints.as_ref().is_some_and(|own| *own != Default::default());
            let rules = DiskRules::of(&pass.facts.host.metadata);
            let choice = rules.and_then(|rules| rules.for_image(&live.inventory.disks, &hints, are_explicit));
            let disk = pass.require(Activity::Disks, choice)?;
            pass.progress.agent.iter_mut().for_each(|boot| boot.writes += 1);
            pass.advance(Stage::Touched);
            pass.progress.deployment.get_or_insert_default().disk = Some(describe(disk));
            let message = format!("Writing the image from {} to {}", url_origin(&deployment.image.url), describe(disk));
            Ok(Assignment {
                id: job.id.clone(),
                work: Work::Write(disk.clone().into()),
                notice: ("DiskChosen", message),
            })
        })?;
        self.event("ImageWritten", format!("The image is on {}", deployment.disk.as_deref().unwrap_or("its disk")));
        let deployment = self.progress.deployment.get_or_insert_default();
        (deployment.written, deployment.foreign_origin) = (true, None);
        Ok(Step::Again)
    }

    pub(super) fn boot_written_disk(&mut self, stage: Stage) -> Flow<Step> {
        self.dismiss_agent()?;
        self.ensure_released(Drive::Boot)?;
        let must_reset = stage != Stage::Booting && self.stop_machine()?;
        if self.boot_mode() == BootMode::UefiSecureBoot {
            self.ensure_secure_boot(true)?;
        }
        self.await_leave_to_start()?;
        let step = self.send(Command::Reset(if must_reset { Reset::ForceRestart } else { Reset::On }))?;
        self.note_boot();
        Ok(step)
    }
}
