use std::time::Duration;

use axum::body::Body;
use futures_util::{FutureExt, StreamExt};
use http::{Method, StatusCode};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::net::listener;

struct Served {
    base: String,
    client: reqwest::Client,
}

impl Served {
    async fn start(media: &Media) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(listener::serve(socket, None, media.router(), CancellationToken::new()));
        Self { base, client: reqwest::Client::builder().no_proxy().build().unwrap() }
    }

    async fn ask(&self, method: Method, path: &str, headers: &[(&str, &str)]) -> reqwest::Response {
        let request = self.client.request(method, format!("{}{path}", self.base));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap()
    }

    async fn get(&self, path: &str) -> (StatusCode, Vec<u8>) {
        let response = self.ask(Method::GET, path, &[]).await;
        (response.status(), response.bytes().await.unwrap().into())
    }
}

async fn attach(media: &Media, origin: &Origin, token: &str, file: File) {
    let source = source(&origin.put("/a.iso", file));
    let image = fetch(media, source.clone()).await.unwrap();
    media.attach(token, image.digest(), &source, Reads::default());
}

#[tokio::test]
async fn ranges_are_served_as_rfc_9110_says() {
    let (media, origin, _folder) = start().await;
    let (image, served) = (iso_of_size(1, 700_000), Served::start(&media).await);
    attach(&media, &origin, "T", File::dated(&image, 1)).await;
    let etag = format!("\"{}\"", sha256(&image));
    let cases = [
        ("bytes=0-0", None, 206, 0..1, Some("bytes 0-0/700000")),
        ("bytes=5-600000", Some(&*etag), 206, 5..600_001, Some("bytes 5-600000/700000")),
        ("bytes=699990-", None, 206, 699_990..700_000, Some("bytes 699990-699999/700000")),
        ("bytes=699999-18446744073709551615", None, 206, 699_999..700_000, Some("bytes 699999-699999/700000")),
        ("bytes=-10", None, 206, 699_990..700_000, Some("bytes 699990-699999/700000")),
        ("bytes=-900000", None, 206, 0..700_000, Some("bytes 0-699999/700000")),
        ("bytes=700000-", None, 416, 0..0, Some("bytes */700000")),
        ("bytes=0-9", Some("\"other\""), 200, 0..700_000, None),
        ("bytes=0-1,5-6", None, 200, 0..700_000, None),
        ("bytes=9-1", None, 200, 0..700_000, None),
        ("sectors=1-2", None, 200, 0..700_000, None),
    ];
    for (range, if_range, status, span, content_range) in cases {
        let headers: Vec<_> = [("range", range)].into_iter().chain(if_range.map(|etag| ("if-range", etag))).collect();
        let response = served.ask(Method::GET, "/T.iso", &headers).await;
        let header = |name| response.headers().get(name).map(|value| value.to_str().unwrap());
        assert_eq!((response.status().as_u16(), header("content-range")), (status, content_range), "{range}");
        assert_eq!(header("content-length"), Some(&*span.len().to_string()), "{range}");
        assert_eq!((header("etag"), header("accept-ranges")), (Some(&*etag), Some("bytes")), "{range}");
        assert_eq!(header("transfer-encoding"), None, "{range}");
        assert!(response.bytes().await.unwrap() == image[span], "{range}");
    }
}

#[tokio::test]
async fn reads_count_on_from_the_stored_figure_and_head_is_not_one() {
    let (media, origin, _folder) = start().await;
    let (source, served) = (source(&origin.put("/a.iso", File::dated(&iso(1), 1))), Served::start(&media).await);
    let (digest, stored) = (fetched(&media, source.clone()).await, Reads { bytes: 7, last: None });
    media.attach("T", &digest, &source, stored);
    let reads = media.reads("T").unwrap();
    assert_eq!(served.ask(Method::HEAD, "/T.iso", &[]).await.headers()["content-length"], SIZE.to_string());
    assert_eq!(*reads.borrow(), stored);
    served.ask(Method::GET, "/T.iso", &[("range", "bytes=10-19")]).await.bytes().await.unwrap();
    media.attach("T", &digest, &source, stored);
    assert!(matches!(*media.reads("T").unwrap().borrow(), Reads { bytes: 17, last: Some(_) }));
}

