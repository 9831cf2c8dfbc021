//! gRPC over TLS to the daemon, whatever the machine's clock says.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::metadata::AsciiMetadataValue;

use crate::proto::agents_client::AgentsClient;
use crate::proto::{BootSettings, Instruction, Report};

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// The daemon holds an answer back for 10 s, and an instruction may be large.
const CALL_TIME: Duration = Duration::from_secs(45);
/// A config drive has at most 64 MiB.
const MAX_INSTRUCTION: usize = 80 << 20;

pub struct Daemon {
    endpoint: http::Uri,
    /// `HOST:PORT`
    pub address: String,
    server_name: ServerName<'static>,
    tls: TlsConnector,
    authorization: AsciiMetadataValue,
    connection: Option<Connection>,
}

struct Connection {
    sender: http2::SendRequest<tonic::body::Body>,
    _driver: AbortOnDropHandle<hyper::Result<()>>,
}

pub enum Failure {
    /// The token is no good, and never will be.
    Refused(String),
    Passing(String),
}

impl Daemon {
    pub fn new(settings: &BootSettings) -> Result<Self> {
        let endpoint: http::Uri = settings.endpoint.parse().context("the daemon's address is not a URL")?;
        let host = endpoint.host().context("the daemon's address has no host")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(settings.ca_pem.as_bytes()).flatten());
        ensure!(!roots.is_empty(), "the settings hold no CA certificate");
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = ValidSince {
            issued_at: UnixTime::since_unix_epoch(Duration::from_secs(settings.issued_at.try_into().unwrap_or(0))),
            usual: WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?,
        };
        let mut tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self {
            address: format!("{host}:{}", endpoint.port_u16().unwrap_or(443)),
            server_name: settings.server_name.clone().try_into().context("the daemon's name is not a host name")?,
            tls: Arc::new(tls).into(),
            authorization: format!("Bearer {}", settings.token).parse().context("the token is not text")?,
            connection: None,
            endpoint,
        })
    }

    pub async fn connect(&mut self) -> Result<(), Failure> {
        if self.connection.as_ref().is_none_or(|connection| connection.sender.is_closed()) {
            let opened = timeout(CONNECT_TIME, self.open()).await.context("no answer").flatten();
            self.connection = Some(opened.map_err(|error| Failure::Passing(format!("{error:#}")))?);
        }
        Ok(())
    }

    async fn open(&self) -> Result<Connection> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let stream = self.tls.connect(self.server_name.clone(), stream).await.context("TLS failed")?;
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        Ok(Connection { sender, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
    }

    /// A failure closes the connection, since a load balancer may lead the next one to the daemon that is in charge.
    pub async fn exchange(&mut self, report: Report) -> Result<Instruction, Failure> {
        let connection = self.connection.as_ref().ok_or_else(|| Failure::Passing("not connected".to_owned()))?;
        let mut sender = connection.sender.clone();
        let service = tower::service_fn(move |request| sender.send_request(request));
        let mut client =
            AgentsClient::with_origin(service, self.endpoint.clone()).max_decoding_message_size(MAX_INSTRUCTION);
        let mut request = tonic::Request::new(report);
        request.metadata_mut().insert("authorization", self.authorization.clone());
        let answer = timeout(CALL_TIME, client.exchange(request)).await;
        answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer"))).map(tonic::Response::into_inner).map_err(
            |status| {
                self.connection = None;
                match status.code() {
                    tonic::Code::Unauthenticated | tonic::Code::PermissionDenied => {
                        Failure::Refused(status.message().to_owned())
                    }
                    code => Failure::Passing(format!("{} ({code:?})", status.message())),
                }
            },
        )
    }
}

/// The usual checks, but with no clock: the certificate must be valid at some time since the settings were made.
#[derive(Debug)]
struct ValidSince {
    issued_at: UnixTime,
    usual: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for ValidSince {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        _clock: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let verify_at = |time| self.usual.verify_server_cert(certificate, intermediates, name, ocsp, time);
        match verify_at(self.issued_at) {
            Err(Error::InvalidCertificate(CertificateError::NotValidYetContext { not_before, .. })) => {
                verify_at(not_before)
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
