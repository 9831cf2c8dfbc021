//! What the black-box tests share: the daemon as a child process, and a plain client of its API.
#![allow(dead_code, unused_imports, reason = "each test binary uses a different part")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
mod cluster;
mod daemon;
#[path = "../../src/simulator/mod.rs"]
pub mod simulator;

use std::time::Duration;

pub use self::api::{Api, HOSTS, SECRETS};
pub use self::daemon::{Daemon, metald};

/// Only keeps a broken test from hanging. Nothing is timed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks `probe` until it succeeds. Its last error says what was there instead.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(found) if tokio::time::Instant::now() > deadline => panic!("never saw {what}; last saw {found}"),
            Err(_) => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}
