//! One file on its way to one client, with the options of RFC 2348, 2349 and 7440. No clock or socket.

use std::time::Duration;

use bytes::Bytes;

use super::packet::{self, ReadRequest};

const PLAIN_BLOCK: u64 = 512;
const SMALLEST_BLOCK: u64 = 8;
/// What fits an Ethernet frame. Firmware seldom reassembles fragments.
const LARGEST_BLOCK: u64 = 1468;
const LARGEST_WINDOW: u64 = 16;
const PLAIN_TIMEOUT: u64 = 1;
const LONGEST_TIMEOUT: u64 = 10;
const MAX_REPEATS: u32 = 7;

pub struct Transfer {
    file: Bytes,
    block_size: u64,
    window: u64,
    pub timeout: Duration,
    /// Until the client has acknowledged it.
    option_ack: Option<Vec<u8>>,
    /// Counted on, where the number on the wire wraps round.
    acknowledged: u64,
    repeats: u32,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Send,
    Wait,
    Done,
    GiveUp,
}

impl Transfer {
    pub fn new(file: Bytes, request: &ReadRequest) -> Self {
        let block_size =
            request.option("blksize").filter(|size| *size >= SMALLEST_BLOCK).map(|it| it.min(LARGEST_BLOCK));
        let window = request.option("windowsize").filter(|size| *size >= 1).map(|size| size.min(LARGEST_WINDOW));
        // A server may take this one as it is, or not at all.
        let timeout = request.option("timeout").filter(|seconds| (1..=LONGEST_TIMEOUT).contains(seconds));
        let size = request.option("tsize").map(|_| file.len() as u64);
        let agreed = [("blksize", block_size), ("tsize", size), ("timeout", timeout), ("windowsize", window)];
        let agreed: Vec<_> = agreed.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Self {
            file,
            block_size: block_size.unwrap_or(PLAIN_BLOCK),
            window: window.unwrap_or(1),
            timeout: Duration::from_secs(timeout.unwrap_or(PLAIN_TIMEOUT)),
            option_ack: (!agreed.is_empty()).then(|| packet::option_ack(&agreed)),
            acknowledged: 0,
            repeats: 0,
        }
    }

    /// What is out and unacknowledged.
    pub fn packets(&self) -> Vec<Vec<u8>> {
        if let Some(option_ack) = &self.option_ack {
            return vec![option_ack.clone()];
        }
        let blocks = (self.acknowledged + 1..=self.last_sent()).map(|block| {
            let rest = &self.file[((block - 1) * self.block_size) as usize..];
            packet::data(block as u16, &rest[..rest.len().min(self.block_size as usize)])
        });
        blocks.collect()
    }

    /// A repeated acknowledgement is ignored: answering it would double every packet from there on.
    pub fn acknowledge(&mut self, number: u16) -> Next {
        if self.option_ack.is_some() {
            return self.option_ack.take_if(|_| number == 0).map_or(Next::Wait, |_| Next::Send);
        }
        let block = self.acknowledged + u64::from(number.wrapping_sub(self.acknowledged as u16));
        if block == self.acknowledged || block > self.last_sent() {
            return Next::Wait;
        }
        (self.acknowledged, self.repeats) = (block, 0);
        if block == self.last_block() { Next::Done } else { Next::Send }
    }

    pub fn time_out(&mut self) -> Next {
        self.repeats += 1;
        if self.repeats > MAX_REPEATS { Next::GiveUp } else { Next::Send }
    }

    /// It is shorter than the others, and so may be empty.
    fn last_block(&self) -> u64 {
        self.file.len() as u64 / self.block_size + 1
    }

    fn last_sent(&self) -> u64 {
        self.last_block().min(self.acknowledged + self.window)
    }
}
