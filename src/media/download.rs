//! Brings one URL's current content into the cache, moving as few bytes as it safely can.
//!
//! Versions are compared here rather than by conditional requests, which simple servers ignore.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::header::{IF_RANGE, RANGE};
use http::{HeaderMap, Method, StatusCode};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};
use tokio_util::sync::CancellationToken;

use super::cache::{Cache, CachedImage, Known, Partial};
use super::checksum::Checksum;
use super::client::{Answer, Client, PATIENCE, Target};
use super::version::{Version, content_range, time_to_settle};
use super::{content, transient};
use crate::resources::fault::Fault;

const MAX_DOWNLOADS: usize = 8;
/// Within one fetch, and only while each gets further than the last.
const MAX_RESUMES: usize = 20;
const SETTLE_POLL: Duration = Duration::from_millis(260);
const WRITE_SIZE: usize = 1 << 20;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// Less than this within [`PATIENCE`] is a stall, so that a trickle cannot hold a download slot for ever.
const LEAST_PROGRESS: usize = 16 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Progress {
    pub done: u64,
    pub total: Option<u64>,
}

pub struct Job<'a> {
    pub target: &'a Target,
    pub bootable: bool,
    pub expected: Option<&'a Checksum>,
    pub progress: &'a watch::Sender<Progress>,
    pub stop: &'a CancellationToken,
}

impl Job<'_> {
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T, Fault> {
        self.stop.run_until_cancelled(wait).await.ok_or_else(|| self.stopped())
    }

    fn stopped(&self) -> Fault {
        transient(self.target.cannot("it is no longer wanted"))
    }

    fn announce(&self, progress: Progress) {
        self.progress.send_if_modified(|shown| std::mem::replace(shown, progress) != progress);
    }
}

pub enum Obtained {
    /// What the URL holds now.
    Current(CachedImage),
    /// What the URL held before. The server cannot say whether it still does, but the checksum asks for these bytes.
    ByChecksum(CachedImage),
}

/// What a response says about the file.
struct Sighting {
    version: Version,
    /// Whether any later change will show in the version.
    reliable: bool,
}

impl Sighting {
    /// `earlier` vouches for a version whose date lies in the future.
    fn of(answer: &Answer, earlier: Option<&Self>) -> Self {
        let version = Version::of(answer);
        let settled = time_to_settle(answer.response.headers(), SystemTime::now()).is_none()
            || earlier.is_some_and(|earlier| earlier.reliable && earlier.version == version);
        Self { reliable: settled && version.validator().is_some(), version }
    }
}

enum Interruption {
    /// The bytes so far are good.
    Paused(Fault),
    Spoilt(Fault),
}

pub struct Downloader {
    client: Client,
    cache: Arc<Cache>,
    slots: Semaphore,
}

impl Downloader {
    pub fn new(client: Client, cache: Arc<Cache>) -> Self {
        Self { client, cache, slots: Semaphore::new(MAX_DOWNLOADS) }
    }

