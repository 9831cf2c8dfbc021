//! Follows an agent that has been booted: waits for its word, notices its loss, and gives it jobs.

use jiff::{SignedDuration, Timestamp};

use super::agent_facts::{Agent, Assignment, Contact, LONGEST_REPORT_GAP, Work};
use super::images::download_amount;
use super::pass::{Flow, Pass};
use super::step::{Action, Reason, Step, Wait};
use crate::proto::{Inventory, JobState, JobStatus};
use crate::resources::agent_progress::{AgentTask, BootStage};
use crate::resources::fault::FaultKind;
use crate::resources::progress::Activity;
use crate::resources::text::{quoted, quoted_at_length};

/// The agent carries on through a break in the network, so this is generous.
const LONGEST_SILENCE: SignedDuration = SignedDuration::from_mins(5);
/// How soon a power cut is noticed.
const POWER_CHECK: SignedDuration = SignedDuration::from_secs(15);
const TOLERATED_LOSSES: u32 = 3;

/// An agent that is in touch.
pub(super) struct LiveAgent<'a> {
    agent: &'a Agent,
    contact: &'a Contact,
    pub inventory: &'a Inventory,
}

/// How a job is shown, and how long it may take.
pub(super) struct Job {
    pub id: String,
    pub reason: Reason,
    /// Completes "the agent is".
    pub doing: String,
    pub limit: SignedDuration,
}

impl<'a> LiveAgent<'a> {
    pub fn status_of(&self, id: &str) -> Option<&'a JobStatus> {
        self.contact.job.as_ref().filter(|job| job.id == id)
    }
}

impl<'a> Pass<'a> {
    /// Ends a boot that is of no more use.
    pub(super) fn review_boot(&mut self) -> Flow {
        let Some(boot) = self.progress.agent.as_deref().filter(|boot| !boot.has_ended()).cloned() else {
            return Ok(());
        };
        let (agent, has_started) = (self.facts.agent, boot.stage >= BootStage::Starting);
        if let Some(why) = agent.and_then(|agent| agent.heard.stranger.as_ref()) {
            return Err(self.give_up_on_agent(format!(
                "the agent that called is not on this host's machine, and was given nothing: {why}. Check \
                 spec.bootMACAddress and spec.bmc.address"
            )));
        }
        let keys: Vec<_> = self.reboot_keys().collect();
        self.progress.answered_reboots.retain(|key| keys.contains(key));
        let is_forced = self.forced_reboots().any(|key| !self.progress.answered_reboots.contains(key));
        if has_started && (is_forced || boot.mode != Some(self.boot_mode())) {
            self.event("AgentRestarted", "The agent is booted again, for a forced reboot or another boot mode");
            self.set_boot_stage(BootStage::Over);
            return Ok(());
        }
        let is_off = |pass: &mut Self| Ok(has_started && pass.needs_power_on()?);
        let why = match agent {
            None if has_started => "its token is gone",
            Some(agent) if agent.has_restarted => "the machine restarted",
            Some(agent) if agent.is_bound && !has_started => "the machine was started by someone else",
            Some(agent) if agent.iso.is_lost && !agent.is_bound => "the agent image has changed",
            Some(agent) if (agent.is_bound || boot.stage == BootStage::Running) && is_off(self)? => {
                "the machine lost its power"
            }
            _ => return Ok(()),
        };
        if boot.losses >= TOLERATED_LOSSES {
            return Err(self.give_up_on_agent(format!(
                "{} boots of the agent in a row were cut short, the last because {why}; check the machine's console \
                 and power supply, and that nothing else controls it",
                boot.losses + 1
            )));
        }
        self.warn("AgentLost", format!("The agent is booted again with a new token, because {why}"));
        if let Some(boot) = &mut self.progress.agent {
            (boot.stage, boot.losses) = (BootStage::Over, boot.losses + 1);
        }
        Ok(())
    }

