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

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair};
    use rustls::pki_types::PrivatePkcs8KeyDer;
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::{ServerConfig, SupportedProtocolVersion};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;
    use crate::net::pki::provider;

    async fn connect(
        certificate: &CertificateDer<'static>,
        key: &KeyPair,
        version: &'static SupportedProtocolVersion,
    ) -> String {
        let key = provider().key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.serialize_der()).into());
        let identity = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.clone()], key.unwrap()));
        let server = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[version]).unwrap();
        let server = TlsAcceptor::from(Arc::new(server.with_no_client_auth().with_cert_resolver(Arc::new(identity))));
        let client = TlsConnector::from(Arc::new(pinned(Fingerprint::of(certificate)).unwrap()));
        let (near, far) = tokio::io::duplex(1 << 16);
        let (result, _) = tokio::join!(client.connect("bmc.example".try_into().unwrap(), near), server.accept(far));
        result.map_or_else(|error| error.to_string(), |_| "connected".to_owned())
    }

    #[tokio::test]
    async fn a_copy_of_the_pinned_certificate_is_useless_without_its_key() {
        let (key, other_key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let certificate = CertificateParams::default().self_signed(&key).unwrap();
        for version in rustls::ALL_VERSIONS {
            assert_eq!(connect(certificate.der(), &key, version).await, "connected");
            assert!(connect(certificate.der(), &other_key, version).await.contains("BadSignature"));
        }
    }
}
