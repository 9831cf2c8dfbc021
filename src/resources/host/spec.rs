//! What a host's users ask for.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::raid::Raid;
use crate::resources::mac::{MAC_PATTERN, WHOLE_MAC_PATTERN};
use crate::resources::machine::FirmwareMode;
use crate::resources::meta::{ObjectReference, SecretReference, Time};

/// What the host should be doing.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostSpec {
    /// The CPU architecture, such as `x86_64` or `aarch64`. Filled in from the inventory when empty.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub architecture: String,
    /// `metadata` erases partition tables before the first provisioning and at each deprovisioning.
    #[schemars(extend("x-default" = "metadata"))]
    pub automated_cleaning_mode: Option<CleaningMode>,
    pub bmc: Option<BmcDetails>,
    /// The MAC address of the network card that the host boots from.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[serde(rename = "bootMACAddress")]
    #[schemars(pattern(MAC_PATTERN))]
    pub boot_mac_address: String,
    /// How the firmware boots. `UEFI` when unset.
    pub boot_mode: Option<BootMode>,
    /// The object that is using this host, such as a Metal3Machine.
    pub consumer_ref: Option<ObjectReference>,
    pub custom_deploy: Option<CustomDeploy>,
    /// A note for people.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// Never turn the machine off: a reboot is a reset, and deletion leaves it running.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disable_power_off: bool,
    /// Something else installed this machine, so only its power is managed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub externally_provisioned: bool,
    pub firmware: Option<FirmwareConfig>,
    /// A named set of root device hints, used when `rootDeviceHints` is unset.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hardware_profile: String,
    pub image: Option<Image>,
    /// How the inventory is taken: by booting an `agent`, `fast` over Redfish, or not at all.
    pub inspection_mode: Option<InspectionMode>,
    /// The Secret with the config drive's metadata. Live ISOs do not use it.
    pub meta_data: Option<SecretReference>,
    /// The Secret with the config drive's network data. Live ISOs do not use it.
    pub network_data: Option<SecretReference>,
    /// How the host's network cards are cabled to switches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub network_interfaces: Vec<NetworkInterface>,
    /// Whether the machine should be powered on. Provisioning starts only while this is true.
    pub online: bool,
    /// The Secret with the network settings of the agent's ramdisk.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub preprovisioning_network_data_name: String,
    pub raid: Option<Raid>,
    pub root_device_hints: Option<RootDeviceHints>,
    /// Taints for the Node that this host becomes. They are for the host's consumer to read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// The Secret with the config drive's user data. Live ISOs do not use it.
    pub user_data: Option<SecretReference>,
}

impl HostSpec {
    /// The image, unless its URL is empty.
    pub fn wanted_image(&self) -> Option<&Image> {
        self.image.as_ref().filter(|image| !image.url.is_empty())
    }

    /// The custom deployment, unless its method is empty.
    pub fn wanted_custom_deploy(&self) -> Option<&CustomDeploy> {
        self.custom_deploy.as_ref().filter(|deploy| !deploy.method.is_empty())
    }

    pub fn bmc_address(&self) -> &str {
        self.bmc.as_ref().map_or("", |bmc| &bmc.address)
    }

