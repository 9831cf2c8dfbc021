//! Kinds that lend hosts to users in other namespaces.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{EmptyStatus, NamespacedName};
use crate::resources::host::{CustomDeploy, Image};
use crate::resources::meta::{Condition, ObjectMeta, ObjectReference, SecretReference, Time};

/// A request for any free host that fits. metald stores it, but assigns no host.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostClaim {
    pub metadata: ObjectMeta,
    pub spec: Option<ClaimSpec>,
    pub status: Option<ClaimStatus>,
}

/// Which host is wanted, and what it should run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    /// The object that made the claim.
    pub consumer_ref: Option<ObjectReference>,
    pub custom_deploy: Option<CustomDeploy>,
    /// The failure domain in which the host should be.
    pub failure_domain: Option<String>,
    pub host_selector: Option<HostSelector>,
    pub image: Option<Image>,
    /// The Secret with the config drive's metadata.
    pub meta_data: Option<SecretReference>,
    /// The Secret with the config drive's network data.
    pub network_data: Option<SecretReference>,
    /// Whether the machine should be on.
    pub powered_on: bool,
    /// The Secret with the config drive's user data.
    pub user_data: Option<SecretReference>,
}

/// Narrows the choice of hosts. Every part that is given must match.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostSelector {
    /// The only namespace to look in.
    pub in_namespace: Option<String>,
    /// Tests of the host's labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelTest>,
    /// Labels that the host must have, with these values.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
}

/// A test of one label.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelTest {
    /// The label's key.
    pub key: String,
    /// How its value is compared, such as `in` or `notin`.
    pub operator: String,
    /// What it is compared with.
    pub values: Vec<String>,
}

/// The host that was assigned.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    /// The BareMetalHost.
    pub bare_metal_host: Option<NamespacedName>,
    /// Aspects of the claim's state.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The host's HardwareData.
    pub hardware_data: Option<NamespacedName>,
    /// When this status was last written.
    pub last_updated: Option<Time>,
    /// Whether the machine is on.
    pub powered_on: Option<bool>,
}

/// Opens this namespace's hosts to HostClaims. metald stores it, but assigns no host.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostDeployPolicy {
    pub metadata: ObjectMeta,
    pub spec: Option<DeployPolicySpec>,
    pub status: Option<EmptyStatus>,
}

/// Whose claims are accepted.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DeployPolicySpec {
    pub host_claim_namespaces: Option<NamespaceTests>,
}

/// What a claim's namespace must be like.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NamespaceTests {
    /// Labels that it must have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub has_labels: Vec<WantedLabel>,
    /// A regular expression for its name.
    pub name_matches: Option<String>,
    /// The names that it may have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

/// A label of a namespace.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WantedLabel {
    /// The label's key.
    pub name: String,
    /// The value that it must have, if that matters.
    pub value: Option<String>,
}
