//! Erases a machine's disks, when it is new and when it is deprovisioned.
//!
//! A cleaning is owed only if it was recorded as the host registered or began to deprovision. So turning the agent on
//! wipes nothing, and a cleaning that was skipped is never made up.

use jiff::SignedDuration;

use super::agent_facts::{Assignment, Work};
use super::agent_watch::Job;
use super::disks::DiskRules;
use super::pass::{Flow, Pass, fingerprint};
use super::step::{Reason, Step};
use crate::resources::agent_progress::{BootStage, Cleaning};
use crate::resources::host::{CleaningMode, State};
use crate::resources::progress::Activity;

pub(super) const CLEANED: &str = "Cleaned";
const JOB_PREFIX: &str = "clean-";
const CLEANING_LIMIT: SignedDuration = SignedDuration::from_mins(30);

impl Pass<'_> {
    pub(super) fn owe_cleaning(&mut self) {
        self.progress.cleaning = self.agent_obstacle().is_none().then_some(Cleaning::Owed);
    }

    pub(super) fn cleaning_is_due(&self) -> bool {
        self.progress.cleaning == Some(Cleaning::Owed)
            && !self.cleaning_is_disabled()
            && self.agent_obstacle().is_none()
    }

    fn cleaning_is_disabled(&self) -> bool {
        // Admission refuses this late edit, but a cluster may run without it.
        let runs_something_else = self.spec.externally_provisioned && self.state() != State::Deprovisioning;
        self.spec.automated_cleaning_mode == Some(CleaningMode::Disabled) || runs_something_else
    }

    /// Returns once no cleaning is due.
    pub(super) fn clean(&mut self) -> Flow {
        if !self.cleaning_is_due() {
            self.stop_cleaning();
            self.recover(Activity::Disks);
            return Ok(());
        }
        let rules = DiskRules::of(&self.facts.host.metadata).inspect_err(|_| self.stop_cleaning());
        let rules = rules.map_err(|why| self.block(Activity::Disks, why))?;
        let live = self.ensure_agent()?;
        let choice = rules.for_cleaning(&live.inventory.disks).inspect_err(|_| self.stop_cleaning());
        let choice = self.require(Activity::Disks, choice)?;
        // An edit that changes the choice makes it another job, which stops the first.
        let names: Vec<_> = choice.erased.iter().map(|disk| disk.name.as_str()).collect();
        let writes = self.progress.agent.as_ref().map_or(0, |boot| boot.writes);
        let id = format!("{JOB_PREFIX}{writes}-{}", fingerprint(&names.join(" ")));
        let job =
            Job { id, reason: Reason::CleaningDisks, doing: "erasing the disks".to_owned(), limit: CLEANING_LIMIT };
        self.ensure_done(&live, &job, |_| {
            let notice = ("CleaningStarted", format!("To be erased: {choice}"));
            Ok(Assignment { id: job.id.clone(), work: Work::Clean(choice.erased.clone()), notice })
        })?;
        let message = format!("Erased: {choice}");
        self.set_condition(CLEANED, true, "Erased", &message);
        self.event("CleaningComplete", message);
        self.progress.cleaning = Some(Cleaning::Done);
        Err(Step::Again)
    }

    /// An agent carries on with its job until it gets another, or its token ends.
    fn stop_cleaning(&mut self) {
        let task = self.progress.agent.as_ref().and_then(|boot| boot.task.as_ref());
        if self.progress.cleaning == Some(Cleaning::Owed)
            && self.boot_stage() == Some(BootStage::Running)
            && task.is_some_and(|task| task.id.starts_with(JOB_PREFIX))
        {
            self.set_boot_stage(BootStage::Over);
        }
    }

    /// For the end of a state that cleans.
    pub(super) fn report_cleaning(&mut self) {
        if self.progress.cleaning == Some(Cleaning::Done) {
            // The status that says more may have been lost in a crash.
            if self.host.status.condition(CLEANED).is_none_or(|condition| condition.reason != "Erased") {
                self.set_condition(CLEANED, true, "Erased", "event CleaningStarted lists the disks");
            }
            return;
        }
        if self.cleaning_is_disabled() {
            return self.set_condition(CLEANED, false, "Disabled", "cleaning is disabled");
        }
        let (reason, why) = match self.agent_obstacle() {
            Some(obstacle) => ("NoAgent", format!("that needs an agent, and {obstacle}")),
            None => ("NotOwed", "this step began before the host could be cleaned".to_owned()),
        };
        let message = format!(
            "the disks were not cleaned and keep their data, because {why}. Set spec.automatedCleaningMode to disabled \
             to accept that"
        );
        self.warn("CleaningSkipped", &message);
        self.set_condition(CLEANED, false, reason, &message);
    }
}
