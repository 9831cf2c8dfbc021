//! What a BMC can say about its machine, and be told to do, whatever the protocol.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
    PoweringOn,
    PoweringOff,
    /// Unreported, or a state that we do not know.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ok,
    Warning,
    Critical,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reset {
    On,
    ForceOff,
    GracefulShutdown,
    ForceRestart,
    GracefulRestart,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FirmwareMode {
    Uefi,
    Legacy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BootOverride {
    // The machine boots as it would by itself, which is not from the virtual CD.
    None,
    CdOnce,
    CdAlways,
    // The rest are for machines that boot from the network. They are only ever sent: a reading shows them as `None`.
    PxeOnce,
    PxeAlways,
    HttpOnce,
    HttpAlways,
    Disk,
}

impl BootOverride {
    pub fn is_network(self) -> bool {
        matches!(self, Self::PxeOnce | Self::PxeAlways | Self::HttpOnce | Self::HttpAlways)
    }
}

/// A virtual drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Hash)]
pub enum Drive {
    // The CD that the machine boots from.
    Boot,
    // Another drive, for a DataImage.
    Data,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SystemReading {
    /// The system's path on the BMC, in lower case and without a trailing slash.
    pub path: String,
    /// `None` for the placeholders that many machines share, such as all zeros.
    pub uuid: Option<String>,
    pub serial_number: Option<String>,
    pub power: Power,
    pub health: Option<Health>,
    pub boot_override: BootOverride,
    pub firmware_mode: Option<FirmwareMode>,
    /// False only if the BMC lists its reset types and this is not among them.
    pub offers_graceful_shutdown: bool,
    pub offers_graceful_restart: bool,
    pub profile: Option<ProfileInUse>,
}

/// The profile that a BMC is driven by.
#[derive(Clone, Debug, PartialEq)]
pub struct ProfileInUse {
    pub name: String,
    /// Completes "it rests on ...".
    pub evidence: String,
    /// Whether the host names it, rather than the BMC's answers.
    pub pinned: bool,
    /// The profile says so, or the BMC has refused plain HTTP.
    pub needs_https_images: bool,
}

impl SystemReading {
    /// What tells this machine from others.
    pub fn name(&self) -> Option<&str> {
        self.uuid.as_deref().or(self.serial_number.as_deref())
    }
}

#[derive(Clone, PartialEq)]
pub enum DriveReading {
    /// The BMC has no such drive.
    Missing,
    Empty,
    /// Some BMCs do not say what is in the drive, or give only the last part of its URL.
    Inserted {
        image: Option<String>,
    },
}

/// Leaves the URL out, since its path is a secret.
impl std::fmt::Debug for DriveReading {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Missing => "Missing",
            Self::Empty => "Empty",
            Self::Inserted { .. } => "Inserted",
        })
    }
}
