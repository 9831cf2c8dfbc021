//! Web servers that bend HTTP and TLS.

use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::resources::machine::Power;

const DOCUMENT: &str = r#"{"RedfishVersion": "1.0.0", "PowerState": "On"}"#;

/// Reads a system from a server that gives every request these headers, and closes without TLS's goodbye.
async fn read_with(headers: &str) -> Result<SystemReading, Fault> {
    let own = rcgen::generate_simple_self_signed(["bmc".to_owned()]).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![own.cert.der().clone()],
            PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into(),
        );
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("redfish://{}/sys", listener.local_addr().unwrap());
    let answer = format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{DOCUMENT}");
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut request = BufReader::new(acceptor.accept(stream).await.unwrap()).lines();
            while request.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            request.get_mut().write_all(answer.as_bytes()).await.unwrap();
            request.get_mut().flush().await.unwrap();
        }
    });
    bmcs().connect(Access { trust: Trust::Unchecked, ..access(&address) })?.read_system().await
}

#[tokio::test]
async fn a_malformed_header_costs_only_itself() {
    for header in ["Server : small", "Allow: GET,\r\n POST", "no colon here", "X Frame: deny"] {
        let reading = read_with(&format!("{header}\r\nContent-Length: {}", DOCUMENT.len())).await;
        assert_eq!(reading.map(|reading| reading.power), Ok(Power::On), "{header}");
    }
}

#[tokio::test]
async fn a_body_may_end_with_the_connection_unless_more_was_promised() {
    assert_eq!(read_with("Connection: close").await.unwrap().power, Power::On);
    assert_fault(read_with("Content-Length: 999").await, FaultKind::Transient, &["no complete HTTP answer"]);
}
