//! One of a shard's daemons. It always serves the shard's images, and has a controller for each term as leader.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, MissedTickBehavior};

use super::attachments::{Attachments, FIRST_READS_PAUSE};
use super::fence::Fenced;
use super::metrics::Metrics;
use super::shard::Shard;
use super::{Controller, ControllerSettings, STORE_RETRY, events};
use crate::bmc::{Bmcs, Permit};
use crate::media::Media;
use crate::resources::host::BareMetalHost;
use crate::resources::kind::Kind;
use crate::resources::progress::HostProgress;
use crate::store::{Key, Notice, Part, Store, StoreError, Stored};

const READS_CHECK: Duration = Duration::from_secs(1);

pub struct Replica {
    settings: ControllerSettings,
    shard: Arc<Shard>,
    store: Arc<dyn Store>,
    bmcs: Bmcs,
    media: Media,
    attachments: Attachments,
    metrics: Arc<Metrics>,
}

/// An image that this replica serves.
struct Followed {
    token: String,
    stored_bytes: u64,
    next_report: Instant,
    pause: Duration,
}

impl Replica {
    /// On return the media server knows every image that the shard has attached.
    pub async fn load(
        settings: ControllerSettings,
        shard: Shard,
        store: Arc<dyn Store>,
        bmcs: Bmcs,
        media: Media,
        registry: &mut Registry,
    ) -> Result<Self, StoreError> {
        let attachments = Attachments::new(store.clone(), media.clone(), &settings, Some(shard.name.clone()));
        attachments.serve_stored().await?;
        settings.netboot.iter().for_each(|netboot| netboot.register_metrics(registry));
        let metrics = Arc::new(Metrics::register(registry));
        Ok(Self { settings, shard: Arc::new(shard), store, bmcs, media, attachments, metrics })
    }

    /// A controller that starts from what is stored, and changes nothing once the permit has lapsed.
    pub async fn begin_term(&self, permit: Permit) -> Result<Controller, StoreError> {
        let store = Arc::new(Fenced { store: self.store.clone(), permit: permit.clone() });
        let (bmcs, media, term) =
            (self.bmcs.under(permit.clone()), self.media.clone(), Some((self.shard.clone(), permit)));
        Controller::assemble(&self.settings, store, bmcs, media, self.metrics.clone(), term).await
    }

    /// Keeps the media server in step with the shard's attachments, and stores what BMCs read here. Runs until dropped.
    pub async fn serve_attachments(&self, is_leading: impl Fn() -> bool) {
        let followed = parking_lot::Mutex::new(HashMap::<Key, Followed>::new());
        let following = async {
            let mut secrets = self.store.watch(Kind::Secret);
            while let Some(notice) = secrets.next().await {
                match notice {
                    Notice::Applied(secret) => {
                        self.attachments.follow(&secret, false);
                        let Some((token, stored_bytes)) = self.attachments.stored_reads(&secret) else { continue };
                        let mut followed = followed.lock();
                        let earlier = followed.get(&secret.key()).filter(|earlier| earlier.token == token);
                        let (next_report, pause) =
                            earlier.map_or((Instant::now(), FIRST_READS_PAUSE), |it| (it.next_report, it.pause));
                        let next = Followed { token: token.clone(), stored_bytes, next_report, pause };
                        // A slow reader of the watch may see a Secret's successor, and never its deletion.
                        if let Some(replaced) = followed.insert(secret.key(), next).filter(|it| it.token != token) {
                            self.media.detach(&replaced.token);
                        }
                    }
                    Notice::Deleted(secret) => {
                        self.attachments.follow(&secret, true);
                        followed.lock().remove(&secret.key()).inspect(|image| self.media.detach(&image.token));
                    }
                    Notice::Synced => {}
                }
            }
        };
        let reporting = async {
            let mut checks = tokio::time::interval(READS_CHECK);
            checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                checks.tick().await;
                // A leader's hosts store their own.
                let unreported = if is_leading() { Vec::new() } else { self.unreported(&followed.lock()) };
                for key in unreported {
                    if self.attachments.store_reads_in(&key).await.is_ok()
                        && let Some(image) = followed.lock().get_mut(&key)
                    {
                        image.next_report = Instant::now() + image.pause;
                        image.pause = (image.pause * 8).min(self.attachments.sweep_pause());
                    }
                }
            }
        };
        tokio::select! { () = following => {}, () = reporting => {} }
    }

    fn unreported(&self, followed: &HashMap<Key, Followed>) -> Vec<Key> {
        let is_due = |image: &Followed| {
            Instant::now() >= image.next_report
                && self.media.reads(&image.token).is_some_and(|reads| reads.borrow().bytes > image.stored_bytes)
        };
        followed.iter().filter(|(_, image)| is_due(image)).map(|(key, _)| key.clone()).collect()
    }

    /// Marks the records that baremetal-operator is outdating, since its Lease may be deleted. Runs until dropped.
    pub async fn mark_displaced(&self) {
        loop {
            for record in self.store.list(Kind::HostProgress, None).await.unwrap_or_default() {
                let Ok(record) = Stored::<HostProgress>::parse(record) else { continue };
                let mut next = record.to_edit();
                if let Some(tenure) = next.shard.as_mut().filter(|tenure| self.shard.is_displaced(tenure)) {
                    tenure.displaced = true;
                    // The next round stores it if this does not.
                    let _ = self.store.save(&record, &next, Part::Main).await;
                }
            }
            tokio::time::sleep(STORE_RETRY).await;
        }
    }

    /// Tells each of the shard's hosts, and those that come later, why it is not driven. Runs until dropped.
    pub async fn explain_standstill(&self, reason: &'static str, message: &str) {
        self.shard.explained.lock().retain(|(_, earlier)| *earlier != reason);
        let mut hosts = self.store.watch(Kind::BareMetalHost);
        while let Some(notice) = hosts.next().await {
            if let Notice::Applied(host) = notice
                && self.shard.share.selects(&host.metadata)
                && let Ok(host) = host.parse::<BareMetalHost>()
            {
                events::explain(&*self.store, &self.shard, &host, reason, message.to_owned()).await;
            }
        }
    }
}
