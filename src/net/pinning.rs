//! Trusts one certificate, whatever its dates, names and version, from a server that proves it holds the key.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, OtherError, SignatureScheme, crypto};

use super::trust::{TrustError, algorithms, config};
use crate::resources::fingerprint::Fingerprint;

#[derive(Debug, thiserror::Error)]
#[error("the certificate has the fingerprint {0}")]
pub struct Mismatch(pub Fingerprint);

pub fn pinned(fingerprint: Fingerprint) -> Result<ClientConfig, TrustError> {
    let mut config = config(Pinned(fingerprint))?;
    config.resumption = Resumption::disabled();
    Ok(config)
}

#[derive(Debug)]
struct Pinned(Fingerprint);

/// rustls would take the key from the certificate itself, but refuses to parse one of X.509 v1.
fn with_key<T>(
    certificate: &CertificateDer<'_>,
    check: impl FnOnce(&x509_parser::x509::SubjectPublicKeyInfo) -> Result<T, Error>,
) -> Result<T, Error> {
    let (_, fields) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    check(fields.public_key())
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match Fingerprint::of(certificate) {
            seen if seen == self.0 => Ok(ServerCertVerified::assertion()),
            seen => Err(CertificateError::Other(OtherError(Arc::new(Mismatch(seen)))).into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        with_key(certificate, |key| {
            let der = SubjectPublicKeyInfoDer::from(key.raw);
            let key = webpki::RawPublicKeyEntity::try_from(&der).map_err(|_| CertificateError::BadEncoding)?;
            // In TLS 1.2 a scheme names no curve, so it stands for several algorithms.
            let schemes = algorithms().mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
            let mut candidates = schemes.flat_map(|(_, candidates)| *candidates);
            if candidates.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok()) {
                Ok(HandshakeSignatureValid::assertion())
            } else {
                Err(CertificateError::BadSignature.into())
            }
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        with_key(certificate, |key| {
            crypto::verify_tls13_signature_with_raw_key(message, &key.raw.into(), signature, &algorithms())
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
