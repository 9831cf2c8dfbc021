//! Reports to the daemon and follows its instructions, for as long as the token holds.

mod connection;
mod jobs;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::info;

use self::connection::{Daemon, Failure};
use self::jobs::Jobs;
use crate::log::Log;
use crate::machine::Machine;
use crate::network::Network;
use crate::proto::{Ability, BootSettings, Instruction, Report};

/// Keeps a daemon that answers at once from being flooded.
const SHORTEST_ROUND: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// How often a held call is dropped to report progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// Then one call is waited out, so that an instruction arrives over the slowest link too.
const MAX_DROPPED_CALLS: u32 = 10;
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

pub struct Session {
    daemon: Daemon,
    machine: Arc<Machine>,
    jobs: Jobs,
    log: Log,
    boot_id: String,
    send_inventory: bool,
    dropped_calls: u32,
    contact: Contact,
}

enum Contact {
    NotYet,
    Made,
    Lost { reason: String, told_at: Instant, retry: Duration },
}

impl Session {
    /// `job_record` is a file that outlasts this process but not this boot.
    pub fn new(
        settings: &BootSettings,
        machine: Machine,
        log: Log,
        boot_id: String,
        job_record: Option<PathBuf>,
    ) -> Result<Self> {
        let machine = Arc::new(machine);
        Ok(Self {
            daemon: Daemon::new(settings)?,
            jobs: Jobs::new(machine.clone(), job_record),
            machine,
            log,
            boot_id,
            send_inventory: true,
            dropped_calls: 0,
            contact: Contact::NotYet,
        })
    }

    /// Ends only when the daemon refuses the token.
    pub async fn run(mut self) -> Result<()> {
        info!("calling metald at {}", self.daemon.address);
        loop {
            let started = Instant::now();
            match self.call().await {
                Ok(Some(instruction)) => self.follow(instruction),
                Ok(None) => self.dropped_calls += 1,
                Err(Failure::Passing(reason)) => sleep(self.lose_contact(reason)).await,
                Err(Failure::Refused(reason)) => {
                    self.jobs.stop().await;
                    bail!("metald refused this agent: {reason}");
                }
            }
            sleep_until(started + SHORTEST_ROUND).await;
        }
    }

    /// Gives nothing if the call was dropped for news.
    async fn call(&mut self) -> Result<Option<Instruction>, Failure> {
        self.daemon.connect().await?;
        let unsettled = self.machine.network().filter(|network| !network.is_settled());
        let report = Report {
            boot_id: self.boot_id.clone(),
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            abilities: vec![Ability::Clean.into(), Ability::Write.into()],
            identity: Some(self.machine.identity()),
            inventory: self.send_inventory.then(|| self.machine.inventory()),
            job: self.jobs.status(),
            log: self.log.unacknowledged(),
        };
        let reported = (report.job.clone(), self.log.last_sequence());
        let mut answer = std::pin::pin!(self.daemon.exchange(report));
        loop {
            tokio::select! {
                biased;
                answer = &mut answer => return answer.map(Some),
                () = self.jobs.ended() => return Ok(None),
                () = settling(unsettled) => {
                    self.send_inventory = true;
                    return Ok(None);
                }
                () = sleep(PROGRESS_INTERVAL), if self.dropped_calls < MAX_DROPPED_CALLS => {
                    if (self.jobs.status(), self.log.last_sequence()) != reported {
                        return Ok(None);
                    }
                }
            }
        }
    }

    fn follow(&mut self, instruction: Instruction) {
        if !matches!(self.contact, Contact::Made) {
            info!("metald has answered");
        }
        (self.contact, self.dropped_calls) = (Contact::Made, 0);
        self.send_inventory = instruction.send_inventory;
        self.log.acknowledge(instruction.log_acknowledged);
        self.jobs.follow(instruction.job);
    }

    /// Says why, without filling the console, and returns how long to wait.
    fn lose_contact(&mut self, reason: String) -> Duration {
        let (told_at, retry) = match &self.contact {
            Contact::Lost { reason: known, told_at, retry } => {
                let is_told = *known == reason && told_at.elapsed() < REMINDER_INTERVAL;
                (is_told.then_some(*told_at), LONGEST_RETRY.min(retry.mul_f32(1.3)))
            }
            _ => (None, SHORTEST_ROUND),
        };
        if told_at.is_none() {
            let cards = self.machine.network().map(|network| format!("; {}", network.summary())).unwrap_or_default();
            info!("waiting for metald at {}: {reason}{cards}", self.daemon.address);
        }
        self.contact = Contact::Lost { reason, told_at: told_at.unwrap_or_else(Instant::now), retry };
        retry
    }
}

async fn settling(network: Option<&Network>) {
    match network {
        Some(network) => network.settled().await,
        None => std::future::pending().await,
    }
}
