//! What shards know of each other: each says on its Lease which hosts it selects, and all read those Leases.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::describe;
use super::election::{ANSWER_PATIENCE, holder, within_patience};
use crate::controller::shard::{Peers, Records, SHARD_LABEL, Share, Sighting};
use crate::resources::kind::Kind;
use crate::resources::progress::HostProgress;
use crate::store::StoreError;

const SELECTOR: &str = "metald.io/selector";
const NAMESPACES: &str = "metald.io/namespaces";
const LOOK_PAUSE: Duration = Duration::from_secs(2);
/// Twice a Lease's duration, so that a shard keeps its hosts through a failover.
const GONE_AFTER: Duration = Duration::from_secs(30);
/// How long watches may take to catch up after the API server, or this process, was away.
const CATCHING_UP: Duration = Duration::from_secs(30);

pub fn lease_of(shard: &str, share: &Share) -> ObjectMeta {
    let published = [(SELECTOR, share.selector.to_string()), (NAMESPACES, share.namespaces.join(","))];
    ObjectMeta {
        name: Some(format!("metald-{shard}")),
        labels: Some([(SHARD_LABEL.to_owned(), shard.to_owned())].into()),
        annotations: Some(published.map(|(key, value)| (key.to_owned(), value)).into()),
        ..ObjectMeta::default()
    }
}

fn share_on(lease: &Lease) -> Option<Share> {
    let published = lease.metadata.annotations.as_ref()?;
    let namespaces = published.get(NAMESPACES)?.split_terminator(',').map(str::to_owned).collect();
    Some(Share { selector: published.get(SELECTOR)?.parse().ok()?, namespaces })
}

/// Runs until dropped. A failure goes unreported, since the election meets it too.
pub async fn watch_peers(leases: Api<Lease>, sightings: watch::Sender<Sighting>) {
    let (mut vigil, labelled) = (Vigil::new(), ListParams::default().labels(SHARD_LABEL));
    loop {
        let asked = Instant::now();
        match within_patience(async { leases.list(&labelled).await.map_err(|error| describe(&error)) }).await {
            Ok(list) => drop(sightings.send_replace(vigil.look(&list.items, asked))),
            Err(_) => {
                vigil.has_failed = true;
                sightings.send_modify(|sighting| sighting.resumed = Some(Instant::now()));
            }
        }
        sleep(LOOK_PAUSE).await;
    }
}

/// Replicas that disagree would take hosts and let them go at each failover. Runs until dropped.
pub async fn compare_with_leader(shard: String, own: Share, mut sightings: watch::Receiver<Sighting>) {
    let mut known = None;
    while sightings.changed().await.is_ok() {
        let leaders = sightings.borrow().peers.running.get(&shard).cloned();
        if let Some(leaders) = leaders.filter(|leaders| known.replace(leaders.clone()).as_ref() != Some(leaders))
            && leaders != own
        {
            tracing::warn!(
                selector = %leaders.selector,
                namespaces = ?leaders.namespaces,
                "this shard's leader has another --selector or --watch-namespace; give all its replicas the same"
            );
        }
    }
    std::future::pending().await
}

/// Whether this process has been in touch with the API server for long enough to trust its watches.
pub fn is_in_touch(sighting: &Sighting) -> bool {
    !is_broken_since(sighting.asked) && sighting.resumed.is_none_or(|resumed| resumed.elapsed() >= CATCHING_UP)
}

fn is_broken_since(asked: Instant) -> bool {
    asked.elapsed() > LOOK_PAUSE + ANSWER_PATIENCE
}

struct Vigil {
    began: Instant,
    last_asked: Option<Instant>,
    has_failed: bool,
    resumed: Option<Instant>,
    shards: BTreeMap<String, Watched>,
}

struct Watched {
    version: Option<String>,
    changed: Instant,
    /// Set if a holder has been seen to write the Lease.
    share: Option<Share>,
}

impl Vigil {
    fn new() -> Self {
        Self { began: Instant::now(), last_asked: None, has_failed: false, resumed: None, shards: BTreeMap::new() }
    }

