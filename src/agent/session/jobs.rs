//! Runs one job at a time, on a thread of its own.

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use prost::Message;
use tokio::sync::oneshot;
use tracing::info;

use crate::disk::{self, Monitor};
use crate::identity;
use crate::machine::Machine;
use crate::proto::job::Work;
use crate::proto::{Job, JobState, JobStatus};

pub struct Jobs {
    machine: Arc<Machine>,
    /// Holds the last job's status, for an agent that is started again after a crash.
    record: Option<PathBuf>,
    running: Option<Running>,
    last: Option<JobStatus>,
    /// Starts when the running job has let go of its disk.
    next: Option<Job>,
}

struct Running {
    id: String,
    monitor: Monitor,
    outcome: oneshot::Receiver<Result<Vec<String>>>,
}

impl Jobs {
    pub fn new(machine: Arc<Machine>, record: Option<PathBuf>) -> Self {
        let last = record.as_ref().and_then(|path| JobStatus::decode(&fs::read(path).ok()?[..]).ok());
        Self { machine, record, running: None, last, next: None }
    }

    pub fn status(&self) -> Option<JobStatus> {
        self.running.as_ref().map(Running::status).or_else(|| self.last.clone())
    }

    pub fn follow(&mut self, wanted: Option<Job>) {
        let current = self.status().map(|status| status.id);
        self.next = None;
        if wanted.as_ref().map(|job| &job.id) == current.as_ref() {
            return;
        }
        match (&self.running, wanted) {
            (Some(running), wanted) => {
                running.monitor.cancel();
                self.next = wanted;
            }
            (None, Some(job)) => self.start(job),
            (None, None) => {}
        }
    }

    /// Waits for the running job to end, and for ever if there is none. It may be dropped and called again.
    pub async fn ended(&mut self) {
        let Some(running) = &mut self.running else { return std::future::pending().await };
        let outcome = (&mut running.outcome).await.unwrap_or_else(|_| Err(anyhow!("the job could not be started")));
        let mut status = running.status();
        match outcome {
            Ok(warnings) => {
                warnings.iter().for_each(|warning| info!("warning: {warning}"));
                info!("the job is done");
                status = JobStatus { state: JobState::Done.into(), message: "done".to_owned(), warnings, ..status };
            }
            Err(error) => {
                info!("the job failed: {error:#}");
                status = JobStatus { state: JobState::Failed.into(), message: format!("{error:#}"), ..status };
            }
        }
        self.remember(&status);
        (self.running, self.last) = (None, Some(status));
        if let Some(job) = self.next.take() {
            self.start(job);
        }
    }

    pub async fn stop(&mut self) {
        self.follow(None);
        if self.running.is_some() {
            self.ended().await;
        }
    }

    fn start(&mut self, job: Job) {
        self.remember(&JobStatus {
            id: job.id.clone(),
            state: JobState::Failed.into(),
            message: "the agent crashed during the job; the machine's console may say why".to_owned(),
            touched: true,
            ..JobStatus::default()
        });
        let (sender, outcome) = oneshot::channel();
        let (machine, monitor) = (self.machine.clone(), Monitor::default());
        self.running = Some(Running { id: job.id.clone(), monitor: monitor.clone(), outcome });
        // Without a thread the sender is dropped, which `ended` reports.
        let _ = std::thread::Builder::new().spawn(move || {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| run(&machine, &job, &monitor)));
            let _ = sender.send(outcome.unwrap_or_else(|_| Err(anyhow!("the agent met a bug; its log says where"))));
        });
    }

    fn remember(&self, status: &JobStatus) {
        if let Some(Err(error)) = self.record.as_ref().map(|path| fs::write(path, status.encode_to_vec())) {
            info!("cannot record the job: {error}");
        }
    }
}

impl Running {
    fn status(&self) -> JobStatus {
        let progress = self.monitor.progress();
        JobStatus {
            id: self.id.clone(),
            state: JobState::Running.into(),
            message: progress.stage,
            bytes_done: progress.bytes_done,
            bytes_total: progress.bytes_total,
            touched: progress.touched,
            warnings: Vec::new(),
        }
    }
}

/// Returns the warnings.
fn run(machine: &Machine, job: &Job, monitor: &Monitor) -> Result<Vec<String>> {
    identity::check(&job.machine.clone().unwrap_or_default(), &machine.identity())
        .context("this is not the machine that the job is for")?;
    match &job.work {
        Some(Work::Clean(clean)) => {
            // One disk that has changed casts doubt on all.
            clean.disks.iter().try_for_each(|meant| machine.locate(meant).map(drop))?;
            for meant in &clean.disks {
                info!("cleaning {} (serial number {:?})", meant.name, meant.serial_number);
                monitor.set_stage(format!("cleaning {}", meant.name));
                disk::clean(&machine.locate(meant)?, meant, monitor)
                    .with_context(|| format!("cannot clean {}", meant.name))?;
            }
            Ok(Vec::new())
        }
        Some(Work::Write(write)) => {
            let meant = write.disk.as_ref().context("the job names no disk")?;
            let path = machine.locate(meant)?;
            info!("writing the image to {} (serial number {:?})", meant.name, meant.serial_number);
            let written = disk::write(&path, write, monitor)?;
            let entry = machine.efi_variables().map(|variables| disk::add_boot_entry(&variables, &written));
            let warning = entry.and_then(Result::err).map(|error| format!("no UEFI boot entry was added: {error:#}"));
            Ok(written.warnings.iter().cloned().chain(warning).collect())
        }
        None => bail!("this agent does not know the job; build the agent image again with this metald"),
    }
}
