//! Shares the work among everyone who wants an image.
//!
//! Equal sources share one fetch. Fetches of one URL with different checksums take turns at it, and those that
//! waited take the outcome of the one that went first.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::cache::CachedImage;
use super::checksum::{Algorithm, Checksum};
use super::client::{Client, Target};
use super::download::{Downloader, Job, Obtained, Progress};
use super::{Snapshot, Source, checksum_file, content};
use crate::resources::fault::Fault;

#[derive(Clone, Debug)]
pub enum FetchState {
    Running {
        done: u64,
        total: Option<u64>,
    },
    Ready(CachedImage),
    /// In place of `Ready`, for one of our own routes.
    Assembled(Snapshot),
    Failed(Fault),
}

pub struct Fetcher {
    client: Client,
    downloader: Downloader,
    in_flight: Mutex<HashMap<Source, watch::Sender<FetchState>>>,
    queues: Mutex<HashMap<Url, Weak<Queue>>>,
}

/// The fetches of one URL.
#[derive(Default)]
struct Queue {
    turn: tokio::sync::Mutex<Option<Outcome>>,
    progress: watch::Sender<Progress>,
}

struct Outcome {
    at: Instant,
    bootable: bool,
    result: Result<CachedImage, Fault>,
}

impl Fetcher {
    pub fn new(client: Client, downloader: Downloader) -> Self {
        Self { client, downloader, in_flight: Mutex::default(), queues: Mutex::default() }
    }

    pub fn fetch(self: &Arc<Self>, source: Source) -> watch::Receiver<FetchState> {
        let mut in_flight = self.in_flight.lock();
        if let Some(state) = in_flight.get(&source) {
            return state.subscribe();
        }
        let (state, receiver) = watch::channel(FetchState::Running { done: 0, total: None });
        in_flight.insert(source.clone(), state.clone());
        tokio::spawn(self.clone().run(source, state, Instant::now()));
        receiver
    }

    async fn run(self: Arc<Self>, source: Source, state: watch::Sender<FetchState>, asked: Instant) {
        let result = match Target::parse("image", &source.url) {
            Ok(target) => self.supervise(&source, &target, &state, asked).await,
            Err(fault) => Some(Err(fault)),
        };
        if let Some(result) = result {
            self.in_flight.lock().remove(&source);
            state.send_replace(result.map_or_else(FetchState::Failed, FetchState::Ready));
        }
    }

    /// Passes progress on. `None` if every receiver went away first.
    async fn supervise(
        &self,
        source: &Source,
        target: &Target,
        state: &watch::Sender<FetchState>,
        asked: Instant,
    ) -> Option<Result<CachedImage, Fault>> {
        let (queue, stop) = (self.queue(&target.url), CancellationToken::new());
        let mut progress = queue.progress.subscribe();
        progress.mark_changed();
        let job = Job { target, bootable: source.bootable, expected: None, progress: &queue.progress, stop: &stop };
        let mut work = Box::pin(self.checked_image(source, job, &queue, asked));
        loop {
            tokio::select! {
                result = &mut work => return Some(result),
                Ok(()) = progress.changed() => {
                    let Progress { done, total } = *progress.borrow_and_update();
                    state.send_replace(FetchState::Running { done, total });
                }
                () = state.closed() => if self.abandon(source, state) { break },
            }
        }
        // Not dropped: it must finish its write, and keep its turn until then.
        stop.cancel();
        let _ = work.await;
        None
    }

    /// Fails if someone has joined since the last receiver was dropped.
    fn abandon(&self, source: &Source, state: &watch::Sender<FetchState>) -> bool {
        let mut in_flight = self.in_flight.lock();
        state.is_closed() && in_flight.remove(source).is_some()
    }

    fn queue(&self, url: &Url) -> Arc<Queue> {
        let mut queues = self.queues.lock();
        queues.get(url).and_then(Weak::upgrade).unwrap_or_else(|| {
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = Arc::default();
            queues.insert(url.clone(), Arc::downgrade(&queue));
            queue
        })
    }

    async fn checked_image(
        &self,
        source: &Source,
        job: Job<'_>,
        queue: &Queue,
        asked: Instant,
    ) -> Result<CachedImage, Fault> {
        let expected = job.unless_stopped(self.expected_checksum(source, &job.target.url)).await??;
        let job = Job { expected: expected.as_ref(), ..job };
        let image = self.take_turn(&job, queue, asked).await?;
        let origin = job.target.origin();
        content::check(&image.head(content::HEAD_LENGTH).await?, Some(image.size()), job.bootable, &origin)?;
        if let Some(expected) = job.expected {
            expected.compare(&image.digest_by(expected.algorithm).await?, &origin)?;
        }
        Ok(image)
    }

    async fn take_turn(&self, job: &Job<'_>, queue: &Queue, asked: Instant) -> Result<CachedImage, Fault> {
        let mut last = job.unless_stopped(queue.turn.lock()).await?;
        let applies = |last: &&Outcome| last.at > asked && (last.result.is_ok() || last.bootable == job.bootable);
        if let Some(outcome) = last.as_ref().filter(applies) {
            return outcome.result.clone();
        }
        *last = None;
        let result = match self.downloader.obtain(job).await {
            Ok(Obtained::ByChecksum(image)) => return Ok(image),
            Ok(Obtained::Current(image)) => Ok(image),
            Err(fault) if job.stop.is_cancelled() => return Err(fault),
            Err(fault) => Err(fault),
        };
        *last = Some(Outcome { at: Instant::now(), bootable: job.bootable, result: result.clone() });
        result
    }

    pub async fn expected_checksum(&self, source: &Source, image: &Url) -> Result<Option<Checksum>, Fault> {
        let required = Algorithm::required_by(source.checksum_type);
        match source.checksum.trim() {
            "" => Ok(None),
            url if url.contains("://") => checksum_file::look_up(&self.client, url, image, required).await.map(Some),
            digest => Checksum::from_field(digest, required).map(Some),
        }
    }
}
