//! What firmware and iPXE fetch by HTTP. A 404 sends a machine on to its next boot device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::request::Parts;
use http::{Method, StatusCode};
use jiff::Timestamp;

use super::roster::{Boot, Roster};
use super::site::{OPEN_SCRIPT, PREFIX};
use super::{DhcpMode, Service, script};
use crate::media::BootFiles;
use crate::resources::fault::Fault;
use crate::resources::mac::Mac;
use crate::resources::network_boot::Milestone;

const STORE_PATIENCE: Duration = Duration::from_secs(30);

type Answer = Result<Response, StatusCode>;

pub(super) fn router(service: Arc<Service>) -> Router {
    let routes = Router::new()
        .route("/{name}", get(for_anyone))
        .route("/{mac}/{name}", get(for_host))
        .route("/{mac}/{ticket}/{name}", get(for_boot));
    Router::new().nest(PREFIX, routes).with_state(service)
}

async fn for_anyone(State(service): State<Arc<Service>>, Path(name): Path<String>) -> Answer {
    match &*name {
        OPEN_SCRIPT if service.mode == DhcpMode::None => Ok(script::entry(&service.site).into_response()),
        name => service.ipxe_by_http(name),
    }
}

async fn for_host(
    State(service): State<Arc<Service>>,
    Path((mac, name)): Path<(String, String)>,
    method: Method,
) -> Answer {
    let (roster, mac) = service.caller(&mac)?;
    if let Ok(ipxe) = service.ipxe_by_http(&name) {
        if method == Method::GET {
            roster.with_boot(mac, |boot| boot.reach(Milestone::IpxeFetched));
        }
        return Ok(ipxe);
    }
    // Where metald answers DHCP, a script takes more than a MAC and a route to this port.
    let is_open = name == OPEN_SCRIPT && service.mode == DhcpMode::None;
    if is_open && !roster.knows(mac) {
        service.strangers.lock().note(mac, Timestamp::now());
    }
    let is_named = |boot: &Boot| boot.script_name().is_some_and(|own| is_open || own == name);
    let image = roster.with_boot(mac, |boot| is_named(boot).then(|| (boot.token.clone(), boot.files.clone())));
    let (token, files) = image.flatten().ok_or(StatusCode::NOT_FOUND)?;
    let script_url = service.site.host_url(mac, &name);
    let files = match service.files_of(&token, files).await {
        Ok(files) => files,
        Err(fault) => {
            roster.with_boot(mac, |boot| boot.obstacle = Some(fault.message));
            return Ok(script::try_later(&script_url).into_response());
        }
    };
    let ticket = roster.with_boot(mac, |boot| {
        (boot.token == token).then(|| {
            boot.state.by_sanboot = matches!(files, BootFiles::Iso(_));
            boot.reach(Milestone::ScriptFetched);
            boot.issue_ticket(Instant::now())
        })
    });
    let files_url = service.site.host_url(mac, &ticket.flatten().ok_or(StatusCode::NOT_FOUND)?);
    let text = match files {
        BootFiles::Linux { arguments, .. } => script::linux(&script_url, &files_url, &arguments),
        BootFiles::Iso(_) => script::sanboot(&script_url, &files_url),
    };
    Ok(([(CACHE_CONTROL, "no-store")], text).into_response())
}

async fn for_boot(
    State(service): State<Arc<Service>>,
    Path((mac, ticket, name)): Path<(String, String, String)>,
    request: Parts,
) -> Answer {
    let (roster, mac) = service.caller(&mac)?;
    let pass = Pass { roster, mac, ticket };
    let admitted = pass.with_boot(|boot| (boot.token.clone(), boot.files.clone(), boot.withdrawn.clone()));
    let (token, files, withdrawn) = admitted.ok_or(StatusCode::NOT_FOUND)?;
    let files = service.files_of(&token, files).await;
    let (file, starts_machine) = match (files.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?, &*name) {
        (BootFiles::Linux { initrd, .. }, script::INITRD) => (initrd, false),
        (BootFiles::Linux { kernel, .. }, script::KERNEL) => (kernel, true),
        (BootFiles::Iso(iso), script::ISO) => (iso, true),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    if starts_machine && request.method == Method::GET {
        pass.record_request().await?;
    }
    let (is_iso, mut unsent) = (name == script::ISO, file.size());
    Ok(service.media.send(file, &request, withdrawn, move |bytes| {
        unsent = unsent.saturating_sub(bytes);
        // Also keeps the ticket alive through a slow download.
        pass.with_boot(|boot| {
            if starts_machine && (is_iso || unsent == 0) {
                boot.reach(Milestone::KernelFetched);
                // A boot loader goes on reading its ISO.
                if !is_iso {
                    boot.end_ticket();
                }
            }
        });
    }))
}

/// What a request for a boot's file shows.
struct Pass {
    roster: Arc<Roster>,
    mac: Mac,
    ticket: String,
}

impl Pass {
    fn with_boot<T>(&self, work: impl FnOnce(&mut Boot) -> T) -> Option<T> {
        self.roster.with_boot(self.mac, |boot| boot.admits(&self.ticket, Instant::now()).then(|| work(boot)))?
    }

    /// An installer that a crash let boot a second time would wipe what it had installed.
    async fn record_request(&self) -> Result<(), StatusCode> {
        let stored = self.with_boot(|boot| {
            boot.reach(Milestone::KernelRequested);
            boot.stored_stage.subscribe()
        });
        let mut stored = stored.ok_or(StatusCode::NOT_FOUND)?;
        let is_stored = async { stored.wait_for(|stage| *stage >= Milestone::KernelRequested).await.is_ok() };
        match tokio::time::timeout(STORE_PATIENCE, is_stored).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(StatusCode::NOT_FOUND),
            Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
        }
    }
}

impl Service {
    fn caller(&self, mac: &str) -> Result<(Arc<Roster>, Mac), StatusCode> {
        Ok((self.roster().ok_or(StatusCode::SERVICE_UNAVAILABLE)?, mac.parse().map_err(|_| StatusCode::NOT_FOUND)?))
    }

    async fn files_of(&self, token: &str, ready: Option<BootFiles>) -> Result<BootFiles, Fault> {
        match ready {
            Some(files) => Ok(files),
            None => self.media.boot_files(token, &self.site.origin()).await,
        }
    }

    fn ipxe_by_http(&self, name: &str) -> Answer {
        let program = self.ipxe.named(name).ok_or(StatusCode::NOT_FOUND)?;
        Ok(([(CONTENT_TYPE, "application/efi")], program).into_response())
    }
}
