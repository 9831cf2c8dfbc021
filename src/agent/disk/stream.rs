//! One hashed pass over an image. Downloading, hashing and the caller's work each have a thread.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use anyhow::{Result, anyhow, ensure};
use tokio_util::sync::CancellationToken;

use super::checksum::Checksum;
use super::download::{Download, Source};
use super::monitor::Cancelled;
use super::{MIB, Monitor};

const BLOCK: usize = MIB as usize;
/// Blocks that may wait between two threads.
const QUEUE: usize = 4;

/// Content that makes no sense. A wrong checksum is the better explanation, so the pass goes on to find out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(pub String);

/// An empty block is the end. After the hasher, it means that the checksum holds.
type Block = Result<Vec<u8>>;

pub struct Stream {
    blocks: Receiver<Block>,
    spent: Sender<Vec<u8>>,
    block: Vec<u8>,
    used: usize,
    offset: u64,
    /// How the download ended. It is kept here, since decoders rewrite the errors that pass through them.
    end: Option<Result<()>>,
}

/// Lets `work` read the image from its start. Succeeds only if the whole image has the checksum.
pub fn pass<T>(
    download: &mut Download,
    checksum: &Checksum,
    monitor: &Monitor,
    work: impl FnOnce(&mut Stream) -> Result<T>,
) -> Result<T> {
    read(download, Some(checksum), monitor, work)
}

/// Lets `work` read as much of the image as it likes, unchecked.
pub fn glance<T>(download: &mut Download, monitor: &Monitor, work: impl FnOnce(&mut Stream) -> Result<T>) -> Result<T> {
    read(download, None, monitor, work)
}

fn read<T>(
    download: &mut Download,
    checksum: Option<&Checksum>,
    monitor: &Monitor,
    work: impl FnOnce(&mut Stream) -> Result<T>,
) -> Result<T> {
    let stop = &monitor.token();
    std::thread::scope(|scope| {
        let _stop_on_return = stop.clone().drop_guard();
        let (spent, reusable) = channel();
        let (fetched, mut blocks) = sync_channel(QUEUE);
        scope.spawn(move || fetch(download, &reusable, &fetched, stop));
        if let Some(checksum) = checksum {
            let (hashed, verified) = sync_channel(QUEUE);
            let unverified = std::mem::replace(&mut blocks, verified);
            scope.spawn(move || hash(checksum, &unverified, &hashed));
        }
        let mut stream = Stream { blocks, spent, block: Vec::new(), used: 0, offset: 0, end: None };
        let outcome = work(&mut stream);
        if checksum.is_some() && outcome.as_ref().err().is_none_or(|error| error.is::<Damaged>()) {
            stream.skip_to(u64::MAX);
        }
        stream.end.unwrap_or(Ok(())).and(outcome)
    })
}

fn fetch(download: &mut Download, reusable: &Receiver<Vec<u8>>, out: &SyncSender<Block>, stop: &CancellationToken) {
    let mut offset = 0;
    loop {
        let mut block = reusable.try_recv().unwrap_or_default();
        if block.len() != BLOCK {
            block = vec![0; BLOCK];
        }
        let (count, outcome) = download.read_on(offset, &mut block, stop);
        block.truncate(count);
        offset += count as u64;
        if count > 0 && out.send(Ok(block)).is_err() {
            return;
        }
        if count < BLOCK {
            let _ = out.send(outcome.map(|()| Vec::new()));
            return;
        }
    }
}

fn hash(checksum: &Checksum, blocks: &Receiver<Block>, out: &SyncSender<Block>) {
    let mut hasher = checksum.hasher();
    let mut size = 0;
    let end = loop {
        match blocks.recv().unwrap_or_else(|_| Err(Cancelled.into())) {
            Ok(block) if !block.is_empty() => {
                hasher.update(&block);
                size += block.len();
                if out.send(Ok(block)).is_err() {
                    return;
                }
            }
            end => break end,
        }
    };
    let (Checksum { algorithm, expected, .. }, actual) = (checksum, hasher.finish());
    let digests = format!("expected {algorithm} {expected}, but the {size} bytes that came have {actual}");
    let _ = out.send(match end {
        Ok(_) if actual != *expected => Err(anyhow!("the image's checksum is wrong: {digests}")),
        Err(error) if !error.is::<Cancelled>() => Err(anyhow!("{error:#}; {digests}")),
        end => end,
    });
}

impl Stream {
    /// How many bytes have been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Stops early at the end of the image, or at a failure.
    fn skip_to(&mut self, offset: u64) {
        while self.offset < offset
            && let Ok(count @ 1..) = self.fill_buf().map(<[u8]>::len)
        {
            self.consume((offset - self.offset).min(count as u64) as usize);
        }
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.used == self.block.len() && self.end.is_none() {
            let _ = self.spent.send(std::mem::take(&mut self.block));
            self.used = 0;
            match self.blocks.recv().unwrap_or_else(|_| Err(anyhow!("the download stopped unexpectedly"))) {
                Ok(block) if !block.is_empty() => self.block = block,
                end => self.end = Some(end.map(drop)),
            }
        }
        match self.end {
            Some(Err(_)) => Err(io::Error::other("the download failed")),
            _ => Ok(&self.block[self.used..]),
        }
    }

    fn consume(&mut self, count: usize) {
        self.used += count;
        self.offset += count as u64;
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len()
            && let count @ 1.. = self.fill_buf()?.read(&mut buffer[filled..])?
        {
            self.consume(count);
            filled += count;
        }
        Ok(filled)
    }
}

impl Source for Stream {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        ensure!(offset >= self.offset, "a stream cannot be read backwards");
        self.skip_to(offset);
        Ok(self.read(buffer)?)
    }
}
