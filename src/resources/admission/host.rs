//! The rules for a host's name and spec.

use std::collections::HashSet;

use serde_json::Value;

use super::host_annotations::{self, is_inspection_disabled};
use super::{forbidden, foreign_secret, invalid, required, url_fault};
use crate::resources::bmc_address::{BmcAddress, Driver};
use crate::resources::host::{BareMetalHost, BootMode, HostSpec, Image, InspectionMode};
use crate::resources::mac::Mac;
use crate::resources::validation::{FieldFault, FieldPath, Reason};

pub(super) fn faults(host: &BareMetalHost) -> Vec<FieldFault> {
    let BareMetalHost { metadata, spec, .. } = host;
    let mut faults = Vec::new();
    if uuid::Uuid::try_parse(&metadata.name).is_ok() {
        faults.push(invalid("metadata.name", "a host's name cannot be a UUID"));
    }
    if !metadata.name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_')) {
        faults.push(invalid("metadata.name", "a host's name may hold only letters, digits, '.', '-' and '_'"));
    }
    faults.extend(bmc_faults(host));
    faults.extend(spec.image.iter().flat_map(image_faults));
    for (path, reference) in [
        ("spec.userData", &spec.user_data),
        ("spec.networkData", &spec.network_data),
        ("spec.metaData", &spec.meta_data),
    ] {
        faults.extend(foreign_secret(path, reference.as_ref(), &metadata.namespace));
    }
    if spec.root_device_hints.as_ref().is_some_and(|hints| !is_usable_device_name(&hints.device_name)) {
        faults.push(invalid("spec.rootDeviceHints.deviceName", "must be directly under /dev/ or /dev/disk/by-path/"));
    }
    faults.extend(raid_faults(spec));
    if spec.firmware.is_some() {
        faults.push(forbidden("spec.firmware", "this field is retired; remove it"));
    }
    if spec.disable_power_off && !spec.online {
        faults.push(invalid("spec.online", "cannot be false while disablePowerOff is true"));
    }
    faults.extend(interface_faults(spec));
    faults.extend(host_annotations::faults(host));
    faults
}

/// Works on JSON, so that the rules also hold for a host with values that only a newer CRD knows.
pub(super) fn change_faults(next: &Value, stored: &Value) -> Vec<FieldFault> {
    fn text<'a>(host: &'a Value, pointer: &str) -> &'a str {
        host.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }
    let before_and_after = |pointer| (text(stored, pointer), text(next, pointer));
    let state = text(stored, "/status/provisioning/state");
    let mut faults = Vec::new();
    let may_move = state == "registering" || text(stored, "/status/operationalStatus") == "detached";
    let (old, new) = before_and_after("/spec/bmc/address");
    if !old.is_empty() && old != new && !may_move {
        let detail = "can be changed only while the host is registering or detached; \
                      add the annotation baremetalhost.metal3.io/detached first";
        faults.push(forbidden("spec.bmc.address", detail));
    }
    let (old, new) = before_and_after("/spec/bootMACAddress");
    if !old.is_empty() && !old.eq_ignore_ascii_case(new) {
        faults.push(forbidden("spec.bootMACAddress", "cannot be changed once it is set"));
    }
    let is_external = |host: &Value| host["spec"]["externallyProvisioned"] == true;
    if is_external(next) && !is_external(stored) && state != "available" {
        faults.push(forbidden("spec.externallyProvisioned", "can be switched on only while the host is available"));
    }
    faults
}

fn bmc_faults(host: &BareMetalHost) -> Vec<FieldFault> {
    let spec = &host.spec;
    let mut faults = Vec::new();
    if spec.bmc_address().is_empty() {
        return faults;
    }
    let driver = match spec.bmc_address().parse::<BmcAddress>() {
        Ok(address) => Some(address.driver),
        Err(error) => {
            faults.push(invalid("spec.bmc.address", &error.to_string()));
            None
        }
    };
    if driver.is_some_and(|driver| !driver.is_redfish()) {
        let has_hardware_raid = spec.raid.iter().flat_map(|raid| &raid.hardware_volumes).any(|all| !all.is_empty());
        let wishes = [
            (spec.boot_mode == Some(BootMode::UefiSecureBoot), "spec.bootMode", "secure boot"),
            (has_hardware_raid, "spec.raid.hardwareRAIDVolumes", "hardware RAID"),
            (spec.inspection_mode == Some(InspectionMode::Fast), "spec.inspectionMode", "fast inspection"),
        ];
        for (_, path, feature) in wishes.into_iter().filter(|(wanted, ..)| *wanted) {
            faults.push(invalid(path, &format!("{feature} needs a Redfish address in spec.bmc.address")));
        }
    }
    if !spec.boot_mac_address.is_empty() {
        if let Err(error) = spec.boot_mac_address.parse::<Mac>() {
            faults.push(FieldFault::invalid(FieldPath::of("spec.bootMACAddress"), &spec.boot_mac_address, error));
        }
    } else if is_inspection_disabled(host) {
        faults.push(required("spec.bootMACAddress", "it cannot be found out while inspection is disabled"));
    } else if driver == Some(Driver::Libvirt) {
        faults.push(required("spec.bootMACAddress", "a libvirt address needs it"));
    }
    faults
}

