//! The commands that metald sends, and what their replies hold.

use super::handshake::Privilege;
use super::message::{Effect, Reply, Request};
use super::{Fields, Malformed};
use crate::resources::machine::{FirmwareMode, Power, Reset};

const CHASSIS: u8 = 0x00;
const APPLICATION: u8 = 0x06;

const BOOT_FLAGS: u8 = 0x05;
const VALID: u8 = 0x80;
const PERSISTENT: u8 = 0x40;
const EFI: u8 = 0x20;

/// The values are the standard selectors.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum BootDevice {
    Pxe = 0x04,
    Disk = 0x08,
    Cd = 0x14,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BootFlags {
    pub selector: u8,
    pub persistent: bool,
    pub mode: FirmwareMode,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceId {
    /// An IANA enterprise number.
    pub manufacturer: u32,
    pub product: u16,
    pub firmware: String,
}

fn read(name: &'static str, purpose: &'static str, [function, command]: [u8; 2], data: &[u8]) -> Request {
    Request { name, purpose, effect: Effect::None, function, command, data: data.to_vec() }
}

pub fn get_capabilities(privilege: Privilege) -> Request {
    read("Get Channel Authentication Capabilities", "log in", [APPLICATION, 0x38], &[0x8e, privilege as u8])
}

pub fn offers_version_2(capabilities: &Reply) -> bool {
    matches!(capabilities.data[..], [_, types, _, versions, ..] if types & 0x80 != 0 && versions & 0x02 != 0)
}

pub fn set_privilege(privilege: Privilege) -> Request {
    read("Set Session Privilege Level", "log in", [APPLICATION, 0x3b], &[privilege as u8])
}

pub fn close_session(bmc_id: u32) -> Request {
    read("Close Session", "log out", [APPLICATION, 0x3c], &bmc_id.to_le_bytes())
}

pub fn get_device_id() -> Request {
    read("Get Device ID", "name its maker", [APPLICATION, 0x01], &[])
}

pub fn device_id(data: &[u8]) -> Result<DeviceId, Malformed> {
    let [_, _, major, minor, _, _, low, middle, high, product @ ..] = Fields(data).array::<11>()?;
    Ok(DeviceId {
        manufacturer: u32::from_le_bytes([low, middle, high & 0x0f, 0]),
        product: u16::from_le_bytes(product),
        firmware: format!("{}.{minor:02x}", major & 0x7f),
    })
}

pub fn get_guid() -> Request {
    read("Get System GUID", "identify the machine", [APPLICATION, 0x37], &[])
}

pub fn guid(data: &[u8]) -> Result<[u8; 16], Malformed> {
    Fields(data).array()
}

pub fn get_power() -> Request {
    read("Get Chassis Status", "report the power", [CHASSIS, 0x01], &[])
}

pub fn power(data: &[u8]) -> Result<Power, Malformed> {
    Fields(data).array().map(|[state]| if state & 1 == 1 { Power::On } else { Power::Off })
}

/// IPMI has no graceful restart.
pub fn control_power(reset: Reset) -> Option<Request> {
    let (action, purpose) = match reset {
        Reset::ForceOff => (0x00, "power the machine off"),
        Reset::On => (0x01, "power the machine on"),
        Reset::ForceRestart => (0x03, "reset the machine"),
        Reset::GracefulShutdown => (0x05, "shut the machine down"),
        Reset::GracefulRestart => return None,
    };
    Some(Request { effect: Effect::Power, ..read("Chassis Control", purpose, [CHASSIS, 0x02], &[action]) })
}

fn set_boot_option(purpose: &'static str, data: &[u8]) -> Request {
    Request { effect: Effect::Setting, ..read("Set System Boot Options", purpose, [CHASSIS, 0x08], data) }
}

/// Without this, a BMC drops the boot flags unless a power command follows within 60 s.
pub fn stop_boot_timer() -> Request {
    set_boot_option("keep the boot device past 60 s", &[0x03, 0x08])
}

pub fn set_boot_flags(BootFlags { selector, persistent, mode }: BootFlags) -> Request {
    let flags = VALID | if persistent { PERSISTENT } else { 0 } | if mode == FirmwareMode::Uefi { EFI } else { 0 };
    set_boot_option("set the boot device", &[BOOT_FLAGS, flags, selector, 0, 0, 0])
}

pub fn get_boot_flags() -> Request {
    read("Get System Boot Options", "show the boot device", [CHASSIS, 0x09], &[BOOT_FLAGS, 0, 0])
}

/// With whether they are in force. The mode echoes the last request, and says nothing of the firmware.
pub fn boot_flags(data: &[u8]) -> Result<(BootFlags, bool), Malformed> {
    let [_, _, flags, device] = Fields(data).array()?;
    let mode = if flags & EFI == 0 { FirmwareMode::Legacy } else { FirmwareMode::Uefi };
    Ok((BootFlags { selector: device & 0x3c, persistent: flags & PERSISTENT != 0, mode }, flags & VALID != 0))
}