    /// Only one call at a time for each URL.
    pub async fn obtain(&self, job: &Job<'_>) -> Result<Obtained, Fault> {
        let known = self.cache.known(&job.target.url).await;
        let probe = job.unless_stopped(self.probe(job.target, known.as_ref())).await??;
        if let Some(obtained) = reuse(job, known.as_ref(), probe.as_ref()).await? {
            return Ok(obtained);
        }
        // The old version may have to make room for the new one, so it is not kept pinned.
        drop(known);
        let _slot = job.unless_stopped(self.slots.acquire()).await?;
        let mut partial = self.cache.partial(&job.target.url).await;
        let (mut furthest, mut resumes) = (partial.length(), 0);
        loop {
            let (mut answer, continues) = job.unless_stopped(self.request(job.target, &partial)).await??;
            let seen = Sighting::of(&answer, probe.as_ref());
            if !continues {
                let known = self.cache.known(&job.target.url).await;
                if let Some(obtained) = reuse(job, known.as_ref(), Some(&seen)).await? {
                    return Ok(obtained);
                }
                drop(known);
                partial.restart(seen.reliable.then(|| seen.version.clone())).await;
            }
            let received = receive(job, &mut answer.response, seen.version.size, &mut partial).await;
            let fault = match received {
                Ok(()) if !self.changed_since(job, answer, &seen, probe.as_ref()).await => {
                    let image = partial.finish().await?;
                    let (origin, digest, size) = (job.target.origin(), image.digest(), image.size());
                    tracing::info!(origin, digest, size, "downloaded an image");
                    return Ok(Obtained::Current(image));
                }
                Ok(()) => transient(job.target.cannot("it changed during the download; let its upload finish")),
                Err(Interruption::Spoilt(fault)) => fault,
                Err(Interruption::Paused(fault)) if partial.resume_point().is_some() => {
                    partial.checkpoint().await?;
                    if partial.length() <= furthest || resumes == MAX_RESUMES || job.stop.is_cancelled() {
                        return Err(fault);
                    }
                    (furthest, resumes) = (partial.length(), resumes + 1);
                    continue;
                }
                Err(Interruption::Paused(fault)) => fault,
            };
            partial.restart(None).await;
            return Err(fault);
        }
    }

    /// `None` if the server does not answer HEAD well: signed URLs, for one, are often valid for GET alone.
    ///
    /// Waits out the second in which the file was written. That costs less than downloading it twice.
    async fn probe(&self, target: &Target, known: Option<&Known>) -> Result<Option<Sighting>, Fault> {
        let Some(answer) = self.head(target).await? else { return Ok(None) };
        let mut latest = Sighting::of(&answer, None);
        let Some(wait) = time_to_settle(answer.response.headers(), SystemTime::now()) else { return Ok(Some(latest)) };
        let first = Sighting { version: latest.version.clone(), reliable: true };
        if known.is_some_and(|known| known.version.as_ref() == Some(&first.version)) {
            return Ok(Some(first));
        }
        // The server's own clock may show sooner that the second is over.
        let settled_at = Instant::now() + wait;
        while !latest.reliable {
            sleep_until(settled_at.min(Instant::now() + SETTLE_POLL)).await;
            let has_waited = Instant::now() >= settled_at;
            let Some(answer) = self.head(target).await? else { return Ok(None) };
            latest = Sighting::of(&answer, has_waited.then_some(&first));
            if has_waited {
                break;
            }
        }
        Ok(Some(latest))
    }

    async fn head(&self, target: &Target) -> Result<Option<Answer>, Fault> {
        match self.client.ask(Method::HEAD, target, HeaderMap::new()).await {
            Ok(answer) => Ok(answer.whole(target).ok()),
            // Some servers hang up on a method that they do not know.
            Err(fault) if fault == target.hung_up() => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Asks for the rest of the file, else for all of it. The flag says whether the body continues `partial`.
    async fn request(&self, target: &Target, partial: &Partial) -> Result<(Answer, bool), Fault> {
        if let Some((offset, version)) = partial.resume_point() {
            let headers = [(RANGE, format!("bytes={offset}-")), (IF_RANGE, version.validator().unwrap_or("").into())];
            let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value.try_into().ok()?)));
            let answer = self.client.ask(Method::GET, target, headers.collect()).await?;
            match answer.response.status() {
                StatusCode::PARTIAL_CONTENT if continues_at(&answer, offset, &version) => return Ok((answer, true)),
                StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {}
                status if status.is_client_error() || status == StatusCode::NOT_IMPLEMENTED => {}
                _ => return Ok((answer.whole(target)?, false)),
            }
        }
        Ok((self.client.ask(Method::GET, target, HeaderMap::new()).await?.whole(target)?, false))
    }

    /// A file that is overwritten in place while it is sent arrives as a mix of two versions.
    async fn changed_since(&self, job: &Job<'_>, answer: Answer, seen: &Sighting, probe: Option<&Sighting>) -> bool {
        // Where HEAD and GET disagreed from the start, as mirrors behind one name do, a difference proves nothing.
        if probe.is_none_or(|probe| probe.version != seen.version) {
            return false;
        }
        let Ok(Ok(Some(now))) = job.unless_stopped(self.head(&job.target.at(answer.url))).await else { return false };
        let now = Version::of(&now);
        now.size != seen.version.size || (seen.reliable && now != seen.version)
    }
}

