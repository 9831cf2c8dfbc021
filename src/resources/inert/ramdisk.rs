//! The kind with which baremetal-operator asks another controller for an agent image.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::resources::meta::{Condition, ObjectMeta};

/// A request for an agent image for the host with the same name. metald stores it, but neither builds nor boots one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PreprovisioningImage {
    pub metadata: ObjectMeta,
    pub spec: Option<RamdiskSpec>,
    pub status: Option<RamdiskStatus>,
}

/// The image that is wanted.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RamdiskSpec {
    /// The forms that the host can boot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub accept_formats: Vec<RamdiskFormat>,
    /// The host's CPU architecture.
    pub architecture: Option<String>,
    /// The Secret with the network settings to build in.
    pub network_data_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RamdiskFormat {
    Iso,
    Initrd,
}

/// The image that was built.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RamdiskStatus {
    /// The CPU architecture that it is for.
    pub architecture: Option<String>,
    /// Whether it is ready, or why it is not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Words to add to the kernel's command line.
    pub extra_kernel_params: Option<String>,
    /// Its form.
    pub format: Option<RamdiskFormat>,
    /// Where it is.
    pub image_url: Option<String>,
    /// Where the kernel for an `initrd` is.
    pub kernel_url: Option<String>,
    pub network_data: Option<BuiltInSecret>,
}

/// The Secret whose network settings are built in.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BuiltInSecret {
    /// Its name.
    pub name: Option<String>,
    /// Its resource version when the image was built.
    pub version: Option<String>,
}
