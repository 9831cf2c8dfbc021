//! Downloads images into a cache, and serves them to BMCs under secret URLs.
//!
//! Nothing here remembers an attachment across a restart: the controller stores them and announces them again.

mod address;
mod attachments;
mod cache;
mod checksum;
mod checksum_file;
mod client;
mod content;
mod download;
mod fetcher;
mod server;
#[cfg(test)]
mod tests;
mod version;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io, panic};

use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::watch;
use url::Url;

use self::address::PublicAddress;
use self::attachments::Attachments;
pub use self::attachments::Reads;
use self::cache::Cache;
use self::client::Client;
use self::download::Downloader;
pub use self::fetcher::FetchState;
use self::fetcher::Fetcher;
use crate::net::guard::NetworkGuard;
use crate::net::trust::TrustError;
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::host::ChecksumType;
use crate::resources::text::url_origin;

/// 142 bits in letters and digits.
const TOKEN_LENGTH: usize = 24;

pub struct MediaSettings {
    pub cache_dir: PathBuf,
    pub cache_limit: u64,
    pub guard: NetworkGuard,
    /// Trusted for downloads, besides the system's roots.
    pub ca_bundle_pem: Option<Vec<u8>>,
    /// The plain listener, as bound.
    pub http_address: SocketAddr,
    /// The TLS listener, as bound.
    pub https_address: SocketAddr,
    /// How BMCs reach the listeners, if not at their own addresses.
    pub url: Option<Url>,
}

#[derive(Debug, thiserror::Error)]
pub enum MediaSetupError {
    #[error("cannot use {} for the image cache: {cause}", .folder.display())]
    CacheFolder { folder: PathBuf, cause: io::Error },
    #[error("cannot use --image-ca-file: {0}")]
    CaBundle(TrustError),
    #[error("cannot use --media-url: {0}")]
    MediaUrl(&'static str),
    #[error("cannot set up image downloads: {0}")]
    Client(String),
}

/// Where an image comes from, and what it must be.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Source {
    pub url: String,
    /// Empty, a digest, or the URL of a checksum file.
    pub checksum: String,
    pub checksum_type: Option<ChecksumType>,
    /// Whether the image must be an ISO.
    pub bootable: bool,
}

/// Leaves out what may be secret.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").field("origin", &url_origin(&self.url)).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub struct Media {
    fetcher: Arc<Fetcher>,
    attachments: Arc<Attachments>,
    address: Arc<PublicAddress>,
}

impl Media {
    /// Evicts nothing. Announce the stored attachments before the first fetch, which may.
    pub fn open(settings: MediaSettings) -> Result<Self, MediaSetupError> {
        let address = Arc::new(PublicAddress::new(&settings)?);
        let client = Client::new(settings.guard, settings.ca_bundle_pem.as_deref())?;
        let cache = Cache::open(&settings.cache_dir, settings.cache_limit)
            .map_err(|cause| MediaSetupError::CacheFolder { folder: settings.cache_dir, cause })?;
        let fetcher = Arc::new(Fetcher::new(client.clone(), Downloader::new(client, cache.clone())));
        Ok(Self { attachments: Arc::new(Attachments::new(cache, fetcher.clone())), fetcher, address })
    }

    /// Revalidates the source, or joins a fetch in flight. The work stops, resumably, with its last receiver.
    pub fn fetch(&self, source: Source) -> watch::Receiver<FetchState> {
        self.fetcher.fetch(source)
    }

    pub fn new_token() -> String {
        Alphanumeric.sample_string(&mut rand::rng(), TOKEN_LENGTH)
    }

    /// The URL at which this BMC can read an attachment.
    pub async fn url(&self, token: &str, bmc: &BmcAddress, tls: bool) -> Result<String, Fault> {
        self.address.url(token, bmc, tls).await
    }

    /// Serves and pins an image, counting on from `reads`. Repeating the call can only raise the count.
    ///
    /// An image that is not in the cache is fetched from `source`, and served only if its digest is the same.
    pub fn attach(&self, token: &str, digest: &str, source: &Source, reads: Reads) {
        self.attachments.attach(token, digest, source, reads);
    }

    /// Stops serving an attachment, and ends its responses in flight.
    pub fn detach(&self, token: &str) {
        self.attachments.detach(token);
    }

    /// Changes with every piece that is sent, so a watcher should pace itself.
    pub fn reads(&self, token: &str) -> Option<watch::Receiver<Reads>> {
        self.attachments.get(token).map(|attachment| attachment.watch_reads())
    }

    /// Whether an attached image is missing from the cache, and fetching it again has failed.
    pub fn is_lost(&self, token: &str) -> bool {
        self.attachments.get(token).is_some_and(|attachment| attachment.is_lost())
    }

    pub fn router(&self) -> axum::Router {
        server::router(self.attachments.clone(), self.address.path_prefix(), None)
    }

    /// For one of several servers behind one URL, which may be asked for an image a moment before it hears of it.
    ///
    /// `is_current` says whether an attachment that is still unknown then can be taken not to exist.
    pub fn replica_router(&self, is_current: impl Fn() -> bool + Send + Sync + 'static) -> axum::Router {
        server::router(self.attachments.clone(), self.address.path_prefix(), Some(Box::new(is_current)))
    }

    /// Resolves once every attached image is in the cache.
    pub async fn all_fetched(&self) {
        self.attachments.all_fetched().await;
    }
}

fn refused(message: impl fmt::Display) -> Fault {
    Fault::new(FaultKind::Refused, message)
}

fn transient(message: impl fmt::Display) -> Fault {
    Fault::new(FaultKind::Transient, message)
}

/// Runs file I/O or hashing off the async workers.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(payload)) => panic::resume_unwind(payload),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
