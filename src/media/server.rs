//! Answers BMCs' HEAD and range requests for attached images.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{
    ACCEPT_RANGES, ALLOW, CACHE_CONTROL, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, ETAG, IF_RANGE, RANGE,
    RETRY_AFTER,
};
use http::{HeaderMap, Method, StatusCode, Uri};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::attachments::{Attachment, Attachments};
use super::blocking;
use super::cache::CachedImage;

/// Shared out among the responses in flight: a few readers get large pieces, a thousand get small ones.
const BUFFER_BUDGET: u64 = 8 << 20;
const SMALLEST_PIECE: u64 = 16 << 10;
const LARGEST_PIECE: u64 = 256 << 10;
/// Each takes a thread.
const MAX_DISK_READS: usize = 16;
/// Some BMCs never ask twice, so a replica holds a request this long for its attachment, and then for its image.
const ATTACHMENT_PATIENCE: Duration = Duration::from_secs(3);
const IMAGE_PATIENCE: Duration = Duration::from_secs(30);

/// Whether a replica's attachments are up to date.
pub type IsCurrent = Box<dyn Fn() -> bool + Send + Sync>;

struct Server {
    attachments: Arc<Attachments>,
    path_prefix: String,
    disk_reads: Semaphore,
    transfers: AtomicU64,
    replica: Option<IsCurrent>,
}

pub fn router(attachments: Arc<Attachments>, path_prefix: &str, replica: Option<IsCurrent>) -> Router {
    Router::new().fallback(answer).with_state(Arc::new(Server {
        attachments,
        path_prefix: path_prefix.to_owned(),
        disk_reads: Semaphore::new(MAX_DISK_READS),
        transfers: AtomicU64::new(0),
        replica,
    }))
}

impl Server {
    async fn attachment_at(&self, path: &str) -> Result<Arc<Attachment>, Response> {
        let not_found = || StatusCode::NOT_FOUND.into_response();
        let named = path.strip_suffix(".iso").and_then(|path| path.rsplit_once('/'));
        // A proxy in front may or may not strip the prefix.
        let (_, token) =
            named.filter(|(folder, _)| folder.is_empty() || *folder == self.path_prefix).ok_or_else(not_found)?;
        let Some(is_current) = &self.replica else { return self.attachments.get(token).ok_or_else(not_found) };
        let announced = timeout(ATTACHMENT_PATIENCE, self.attachments.announced(token)).await;
        announced.map_err(|_| if is_current() { not_found() } else { try_later() })
    }

    async fn image_of(&self, attachment: &Attachment) -> Option<CachedImage> {
        match attachment.image().await {
            None if self.replica.is_some() => timeout(IMAGE_PATIENCE, self.attachments.fetched(attachment)).await.ok(),
            image => image,
        }
    }
}

fn try_later() -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "5")]).into_response()
}

async fn answer(State(server): State<Arc<Server>>, method: Method, uri: Uri, headers: HeaderMap) -> Response {
    let attachment = match server.attachment_at(uri.path()).await {
        Ok(attachment) => attachment,
        Err(refusal) => return refusal,
    };
    if method != Method::GET && method != Method::HEAD {
        return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")]).into_response();
    }
    let Some(image) = server.image_of(&attachment).await else { return try_later() };
    let (size, etag) = (image.size(), format!("\"{}\"", image.digest()));
    let (status, span, content_range) = match wanted(&headers, &etag, size) {
        Wanted::Whole => (StatusCode::OK, 0..size, None),
        Wanted::Part(span) => {
            let content_range = format!("bytes {}-{}/{size}", span.start, span.end - 1);
            (StatusCode::PARTIAL_CONTENT, span, Some(content_range))
        }
        Wanted::PastTheEnd => (StatusCode::RANGE_NOT_SATISFIABLE, 0..0, Some(format!("bytes */{size}"))),
    };
    let fixed = [(ACCEPT_RANGES, "bytes"), (CONTENT_TYPE, "application/octet-stream"), (CACHE_CONTROL, "no-store")];
    let varying = [(CONTENT_LENGTH, (span.end - span.start).to_string()), (ETAG, etag)];
    let body = if method == Method::HEAD { Body::empty() } else { Transfer::body(server, attachment, image, span) };
    (status, fixed, varying, content_range.map(|range| [(CONTENT_RANGE, range)]), body).into_response()
}

enum Wanted {
    Whole,
    Part(Range<u64>),
    PastTheEnd,
}

/// RFC 9110 lets a server ignore a `Range`, which is done for malformed ones and for several at once.
fn wanted(headers: &HeaderMap, etag: &str, size: u64) -> Wanted {
    let is_current = headers.get(IF_RANGE).is_none_or(|validator| validator == etag);
    let Some(range) = headers.get(RANGE).and_then(|range| range.to_str().ok()).filter(|_| is_current) else {
        return Wanted::Whole;
    };
    match parse_range_header(range).and_then(|ranges| ranges.validate(size)).as_deref() {
        Ok([only]) => Wanted::Part(*only.start()..only.end() + 1),
        Err(RangeUnsatisfiableError::Unsatisfiable) => Wanted::PastTheEnd,
        _ => Wanted::Whole,
    }
}

/// One response's body.
struct Transfer {
    server: Arc<Server>,
    attachment: Arc<Attachment>,
    image: CachedImage,
    remaining: Range<u64>,
    /// Held by the piece that is on its way out. Without it, hyper queues 400 KiB for every slow reader.
    turn: Arc<Semaphore>,
}

struct Piece {
    bytes: Vec<u8>,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Transfer {
    fn body(server: Arc<Server>, attachment: Arc<Attachment>, image: CachedImage, span: Range<u64>) -> Body {
        server.transfers.fetch_add(1, Ordering::Relaxed);
        let transfer = Self { server, attachment, image, remaining: span, turn: Arc::new(Semaphore::new(1)) };
        Body::from_stream(futures_util::stream::try_unfold(transfer, Self::advance))
    }

    async fn advance(mut self) -> io::Result<Option<(Bytes, Self)>> {
        if self.remaining.is_empty() {
            return Ok(None);
        }
        let piece = self.attachment.detached.run_until_cancelled(self.read_piece()).await;
        let piece = piece.ok_or_else(|| io::Error::other("the image was detached"))??;
        self.remaining.start += piece.len() as u64;
        self.attachment.count_read(piece.len() as u64);
        Ok(Some((piece, self)))
    }

    async fn read_piece(&self) -> io::Result<Bytes> {
        let turn = self.turn.clone().acquire_owned().await.map_err(io::Error::other)?;
        let _disk = self.server.disk_reads.acquire().await.map_err(io::Error::other)?;
        let share = BUFFER_BUDGET / self.server.transfers.load(Ordering::Relaxed).max(1);
        let length = share.clamp(SMALLEST_PIECE, LARGEST_PIECE).min(self.remaining.end - self.remaining.start);
        let (image, offset, mut bytes) = (self.image.clone(), self.remaining.start, vec![0; length as usize]);
        let bytes = blocking(move || image.read_at(&mut bytes, offset).map(|()| bytes))
            .await
            .inspect_err(|error| tracing::error!(digest = self.image.digest(), %error, "cannot read a cached image"))?;
        Ok(Bytes::from_owner(Piece { bytes, _turn: turn }))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.server.transfers.fetch_sub(1, Ordering::Relaxed);
    }
}
