//! Reads any part of an image over HTTP, through outages, from servers with ranges and without.
//!
//! The URL's path is a secret, so messages name only its origin.

use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, Bytes};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_RANGE, RANGE};
use reqwest::{Certificate, Client, Response, StatusCode, Url};
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::Monitor;
use super::monitor::Cancelled;
use crate::proto;

#[derive(Clone, Copy)]
pub struct Patience {
    /// For an answer, or its next bytes.
    pub silence: Duration,
    /// The pause after a first failure. It doubles five times.
    pub pause: Duration,
    /// For failures with no new byte between them.
    pub outage: Duration,
}

impl Patience {
    pub const fn lasting(outage: Duration) -> Self {
        Self { silence: Duration::from_secs(60), pause: Duration::from_millis(200), outage }
    }
}

/// Bytes by offset.
pub trait Source {
    /// Fills `buffer`, unless the image ends first.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize>;
}

pub struct Download {
    client: Client,
    url: Url,
    body: Option<Body>,
    size: Option<u64>,
    /// Whether any of the image has been served.
    answered: bool,
    patience: Patience,
    monitor: Monitor,
    runtime: Runtime,
}

struct Body {
    response: Response,
    /// Where `pending` starts in the image.
    offset: u64,
    /// Where a range ends.
    end: Option<u64>,
    pending: Bytes,
}

enum Failure {
    Passing(anyhow::Error),
    Final(anyhow::Error),
}

impl Download {
    pub fn new(image: &proto::Image, patience: Patience, monitor: &Monitor) -> Result<Self> {
        let url = Url::parse(&image.url).context("the image's URL is not valid")?;
        let scheme = url.scheme();
        ensure!(matches!(scheme, "http" | "https"), "{scheme}:// images are not supported: use http or https");
        let trusted = Certificate::from_pem_bundle(image.ca_pem.as_bytes()).context("the certificates are not PEM")?;
        let client = Client::builder()
            .user_agent(concat!("metald-agent/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .referer(false)
            .tls_certs_only(trusted)
            .build()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client, url, body: None, size: None, answered: false, patience, monitor: monitor.clone(), runtime })
    }

    /// Known once the server has said it, or the end was reached.
    pub fn size(&self) -> Option<u64> {
        self.size
    }

    /// Like `read_at`, for a reader that will go on to the end of the image unless it is stopped.
    pub fn read_on(&mut self, offset: u64, buffer: &mut [u8], stop: &CancellationToken) -> (usize, Result<()>) {
        let mut filled = 0;
        let outcome = self.fill(offset, buffer, &mut filled, None, stop);
        (filled, outcome)
    }

    fn fill(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
        filled: &mut usize,
        until: Option<u64>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut outage: Option<(Instant, u32)> = None;
        let mut interrupted_stage: Option<String> = None;
        while *filled < buffer.len() && self.size.is_none_or(|size| offset + (*filled as u64) < size) {
            ensure!(!stop.is_cancelled(), Cancelled);
            match self.step(offset + *filled as u64, &mut buffer[*filled..], until, stop) {
                Ok(0) => {}
                Ok(count) => {
                    *filled += count;
                    outage = None;
                    if let Some(stage) = interrupted_stage.take() {
                        self.monitor.set_stage(stage);
                    }
                }
                Err(Failure::Final(error)) if error.is::<Cancelled>() => return Err(error),
                Err(Failure::Final(error)) => bail!("cannot download the image from {}: {error:#}", self.origin()),
                Err(Failure::Passing(error)) => {
                    self.body = None;
                    let (since, failures) = outage.get_or_insert((Instant::now(), 0));
                    let (origin, seconds) = (self.origin(), since.elapsed().as_secs());
                    ensure!(
                        since.elapsed() < self.patience.outage,
                        "cannot download the image from {origin}, after trying for {seconds} s: {error:#}"
                    );
                    interrupted_stage.get_or_insert_with(|| self.monitor.progress().stage);
                    self.monitor.set_stage(format!("retrying the download from {origin}: {error:#}"));
                    let pause = self.patience.pause * (1 << (*failures).min(5));
                    *failures += 1;
                    self.runtime.block_on(stop.run_until_cancelled(async { tokio::time::sleep(pause).await }));
                }
            }
        }
        Ok(())
    }

