//! What a plan knows of the agent, and what it can ask of it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::facts::Attachment;
use crate::proto::{Disk, Inventory, JobStatus};

/// An agent calls at least every 10 s.
pub const LONGEST_REPORT_GAP: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Debug)]
pub struct AgentPolicy {
    /// From the power-on to the agent's first word.
    pub boot_time: SignedDuration,
    /// Whether the agent's ISO boots with secure boot on.
    pub is_signed: bool,
}

/// The host's token, and what has been heard under it.
#[derive(Clone)]
pub struct Agent {
    /// The host's copy of the agent image, which holds the token.
    pub iso: Attachment,
    /// Where that copy calls.
    pub endpoint: String,
    /// Whether a boot has used the token.
    pub is_bound: bool,
    /// Whether a second boot has tried to.
    pub has_restarted: bool,
    pub heard: Heard,
}

/// A restart of the daemon loses it, and the agent's next report brings it back.
#[derive(Clone, Debug, Default)]
pub struct Heard {
    /// Silence before this time is not the agent's.
    pub listening_since: Timestamp,
    /// Why a caller with the token was taken for another machine.
    pub stranger: Option<String>,
    pub contact: Option<Contact>,
    /// The job that the agent gets with its next call.
    pub offered: Option<String>,
}

/// Its text is the agent's own: quote it.
#[derive(Clone, Debug)]
pub struct Contact {
    pub at: Timestamp,
    pub can_clean: bool,
    pub can_write: bool,
    pub inventory: Option<Arc<Inventory>>,
    pub job: Option<JobStatus>,
}

/// What is wrong with the Secrets that the agent's work needs, and what to do about it.
#[derive(Clone, Debug, Default)]
pub struct DataFaults {
    pub agent_network: Option<String>,
    pub config_drive: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub id: String,
    pub work: Work,
    /// The reason and message of an Event that must be stored before the agent hears of the job.
    pub notice: (&'static str, String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Clean(Vec<Disk>),
    /// The attached image, and the config drive.
    Write(Box<Disk>),
}
