//! Puts the daemon together, starts it and stops it.

mod data_dir;
mod ports;
mod settings;
mod values;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::data_dir::DataDir;
pub use self::data_dir::default_data_dir;
use self::ports::Ports;
pub use self::settings::{LogLevel, Settings};
pub use self::values::{MediaUrl, Period};
use crate::api::{Api, ApiSettings, SYSTEM_NAMESPACE};
use crate::bmc::Bmcs;
use crate::controller::{Controller, ControllerSettings};
use crate::lifecycle::Policy;
use crate::media::{Media, MediaSettings};
use crate::net::guard::NetworkGuard;
use crate::net::listener;
use crate::net::pki::{self, Pki};
use crate::store::embedded::EmbeddedStore;

const DEFAULT_CACHE_LIMIT: u64 = 50 << 30;
const DEFAULT_EVENT_LIFETIME: Duration = Duration::from_hours(1);
const DEFAULT_ORPHAN_LIFETIME: Duration = Duration::from_hours(7 * 24);
const DEFAULT_PROVISIONING_ATTEMPTS: u32 = 5;

pub struct Daemon {
    store: EmbeddedStore,
    /// The API and the controller, which stop first.
    workers: (JoinSet<()>, CancellationToken),
    /// Machines read their ISOs until the last moment.
    media_servers: (JoinSet<()>, CancellationToken),
    data_dir: DataDir,
}

impl Daemon {
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let folder = settings.data_dir.clone().or_else(default_data_dir);
        let data_dir = DataDir::open(&folder.context("there is no home folder; name a data folder with --data-dir")?)?;
        let ports = Ports::open(&settings)?;
        raise_open_file_limit();
        let (api_address, media_address) = (ports.api.local_addr()?, ports.media.local_addr()?);
        let media_tls_address = ports.media_tls.local_addr()?;

        let guard = NetworkGuard::new(settings.allow_network.as_deref().unwrap_or_default());
        let bmcs = Bmcs::new(guard.clone(), read_bundle(settings.bmc_ca_file.as_deref())?.as_deref())?;
        let media = Media::open(MediaSettings {
            cache_dir: data_dir.path.join("cache"),
            cache_limit: settings.cache_limit.map_or(DEFAULT_CACHE_LIMIT, |size| size.0),
            guard,
            ca_bundle_pem: read_bundle(settings.image_ca_file.as_deref())?,
            http_address: media_address,
            https_address: media_tls_address,
            url: settings.media_url.clone().map(|url| url.0),
        })?;
        let pki = Pki::load_or_create(&data_dir.path.join("keys"))?;
        let media_identity = match pair(&settings.media_tls_cert_file, &settings.media_tls_key_file, "--media-tls")? {
            Some((certificate, key)) => pki::identity_from_files(&certificate, &key)?,
            None => pki.identity(&media_names(&settings, media_tls_address))?,
        };
        let media_tls = pki::server_config(media_identity, None)?;

        let store = EmbeddedStore::open(&data_dir.path.join("store"), &data_dir.path.join("keys/store.key"))?;
        let mut registry = Registry::default();
        let controller = Controller::load(
            controller_settings(&settings),
            Arc::new(store.clone()),
            bmcs,
            media.clone(),
            &mut registry,
        )
        .await?;
        let api = Api::new(api_settings(settings, &data_dir.path)?, api_address, store.clone(), &pki, registry.into())
            .await?;

        let (mut servers, stop_servers) = (JoinSet::new(), CancellationToken::new());
        servers.spawn(listener::serve(ports.media, None, media.router(), stop_servers.clone()));
        servers.spawn(listener::serve(ports.media_tls, Some(media_tls), media.router(), stop_servers.clone()));
        let (mut workers, stop_workers) = (JoinSet::new(), CancellationToken::new());
        workers.spawn(controller.run(stop_workers.clone()));
        workers.spawn(api.serve(ports.api, stop_workers.clone()));

        let daemon = Self { store, workers: (workers, stop_workers), media_servers: (servers, stop_servers), data_dir };
        tracing::info!(
            api = %api_address,
            media = %media_address,
            media_tls = %media_tls_address,
            kubeconfig = %daemon.kubeconfig_path().display(),
            "metald is ready"
        );
        Ok(daemon)
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.data_dir.path.join("admin.kubeconfig")
    }

    /// Resolves if the daemon cannot go on. A restart is the remedy.
    pub async fn failure(&mut self) -> anyhow::Error {
        tokio::select! {
            error = self.store.failure() => error.into(),
            _ = self.workers.0.join_next() => anyhow!("the API or the controller has stopped"),
            _ = self.media_servers.0.join_next() => anyhow!("the media server has stopped"),
        }
    }

    pub async fn stop(self) {
        for (mut tasks, stop) in [self.workers, self.media_servers] {
            stop.cancel();
            while tasks.join_next().await.is_some() {}
        }
    }
}

fn controller_settings(settings: &Settings) -> ControllerSettings {
    ControllerSettings {
        policy: Policy {
            boot_once: settings.boot_once.unwrap_or_default(),
            provisioning_attempts: settings.provisioning_attempts.unwrap_or(DEFAULT_PROVISIONING_ATTEMPTS),
        },
        own_namespace: SYSTEM_NAMESPACE.to_owned(),
        orphan_lifetime: settings.orphan_lifetime.map_or(DEFAULT_ORPHAN_LIFETIME, |period| period.0),
    }
}

fn api_settings(settings: Settings, data_dir: &Path) -> anyhow::Result<ApiSettings> {
    Ok(ApiSettings {
        data_dir: data_dir.to_owned(),
        certificate: pair(&settings.tls_cert_file, &settings.tls_key_file, "--tls")?,
        extra_names: settings.api_name.unwrap_or_default(),
        client_ca_file: settings.client_ca_file,
        htpasswd_file: settings.htpasswd_file,
        roles_file: settings.roles_file,
        event_lifetime: settings.event_lifetime.map_or(DEFAULT_EVENT_LIFETIME, |period| period.0),
    })
}

fn pair(
    certificate: &Option<PathBuf>,
    key: &Option<PathBuf>,
    flag: &str,
) -> anyhow::Result<Option<(PathBuf, PathBuf)>> {
    if certificate.is_some() != key.is_some() {
        bail!("{flag}-cert-file and {flag}-key-file must be given together");
    }
    Ok(certificate.clone().zip(key.clone()))
}

fn read_bundle(path: Option<&Path>) -> anyhow::Result<Option<Vec<u8>>> {
    path.map(|path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))).transpose()
}

fn media_names(settings: &Settings, address: SocketAddr) -> Vec<String> {
    let from_url = settings
        .media_url
        .as_ref()
        .and_then(|url| url.0.host_str())
        .map(|host| host.trim_matches(['[', ']']).to_owned());
    let bound = (!address.ip().is_unspecified()).then(|| address.ip().to_string());
    from_url.into_iter().chain(bound).chain(["localhost".to_owned()]).collect()
}

/// Each BMC in a fleet may hold a connection or two, and the usual soft limit is 1,024 files.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
}
