//! Compares an exported host with the one of its name that is here already.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Host;
use crate::resources::annotations::{self, BOOT_ONCE, DETACHED, IMAGE_DELIVERY, INSPECT, PAUSED, STATUS};
use crate::resources::host::{BareMetalHost, HostStatus, ProvisioningStatus};
use crate::resources::kind::Kind;
use crate::resources::validation;

const STEERING: [&str; 5] = [PAUSED, DETACHED, INSPECT, BOOT_ONCE, IMAGE_DELIVERY];

impl Host {
    /// The parts in which `here` is not what importing this host would create.
    pub fn differences(&self, here: &Value) -> Vec<&'static str> {
        let mut defaulted = self.document.object.clone();
        validation::check(Kind::BareMetalHost, &mut defaulted);
        let [Ok(mut theirs), Ok(ours)] = [&defaulted, here].map(BareMetalHost::deserialize) else {
            return vec!["content"];
        };
        // The daemon fills this in from the inventory.
        if theirs.spec.architecture.is_empty() {
            theirs.spec.architecture.clone_from(&ours.spec.architecture);
        }
        let (their_status, our_status) = (&self.exported.status, &effective_status(&ours));
        let parts = [
            ("spec", theirs.spec != ours.spec),
            ("annotations", steering(&theirs) != steering(&ours)),
            ("status.provisioning", installed(their_status) != installed(our_status)),
            ("status.poweredOn", their_status.powered_on != our_status.powered_on),
        ];
        parts.into_iter().filter_map(|(part, differs)| differs.then_some(part)).collect()
    }
}

/// The status of a paused or very new host is still in its annotation.
fn effective_status(host: &BareMetalHost) -> HostStatus {
    let waiting = host.metadata.annotation(STATUS).filter(|_| host.status.last_updated.is_none());
    waiting.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| host.status.clone())
}

fn steering(host: &BareMetalHost) -> BTreeMap<&String, &String> {
    let steers = |key: &str| STEERING.contains(&key) || annotations::is_reboot_key(key);
    host.metadata.annotations.iter().filter(|(key, _)| steers(key)).collect()
}

/// Without what each provisioner works out for itself.
fn installed(status: &HostStatus) -> ProvisioningStatus {
    ProvisioningStatus { id: String::new(), root_device_hints: None, ..status.provisioning.clone() }
}
