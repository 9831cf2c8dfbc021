//! Fetches each listed base on its own, and keeps it pinned and unchanged for as long as the daemon runs.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use tokio::sync::{Notify, Semaphore, watch};

use super::Catalogue;
use crate::media::bases::Base;
use crate::media::cache::{CachedImage, Known};
use crate::media::client::Target;
use crate::media::{FetchState, Images, Source, refused, transient};
use crate::resources::fault::Fault;

/// Of the downloader's slots. A long list must not keep hosts' images waiting.
const MAX_UNASKED_DOWNLOADS: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// After a refusal, which may have cost a whole download.
const SLOWEST_RETRY_OF_REFUSAL: Duration = Duration::from_mins(10);

pub struct Stock {
    by_url: HashMap<String, Shelf>,
    images: Images,
    on_demand: bool,
    unasked_downloads: Semaphore,
}

struct Shelf {
    name: String,
    wanted: Notify,
    state: watch::Sender<State>,
}

#[derive(Clone)]
enum State {
    Fetching { done: u64, total: Option<u64> },
    Ready(Stocked),
    Failed(Fault),
}

#[derive(Clone)]
pub struct Stocked {
    pub base: Arc<Base>,
    /// The date that its server gave, so that replicas agree. Without one, when it became ready.
    pub modified: SystemTime,
}

pub fn source(url: &str) -> Source {
    Source { url: url.to_owned(), checksum: String::new(), checksum_type: None, bootable: true }
}

impl Stock {
    pub fn new(catalogue: &Catalogue, images: Images, on_demand: bool) -> Self {
        let state = || watch::Sender::new(State::Fetching { done: 0, total: None });
        let shelves = catalogue
            .bases()
            .map(|(url, name)| (url.to_owned(), Shelf { name, wanted: Notify::new(), state: state() }));
        Self { by_url: shelves.collect(), images, on_demand, unasked_downloads: Semaphore::new(MAX_UNASKED_DOWNLOADS) }
    }

    /// Whether requests are worth sending here.
    pub fn is_open(&self) -> bool {
        self.on_demand || self.by_url.values().any(|shelf| matches!(*shelf.state.borrow(), State::Ready(_)))
    }

    /// Waits for the fetch that is under way, and passes its progress on.
    pub async fn ready(&self, url: &str, report: impl Fn(u64, Option<u64>)) -> Result<Stocked, Fault> {
        let shelf = self.by_url.get(url).ok_or_else(|| refused("this base ISO is not listed"))?;
        shelf.wanted.notify_one();
        let mut states = shelf.state.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            match state {
                State::Fetching { done, total } => report(done, total),
                State::Ready(stocked) => return Ok(stocked),
                State::Failed(fault) => {
                    return Err(Fault::new(fault.kind, format!("base ISO {}: {fault}", shelf.name)));
                }
            }
            // The sender lives as long as `self`.
            let _ = states.changed().await;
        }
    }

    pub async fn start(&self) -> impl Future<Output = ()> {
        let mut work = Vec::new();
        for (url, shelf) in &self.by_url {
            let cached = self.known(url).await.map(|known| known.image);
            work.push(Box::pin(self.fill(url, shelf, cached)));
        }
        async move {
            join_all(work).await;
            pending().await
        }
    }

    async fn fill(&self, url: &str, shelf: &Shelf, mut cached: Option<CachedImage>) {
        let mut turn = tokio::select! {
            () = shelf.wanted.notified() => None,
            () = async {}, if !self.on_demand && cached.is_some() => None,
            turn = self.unasked_downloads.acquire(), if !self.on_demand && cached.is_none() => turn.ok(),
        };
        let (mut pause, mut reported) = (FIRST_RETRY, None);
        loop {
            let fault = match self.obtain(url, shelf, cached.take()).await {
                Ok(stocked) => {
                    tracing::info!(base = shelf.name, digest = stocked.base.image.digest(), "a base ISO is ready");
                    shelf.state.send_replace(State::Ready(stocked));
                    return;
                }
                Err(fault) => fault,
            };
            drop(turn.take());
            if reported.as_ref() != Some(&fault) {
                tracing::warn!(base = shelf.name, cause = %fault, "a base ISO is not available");
            }
            shelf.state.send_replace(State::Failed(fault.clone()));
            pause = pause.min(if fault.is_transient() { SLOWEST_RETRY } else { SLOWEST_RETRY_OF_REFUSAL });
            tokio::time::sleep(pause).await;
            (pause, reported) = (pause * 2, Some(fault));
        }
    }

    async fn obtain(&self, url: &str, shelf: &Shelf, cached: Option<CachedImage>) -> Result<Stocked, Fault> {
        let image = match (self.download(url, shelf).await, cached) {
            (Err(cause), Some(cached)) => {
                tracing::warn!(base = shelf.name, %cause, "using the cached copy of a base ISO");
                cached
            }
            (fetched, _) => fetched?,
        };
        let base = self.images.bases.open(&image).await?;
        let stated = self.known(url).await.and_then(|known| httpdate::parse_http_date(&known.version?.modified?).ok());
        Ok(Stocked { base, modified: stated.unwrap_or_else(SystemTime::now) })
    }

    async fn download(&self, url: &str, shelf: &Shelf) -> Result<CachedImage, Fault> {
        let mut fetch = self.images.fetcher.fetch(source(url));
        loop {
            let state = fetch.borrow_and_update().clone();
            match state {
                FetchState::Ready(image) => return Ok(image),
                FetchState::Failed(fault) => return Err(fault),
                // A retry shows its last failure until it gets somewhere, so that requests do not wait for it.
                FetchState::Running { done: 0, .. } | FetchState::Assembled(_) => {}
                FetchState::Running { done, total } => drop(shelf.state.send_replace(State::Fetching { done, total })),
            }
            fetch.changed().await.map_err(|_| transient("its download was stopped"))?;
        }
    }

    async fn known(&self, url: &str) -> Option<Known> {
        self.images.cache.known(&Target::parse("image", url).ok()?.url).await
    }
}
