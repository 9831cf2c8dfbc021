//! The TLS policies of outbound connections: verify the server's certificate, or do not.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("the file holds no certificate; it must be PEM text with a BEGIN CERTIFICATE line")]
    EmptyBundle,
    #[error("certificate {0} in the file is damaged; export it again as PEM")]
    DamagedCertificate(usize),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
}

/// Trusts the system's roots and the bundle, which may hold CAs and servers' own certificates.
pub fn verifying(bundle_pem: Option<&[u8]>) -> Result<ClientConfig, TrustError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    verifying_with(roots, bundle_pem)
}

/// Like [`verifying`], without the system's roots.
pub fn verifying_only(bundle_pem: &[u8]) -> Result<ClientConfig, TrustError> {
    verifying_with(RootCertStore::empty(), Some(bundle_pem))
}

fn verifying_with(mut roots: RootCertStore, bundle_pem: Option<&[u8]>) -> Result<ClientConfig, TrustError> {
    let mut listed = Vec::new();
    if let Some(pem) = bundle_pem {
        for parsed in CertificateDer::pem_slice_iter(pem.strip_prefix(BYTE_ORDER_MARK).unwrap_or(pem)) {
            let certificate = parsed.ok().filter(|certificate| roots.add(certificate.clone()).is_ok());
            listed.push(certificate.ok_or(TrustError::DamagedCertificate(listed.len() + 1))?);
        }
        if listed.is_empty() {
            return Err(TrustError::EmptyBundle);
        }
    }
    config(Verifying { roots, listed, algorithms: algorithms() })
}

pub fn trusting() -> Result<ClientConfig, TrustError> {
    config(Trusting)
}

pub(super) fn config(verifier: impl ServerCertVerifier + 'static) -> Result<ClientConfig, TrustError> {
    Ok(ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

pub(super) fn algorithms() -> WebPkiSupportedAlgorithms {
    aws_lc_rs::default_provider().signature_verification_algorithms
}

/// The usual checks, except that a certificate which the operator listed needs no issuer. Path building would refuse
/// a self-signed one that is marked as a CA, as most are.
#[derive(Debug)]
struct Verifying {
    roots: RootCertStore,
    listed: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifying {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        if self.listed.iter().any(|listed| listed == certificate) {
            let (_, fields) =
                x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
            let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
            if !(fields.validity().not_before.timestamp()..=fields.validity().not_after.timestamp()).contains(&now) {
                return Err(CertificateError::Expired.into());
            }
            // Factory certificates often name no host at all.
            if !matches!(fields.subject_alternative_name(), Ok(None)) {
                verify_server_name(&parsed, name)?;
            }
        } else {
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all)?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Skips the handshake's signature too: checking it would refuse X.509 v1 certificates and short RSA keys.
#[derive(Debug)]
struct Trusting;

impl ServerCertVerifier for Trusting {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
