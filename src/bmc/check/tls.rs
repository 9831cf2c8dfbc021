//! Looks at a BMC's port and certificate. It sends no request, and so no login.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ProtocolVersion};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::bmc::Trust;
use crate::bmc::redfish::{Breakdown, CONNECT_TIMEOUT};
use crate::net::guard::{Forbidden, NetworkGuard};
use crate::net::{pinning, trust};
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fingerprint::Fingerprint;
use crate::resources::text::quoted;

pub struct Presented {
    pub fingerprint: Fingerprint,
    pub description: String,
}

fn bare_host(bmc: &BmcAddress) -> String {
    bmc.host.to_string().trim_matches(['[', ']']).to_owned()
}

pub async fn connect(bmc: &BmcAddress, guard: &NetworkGuard) -> Result<TcpStream, Breakdown> {
    let connecting = async {
        let found = guard.look_up(&bare_host(bmc)).await.map_err(|error| match error.downcast::<Forbidden>() {
            Ok(forbidden) => Breakdown::Forbidden(*forbidden),
            Err(_) => Breakdown::UnknownName,
        })?;
        let targets: Vec<_> = found.iter().map(|found| SocketAddr::new(found.ip(), bmc.port)).collect();
        TcpStream::connect(&targets[..]).await.map_err(|error| Breakdown::of_connection(&error))
    };
    timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(Breakdown::ConnectTimeout))
}

pub async fn handshake(stream: TcpStream, bmc: &BmcAddress, trust: &Trust) -> Result<Presented, Breakdown> {
    let name = ServerName::try_from(bare_host(bmc)).map_err(|_| Breakdown::UnknownName)?;
    let connector = TlsConnector::from(Arc::new(config_for(trust).ok_or(Breakdown::HandshakeCut)?));
    let stream =
        timeout(CONNECT_TIMEOUT, connector.connect(name, stream)).await.map_err(|_| Breakdown::HandshakeCut)?;
    let stream = stream.map_err(|error| Breakdown::of_connection(&error).under(trust))?;
    let (_, session) = stream.get_ref();
    let certificate = session.peer_certificates().and_then(<[_]>::first).ok_or(Breakdown::HandshakeCut)?;
    let version = if session.protocol_version() == Some(ProtocolVersion::TLSv1_3) { "1.3" } else { "1.2" };
    let description = format!("TLS {version}, {}", describe(certificate));
    Ok(Presented { fingerprint: Fingerprint::of(certificate), description })
}

fn config_for(trust: &Trust) -> Option<ClientConfig> {
    match trust {
        Trust::Usual => trust::verifying(None).ok(),
        Trust::Ca(bundle) => Some(bundle.tls()),
        Trust::Pinned(fingerprint) => pinning::pinned(*fingerprint).ok(),
        Trust::Unchecked => trust::trusting().ok(),
    }
}

fn describe(certificate: &CertificateDer) -> String {
    let Ok((_, fields)) = x509_parser::parse_x509_certificate(certificate) else { return "malformed".to_owned() };
    let [subject, issuer] = [fields.subject(), fields.issuer()].map(|name| quoted(&name.to_string()));
    let issuer = if issuer == subject { "self-signed".to_owned() } else { format!("issued by \"{issuer}\"") };
    format!("\"{subject}\", {issuer}, valid until {}", fields.validity().not_after.to_datetime().date())
}
