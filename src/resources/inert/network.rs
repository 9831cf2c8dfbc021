//! Kinds for the switches that hosts are cabled to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::resources::mac::WHOLE_MAC_PATTERN;
use crate::resources::meta::{Condition, ObjectMeta, SecretReference};

/// A network switch. metald stores it, but never contacts the switch.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BareMetalSwitch {
    pub metadata: ObjectMeta,
    pub spec: Option<SwitchSpec>,
    pub status: Option<SwitchStatus>,
}

/// How to reach the switch.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SwitchSpec {
    /// Its management address or host name.
    pub address: String,
    /// The Secret with its login.
    pub credentials: Option<SecretReference>,
    /// The driver's name for this make of switch.
    pub device_type: String,
    /// Accept any TLS certificate from it.
    pub disable_certificate_verification: Option<bool>,
    /// The software that talks to it.
    #[schemars(extend("x-default" = "generic-switch", "enum" = ["generic-switch"]))]
    pub driver: Option<String>,
    /// The MAC address by which hosts' `switchPort` entries name it.
    #[schemars(pattern(WHOLE_MAC_PATTERN))]
    pub mac_address: String,
    /// Its management port.
    #[schemars(range(min = 1, max = 65535), extend("x-format" = "int32"))]
    pub port: Option<i32>,
}

/// Whether the switch's settings are usable.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SwitchStatus {
    /// Aspects of the switch's state.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// Settings for the switch ports of the network cards that name it. metald stores them, but sets no port.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostNetworkAttachment {
    pub metadata: ObjectMeta,
    pub spec: Option<PortSpec>,
}

/// The settings of a switch port.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PortSpec {
    /// The tagged VLANs, as numbers or as ranges such as `100-120`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "allowedVLANs")]
    #[schemars(inner(pattern(r"^\d+(-\d+)?$")))]
    pub allowed_vlans: Vec<String>,
    /// Whether the port carries one VLAN or several.
    #[schemars(extend("x-default" = "access"))]
    pub mode: PortMode,
    /// The largest packet, in bytes.
    #[schemars(range(min = 68, max = 9216))]
    pub mtu: Option<i64>,
    /// The VLAN of untagged traffic.
    #[serde(rename = "nativeVLAN")]
    #[schemars(range(min = 1, max = 4094))]
    pub native_vlan: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PortMode {
    #[default]
    Access,
    Trunk,
    Hybrid,
}
