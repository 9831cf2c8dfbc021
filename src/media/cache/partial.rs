//! An unfinished download.
//!
//! Its record is written after the bytes that it counts are synced, and removed before they are replaced. So
//! whatever a crash leaves, the recorded bytes belong to the recorded version.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::inventory::hold;
use super::space::Claim;
use super::{Cache, CachedImage, PARTIAL, SourceRecord, read_record, write_record};
use crate::media::version::Version;
use crate::media::{blocking, checksum};
use crate::resources::fault::Fault;

/// How much of a download a crash can cost.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct PartialRecord {
    version: Version,
    synced: u64,
}

/// Its futures must be awaited to the end, or their writes could overlap with the next download's.
pub struct Partial {
    writer: Arc<Mutex<Writer>>,
}

struct Writer {
    cache: Arc<Cache>,
    key: String,
    /// Created by the first write.
    file: Option<File>,
    version: Option<Version>,
    hasher: Sha256,
    length: u64,
    synced: u64,
    synced_at: Instant,
}

impl Partial {
    pub(super) async fn open(cache: Arc<Cache>, key: String) -> Self {
        let writer = blocking(move || {
            let mut writer = Writer::new(cache, key);
            if writer.recover().is_none() {
                writer.restart(None);
            }
            writer
        });
        Self { writer: Arc::new(Mutex::new(writer.await)) }
    }

    pub fn length(&self) -> u64 {
        self.writer.lock().length
    }

    /// Where to go on, and which version the rest must be of.
    pub fn resume_point(&self) -> Option<(u64, Version)> {
        let writer = self.writer.lock();
        Some((writer.length, writer.resumable_version()?.clone()))
    }

    /// Throws the bytes away. Only a download with a `version` can be resumed or revalidated.
    pub async fn restart(&mut self, version: Option<Version>) {
        self.run(|writer| writer.restart(version)).await;
    }

    /// Makes room first: for `total` bytes, if that is known.
    pub async fn append(&mut self, bytes: Vec<u8>, total: Option<u64>) -> Result<(), Fault> {
        self.run(move |writer| {
            writer.cache.claim(
                &writer.key,
                writer.length,
                total.unwrap_or(0).max(writer.length + bytes.len() as u64),
            )?;
            writer.append(&bytes).map_err(|error| writer.cache.fault(error))
        })
        .await
    }

    /// At most the first `length` bytes.
    pub async fn head(&mut self, length: usize) -> Result<Vec<u8>, Fault> {
        self.try_run(move |writer| {
            let mut head = vec![0; writer.length.min(length as u64) as usize];
            writer.file()?.read_exact_at(&mut head, 0).map(|()| head)
        })
        .await
    }

    pub async fn checkpoint(&mut self) -> Result<(), Fault> {
        self.try_run(Writer::checkpoint).await
    }

    pub async fn finish(mut self) -> Result<CachedImage, Fault> {
        self.try_run(|writer| {
            let image = writer.finish();
            writer.restart(None);
            image
        })
        .await
    }

    async fn try_run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Writer) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        self.run(|writer| work(writer).map_err(|error| writer.cache.fault(error))).await
    }

    async fn run<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Writer) -> T + Send + 'static) -> T {
        let writer = self.writer.clone();
        blocking(move || work(&mut writer.lock())).await
    }
}

impl Writer {
    fn new(cache: Arc<Cache>, key: String) -> Self {
        {
            let _layout = cache.layout.lock();
            cache.claims.lock().insert(key.clone(), Claim::default());
        }
        let (hasher, synced_at) = (Sha256::new(), Instant::now());
        Self { cache, key, file: None, version: None, hasher, length: 0, synced: 0, synced_at }
    }

    fn recover(&mut self) -> Option<()> {
        let record: PartialRecord = read_record(&self.record_path())?;
        let file = OpenOptions::new().read(true).write(true).open(self.path()).and_then(hold).ok()?;
        // One byte is left to ask for, since an empty range is an error.
        let length = record.synced.min(record.version.size?.checked_sub(1)?);
        (file.metadata().ok()?.len() >= length).then_some(())?;
        file.set_len(length).ok()?;
        self.hasher = checksum::hash((&file).take(length)).ok()?;
        (self.file, self.version, self.length, self.synced) = (Some(file), Some(record.version), length, length);
        Some(())
    }

    fn resumable_version(&self) -> Option<&Version> {
        self.version.as_ref().filter(|version| self.length > 0 && version.size.is_some())
    }

    fn restart(&mut self, version: Option<Version>) {
        // A file that cannot be removed makes the next write fail, which reports it.
        if fs::remove_file(self.record_path()).is_ok() {
            let _ = File::open(self.cache.folder.join(PARTIAL)).and_then(|folder| folder.sync_all());
        }
        let _ = fs::remove_file(self.path());
        self.cache.claims.lock().insert(self.key.clone(), Claim::default());
        (self.file, self.version, self.hasher, self.length, self.synced) = (None, version, Sha256::new(), 0, 0);
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let offset = self.length;
        self.file()?.write_all_at(bytes, offset)?;
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
        if self.synced_at.elapsed() >= CHECKPOINT_INTERVAL {
            self.checkpoint()?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> io::Result<()> {
        if let Some(version) = self.resumable_version().filter(|_| self.synced < self.length).cloned() {
            self.file()?.sync_data()?;
            write_record(&self.record_path(), &PartialRecord { version, synced: self.length })?;
            (self.synced, self.synced_at) = (self.length, Instant::now());
        }
        Ok(())
    }

    fn finish(&mut self) -> io::Result<CachedImage> {
        self.file()?.sync_all()?;
        let digest = hex::encode(self.hasher.finalize_reset());
        self.cache.adopt(&self.key, &SourceRecord { digest, size: self.length, version: self.version.take() })
    }

    fn file(&mut self) -> io::Result<&File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => hold(OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(self.path())?)?,
        };
        Ok(self.file.insert(file))
    }

    fn path(&self) -> PathBuf {
        self.cache.path(PARTIAL, &self.key)
    }

    fn record_path(&self) -> PathBuf {
        self.path().with_extension("json")
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.cache.claims.lock().remove(&self.key);
    }
}
