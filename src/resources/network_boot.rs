//! How far a machine has got with a boot from the network.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mac::Mac;

/// The boot image is on offer to the host's boot MAC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkBoot {
    /// When the machine was started for it. It tells this boot from any other.
    pub since: Timestamp,
    /// Whether the image is the agent, and not the host's own.
    pub of_agent: bool,
    /// Whether the offer ends with its first use.
    pub once: bool,
    /// How far the machine has got.
    pub reached: Milestone,
    /// Whether iPXE stands in for a drive, since the ISO has no PXE artifacts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_sanboot: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Milestone {
    #[default]
    Offered,
    DhcpSeen,
    IpxeFetched,
    ScriptFetched,
    // Stored before the kernel is sent, so that no crash can hide a boot.
    KernelRequested,
    KernelFetched,
}

/// What the network boot service knows of a host's current boot. A restart loses it.
#[derive(Clone, Debug, PartialEq)]
pub struct BootReport {
    pub boot: NetworkBoot,
    /// Why the machine asked in vain.
    pub obstacle: Option<String>,
    /// MACs of no host that have asked for a boot file meanwhile, the most like the host's own first.
    pub strangers: Vec<Mac>,
}

impl NetworkBoot {
    /// Whether the machine may be running the image, and must not be given it again.
    pub fn is_spent(&self) -> bool {
        self.once && self.reached >= Milestone::KernelRequested
    }
}
