//! Kinds that users create to add something to a host.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::meta::{ObjectMeta, SecretReference, Time};

pub const DATA_IMAGE_FINALIZER: &str = "dataimage.metal3.io";
pub const SUBSCRIPTION_FINALIZER: &str = "bmceventsubscription.metal3.io";

/// An extra image for the host with the same name, attached before its next power-on.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataImage {
    pub metadata: ObjectMeta,
    #[schemars(extend("x-optional" = true))]
    pub spec: DataImageSpec,
    #[schemars(extend("x-optional" = true))]
    pub status: DataImageStatus,
}

/// The image to attach.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataImageSpec {
    /// Where the image is.
    pub url: String,
}

/// What is attached.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataImageStatus {
    /// The image that is in the drive.
    pub attached_image: Option<DataImageSpec>,
    pub error: Option<DataImageError>,
    /// When this status was last written.
    pub last_reconciled: Option<Time>,
}

/// Why the image could not be attached or detached.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DataImageError {
    /// Failures in a row.
    pub count: i64,
    /// What failed last.
    pub message: String,
}

/// Asks a host's BMC to send its Redfish events to a URL.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BmcEventSubscription {
    pub metadata: ObjectMeta,
    #[schemars(extend("x-optional" = true))]
    pub spec: SubscriptionSpec,
    #[schemars(extend("x-optional" = true))]
    pub status: SubscriptionStatus,
}

/// Whose events go where. It cannot be changed.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionSpec {
    /// Text that the BMC sends back with each event.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub context: String,
    /// The URL that receives the events.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub destination: String,
    /// A host in the same namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub host_name: String,
    /// A Secret in the same namespace whose keys and values the BMC sends as HTTP headers.
    pub http_headers_ref: Option<SecretReference>,
}

/// Whether the BMC took the subscription.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SubscriptionStatus {
    /// What failed last.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub error: String,
    /// The BMC's name for the subscription.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[serde(rename = "subscriptionID")]
    pub subscription_id: String,
}
