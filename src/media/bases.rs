//! Parses each cached CoreOS ISO once, and does the overlay engine's blocking work for async callers.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Semaphore};

use super::cache::CachedImage;
use super::iso::{Customisation, ExtraFile, IsoError, Layout, LiveIso, OpenFile, Patches};
use super::{blocking, refused, transient};
use crate::resources::fault::Fault;

/// Each takes a thread, and a compressor's memory.
const MAX_BUILDS: usize = 4;
const NMSTATE_RETRY: Duration = Duration::from_secs(30);

pub struct Bases {
    by_digest: Mutex<HashMap<String, Weak<Base>>>,
    builds: Arc<Semaphore>,
}

/// Keeps its image in the cache.
pub struct Base {
    pub image: CachedImage,
    pub iso: LiveIso,
    nmstate: Arc<Mutex<Option<Extraction>>>,
    builds: Arc<Semaphore>,
}

struct Extraction {
    at: Instant,
    result: Result<ExtraFile, Fault>,
}

impl Default for Bases {
    fn default() -> Self {
        Self { by_digest: Mutex::default(), builds: Arc::new(Semaphore::new(MAX_BUILDS)) }
    }
}

impl Bases {
    pub async fn open(&self, image: &CachedImage) -> Result<Arc<Base>, Fault> {
        let mut by_digest = self.by_digest.lock().await;
        if let Some(base) = by_digest.get(image.digest()).and_then(Weak::upgrade) {
            return Ok(base);
        }
        let content = image.clone();
        let iso = blocking(move || LiveIso::open(content)).await.map_err(fault)?;
        let base = Arc::new(Base { image: image.clone(), iso, nmstate: Arc::default(), builds: self.builds.clone() });
        by_digest.retain(|_, base| base.strong_count() > 0);
        by_digest.insert(image.digest().to_owned(), Arc::downgrade(&base));
        Ok(base)
    }
}

impl Base {
    pub async fn customise(self: &Arc<Self>, wanted: Customisation) -> Result<(Patches, Layout), Fault> {
        self.with_iso(move |iso| {
            let patches = iso.patches(&wanted)?;
            let layout = iso.layout(&patches, wanted.nmstate.as_ref())?;
            Ok((patches, layout))
        })
        .await
    }

    pub async fn layout(self: &Arc<Self>, patches: Patches) -> Result<Layout, Fault> {
        let nmstate = if patches.needs_nmstate() { Some(self.nmstate().await?) } else { None };
        self.with_iso(move |iso| iso.layout(&patches, nmstate.as_ref())).await
    }

    pub async fn with_iso<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&LiveIso) -> Result<T, IsoError> + Send + 'static,
    ) -> Result<T, Fault> {
        let (base, turn) = (self.clone(), self.builds.clone().acquire_owned().await);
        blocking(move || {
            let _turn = turn;
            work(&base.iso).map_err(fault)
        })
        .await
    }

    /// Extracted on first use, into a file without a name. The work outlasts a caller that gives up.
    pub async fn nmstate(self: &Arc<Self>) -> Result<ExtraFile, Fault> {
        let mut last = self.nmstate.clone().lock_owned().await;
        if let Some(last) = last.as_ref().filter(|last| last.result.is_ok() || last.at.elapsed() < NMSTATE_RETRY) {
            return last.result.clone();
        }
        let base = self.clone();
        blocking(move || {
            let result = base.extract_nmstate().map_err(fault);
            if let Err(cause) = &result {
                tracing::warn!(digest = base.image.digest(), %cause, "there is no nmstate.img for a base ISO");
            }
            last.insert(Extraction { at: Instant::now(), result }).result.clone()
        })
        .await
    }

    fn extract_nmstate(&self) -> Result<ExtraFile, IsoError> {
        let unwritable = |error: io::Error| IsoError::Nmstate(format!("cannot write to the cache: {}", error.kind()));
        let mut file = self.image.scratch_file().map_err(unwritable)?;
        self.iso.extract_nmstate(&self.image.path(), &mut file)?;
        OpenFile::new(file).and_then(ExtraFile::new).map_err(unwritable)
    }
}

fn fault(error: IsoError) -> Fault {
    if matches!(error, IsoError::Read(_)) { transient(error) } else { refused(error) }
}
