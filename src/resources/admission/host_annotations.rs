//! The rules for the annotations that steer a host.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::resources::annotations::{
    self, BMC_CA_SECRET, BMC_FINGERPRINT, BOOT_ONCE, HARDWARE_DETAILS, IMAGE_DELIVERY, INSPECT, STATUS,
};
use crate::resources::bmc_trust;
use crate::resources::disk_names::{self, ERASE_DISKS, PROTECT_DISKS};
use crate::resources::hardware::HardwareDetails;
use crate::resources::host::{BareMetalHost, HostStatus, InspectionMode};
use crate::resources::kind::Kind;
use crate::resources::validation::{FieldFault, FieldPath, Reason, conform};

pub(super) fn is_inspection_disabled(host: &BareMetalHost) -> bool {
    host.spec.inspection_mode == Some(InspectionMode::Disabled) || host.metadata.annotation(INSPECT) == Some("disabled")
}

pub(super) fn faults(host: &BareMetalHost) -> Vec<FieldFault> {
    let path = FieldPath::of("metadata.annotations");
    let all = host.metadata.annotations.iter().flat_map(|(key, value)| {
        problems(host, key, value).into_iter().map(|problem| FieldFault::new(path.key(key), Reason::Invalid, problem))
    });
    all.collect()
}

fn problems(host: &BareMetalHost, key: &str, value: &str) -> Vec<String> {
    let status_schema = &Kind::BareMetalHost.schema()["properties"]["status"];
    let problem = match (key, value) {
        (STATUS | HARDWARE_DETAILS | INSPECT, "") => None,
        (STATUS, _) => return json_problems::<HostStatus>(status_schema, value),
        (HARDWARE_DETAILS, _) => {
            let mut problems = json_problems::<HardwareDetails>(&status_schema["properties"]["hardware"], value);
            if !is_inspection_disabled(host) {
                problems.push("hardware details can be given only while inspection is disabled".to_owned());
            }
            return problems;
        }
        (INSPECT, "disabled") => {
            let contradicts = host.spec.inspection_mode.is_some_and(|mode| mode != InspectionMode::Disabled);
            contradicts.then(|| "it contradicts spec.inspectionMode".to_owned())
        }
        (INSPECT, _) => Some(r#"it must be "" or "disabled""#.to_owned()),
        (BMC_CA_SECRET | BMC_FINGERPRINT, _) => bmc_trust::asked_by(host).err(),
        (BOOT_ONCE, _) => annotations::boot_once(&host.metadata).err(),
        (ERASE_DISKS | PROTECT_DISKS, _) => disk_names::listed(&host.metadata, key).err(),
        (IMAGE_DELIVERY, _) => annotations::delivery(&host.metadata).err(),
        _ if annotations::is_reboot_key(key) => annotations::parse_reboot(value).err(),
        _ => None,
    };
    problem.into_iter().collect()
}

/// Fields may be missing, but those that are there must be known and fit to store.
fn json_problems<T: DeserializeOwned>(schema: &Value, text: &str) -> Vec<String> {
    let mut value = match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => return vec![format!("it is not JSON: {error}")],
    };
    let findings = conform(schema, &mut value);
    let faults = findings.faults.iter().filter(|fault| fault.reason != Reason::Required).map(ToString::to_string);
    let mut problems: Vec<_> = findings.unknown.iter().map(ToString::to_string).chain(faults).collect();
    if problems.is_empty() {
        problems.extend(serde_json::from_str::<T>(text).err().map(|error| error.to_string()));
    }
    problems
}