    /// Sends a request, takes a chunk, or copies what has come. Returns the number of bytes that it copied.
    fn step(
        &mut self,
        offset: u64,
        buffer: &mut [u8],
        until: Option<u64>,
        stop: &CancellationToken,
    ) -> Result<usize, Failure> {
        let usable = |body: &Body| body.offset <= offset && body.end.is_none_or(|end| offset < end);
        let Some(mut body) = self.body.take().filter(usable) else {
            self.body = self.request(offset, until, stop)?;
            return Ok(0);
        };
        let skipped = (offset - body.offset).min(body.pending.len() as u64) as usize;
        body.pending.advance(skipped);
        let count = body.pending.len().min(buffer.len());
        body.pending.copy_to_slice(&mut buffer[..count]);
        body.offset += (skipped + count) as u64;
        if count == 0 {
            let Some(chunk) = self.wait(body.response.chunk(), stop)? else {
                if self.size.is_some() || body.end.is_some() {
                    return Err(Failure::Passing(anyhow!("the answer ended early")));
                }
                self.size = Some(body.offset);
                return Ok(0);
            };
            body.pending = chunk;
        }
        self.body = Some(body);
        Ok(count)
    }

    /// `None` if the image ends before `offset`.
    fn request(&mut self, offset: u64, until: Option<u64>, stop: &CancellationToken) -> Result<Option<Body>, Failure> {
        let range = format!("bytes={offset}-{}", until.map(|end| (end - 1).to_string()).unwrap_or_default());
        let request = self.client.get(self.url.clone()).header(RANGE, range).header(ACCEPT_ENCODING, "identity");
        let response = self.wait(async { request.send().await }, stop)?;
        let status = response.status();
        let refusal = anyhow!("the server answered {status}");
        let (start, end, size) = match status {
            StatusCode::OK => (0, None, response.content_length()),
            StatusCode::PARTIAL_CONTENT => {
                let header = response.headers().get(CONTENT_RANGE).and_then(|value| value.to_str().ok());
                let range = header.and_then(content_range).filter(|(start, end, _)| (*start..*end).contains(&offset));
                let (start, end, size) = range.ok_or_else(|| Failure::Final(anyhow!("it sent the wrong range")))?;
                (start, Some(end), size)
            }
            StatusCode::RANGE_NOT_SATISFIABLE if self.size.is_none() => {
                self.size = Some(offset);
                return Ok(None);
            }
            // A daemon that has just started may not know the URL yet.
            StatusCode::NOT_FOUND if self.answered => return Err(Failure::Passing(refusal)),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => return Err(Failure::Passing(refusal)),
            _ if status.is_server_error() => return Err(Failure::Passing(refusal)),
            _ => return Err(Failure::Final(refusal)),
        };
        if let (Some(before), Some(now)) = (self.size, size)
            && before != now
        {
            return Err(Failure::Final(anyhow!("its size changed from {before} to {now} bytes")));
        }
        self.size = self.size.or(size);
        self.answered = true;
        Ok(Some(Body { response, offset: start, end, pending: Bytes::new() }))
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>, stop: &CancellationToken) -> Result<T, Failure> {
        let silence = self.patience.silence;
        match self.runtime.block_on(stop.run_until_cancelled(async { tokio::time::timeout(silence, work).await })) {
            None => Err(Failure::Final(Cancelled.into())),
            Some(Err(_)) => Err(Failure::Passing(anyhow!("nothing came for {} s", silence.as_secs()))),
            Some(Ok(Ok(value))) => Ok(value),
            Some(Ok(Err(error))) => {
                let error = error.without_url();
                let cause = root_cause(&error);
                let is_untrusted = !self.answered && cause.is::<rustls::Error>();
                let lasts = is_untrusted || error.is_redirect() || error.is_builder();
                Err(if lasts { Failure::Final } else { Failure::Passing }(anyhow!("{cause}")))
            }
        }
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

impl Source for Download {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        self.fill(offset, buffer, &mut filled, Some(offset + buffer.len() as u64), &self.monitor.token())?;
        Ok(filled)
    }
}

/// The start, end and total size in `bytes 0-99/1000`.
fn content_range(header: &str) -> Option<(u64, u64, Option<u64>)> {
    let (range, size) = header.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?, last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()))
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    // `source` skips the error that an `io::Error` wraps.
    let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).map(|inner| inner as &dyn Error);
    wrapped.or_else(|| error.source()).map_or(error, root_cause)
}