    /// Boots the agent if need be, and returns once it has listed the disks.
    pub(super) fn ensure_agent(&mut self) -> Flow<LiveAgent<'a>> {
        let agent = self.ensure_agent_started()?;
        let heard = &agent.heard;
        let contact = heard.contact.as_ref();
        if let Some(contact) = contact.filter(|contact| self.now < contact.at + LONGEST_REPORT_GAP)
            && let Some(inventory) = &contact.inventory
        {
            return Ok(LiveAgent { agent, contact, inventory });
        }
        let boot_time = self.facts.policy.agent.as_ref().map_or(LONGEST_SILENCE, |policy| policy.boot_time);
        let silence = LONGEST_SILENCE.min(boot_time).max(LONGEST_REPORT_GAP * 2);
        if agent.is_bound {
            let deadline = contact.map_or(heard.listening_since, |contact| contact.at) + silence;
            let job = contact.and_then(|contact| contact.job.as_ref()).filter(|job| job.state() == JobState::Running);
            let last =
                job.map(|job| format!(" in mid-job, at {}", download_amount(job.bytes_done, Some(job.bytes_total))));
            let what = format!("the agent called home, but has fallen silent{}", last.unwrap_or_default());
            if self.now >= deadline {
                return Err(self.give_up_on_agent(format!(
                    "{what}, for {silence:#}; `metald logs` has its last lines. Check the machine's console, and its \
                     network's way to {}",
                    agent.endpoint
                )));
            }
            let what = if contact.is_some() { &what } else { "waiting for the agent's next report" };
            return Err(self.wait_for_agent(Reason::AgentSilent, what, deadline));
        }
        let started_at = self.progress.agent.as_ref().and_then(|boot| boot.started_at).unwrap_or(self.now);
        let deadline = (started_at + boot_time).max(heard.listening_since + silence.min(boot_time));
        let (trail, advice) = self.boot_trail(agent);
        if self.now >= deadline {
            let message =
                format!("the agent did not call home within {boot_time:#} of the power-on, and {trail}: {advice}");
            return Err(self.give_up_on_agent(message));
        }
        Err(self.wait_for_agent(Reason::StartingAgent, format!("the machine is booting the agent; {trail}"), deadline))
    }

    /// Returns once the agent has done the job. `assign` says what the job is, unless the agent has it already.
    pub(super) fn ensure_done(
        &mut self,
        live: &LiveAgent<'a>,
        job: &Job,
        assign: impl FnOnce(&mut Self) -> Flow<Assignment>,
    ) -> Flow {
        let Job { id, doing, limit, .. } = job;
        let status = live.status_of(id);
        if status.is_none() && live.agent.heard.offered.as_ref() != Some(id) {
            let assignment = assign(self)?;
            let is_able = match assignment.work {
                Work::Clean(_) => live.contact.can_clean,
                Work::Write(_) => live.contact.can_write,
            };
            if !is_able {
                let remedy = "build it again with `metald agent-image build`";
                return Err(self.give_up_on_agent(format!("the agent image is not capable of {doing}; {remedy}")));
            }
            self.task_deadline(job);
            return Err(self.attempt(Action::Assign(Box::new(assignment))));
        }
        let amount = match status.map(|status| (status.state(), status)) {
            Some((JobState::Done, status)) => {
                status.warnings.iter().for_each(|text| self.warn("AgentWarning", quoted(text)));
                return Ok(());
            }
            Some((JobState::Failed, status)) => {
                let effect = if status.touched { "" } else { " No disk was changed" };
                let message = format!("the agent failed at {doing}: {}.{effect}", quoted_at_length(&status.message));
                return Err(self.give_up_on_agent(message));
            }
            Some((_, status)) if status.bytes_done > 0 || status.bytes_total > 0 => {
                format!(": {}", download_amount(status.bytes_done, Some(status.bytes_total)))
            }
            _ => String::new(),
        };
        let deadline = self.task_deadline(job);
        if self.now >= deadline {
            let message = format!("the agent is still {doing} after {limit:#}{amount}; see `metald logs`");
            return Err(self.give_up_on_agent(message));
        }
        Err(self.wait_for_agent(job.reason, format!("the agent is {doing}{amount}"), deadline))
    }

    /// The time starts with the first call for this job.
    pub(super) fn task_deadline(&mut self, Job { id, limit, .. }: &Job) -> Timestamp {
        let Some(boot) = &mut self.progress.agent else { return self.now };
        boot.task.take_if(|task| task.id != *id);
        boot.task.get_or_insert_with(|| AgentTask { id: id.clone(), since: self.now }).since + *limit
    }

    pub(super) fn wait_for_agent(&self, reason: Reason, what: impl Into<String>, deadline: Timestamp) -> Step {
        Step::Wait(Wait::timed(reason, what, deadline, "the wait is given up").checking_at(self.now + POWER_CHECK))
    }

    /// The token ends, but the machine stays on until the retry, so that its console can be read.
    pub(super) fn give_up_on_agent(&mut self, message: String) -> Step {
        if let Some(boot) = &mut self.progress.agent {
            (boot.stage, boot.losses) = (BootStage::Over, 0);
        }
        self.fail(Activity::Agent, FaultKind::Refused, message)
    }
}
