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
        Self { cache, fetcher, by_token: RwLock::default() }
    }

    pub fn get(&self, token: &str) -> Option<Arc<Attachment>> {
        self.by_token.read().get(token).cloned()
    }

    pub fn attach(&self, token: &str, digest: &str, source: &Source, reads: Reads) {
        let mut by_token = self.by_token.write();
        if by_token.get(token).is_some_and(|attached| attached.pin.digest() == digest) {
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
        let fetcher = self.fetcher.clone();
        tokio::spawn(async move {
            attachment.detached.run_until_cancelled(attachment.restore(&fetcher, source)).await;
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
