//! A machine's inventory, and the HardwareData kind that keeps it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::mac::MAC_PATTERN;
use super::meta::ObjectMeta;

pub const HARDWARE_DATA_FINALIZER: &str = "baremetalhost.metal3.io/hardwareData";

/// The inventory of the host with the same name. It outlives a move of the host to another cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareData {
    pub metadata: ObjectMeta,
    #[schemars(extend("x-optional" = true))]
    pub spec: HardwareDataSpec,
}

/// The stored inventory.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareDataSpec {
    pub hardware: Option<HardwareDetails>,
}

/// What a machine is made of.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HardwareDetails {
    pub cpu: Option<Cpu>,
    pub firmware: Option<Firmware>,
    /// The name that the machine gave itself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hostname: String,
    /// The network cards. A card with several addresses appears once for each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<Nic>,
    /// The memory, in MiB.
    pub ram_mebibytes: Option<i64>,
    /// The disks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub storage: Vec<Disk>,
    pub system_vendor: Option<SystemVendor>,
}

/// The processors, taken together.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Cpu {
    /// The architecture, such as `x86_64`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub arch: String,
    /// The clock speed, in MHz.
    pub clock_megahertz: Option<f64>,
    /// The number of hardware threads.
    pub count: Option<i64>,
    /// The feature flags, as Linux names them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
    /// The model's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
}

/// The machine's firmware.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Firmware {
    pub bios: Option<Bios>,
}

/// The system firmware.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Bios {
    /// Its release date.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub date: String,
    /// Its maker.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    /// Its version.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
}

/// A network card.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Nic {
    /// Its IPv4 or IPv6 address.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ip: String,
    pub lldp: Option<Lldp>,
    /// Its MAC address.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(pattern(MAC_PATTERN))]
    pub mac: String,
    /// Its vendor and product.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// Its name: Linux's after an agent's inspection, otherwise the BMC's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Its place on the PCI bus.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pci_address: String,
    /// Whether the machine can boot from it.
    pub pxe: Option<bool>,
    /// Its speed, in gigabits per second.
    pub speed_gbps: Option<i64>,
    /// The untagged VLAN.
    #[schemars(range(min = 0, max = 4094), extend("x-format" = "int32"))]
    pub vlan_id: Option<i64>,
    /// The VLANs that reach it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vlans: Vec<Vlan>,
}

/// What the switch at the other end said about itself.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Lldp {
    /// The port's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[serde(rename = "portID")]
    pub port_id: String,
    /// The switch's chassis ID.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[serde(rename = "switchID")]
    pub switch_id: String,
    /// The switch's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub switch_system_name: String,
}

/// A VLAN.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Vlan {
    /// Its number.
    #[schemars(range(min = 0, max = 4094), extend("x-format" = "int32"))]
    pub id: Option<i64>,
    /// Its name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
}

/// A disk.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    /// Other Linux names for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alternate_names: Vec<String>,
    /// Its SCSI address.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hctl: String,
    /// Its model.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// Its name: Linux's after an agent's inspection, otherwise the BMC's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Whether it spins.
    pub rotational: Option<bool>,
    /// Its serial number.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial_number: String,
    /// Its size, in bytes.
    #[schemars(extend("x-format" = "int64"))]
    pub size_bytes: Option<i64>,
    /// Its technology.
    pub r#type: Option<DiskType>,
    /// Its maker.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    /// Its World Wide Name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    /// The vendor's extension of the World Wide Name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn_vendor_extension: String,
    /// The World Wide Name followed by that extension.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn_with_extension: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum DiskType {
    Hdd,
    Ssd,
    Nvme,
}

/// Who made the machine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SystemVendor {
    /// The maker's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub manufacturer: String,
    /// The model's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub product_name: String,
    /// The machine's serial number.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial_number: String,
}
