//! The kubectl commands that take a host away from its source. Deleting one that is not detached wipes its machine.

use super::hazards::has_bmc;
use super::{Hazard, Host};
use crate::resources::annotations::{DETACHED, HOLD, PAUSED};

/// With this annotation, assisted-service answers a deletion by attaching the host again and wiping it.
const WIPE_ON_DELETE: &str = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";
const AND_THEN: &str = " &&\n  ";

/// Why no command is safe to print for a host.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error(
        "it is paused and not in a steady state, so lifting the pause could let the source inspect, clean or wipe \
         it; settle it at the source, then export again"
    )]
    PausedUnsettled,
    #[error("the export lacks its metadata.uid, which tells the source from metald; export it again, unedited")]
    NoUid,
}

impl Host {
    /// Whether the source may still change the host's state, so that this export will be out of date.
    pub fn is_unsettled(&self) -> bool {
        self.hazards.iter().any(|it| matches!(it, Hazard::BeingDeleted | Hazard::MidOperation(_) | Hazard::NoState))
    }

    pub fn is_attached(&self) -> bool {
        self.hazards.contains(&Hazard::NotDetached)
    }

    pub fn is_paused(&self) -> bool {
        self.exported.metadata.annotation(PAUSED).is_some()
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        if self.is_paused() && self.is_unsettled() {
            Some(Obstacle::PausedUnsettled)
        } else {
            self.source_uid.is_empty().then_some(Obstacle::NoUid)
        }
    }

    /// Succeeds only once the source has let go. A host without a BMC has nothing to be detached from.
    pub fn detach_command(&self) -> Option<String> {
        self.chain(None).filter(|_| has_bmc(&self.exported))
    }

    pub fn removal_command(&self) -> Option<String> {
        self.chain(Some(self.kubectl("delete", &[""; 0]))).filter(|_| !self.is_unsettled())
    }

    /// The command that ends the hold, given metald's kubeconfig. It is a comment, so that a paste does not run it.
    pub fn release_command(&self, kubeconfig: &str) -> String {
        let command = self.kubectl("annotate", &[format!("{HOLD}-"), format!("--kubeconfig={kubeconfig}")]);
        format!("# {}", command.replace('\n', "\n# "))
    }

    fn chain(&self, last_step: Option<String>) -> Option<String> {
        if self.obstacle().is_some() {
            return None;
        }
        // The imported host has the same name, so only the UID stops a kubectl that points at metald.
        let is_source = format!("--for=jsonpath={{.metadata.uid}}={}", self.source_uid);
        let mut steps = vec![self.kubectl("wait", &[is_source.as_str(), "--timeout=0"])];
        // A paused host is neither detached nor deleted.
        let blockers = [PAUSED, WIPE_ON_DELETE].into_iter();
        let blockers = blockers.filter(|key| self.exported.metadata.annotation(key).is_some());
        let mut changes: Vec<_> = blockers.map(|key| format!("{key}-")).collect();
        if has_bmc(&self.exported) {
            // Overwriting also ends a `deleteAction: delay`.
            changes.splice(..0, ["--overwrite".to_owned(), format!("{DETACHED}=")]);
            let is_detached = ["--for=jsonpath={.status.operationalStatus}=detached", "--timeout=10m"];
            steps.extend([self.kubectl("annotate", &changes), self.kubectl("wait", &is_detached)]);
        } else if !changes.is_empty() {
            steps.push(self.kubectl("annotate", &changes));
        }
        steps.extend(last_step);
        Some(steps.join(AND_THEN))
    }

    fn kubectl(&self, verb: &str, rest: &[impl AsRef<str>]) -> String {
        let key = &self.document.key;
        let words = ["kubectl", verb, "-n", &key.namespace, "bmh", &key.name].into_iter();
        words.chain(rest.iter().map(AsRef::as_ref)).map(shell_word).collect::<Vec<_>>().join(" ")
    }
}

pub fn shell_word(word: &str) -> String {
    let is_bare = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:".contains(c));
    if is_bare { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
