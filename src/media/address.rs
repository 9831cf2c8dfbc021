//! Works out the URL at which a BMC reaches the media server.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tokio::net::{UdpSocket, lookup_host};
use url::Url;

use super::{MediaSettings, MediaSetupError, TOKEN_LENGTH, refused, transient};
use crate::net::guard::NetworkGuard;
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fault::Fault;

/// BMCs take 255 characters. The rest is for the TLS scheme and port, the token and its suffix.
const MAX_BASE_LENGTH: usize = 255 - "s:65535/.iso".len() - TOKEN_LENGTH;

pub struct PublicAddress {
    configured: Option<Url>,
    http: SocketAddr,
    https: SocketAddr,
    guard: NetworkGuard,
}

impl PublicAddress {
    pub fn new(settings: &MediaSettings) -> Result<Self, MediaSetupError> {
        if let Some(problem) = settings.url.as_ref().and_then(problem_with) {
            return Err(MediaSetupError::MediaUrl(problem));
        }
        Ok(Self {
            configured: settings.url.clone(),
            http: settings.http_address,
            https: settings.https_address,
            guard: settings.guard.clone(),
        })
    }

    /// The path of `--media-url`, without a trailing slash.
    pub fn path_prefix(&self) -> &str {
        self.configured.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }

    pub async fn url(&self, token: &str, bmc: &BmcAddress, tls: bool) -> Result<String, Fault> {
        let origin = match &self.configured {
            Some(url) if tls && url.scheme() == "http" => {
                format!("https://{}:{}", url.host_str().unwrap_or_default(), self.https.port())
            }
            Some(url) => url.origin().ascii_serialization(),
            None => {
                let (scheme, listener) = if tls { ("https", self.https) } else { ("http", self.http) };
                let ip = if listener.ip().is_unspecified() { self.facing(bmc, listener).await? } else { listener.ip() };
                format!("{scheme}://{}", SocketAddr::new(ip.to_canonical(), listener.port()))
            }
        };
        Ok(format!("{origin}{}/{token}.iso", self.path_prefix()))
    }

    /// Asks the routing table: connecting a UDP socket sends nothing.
    async fn facing(&self, bmc: &BmcAddress, listener: SocketAddr) -> Result<IpAddr, Fault> {
        let unknown = |error: std::io::Error| {
            transient(format!("cannot tell which local address faces BMC {bmc}: {error}; set --media-url"))
        };
        let mut outcome = Err(unknown(std::io::ErrorKind::NotFound.into()));
        for peer in lookup_host(bmc.to_string()).await.map_err(unknown)? {
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            outcome = match self.guard.check(peer.ip()) {
                Err(forbidden) => Err(refused(forbidden)),
                Ok(()) if peer.is_ipv6() && listener.is_ipv4() => Err(refused(format!(
                    "BMC {bmc} has an IPv6 address, but images are served on IPv4 only; \
                     set --media-listen to an IPv6 address, or set --media-url"
                ))),
                Ok(()) => local_address_towards(peer).await.map_err(unknown),
            };
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }
}

async fn local_address_towards(peer: SocketAddr) -> std::io::Result<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(peer).await?;
    Ok(socket.local_addr()?.ip())
}

fn problem_with(url: &Url) -> Option<&'static str> {
    if !matches!(url.scheme(), "http" | "https") {
        Some("it must start with http:// or https://")
    } else if url.query().is_some() || url.fragment().is_some() || url.authority().contains('@') {
        Some("BMCs accept no login, query or fragment in an image's URL")
    } else if matches!(url.host_str(), Some("0.0.0.0" | "[::]")) {
        Some("it must name an address that BMCs can reach, not the wildcard address")
    } else if url.as_str().len() > MAX_BASE_LENGTH {
        Some("it is too long: with an image's name added, BMCs accept at most 255 characters")
    } else {
        None
    }
}
