//! An HTTP server whose handler may drop a connection in place of answering.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

/// `None` drops the connection.
pub type Answer = Option<Response<Full<Bytes>>>;

pub struct Listener {
    address: SocketAddr,
    _accepting: AbortOnDropHandle<()>,
}

pub const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

impl Listener {
    /// On a free loopback port.
    pub async fn start<H, F>(tls: Option<TlsAcceptor>, handler: H) -> io::Result<Self>
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Answer> + Send + 'static,
    {
        Self::on(TcpListener::bind(ANY_LOOPBACK_PORT).await?, tls, handler)
    }

    pub fn on<H, F>(socket: TcpListener, tls: Option<TlsAcceptor>, handler: H) -> io::Result<Self>
    where
        H: Fn(Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Answer> + Send + 'static,
    {
        let address = socket.local_addr()?;
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                while connections.try_join_next().is_some() {}
                match socket.accept().await {
                    Ok((stream, _)) => drop(connections.spawn(serve(stream, tls.clone(), handler.clone()))),
                    // Out of file descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(Self { address, _accepting: AbortOnDropHandle::new(accepting) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn serve<H, F>(stream: TcpStream, tls: Option<TlsAcceptor>, handler: H) -> io::Result<()>
where
    H: Fn(Request<Incoming>) -> F,
    F: Future<Output = Answer>,
{
    stream.set_nodelay(true)?;
    let stream = match tls {
        Some(acceptor) => Either::Left(acceptor.accept(stream).await?),
        None => Either::Right(stream),
    };
    let service = service_fn(move |request| handler(request).map(|answer| answer.ok_or("dropped on purpose")));
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// A new certificate for `127.0.0.1` and `localhost`.
pub struct SelfSigned {
    pub pem: String,
    pub acceptor: TlsAcceptor,
}

impl SelfSigned {
    pub fn generate() -> io::Result<Self> {
        let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let made = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key.into())
            })
            .map_err(io::Error::other)?;
        Ok(Self { pem: made.cert.pem(), acceptor: Arc::new(config).into() })
    }
}
