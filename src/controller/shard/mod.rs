//! Decides which hosts this shard drives, in a cluster that may have others.
//!
//! A host's HostProgress names its shard. Every command is stored there first, by a conditional write, so a shard that
//! has lost a host cannot send it another.

mod machines;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::machines::{Machines, Records};
use crate::resources::host::{BareMetalHost, State};
use crate::resources::labels::LabelSelector;
use crate::resources::machine::Drive;
use crate::resources::meta::ObjectMeta;
use crate::resources::progress::{Command, HostProgress, PROGRESS_FINALIZER, Progress, Tenure};

/// On a shard's Lease and attachment Secrets.
pub const SHARD_LABEL: &str = "metald.io/shard";

/// The hosts that a shard asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Share {
    pub selector: LabelSelector,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

/// The shards whose Leases are beside ours, this one among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Peers {
    pub running: BTreeMap<String, Share>,
    /// All that may still be running. `None` until they have been watched for long enough to tell.
    pub alive: Option<BTreeSet<String>>,
}

#[derive(Clone)]
pub struct Sighting {
    pub peers: Peers,
    /// The Leases were read after this.
    pub asked: Instant,
    /// When the last break in contact with the API server ended.
    pub resumed: Option<Instant>,
}

pub struct Shard {
    pub name: String,
    /// Where its Lease is.
    pub namespace: String,
    pub share: Share,
    pub takes_over: bool,
    pub sightings: watch::Receiver<Sighting>,
    /// The last renewal of baremetal-operator's Lease that this replica has seen.
    pub operator_renewal: watch::Receiver<Option<Timestamp>>,
    pub machines: Machines,
    /// The hosts, by UID, that have had an Event about why they are not driven, and its reason.
    pub explained: Mutex<HashSet<(String, &'static str)>>,
}

/// What a shard is to do with a host.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Standing {
    /// With the other shards that select it.
    Drive(Vec<String>),
    LetGo,
    Take,
    /// From a shard that is gone, and never let it go.
    Inherit,
    Leave,
    /// baremetal-operator has managed it.
    NeedsTakeOver,
    /// It is selected, but held by a shard whose Lease is in another namespace, which does not know of this one.
    HeldByStranger(Tenure),
}

impl Share {
    pub fn selects(&self, host: &ObjectMeta) -> bool {
        (self.namespaces.is_empty() || self.namespaces.contains(&host.namespace)) && self.selector.matches(&host.labels)
    }
}

impl Peers {
    pub fn is_gone(&self, shard: &str) -> bool {
        self.alive.as_ref().is_some_and(|alive| !alive.contains(shard))
    }
}

impl Shard {
    pub(super) fn standing(&self, host: &BareMetalHost, record: Option<&HostProgress>) -> Standing {
        let uid = &host.metadata.uid;
        let tenure = record.and_then(|record| tenure_of(record, uid)).filter(|tenure| !self.is_displaced(tenure));
        let is_selected = self.share.selects(&host.metadata);
        let peers = &self.sightings.borrow().peers;
        match tenure.filter(|tenure| !tenure.released) {
            Some(tenure) if self.has(tenure) && is_selected => {
                let rivals =
                    peers.running.iter().filter(|(name, it)| **name != self.name && it.selects(&host.metadata));
                Standing::Drive(rivals.map(|(name, _)| name.clone()).collect())
            }
            Some(tenure) if self.has(tenure) => Standing::LetGo,
            _ if !is_selected => Standing::Leave,
            Some(tenure) if tenure.namespace != self.namespace => Standing::HeldByStranger(tenure.clone()),
            Some(tenure) if peers.is_gone(&tenure.name) => Standing::Inherit,
            Some(_) => Standing::Leave,
            None if tenure.is_none() && !self.takes_over && has_status(host) => Standing::NeedsTakeOver,
            None => Standing::Take,
        }
    }

    /// Whether what a deleted host has left is this shard's to clear away.
    pub(super) fn clears_up(&self, record: &HostProgress) -> bool {
        record.shard.as_ref().is_none_or(|tenure| {
            let is_gone = tenure.namespace == self.namespace && self.sightings.borrow().peers.is_gone(&tenure.name);
            self.has(tenure) || tenure.released || is_gone
        })
    }

    /// The record that makes the host this shard's.
    pub(super) fn taking(&self, host: &ObjectMeta, record: Option<&HostProgress>) -> HostProgress {
        let mut next = record.cloned().unwrap_or_default();
        (next.metadata.namespace, next.metadata.name) = (host.namespace.clone(), host.name.clone());
        next.metadata.add_finalizer(PROGRESS_FINALIZER);
        let earlier = tenure_of(&next, &host.uid).cloned();
        let (stay, operator_renewal) = (format!("{:08x}", rand::random::<u32>()), *self.operator_renewal.borrow());
        let tenure = match earlier {
            // Without progress, the host is adopted as it is found.
            Some(earlier) if self.is_displaced(&earlier) => {
                next.spec = Progress::default();
                Tenure { stay, operator_renewal, displaced: false, ..earlier }
            }
            Some(earlier) if self.has(&earlier) => earlier,
            Some(earlier) => {
                disown_media(&mut next.spec, &earlier.name);
                Tenure { stay, ..earlier }
            }
            None => Tenure { stay, operator_renewal, ..Tenure::default() },
        };
        let (name, namespace, host_uid) = (self.name.clone(), self.namespace.clone(), host.uid.clone());
        next.shard = Some(Tenure { name, namespace, host_uid, released: false, ..tenure });
        next
    }

    /// Resolves once the other shards have been looked at again.
    pub(super) async fn look_again(&self) {
        let now = Instant::now();
        if self.sightings.clone().wait_for(|sighting| sighting.asked >= now).await.is_err() {
            std::future::pending().await
        }
    }

    /// Whether baremetal-operator has run since the record was made, and may have changed the machine.
    pub(super) fn is_displaced(&self, tenure: &Tenure) -> bool {
        tenure.displaced || *self.operator_renewal.borrow() > tenure.operator_renewal
    }

    fn has(&self, tenure: &Tenure) -> bool {
        (&tenure.name, &tenure.namespace) == (&self.name, &self.namespace)
    }
}

pub(super) fn tenure_of<'a>(record: &'a HostProgress, host_uid: &str) -> Option<&'a Tenure> {
    record.shard.as_ref().filter(|tenure| tenure.host_uid == host_uid)
}

/// What is in the drives is another shard's, and must not be taken for our own copy.
fn disown_media(progress: &mut Progress, shard: &str) {
    let was_inserting_data = progress.intents.iter().any(|intent| intent.command == Command::Insert(Drive::Data));
    progress.inherited_data |= progress.data_medium.take().is_some() || was_inserting_data;
    progress.intents.retain(|intent| !matches!(intent.command, Command::Insert(_)));
    if let (Some(_), Some(deployment)) = (progress.boot_medium.take(), &mut progress.deployment) {
        deployment.foreign_origin = Some(format!("shard {shard}"));
    }
}

/// A shard stores its record before any status, so a status without one is someone else's.
fn has_status(BareMetalHost { status, .. }: &BareMetalHost) -> bool {
    status.last_updated.is_some() || status.provisioning.state != State::New
}
