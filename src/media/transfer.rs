//! Streams parts of an image as a response's body, in bounded memory however many read and however slowly.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::Body;
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::blocking;
use super::iso::ReadAt;

/// Shared out among the responses in flight: a few readers get large pieces, a thousand get small ones.
const BUFFER_BUDGET: u64 = 8 << 20;
const SMALLEST_PIECE: u64 = 16 << 10;
const LARGEST_PIECE: u64 = 256 << 10;
/// Each takes a thread.
const MAX_DISK_READS: usize = 16;

pub enum Part {
    Text(String),
    Span(Range<u64>),
}

impl Part {
    pub fn length(&self) -> u64 {
        match self {
            Self::Text(text) => text.len() as u64,
            Self::Span(span) => span.end - span.start,
        }
    }
}

pub struct Transfers {
    disk_reads: Semaphore,
    count: AtomicU64,
}

impl Transfers {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { disk_reads: Semaphore::new(MAX_DISK_READS), count: AtomicU64::new(0) })
    }

    /// `sent` is told the length of each piece, and is dropped with the body. `stop` ends the body with an error.
    pub fn body(
        self: &Arc<Self>,
        content: Arc<dyn ReadAt>,
        parts: Vec<Part>,
        stop: CancellationToken,
        sent: impl FnMut(u64) + Send + Sync + 'static,
    ) -> Body {
        self.count.fetch_add(1, Ordering::Relaxed);
        let remaining = parts.into_iter().filter(|part| part.length() > 0).collect();
        let turn = Arc::new(Semaphore::new(1));
        let transfer = Transfer { all: self.clone(), content, remaining, stop, sent: Box::new(sent), turn };
        Body::from_stream(futures_util::stream::try_unfold(transfer, Transfer::advance))
    }
}

struct Transfer {
    all: Arc<Transfers>,
    content: Arc<dyn ReadAt>,
    remaining: VecDeque<Part>,
    stop: CancellationToken,
    sent: Box<dyn FnMut(u64) + Send + Sync>,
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
    async fn advance(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let piece = match self.remaining.pop_front() {
            None => return Ok(None),
            Some(Part::Text(text)) => Bytes::from(text),
            Some(Part::Span(mut span)) => {
                let piece = self.stop.run_until_cancelled(self.read_start_of(&span)).await;
                let piece = piece.ok_or_else(|| io::Error::other("the image was detached"))??;
                span.start += piece.len() as u64;
                if !span.is_empty() {
                    self.remaining.push_front(Part::Span(span));
                }
                piece
            }
        };
        (self.sent)(piece.len() as u64);
        Ok(Some((piece, self)))
    }

    async fn read_start_of(&self, span: &Range<u64>) -> io::Result<Bytes> {
        let turn = self.turn.clone().acquire_owned().await.map_err(io::Error::other)?;
        let _disk = self.all.disk_reads.acquire().await.map_err(io::Error::other)?;
        let share = BUFFER_BUDGET / self.all.count.load(Ordering::Relaxed).max(1);
        let length = share.clamp(SMALLEST_PIECE, LARGEST_PIECE).min(span.end - span.start);
        let (content, offset, mut bytes) = (self.content.clone(), span.start, vec![0; length as usize]);
        let bytes = blocking(move || content.read_at(&mut bytes, offset).map(|()| bytes))
            .await
            .inspect_err(|error| tracing::error!(%error, "cannot read a cached image"))?;
        Ok(Bytes::from_owner(Piece { bytes, _turn: turn }))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        self.all.count.fetch_sub(1, Ordering::Relaxed);
    }
}
