use axum::routing::get;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::net::{listener, pki};
use crate::resources::fault::FaultKind::{Refused, Transient};

/// Also checks that the message keeps the URL's path to itself, and is the same the second time.
async fn assert_fault(media: &Media, source: Source, kind: FaultKind, words: &str) {
    let fault = fetch(media, source.clone()).await.unwrap_err();
    assert!(fault.message.contains(words) && !fault.message.contains("secret"), "{words}: {fault}");
    assert_eq!(fault.kind, kind, "{fault}");
    assert_eq!(fetch(media, source).await.unwrap_err(), fault);
}

#[tokio::test]
async fn each_bad_answer_has_its_own_message() {
    let (media, origin, folder) = start().await;
    let (good, image) = (File::dated(&iso(1), 1), iso(1));
    let status = |status| File { status: Some(status), ..File::default() };
    let endless_page = [&b"\xef\xbb\xbf\n<!DOCTYPE HTML>"[..], &[b' '; SIZE]].concat();
    let cases = [
        (status(404), Refused, "404 Not Found; check the path"),
        (status(403), Refused, "403 Forbidden; check the login"),
        (status(418), Refused, "answered 418"),
        (status(503), Transient, "503 Service Unavailable"),
        (File::undated(b""), Refused, "is empty"),
        (File::undated(b"<html>Log in</html>"), Refused, "is a web page"),
        (File { hold_after: Some(40_000), ..File::undated(&endless_page) }, Refused, "is a web page"),
        (File::undated(b"\x1f\x8b\x08"), Refused, "compressed with gzip"),
        (File::undated(&[7; SIZE]), Refused, "is not an ISO"),
        (File::undated(&image[..SIZE / 2]), Refused, "is truncated: it has 100000 bytes"),
        (File { stated_length: Some(None), ..File::undated(&image[..SIZE / 2]) }, Refused, "is truncated"),
        (File { cut_after: Some(10), ..good.clone() }, Transient, "connection ended"),
        (File { cut_after: Some(50_000), ..File::undated(&image) }, Transient, "connection ended"),
        (File { headers: vec![("Content-Encoding", "gzip".to_owned())], ..good.clone() }, Refused, "Encoding gzip"),
        (File { stated_length: Some(Some(1 << 60)), ..good.clone() }, Refused, "too full"),
        (File::redirect("/secret.iso"), Refused, "more than 10 times"),
        (File::redirect("file:///secret"), Refused, "no HTTP URL"),
    ];
    for (file, kind, words) in cases {
        assert_fault(&media, source(&origin.put("/secret.iso", file)), kind, words).await;
        assert!(files_in(&folder, "images").is_empty() && files_in(&folder, "partial").is_empty(), "{words}");
    }
    let never_further = File { cut_after: Some(50_000), ignores_range: true, ..good };
    assert_fault(&media, source(&origin.put("/secret.iso", never_further)), Transient, "connection ended").await;
}

#[tokio::test]
async fn each_bad_url_has_its_own_message() {
    let (media, origin, _folder) = start().await;
    let closed = TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let image = origin.put("/secret.iso", File::dated(&iso_of_size(1, 2 << 20), 1));
    let cases = [
        (source("ftp://127.0.0.1/secret.iso"), Refused, "unsupported scheme ftp"),
        (source("/secret.iso"), Refused, "URL is invalid"),
        (source(&format!("http://{}/secret", closed.local_addr().unwrap())), Transient, "connection refused"),
        (checked(&image, "127.0.0.1/secret.sha256"), Refused, "neither a digest nor a URL"),
        (checked(&image, &format!("{image}.sha256")), Refused, "cannot download the checksum file"),
        (checked(&image, &image), Refused, "is larger than 1 MiB"),
    ];
    for (source, kind, words) in cases {
        assert_fault(&media, source, kind, words).await;
    }
}

#[tokio::test]
async fn a_data_image_need_not_be_an_iso_but_does_not_pass_for_one_once_cached() {
    let (media, origin, _folder) = start().await;
    let url = origin.put("/secret.img", File::dated(b"FAT", 1));
    assert_eq!(fetched(&media, Source { bootable: false, ..source(&url) }).await, sha256(b"FAT"));
    assert_fault(&media, source(&url), Refused, "is not an ISO").await;
}

#[tokio::test]
async fn the_guard_sees_every_redirect() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let outside = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let guard = NetworkGuard::new(&["127.0.0.1/32".parse().unwrap()]);
    let media = Media::open(MediaSettings { guard, ..settings(&folder) }).unwrap();
    let url = origin.put("/a.iso", File::redirect(&format!("http://{}/secret", outside.local_addr().unwrap())));
    assert_fault(&media, source(&url), Refused, "127.0.0.2 is outside").await;

    let guard = NetworkGuard::new(&["127.0.0.2/32".parse().unwrap()]);
    let media = Media::open(MediaSettings { guard, ..settings(&folder) }).unwrap();
    assert_fault(&media, source(&url.replace("127.0.0.1", "localhost")), Refused, "--allow-network").await;
}

#[tokio::test]
async fn https_needs_a_trusted_certificate_and_stays_encrypted() {
    let (media, origin, folder) = start().await;
    let authority = pki::Pki::load_or_create(TempDir::new().unwrap().path()).unwrap();
    let tls = pki::server_config(authority.identity(&["127.0.0.1".to_owned()]).unwrap(), None).unwrap();
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/secret.iso", socket.local_addr().unwrap());
    let plain = origin.put("/secret.iso", File::dated(&iso(1), 1));
    let router = axum::Router::new()
        .route("/secret.iso", get(async || iso(1)))
        .fallback(async move || axum::response::Redirect::temporary(&plain));
    tokio::spawn(listener::serve(socket, Some(tls), router, CancellationToken::new()));
    assert_fault(&media, source(&url), Refused, "not trusted; give the certificate of its CA with --image-ca").await;

    let ca_bundle_pem = Some(format!("\u{feff}{}", authority.ca_pem().replace('\n', "\r\n")).into_bytes());
    let media = Media::open(MediaSettings { ca_bundle_pem, ..settings(&folder) }).unwrap();
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_fault(&media, source(&url.replace("127.0.0.1", "localhost")), Refused, "for another name").await;
    assert_fault(&media, source(&format!("{url}.moved")), Refused, "redirected to unencrypted").await;
}

#[test]
fn a_ca_file_without_a_certificate_stops_the_start() {
    let folder = TempDir::new().unwrap();
    let opened = Media::open(MediaSettings { ca_bundle_pem: Some(b"text".to_vec()), ..settings(&folder) });
    assert!(matches!(opened, Err(MediaSetupError::CaBundle { .. })));
}