fn continues_at(answer: &Answer, offset: u64, version: &Version) -> bool {
    content_range(answer.response.headers()).is_some_and(|(first, _)| first == offset)
        && answer.encoding().is_none()
        && Version::of(answer) == *version
}

/// The cached image, if it will do.
async fn reuse(job: &Job<'_>, known: Option<&Known>, seen: Option<&Sighting>) -> Result<Option<Obtained>, Fault> {
    let Some((Known { image, version }, seen)) = known.zip(seen) else { return Ok(None) };
    if version.as_ref() == Some(&seen.version) {
        return Ok(Some(Obtained::Current(image.clone())));
    }
    let has_changed =
        (seen.reliable && version.is_some()) || seen.version.size.is_some_and(|size| size != image.size());
    match job.expected {
        Some(expected) if !has_changed && image.digest_by(expected.algorithm).await? == expected.hex => {
            Ok(Some(Obtained::ByChecksum(image.clone())))
        }
        _ => Ok(None),
    }
}

async fn receive(
    job: &Job<'_>,
    response: &mut reqwest::Response,
    total: Option<u64>,
    partial: &mut Partial,
) -> Result<(), Interruption> {
    let check = |head: &[u8], size| content::check(head, size, job.bootable, &job.target.origin());
    let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut deadline, mut since_deadline) = (Instant::now() + PATIENCE, 0);
    let mut pending = Vec::new();
    loop {
        let (mut ticked, mut end) = (false, None);
        tokio::select! {
            chunk = response.chunk() => match chunk {
                Ok(Some(chunk)) => {
                    since_deadline += chunk.len();
                    pending.extend_from_slice(&chunk);
                }
                Ok(None) if total.is_none_or(|total| total == partial.length() + pending.len() as u64) => {
                    end = Some(Ok(()));
                }
                Ok(None) | Err(_) => end = Some(Err(job.target.cut_short())),
            },
            _ = ticks.tick() => ticked = true,
            () = job.stop.cancelled() => end = Some(Err(job.stopped())),
        }
        if since_deadline >= LEAST_PROGRESS {
            (deadline, since_deadline) = (Instant::now() + PATIENCE, 0);
        } else if end.is_none() && Instant::now() > deadline {
            end = Some(Err(job.target.stalled()));
        }
        // Nothing is written, and so nothing is evicted, before the start of the file has passed its check.
        let is_first = partial.length() == 0;
        let must_write = if is_first {
            pending.len() >= content::HEAD_LENGTH || matches!(end, Some(Ok(())))
        } else {
            ticked || end.is_some() || pending.len() >= WRITE_SIZE
        };
        if must_write {
            if is_first {
                check(&pending, total).map_err(Interruption::Spoilt)?;
            }
            partial.append(std::mem::take(&mut pending), total).await.map_err(Interruption::Spoilt)?;
        }
        if ticked {
            job.announce(Progress { done: partial.length(), total });
        }
        match end {
            None => {}
            // Without a stated length, only the ISO's own header can show that the connection ended early.
            Some(Ok(())) => {
                let head = partial.head(content::HEAD_LENGTH).await.map_err(Interruption::Spoilt)?;
                return check(&head, Some(partial.length())).map_err(Interruption::Spoilt);
            }
            Some(Err(fault)) => return Err(Interruption::Paused(fault)),
        }
    }
}
