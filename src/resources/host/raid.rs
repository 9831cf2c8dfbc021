//! RAID layouts, as a host's spec and status state them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::spec::RootDeviceHints;

/// RAID volumes, either hardware or software ones.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Raid {
    /// Volumes for the RAID controller to build. An empty list removes them all.
    #[schemars(extend("x-nullable" = true))]
    #[serde(rename = "hardwareRAIDVolumes")]
    pub hardware_volumes: Option<Vec<HardwareVolume>>,
    /// Volumes for Linux to build. An empty list removes them all.
    #[schemars(length(max = 2), extend("x-nullable" = true))]
    #[serde(rename = "softwareRAIDVolumes")]
    pub software_volumes: Option<Vec<SoftwareVolume>>,
}

/// A volume on a RAID controller.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareVolume {
    /// The controller's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub controller: String,
    /// The RAID level.
    #[schemars(extend("enum" = ["0", "1", "2", "5", "6", "1+0", "5+0", "6+0"]))]
    pub level: String,
    /// A name for the volume.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 64))]
    pub name: String,
    /// How many disks to use. The fewest that the level allows when unset.
    #[schemars(range(min = 1))]
    pub number_of_physical_disks: Option<i64>,
    /// The disks to use, as the controller names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub physical_disks: Vec<String>,
    /// Use only spinning disks, or only solid-state ones.
    pub rotational: Option<bool>,
    /// The size in GiB. All the space when unset or 0.
    #[schemars(range(min = 0))]
    pub size_gibibytes: Option<i64>,
}

/// A Linux software RAID volume.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SoftwareVolume {
    /// The RAID level.
    #[schemars(extend("enum" = ["0", "1", "1+0"]))]
    pub level: String,
    /// Hints that each pick one member disk.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 2))]
    pub physical_disks: Vec<RootDeviceHints>,
    /// Whether the image is written to this volume.
    #[schemars(extend("x-default" = false))]
    pub root_volume: Option<bool>,
    /// The size in GiB. All the space when unset or 0.
    #[schemars(range(min = 0))]
    pub size_gibibytes: Option<i64>,
}
