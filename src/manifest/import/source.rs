//! The kubectl commands that take a host away from its source. Deleting one that is not detached wipes its machine.

use super::hazards::has_bmc;
use super::{Hazard, Host};
use crate::resources::annotations::{DETACHED, HOLD, PAUSED};

/// With this annotation, assisted-service answers a deletion by attaching the host again and wiping it.
const WIPE_ON_DELETE: &str = "bmac.agent-install.openshift.io/remove-agent-and-node-on-delete";
const AND_THEN: &str = " &&\n  ";

impl Host {
    /// Whether the source may still change the host's state, so that this export will be out of date.
    pub fn is_unsettled(&self) -> bool {
        self.hazards.iter().any(|it| matches!(it, Hazard::BeingDeleted | Hazard::MidOperation(_) | Hazard::NoState))
    }

    pub fn is_attached(&self) -> bool {
        self.hazards.contains(&Hazard::NotDetached)
    }

    /// Succeeds only once the source has let go. A host without a BMC has nothing to be detached from.
    pub fn detach_command(&self) -> Option<String> {
        // Overwriting also ends a `deleteAction: delay`. A paused host never gets as far as detaching.
        let mut changes = vec!["--overwrite".to_owned(), format!("{DETACHED}=")];
        let obstacles = [PAUSED, WIPE_ON_DELETE].into_iter();
        let obstacles = obstacles.filter(|key| self.exported.metadata.annotation(key).is_some());
        changes.extend(obstacles.map(|key| format!("{key}-")));
        let wait = self.kubectl("wait", &["--for=jsonpath={.status.operationalStatus}=detached", "--timeout=10m"]);
        has_bmc(&self.exported).then(|| [self.kubectl("annotate", &changes), wait].join(AND_THEN))
    }

    pub fn removal_command(&self) -> String {
        let steps = self.detach_command().into_iter().chain([self.kubectl("delete", &[""; 0])]);
        steps.collect::<Vec<_>>().join(AND_THEN)
    }

    /// The command that ends the hold, given metald's kubeconfig.
    pub fn release_command(&self, kubeconfig: &str) -> String {
        self.kubectl("annotate", &[format!("{HOLD}-"), format!("--kubeconfig={kubeconfig}")])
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
