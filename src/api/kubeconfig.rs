//! Writes kubeconfigs that need no other file.

use std::net::SocketAddr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::client::verify_server_name;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use serde_json::{Value, json};
use x509_parser::extensions::GeneralName;

use super::ApiSetupError;
use crate::net::pki::parse_certificates;

/// Where the API is, and how a client knows it.
pub struct Cluster(Value);

impl Cluster {
    pub fn new(server: &str, ca_pem: Option<&[u8]>) -> Self {
        let mut cluster = json!({"server": server});
        if let Some(pem) = ca_pem {
            cluster["certificate-authority-data"] = BASE64_STANDARD.encode(pem).into();
        }
        Self(cluster)
    }

    /// Trusts the chain in the file, and reaches the server by a name that its certificate has.
    pub(super) fn with_own_certificate(address: SocketAddr, file: &Path) -> Result<Self, ApiSetupError> {
        let text = std::fs::read_to_string(file).map_err(|error| ApiSetupError::unusable(file, error))?;
        let chain = parse_certificates(text.trim_start_matches('\u{feff}'))
            .map_err(|why| ApiSetupError::unusable(file, why))?;
        // Encoded afresh, since the file may also hold the key.
        let pem: String = chain.iter().map(to_pem).collect();
        let server = match chain.first().and_then(|leaf| other_host(leaf, address)) {
            Some(host) => format!("https://{host}:{}", address.port()),
            None => format!("https://{address}"),
        };
        Ok(Self::new(&server, Some(pem.as_bytes())))
    }

    pub fn kubeconfig(&self, user: &str, token: &str, namespace: &str) -> String {
        let user = format!("metald-{user}");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "metald", "cluster": self.0}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": user, "context": {"cluster": "metald", "user": user, "namespace": namespace}}],
            "current-context": user,
        });
        format!("{config:#}\n")
    }
}

/// The certificate's first plain DNS name, unless it is valid for the address itself.
fn other_host(leaf: &CertificateDer<'_>, address: SocketAddr) -> Option<String> {
    verify_server_name(&ParsedCertificate::try_from(leaf).ok()?, &ServerName::from(address.ip())).err()?;
    let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok()?;
    certificate.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| match name {
        GeneralName::DNSName(name) if !name.starts_with('*') => Some((*name).to_owned()),
        _ => None,
    })
}

fn to_pem(certificate: &CertificateDer<'_>) -> String {
    let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
}
