//! Stands in for OpenShift's assisted-image-service: an InfraEnv's ISO is a listed base plus what assisted-service says.

mod answers;
mod catalogue;
mod conditional;
mod cors;
mod metrics;
mod overlays;
mod routes;
mod stock;
mod upstream;

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::{Semaphore, watch};
use url::Url;

pub use self::catalogue::Catalogue;
use self::catalogue::{Choice, ImageType};
use self::cors::Cors;
use self::metrics::Metrics;
use self::overlays::{Overlay, Overlays};
pub use self::routes::Order;
use self::routes::{IsoType, Product, Route};
use self::stock::{Stock, Stocked};
use self::upstream::Upstream;
use super::address::PublicAddress;
use super::bases::Base;
use super::client::{BaseAccess, Client};
use super::iso::{Customisation, ExtraFile, Form};
use super::transfer::Transfers;
use super::{FetchState, Images, MediaSetupError, Snapshot, Source, refused};
use crate::net::guard::NetworkGuard;
use crate::resources::fault::Fault;

const S390X: &str = "s390x";

pub struct ImageServiceSettings {
    pub assisted_service: Url,
    /// Trusted for assisted-service, besides the system's roots.
    pub ca_bundle_pem: Option<Vec<u8>>,
    pub catalogue: Catalogue,
    pub base_access: BaseAccess,
    /// Whether a base is fetched on first use, in place of at start.
    pub on_demand: bool,
    /// Whether ISOs are served without TLS too.
    pub plain_http: bool,
    pub max_requests: usize,
    pub allowed_origins: Vec<String>,
}

pub struct ImageService {
    catalogue: Catalogue,
    stock: Stock,
    upstream: Upstream,
    overlays: Overlays,
    address: Arc<PublicAddress>,
    transfers: Arc<Transfers>,
    requests: Arc<Semaphore>,
    plain_http: bool,
    cors: Cors,
    metrics: Metrics,
}

/// Why a request is not met: a status for HTTP clients, and a fault for a host or the log.
#[derive(Clone, Debug)]
pub struct Refusal {
    status: StatusCode,
    fault: Fault,
    /// The fault tells of servers behind this one, which is not for a caller whom nobody has vouched for.
    is_private: bool,
}

impl Refusal {
    fn new(status: StatusCode, why: impl std::fmt::Display) -> Self {
        Self { status, fault: refused(why), is_private: false }
    }

    fn failed(fault: Fault) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, fault, is_private: false }
    }

    fn private(status: StatusCode, fault: Fault) -> Self {
        Self { status, fault, is_private: true }
    }
}

impl ImageService {
    pub(super) fn new(
        settings: ImageServiceSettings,
        guard: NetworkGuard,
        images: Images,
        address: Arc<PublicAddress>,
        transfers: Arc<Transfers>,
    ) -> Result<Self, MediaSetupError> {
        let client = Client::new(guard, settings.ca_bundle_pem.as_deref(), "--assisted-service-ca-file")?;
        if address.for_any_host().is_none() {
            tracing::warn!("minimal ISOs are refused until --host-url says where machines can fetch the rootfs");
        }
        Ok(Self {
            stock: Stock::new(&settings.catalogue, images, settings.on_demand),
            catalogue: settings.catalogue,
            upstream: Upstream::new(client, settings.assisted_service),
            overlays: Overlays::default(),
            address,
            transfers,
            requests: Arc::new(Semaphore::new(settings.max_requests)),
            plain_http: settings.plain_http,
            cors: Cors::new(&settings.allowed_origins),
            metrics: Metrics::new(),
        })
    }

    /// Pins the listed bases that are cached, and returns the endless work of fetching and checking them all.
    pub(super) async fn stock_up(&self) -> impl Future<Output = ()> {
        self.stock.start().await
    }

    /// What a URL asks for, if it is one of this daemon's own ISO routes.
    pub(super) fn own_order(&self, url: &str) -> Option<Result<Order, Refusal>> {
        let url = Url::parse(url.trim()).ok()?;
        let route = self.address.own_paths(&url).find_map(Route::of).filter(Route::is_iso)?;
        Some(route.order(url.query().unwrap_or_default(), None))
    }

    /// Like a download of that order, but it ends in a snapshot.
    pub(super) fn fetch(
        self: &Arc<Self>,
        order: Result<Order, Refusal>,
        source: Source,
    ) -> watch::Receiver<FetchState> {
        let (state, receiver) = watch::channel(FetchState::Running { done: 0, total: None });
        let service = self.clone();
        tokio::spawn(async move {
            let result = tokio::select! {
                result = service.snapshot(order, &source, &state) => result,
                () = state.closed() => return,
            };
            state.send_replace(result.map_or_else(|refusal| FetchState::Failed(refusal.fault), FetchState::Assembled));
        });
        receiver
    }