#[tokio::test]
async fn only_an_attached_token_is_served_with_or_without_the_path_prefix() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let url = Some("http://media.example/a/b/".parse().unwrap());
    let media = Media::open(MediaSettings { url, ..settings(&folder) }).unwrap();
    let served = Served::start(&media).await;
    attach(&media, &origin, "T", File::dated(&iso(1), 1)).await;
    for path in ["/T.iso", "/a/b/T.iso"] {
        assert!(served.get(path).await == (StatusCode::OK, iso(1)), "{path}");
    }
    for path in ["/", "/T", "/t.iso", "/.iso", "/a/T.iso", "/T.iso/", &format!("/{}.iso", sha256(&iso(1)))] {
        assert_eq!(served.get(path).await, (StatusCode::NOT_FOUND, vec![]), "{path}");
    }
    assert_eq!(served.ask(Method::PUT, "/T.iso", &[]).await.status(), StatusCode::METHOD_NOT_ALLOWED);
    media.detach("T");
    assert_eq!(served.get("/T.iso").await, (StatusCode::NOT_FOUND, vec![]));
    assert!(media.reads("T").is_none());
}

#[tokio::test]
async fn an_attachment_keeps_its_bytes_when_the_source_changes() {
    let (media, origin, _folder) = start().await;
    let served = Served::start(&media).await;
    attach(&media, &origin, "old", File::dated(&iso(1), 1)).await;
    attach(&media, &origin, "new", File::dated(&iso(2), 2)).await;
    assert!(served.get("/old.iso").await.1 == iso(1) && served.get("/new.iso").await.1 == iso(2));
}

#[tokio::test]
async fn after_a_restart_an_attachment_is_served_at_once_without_its_source() {
    let (media, origin, folder) = start().await;
    let source = source(&origin.put("/a.iso", File::dated(&iso(1), 1)));
    let (digest, asked) = (fetched(&media, source.clone()).await, origin.requests().len());
    let media = Media::open(settings(&folder)).unwrap();
    let served = Served::start(&media).await;
    media.attach("T", &digest, &source, Reads::default());
    assert!(served.get("/T.iso").await == (StatusCode::OK, iso(1)));
    assert_eq!(origin.requests().len(), asked);
}

#[tokio::test]
async fn a_missing_image_is_fetched_with_retries_and_served_only_if_it_is_the_same() {
    let (media, origin, _folder) = start().await;
    let served = Served::start(&media).await;
    let source = source(&origin.put("/a.iso", File { status: Some(503), ..File::default() }));
    media.attach("same", &sha256(&iso(1)), &source, Reads::default());
    media.attach("other", &sha256(&iso(2)), &source, Reads::default());
    while origin.gets("/a.iso").is_empty() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(served.get("/same.iso").await.0, StatusCode::SERVICE_UNAVAILABLE);
    origin.put("/a.iso", File::dated(&iso(1), 1));
    while served.get("/same.iso").await != (StatusCode::OK, iso(1)) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(served.get("/other.iso").await.0, StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test]
async fn a_stuck_reader_holds_one_piece_and_is_cut_off_by_the_detach() {
    let (media, origin, _folder) = start().await;
    attach(&media, &origin, "T", File::dated(&iso_of_size(1, 1 << 20), 1)).await;
    let request = http::Request::get("/T.iso").body(Body::empty()).unwrap();
    let response = TowerToHyperService::new(media.router()).call(request).await.unwrap();
    let mut body = response.into_body().into_data_stream();
    let unsent = body.next().await.unwrap().unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(100), body.next()).await.is_err());
    assert_eq!(media.reads("T").unwrap().borrow().bytes, unsent.len() as u64);
    media.detach("T");
    assert!(matches!(body.next().now_or_never(), Some(Some(Err(_)))));
}

#[tokio::test]
async fn a_replica_holds_a_request_until_it_has_heard_of_the_image_and_fetched_it() {
    let (media, origin, _folder) = start().await;
    let request = http::Request::get("/T.iso").body(Body::empty()).unwrap();
    let mut answer = Box::pin(TowerToHyperService::new(media.replica_router(|| true)).call(request));
    assert!((&mut answer).now_or_never().is_none());
    media.attach("T", &sha256(&iso(1)), &source(&origin.put("/a.iso", File::dated(&iso(1), 1))), Reads::default());
    let body = axum::body::to_bytes(answer.await.unwrap().into_body(), usize::MAX).await.unwrap();
    assert!(body == iso(1));
}

#[tokio::test]
async fn only_a_replica_that_is_up_to_date_says_that_an_image_does_not_exist() {
    let (media, _origin, _folder) = start().await;
    tokio::time::pause();
    for (is_current, status) in [(true, StatusCode::NOT_FOUND), (false, StatusCode::SERVICE_UNAVAILABLE)] {
        let request = http::Request::get("/T.iso").body(Body::empty()).unwrap();
        let answer = TowerToHyperService::new(media.replica_router(move || is_current)).call(request).await;
        assert_eq!(answer.unwrap().status(), status);
    }
}