    pub fn credentials_name(&self) -> &str {
        self.bmc.as_ref().map_or("", |bmc| &bmc.credentials_name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CleaningMode {
    Metadata,
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BootMode {
    #[default]
    #[serde(rename = "UEFI")]
    Uefi,
    #[serde(rename = "UEFISecureBoot")]
    UefiSecureBoot,
    #[serde(rename = "legacy")]
    Legacy,
}

impl BootMode {
    pub fn firmware_mode(self) -> FirmwareMode {
        if self == Self::Legacy { FirmwareMode::Legacy } else { FirmwareMode::Uefi }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum InspectionMode {
    Disabled,
    Agent,
    Fast,
}

/// How to reach the machine's BMC.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BmcDetails {
    /// Its URL, such as `redfish-virtualmedia://192.0.2.10/redfish/v1/Systems/1`.
    pub address: String,
    /// A Secret in the host's namespace with the keys `username` and `password`.
    pub credentials_name: String,
    /// Accept any TLS certificate from the BMC. Whoever intercepts the connection can then read the password.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub disable_certificate_verification: bool,
}

/// An installation step that the agent runs in place of writing an image.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomDeploy {
    /// The name of the step.
    pub method: String,
}

/// BIOS switches from older versions of the API. New hosts may not set them.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FirmwareConfig {
    /// Whether each core runs several threads.
    #[schemars(extend("enum" = [true, false]))]
    pub simultaneous_multithreading_enabled: Option<bool>,
    /// Whether PCI devices can offer virtual functions.
    #[schemars(extend("enum" = [true, false]))]
    pub sriov_enabled: Option<bool>,
    /// Whether the CPU's virtualization support is on.
    #[schemars(extend("enum" = [true, false]))]
    pub virtualization_enabled: Option<bool>,
}

/// An image for the host to run.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Image {
    /// The image's digest, or the URL of a checksum file that lists it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub checksum: String,
    /// The digest's algorithm. Told from its length when unset or `auto`.
    pub checksum_type: Option<ChecksumType>,
    /// `live-iso` is booted as a virtual CD. The other formats are written to disk.
    pub format: Option<ImageFormat>,
    /// The Secret with the registry login for an `oci://` URL.
    pub oci_auth_secret_name: Option<String>,
    /// Where the image is. Changing it provisions the host again.
    pub url: String,
}

impl Image {
    pub fn is_live_iso(&self) -> bool {
        self.format == Some(ImageFormat::LiveIso)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Hash)]
#[serde(rename_all = "lowercase")]
pub enum ChecksumType {
    Md5,
    Sha256,
    Sha512,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ImageFormat {
    Raw,
    Qcow2,
    Vdi,
    Vmdk,
    LiveIso,
}

/// One network card, chosen by either its name or its MAC address.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkInterface {
    pub host_network_attachment: Option<NetworkAttachmentReference>,
    /// The card's MAC address.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(pattern(WHOLE_MAC_PATTERN))]
    pub mac_address: String,
    /// The card's name in the inventory.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(pattern(r"^[a-zA-Z0-9._-]+$"))]
    pub name: String,
    pub switch_port: Option<SwitchPort>,
}

/// The HostNetworkAttachment that describes the switch port's settings.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NetworkAttachmentReference {
    /// Its name.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub name: String,
    /// Its namespace, if not the host's.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63))]
    pub namespace: String,
}

/// Where the card's cable ends.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SwitchPort {
    /// The port's name on the switch.
    #[serde(rename = "portID")]
    pub port_id: String,
    /// The switch's MAC address.
    #[schemars(pattern(WHOLE_MAC_PATTERN))]
    #[serde(rename = "switchID")]
    pub switch_id: String,
}

/// Picks a disk. Every hint that is given must match.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RootDeviceHints {
    /// The Linux name, directly under `/dev/` or `/dev/disk/by-path/`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device_name: String,
    /// The SCSI address, such as `0:0:0:0`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hctl: String,
    /// The least size, in gigabytes.
    #[schemars(range(min = 0))]
    pub min_size_gigabytes: Option<i64>,
    /// A part of the model's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    /// True for a spinning disk, false for a solid-state one.
    pub rotational: Option<bool>,
    /// The whole serial number.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub serial_number: String,
    /// A part of the vendor's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub vendor: String,
    /// The World Wide Name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn: String,
    /// The vendor's extension of the World Wide Name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn_vendor_extension: String,
    /// The World Wide Name followed by that extension.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub wwn_with_extension: String,
}

/// Keeps pods that do not tolerate it off a Node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Taint {
    /// `NoSchedule`, `PreferNoSchedule` or `NoExecute`.
    pub effect: String,
    /// The taint's name.
    pub key: String,
    /// When it was added.
    pub time_added: Option<Time>,
    /// The taint's value.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
}