fn image_faults(image: &Image) -> Vec<FieldFault> {
    let checksum_fault = match (image.url.starts_with("oci://"), image.checksum.is_empty()) {
        _ if image.is_live_iso() || image.url.is_empty() => None,
        (true, false) => Some(forbidden("spec.image.checksum", "an oci:// image carries its own digest")),
        (false, true) => {
            Some(required("spec.image.checksum", "a disk image needs one; for an ISO set format: live-iso"))
        }
        _ => None,
    };
    url_fault("spec.image.url", &image.url).into_iter().chain(checksum_fault).collect()
}

fn is_usable_device_name(name: &str) -> bool {
    let last_part = name.strip_prefix("/dev/disk/by-path/").or_else(|| name.strip_prefix("/dev/"));
    name.is_empty() || last_part.is_some_and(|part| !part.is_empty() && !part.contains('/'))
}

fn raid_faults(spec: &HostSpec) -> Vec<FieldFault> {
    let Some(raid) = &spec.raid else { return Vec::new() };
    let hardware = raid.hardware_volumes.as_deref().unwrap_or_default();
    let software = raid.software_volumes.as_deref().unwrap_or_default();
    let mut faults = Vec::new();
    if !hardware.is_empty() && !software.is_empty() {
        faults.push(invalid("spec.raid", "hardware and software volumes cannot be mixed"));
    }
    for (index, volume) in hardware.iter().enumerate().filter(|(_, volume)| !volume.physical_disks.is_empty()) {
        let path = FieldPath::of("spec.raid.hardwareRAIDVolumes").index(index);
        if volume.controller.is_empty() {
            faults.push(FieldFault::new(path.field("controller"), Reason::Required, "physicalDisks needs it"));
        }
        let listed = volume.physical_disks.len();
        if volume.number_of_physical_disks.is_some_and(|count| usize::try_from(count) != Ok(listed)) {
            let detail = format!("physicalDisks lists {listed}");
            faults.push(FieldFault::new(path.field("numberOfPhysicalDisks"), Reason::Invalid, detail));
        }
    }
    let roots = software.iter().enumerate().filter(|(_, volume)| volume.root_volume == Some(true));
    for (earlier_roots, (index, volume)) in roots.enumerate() {
        let path = FieldPath::of("spec.raid.softwareRAIDVolumes").index(index).field("rootVolume");
        let rules = [
            (earlier_roots > 0, "only one volume can be the root"),
            (volume.level != "1", "the root volume must have level 1"),
            (spec.root_device_hints.is_some(), "cannot be combined with spec.rootDeviceHints"),
        ];
        let broken = rules.into_iter().filter(|(broken, _)| *broken);
        faults.extend(broken.map(|(_, rule)| FieldFault::new(path.clone(), Reason::Invalid, rule)));
    }
    faults
}

fn interface_faults(spec: &HostSpec) -> Vec<FieldFault> {
    let mut seen = HashSet::new();
    let mut faults = Vec::new();
    for (index, interface) in spec.network_interfaces.iter().enumerate() {
        let path = FieldPath::of("spec.networkInterfaces").index(index);
        let identity = (interface.name.to_lowercase(), interface.mac_address.to_lowercase());
        if interface.name.is_empty() == interface.mac_address.is_empty() {
            faults.push(FieldFault::new(path, Reason::Invalid, "needs exactly one of name and macAddress"));
        } else if !seen.insert(identity) {
            faults.push(FieldFault::new(path, Reason::Duplicate, "an earlier entry names the same card"));
        }
    }
    faults
}
