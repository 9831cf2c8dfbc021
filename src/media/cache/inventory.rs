//! Lists and prunes the cache from another process, whether or not the daemon is running.
//!
//! The daemon shows what it needs in two ways. It holds a shared lock on each file that it has open, which leaves no
//! gap. And it lists its pinned images in a file, which still speaks for it while it is down or starting.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::space::{entries_in, remove};
use super::{Cache, IMAGES, PARTIAL, is_hash, read_record, write_record};
use crate::media::blocking;

const PINNED: &str = "pinned.json";
const WRITE_RETRY: Duration = Duration::from_secs(10);
const VOLUME_ID_OFFSET: u64 = 32_808;

pub struct CacheEntry {
    /// The sha256. An unfinished download has none.
    pub digest: Option<String>,
    pub volume_id: Option<String>,
    pub size: u64,
    pub used: SystemTime,
    pub is_needed: bool,
    path: PathBuf,
}

pub struct Inventory {
    /// The most recently used first.
    pub entries: Vec<CacheEntry>,
    /// If not, every image counts as needed.
    pub knows_needs: bool,
}

impl Inventory {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let pinned: Option<BTreeSet<String>> = read_record(&folder.join(PINNED));
        let mut entries = Vec::new();
        for subfolder in [IMAGES, PARTIAL] {
            for found in entries_in(&folder.join(subfolder))?.into_iter().filter(|found| is_hash(&found.name)) {
                let Some(file) = open(&found.path)? else { continue };
                let digest = (subfolder == IMAGES).then_some(found.name);
                let is_pinned = digest.as_ref().is_some_and(|it| pinned.as_ref().is_none_or(|all| all.contains(it)));
                let (volume_id, is_needed) = (volume_id(&file), is_pinned || !take(&file)?);
                let (size, used, path) = (found.size, found.used, found.path);
                entries.push(CacheEntry { digest, volume_id, size, used, is_needed, path });
            }
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        Ok(Self { entries, knows_needs: pinned.is_some() })
    }
}

impl CacheEntry {
    /// False if it is needed, or has been since it was listed.
    pub fn remove_unless_needed(&self) -> io::Result<bool> {
        let Some(file) = open(&self.path)?.filter(|_| !self.is_needed) else { return Ok(false) };
        // The daemon may have put a new file under this name since it was opened.
        if !take(&file)? || fs::metadata(&self.path).ok().map(|named| named.ino()) != Some(file.metadata()?.ino()) {
            return Ok(false);
        }
        remove(&self.path.with_extension("json"))?;
        remove(&self.path).map(|()| true)
    }
}

impl Cache {
    /// Keeps the list of pinned images on disk. Runs until dropped.
    pub async fn publish_pins(self: &Arc<Self>) {
        let mut published = None;
        loop {
            let pinned: BTreeSet<String> =
                self.usage.lock().iter().filter(|(_, usage)| usage.pins > 0).map(|(name, _)| name.clone()).collect();
            if published.as_ref() != Some(&pinned) {
                let path = self.folder.join(PINNED);
                published = blocking(move || write_record(&path, &pinned).ok().map(|()| pinned)).await;
            }
            match published {
                Some(_) => self.pins_changed.notified().await,
                None => tokio::time::sleep(WRITE_RETRY).await,
            }
        }
    }
}

/// Keeps a file from being pruned while it is open. Fails if it has just been.
pub(super) fn hold(file: File) -> io::Result<File> {
    file.lock_shared()?;
    if file.metadata()?.nlink() == 0 { Err(io::ErrorKind::NotFound.into()) } else { Ok(file) }
}

/// False if the daemon holds the file. Otherwise the daemon waits until it is closed.
fn take(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// NFS grants an exclusive lock only on a file that is open for writing.
fn open(path: &Path) -> io::Result<Option<File>> {
    match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn volume_id(file: &File) -> Option<String> {
    let (mut signature, mut id) = ([0; 6], [0; 32]);
    file.read_exact_at(&mut signature, VOLUME_ID_OFFSET - 40).ok()?;
    file.read_exact_at(&mut id, VOLUME_ID_OFFSET).ok()?;
    (&signature == b"\x01CD001").then(|| String::from_utf8_lossy(&id).trim_end_matches([' ', '\0']).to_owned())
}