    fn look(&mut self, leases: &[Lease], asked: Instant) -> Sighting {
        let (now, earlier) = (Instant::now(), self.last_asked.replace(asked));
        // Nobody could renew while the API server was away, so that time proves nothing.
        if std::mem::take(&mut self.has_failed) || is_broken_since(earlier.unwrap_or(self.began)) {
            self.resumed = Some(now);
        }
        for lease in leases {
            let Some(name) = lease.metadata.labels.as_ref().and_then(|labels| labels.get(SHARD_LABEL)) else {
                continue;
            };
            let version = lease.metadata.resource_version.clone();
            if self.shards.get(name).is_none_or(|known| known.version != version) {
                let share = share_on(lease).filter(|_| earlier.is_some() && holder(lease).is_some());
                self.shards.insert(name.clone(), Watched { version, changed: now, share });
            }
        }
        let is_recent = |time: Instant| asked < time + GONE_AFTER;
        let can_tell = !is_recent(self.resumed.unwrap_or(self.began));
        for watched in self.shards.values_mut().filter(|watched| can_tell && !is_recent(watched.changed)) {
            watched.share = None;
        }
        let alive = self.shards.iter().filter(|(_, watched)| is_recent(watched.changed)).map(|(name, _)| name.clone());
        let running = self.shards.iter().filter_map(|(name, watched)| Some((name.clone(), watched.share.clone()?)));
        let peers = Peers { running: running.collect(), alive: can_tell.then(|| alive.collect()) };
        Sighting { peers, asked, resumed: self.resumed }
    }
}

/// Every shard's HostProgress objects, from the API server itself.
pub struct ClusterRecords {
    pub client: Client,
    /// Empty for all.
    pub namespaces: Vec<String>,
}

#[async_trait]
impl Records for ClusterRecords {
    async fn latest(&self) -> Result<Vec<HostProgress>, StoreError> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<HostProgress>,
        }
        let places: Vec<_> = self.namespaces.iter().map(|namespace| format!("/namespaces/{namespace}")).collect();
        let (kind, mut records) = (Kind::HostProgress, Vec::new());
        for place in if places.is_empty() { vec![String::new()] } else { places } {
            let request = http::Request::get(format!("/apis/{}{place}/{}", kind.api_version(), kind.info().plural));
            let request = request.body(Vec::new()).map_err(|error| StoreError::Malformed(error.to_string()))?;
            let list = self.client.request::<List>(request).await;
            records.extend(list.map_err(|error| StoreError::Unavailable(describe(&error)))?.items);
        }
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::coordination::v1::LeaseSpec;

    use super::*;

    fn share() -> Share {
        Share { selector: "site in (a, b)".parse().unwrap(), namespaces: vec!["lab".into(), "edge".into()] }
    }

    /// Looks as `watch_peers` does, at a shard whose Lease has the version that `version` gives for each look.
    async fn look_for(seconds: u64, vigil: &mut Vigil, version: impl Fn(u64) -> u64) -> Sighting {
        let mut last = None;
        for look in 0..seconds / LOOK_PAUSE.as_secs() {
            sleep(LOOK_PAUSE).await;
            let lease = Lease {
                metadata: ObjectMeta { resource_version: Some(version(look).to_string()), ..lease_of("a", &share()) },
                spec: Some(LeaseSpec { holder_identity: Some("pod".into()), ..LeaseSpec::default() }),
            };
            last = Some(vigil.look(&[lease], Instant::now()));
        }
        last.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_shard_is_gone_once_its_lease_has_stood_still_for_longer_than_a_failover() {
        let vigil = &mut Vigil::new();
        let renewing = look_for(60, vigil, |look| look).await.peers;
        assert_eq!(renewing.running, [("a".to_owned(), share())].into());
        assert!(!renewing.is_gone("a") && renewing.is_gone("never-seen"));
        assert_eq!(look_for(20, vigil, |_| 99).await.peers, renewing);
        let stopped = look_for(14, vigil, |_| 99).await.peers;
        assert!(stopped.is_gone("a") && stopped.running.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn time_out_of_touch_proves_nothing() {
        let vigil = &mut Vigil::new();
        let first = look_for(4, vigil, |_| 1).await;
        assert!(is_in_touch(&first) && first.peers.running.is_empty() && !first.peers.is_gone("never-seen"));
        sleep(Duration::from_mins(10)).await;
        assert!(!is_in_touch(&first));
        let back = look_for(28, vigil, |_| 1).await;
        assert!(!is_in_touch(&back) && !back.peers.is_gone("a"));
        let later = look_for(4, vigil, |_| 1).await;
        assert!(is_in_touch(&later) && later.peers.is_gone("a"));
    }
}