    async fn snapshot(
        &self,
        order: Result<Order, Refusal>,
        source: &Source,
        state: &watch::Sender<FetchState>,
    ) -> Result<Snapshot, Refusal> {
        let order = order?;
        if !source.checksum.trim().is_empty() {
            return Err(Refusal::failed(refused("an InfraEnv's ISO changes with the InfraEnv; remove the checksum")));
        }
        let choice = self.choose(&order)?;
        let report = |done, total| drop(state.send_replace(FetchState::Running { done, total }));
        let Stocked { base, .. } = self.stock.ready(choice.url, report).await.map_err(Refusal::failed)?;
        let overlay = self.overlay(&order, &choice, &base, false).await?;
        Ok(Snapshot { image: base.image.clone(), source: stock::source(choice.url), patches: overlay.patches.clone() })
    }

    fn choose(&self, order: &Order) -> Result<Choice<'_>, Refusal> {
        let image_type = match order.product {
            Product::Iso(IsoType::Disconnected) => ImageType::Disconnected,
            _ => ImageType::Full,
        };
        let choice =
            self.catalogue.choose(&order.version, &order.arch, image_type, order.product.status_if_unknown())?;
        if order.product == Product::Iso(IsoType::Minimal) && order.arch == S390X {
            return Err(Refusal::failed(refused("there is no minimal ISO for s390x; use the full ISO")));
        }
        Ok(choice)
    }

    async fn overlay(
        &self,
        order: &Order,
        choice: &Choice<'_>,
        base: &Arc<Base>,
        may_reuse: bool,
    ) -> Result<Arc<Overlay>, Refusal> {
        self.overlays.get(order.key(), may_reuse, Box::pin(self.build(order, choice, base))).await
    }

    async fn build(&self, order: &Order, choice: &Choice<'_>, base: &Arc<Base>) -> Result<Overlay, Refusal> {
        let infra_env = self.upstream.read(order).await?;
        if order.arch == S390X && !infra_env.kernel_arguments.is_empty() {
            let why = "an s390x ISO takes no kernel arguments; remove them from the InfraEnv";
            return Err(Refusal::new(StatusCode::BAD_REQUEST, why));
        }
        let form = match order.product {
            Product::Iso(IsoType::Full | IsoType::Disconnected) => Form::Full,
            Product::Iso(IsoType::Minimal) => {
                Form::AssistedMinimal { rootfs_url: self.rootfs_url(choice, &order.arch)? }
            }
            Product::Initrd | Product::Addrsize => Form::Initrd,
        };
        let nmstate = nmstate_for(&form, !infra_env.ramdisk.is_empty(), choice, base).await.map_err(Refusal::failed)?;
        let wanted = Customisation {
            form,
            ignition: Some(infra_env.ignition),
            kernel_arguments: infra_env.kernel_arguments,
            ramdisk: infra_env.ramdisk,
            nmstate,
            replace_embedded: true,
            ..Customisation::default()
        };
        let (patches, mut layout) = base.customise(wanted).await.map_err(Refusal::failed)?;
        if order.product == Product::Addrsize {
            layout = base.with_iso(move |iso| iso.addrsize(&layout)).await.map_err(Refusal::failed)?;
        }
        Ok(Overlay { patches: Arc::new(patches), layout, modified: infra_env.modified })
    }

    fn rootfs_url(&self, choice: &Choice, arch: &str) -> Result<String, Refusal> {
        let unknown = || Refusal::failed(refused("a minimal ISO must say where its rootfs is; set --host-url"));
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.append_pair("arch", arch).append_pair("version", choice.version);
        Ok(format!("{}/boot-artifacts/rootfs?{}", self.address.for_any_host().ok_or_else(unknown)?, query.finish()))
    }
}

/// Only the custom ramdisk runs `nmstatectl`, so a minimal ISO that has none can do without.
async fn nmstate_for(
    form: &Form,
    has_ramdisk: bool,
    choice: &Choice<'_>,
    base: &Arc<Base>,
) -> Result<Option<ExtraFile>, Fault> {
    match form {
        _ if !choice.has_nmstate => Ok(None),
        _ if has_ramdisk => base.nmstate().await.map(Some),
        Form::AssistedMinimal { .. } => Ok(base.nmstate().await.ok()),
        _ => Ok(None),
    }
}
