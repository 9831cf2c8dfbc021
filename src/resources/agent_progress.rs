//! The part of a host's progress that is about the agent.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::host::BootMode;

/// One boot of the agent. Its token is good only while this is stored and has not ended.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentBoot {
    /// How far it has got.
    pub stage: BootStage,
    /// The boot mode that the machine was started in.
    pub mode: Option<BootMode>,
    /// When the machine was started.
    pub started_at: Option<Timestamp>,
    /// How many boots before it were cut short.
    pub losses: u32,
    /// How often it has been told to write. A cleaning from before the last time is of no use.
    pub writes: u32,
    pub task: Option<AgentTask>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, PartialOrd, Ord)]
pub enum BootStage {
    // No command has been sent for it.
    #[default]
    Planned,
    Arming,
    // The power-on or reset is out.
    Starting,
    Running,
    Over,
    // Over, and the host has been out of our hands since, so the machine may be running anything.
    Abandoned,
}

/// What the agent was last asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentTask {
    /// The job's name.
    pub id: String,
    /// When it was first asked for.
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Cleaning {
    Owed,
    Done,
}

impl AgentBoot {
    pub fn has_ended(&self) -> bool {
        self.stage >= BootStage::Over
    }
}
