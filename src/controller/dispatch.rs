//! Turns changes in the store into wake-up calls.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::select_all;

use super::workers::Workers;
use super::{STORE_RETRY, Shared, host, subscriptions};
use crate::resources::host::BareMetalHost;
use crate::resources::kind::Kind;
use crate::store::{Key, Notice, Object};

struct Dispatcher<'a> {
    shared: &'a Arc<Shared>,
    workers: Workers,
    hosts: HashMap<Key, Arc<Object>>,
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let mut dispatcher = Dispatcher { shared, workers: Workers::default(), hosts: HashMap::new() };
    // A Secret is released when no host names it, so all hosts must be known before anything runs.
    let mut hosts = shared.store.watch(Kind::BareMetalHost);
    while let Some(Notice::Applied(host)) = hosts.next().await {
        dispatcher.index(host, false);
    }
    dispatcher.hosts.keys().for_each(|key| dispatcher.wake(key));

    let others = [Kind::Secret, Kind::HardwareData, Kind::DataImage, Kind::HostProgress, Kind::BmcEventSubscription];
    let mut notices = select_all(others.map(|kind| shared.store.watch(kind)).into_iter().chain([hosts]));
    while let Some(notice) = notices.next().await {
        match notice {
            Notice::Applied(object) => dispatcher.route(object, false),
            Notice::Deleted(object) => dispatcher.route(object, true),
            Notice::Synced => {}
        }
    }
}

impl Dispatcher<'_> {
    fn route(&mut self, object: Arc<Object>, deleted: bool) {
        let key = object.key();
        match key.kind {
            Kind::BareMetalHost => {
                if self.index(object, deleted) {
                    self.wake(&key);
                }
            }
            Kind::Secret if self.shared.attachments.follow(&object, deleted) => {}
            Kind::Secret => {
                self.shared.secrets.hosts_to_wake(&object, deleted).iter().for_each(|host| self.wake(host));
                if !deleted && self.shared.secrets.is_abandoned(&object) {
                    self.wake(&key);
                }
            }
            Kind::BmcEventSubscription => self.wake(&key),
            // Only a record that has outlived its host needs a task.
            Kind::HostProgress if deleted || self.hosts.contains_key(&key.sibling(Kind::BareMetalHost)) => {}
            _ => self.wake(&key.sibling(Kind::BareMetalHost)),
        }
    }

    /// Returns whether the change is one that starts a pass. Changes to status and labels are not.
    fn index(&mut self, host: Arc<Object>, deleted: bool) -> bool {
        let key = host.key();
        let earlier = if deleted { self.hosts.remove(&key) } else { self.hosts.insert(key.clone(), host.clone()) };
        if !deleted && earlier.is_some_and(|earlier| host::same_request(&earlier.metadata, &host.metadata)) {
            return false;
        }
        let parsed = host.parse::<BareMetalHost>().ok().filter(|_| !deleted);
        if let Some(left_behind) = self.shared.secrets.note_host(&key, parsed.as_deref()) {
            self.wake(&left_behind);
        }
        true
    }

    fn wake(&self, key: &Key) {
        let Some(mut bell) = self.workers.ring(key) else { return };
        let shared = self.shared.clone();
        match key.kind {
            Kind::BareMetalHost => self.shared.tasks.spawn(host::run(shared, bell)),
            Kind::BmcEventSubscription => self.shared.tasks.spawn(subscriptions::run(shared, bell)),
            _ => self.shared.tasks.spawn(async move {
                while !shared.stop.is_cancelled() {
                    bell.silence();
                    match shared.secrets.reconcile(bell.key()).await {
                        Ok(()) if bell.retire() => return,
                        Ok(()) => {}
                        Err(_) => tokio::time::sleep(STORE_RETRY).await,
                    }
                }
            }),
        };
    }
}
