//! The images that are being served, by token.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Source;
use super::cache::{Cache, CachedImage, Pin};
use super::fetcher::{FetchState, Fetcher};
use crate::resources::text::url_origin;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// Asking again may cost a whole download, and a source seldom changes back.
const RETRY_AFTER_OTHER_BYTES: Duration = Duration::from_secs(600);

/// The body bytes that were sent for an attachment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    pub bytes: u64,
    pub last: Option<Timestamp>,
}

pub struct Attachments {
    cache: Arc<Cache>,
    fetcher: Arc<Fetcher>,
    by_token: RwLock<HashMap<String, Arc<Attachment>>>,
    /// Rings when an attachment is added, and when its image arrives.
    arrivals: watch::Sender<()>,
}

pub struct Attachment {
    pin: Pin,
    image: OnceLock<CachedImage>,
    reads: watch::Sender<Reads>,
    could_not_restore: AtomicBool,
    pub detached: CancellationToken,
}

impl Attachments {
    pub fn new(cache: Arc<Cache>, fetcher: Arc<Fetcher>) -> Self {
        Self { cache, fetcher, by_token: RwLock::default(), arrivals: watch::Sender::default() }
    }

    pub fn get(&self, token: &str) -> Option<Arc<Attachment>> {
        self.by_token.read().get(token).cloned()
    }

    /// Resolves once the token is attached.
    pub async fn announced(&self, token: &str) -> Arc<Attachment> {
        self.once(|| self.get(token)).await
    }

    /// Resolves once the attachment's image is in the cache.
    pub async fn fetched(&self, attachment: &Attachment) -> CachedImage {
        self.once(|| attachment.image.get().cloned()).await
    }

    async fn once<T>(&self, found: impl Fn() -> Option<T>) -> T {
        let mut arrivals = self.arrivals.subscribe();
        loop {
            if let Some(found) = found() {
                return found;
            }
            // The sender lives as long as `self`.
            let _ = arrivals.changed().await;
        }
    }

    /// Resolves once every attachment's image is in the cache.
    pub async fn all_fetched(&self) {
        self.once(|| self.by_token.read().values().all(|it| it.image.get().is_some()).then_some(())).await;
    }

    pub fn attach(&self, token: &str, digest: &str, source: &Source, reads: Reads) {
        let mut by_token = self.by_token.write();
        if let Some(attached) = by_token.get(token).filter(|attached| attached.pin.digest() == digest) {
            // Another replica has been read.
            attached.reads.send_if_modified(|own| {
                let is_ahead = reads.bytes > own.bytes;
                if is_ahead {
                    *own = Reads { bytes: reads.bytes, last: reads.last.max(own.last) };
                }
                is_ahead
            });
            return;
        }
        let attachment = Arc::new(Attachment {
            pin: self.cache.pin(digest),
            image: OnceLock::new(),
            reads: watch::Sender::new(reads),
            could_not_restore: AtomicBool::new(false),
            detached: CancellationToken::new(),
        });
        if let Some(replaced) = by_token.insert(token.to_owned(), attachment.clone()) {
            replaced.detached.cancel();
        }
        // The digest is the check now: the source's checksum file may have moved on since.
        let source = Source { checksum: digest.to_owned(), checksum_type: None, ..source.clone() };
        let (fetcher, arrivals) = (self.fetcher.clone(), self.arrivals.clone());
        arrivals.send_replace(());
        tokio::spawn(async move {
            attachment.detached.run_until_cancelled(attachment.restore(&fetcher, source)).await;
            arrivals.send_replace(());
        });
    }

    pub fn detach(&self, token: &str) {
        if let Some(attachment) = self.by_token.write().remove(token) {
            attachment.detached.cancel();
        }
    }
}

impl Attachment {
    /// `None` while the image is not in the cache.
    pub async fn image(&self) -> Option<CachedImage> {
        if self.image.get().is_none() {
            let _ = self.image.set(self.pin.open().await?);
        }
        self.image.get().cloned()
    }

    pub fn is_lost(&self) -> bool {
        self.could_not_restore.load(Ordering::Relaxed) && self.image.get().is_none()
    }

    pub fn watch_reads(&self) -> watch::Receiver<Reads> {
        self.reads.subscribe()
    }

    pub fn count_read(&self, bytes: u64) {
        self.reads.send_modify(|reads| {
            *reads = Reads { bytes: reads.bytes.saturating_add(bytes), last: Some(Timestamp::now()) };
        });
    }

    /// Returns once the image is in the cache.
    async fn restore(&self, fetcher: &Arc<Fetcher>, source: Source) {
        let mut pause = FIRST_RETRY;
        let mut reported = None;
        while self.image().await.is_none() {
            let mut fetch = fetcher.fetch(source.clone());
            let ended = fetch.wait_for(|state| !matches!(state, FetchState::Running { .. })).await;
            let fault = match ended.map(|state| state.clone()) {
                Ok(FetchState::Ready(image)) => {
                    let _ = self.image.set(image);
                    return;
                }
                Ok(FetchState::Failed(fault)) => Some(fault),
                _ => None,
            };
            self.could_not_restore.store(true, Ordering::Relaxed);
            let has_other_bytes = fault.as_ref().is_some_and(super::checksum::is_mismatch);
            if let Some(fault) = fault.filter(|fault| reported.as_ref() != Some(fault)) {
                let (digest, origin) = (self.pin.digest(), url_origin(&source.url));
                let cause = if has_other_bytes { "the source now holds other bytes" } else { &fault.message };
                tracing::warn!(digest, origin, cause, "an attached image is not in the cache and cannot be fetched");
                reported = Some(fault);
            }
            tokio::time::sleep(if has_other_bytes { RETRY_AFTER_OTHER_BYTES } else { pause }).await;
            pause = (pause * 2).min(SLOWEST_RETRY);
        }
    }
}
