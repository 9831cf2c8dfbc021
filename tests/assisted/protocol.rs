//! Ranges, conditions, CORS and metrics.

use reqwest::Method;

use crate::site::*;
use crate::support::eventually;

const EARLIER: &str = "Tue, 14 Nov 2023 22:13:19 GMT";

#[tokio::test]
async fn ranges_and_conditions_follow_gos_file_server() {
    let site = Site::start(&[]).await;
    let iso = site.download(FULL).await;
    let (size, some) = (iso.len(), ("Range", "bytes=32768-32773"));
    let cases: [(&[(&str, &str)], u16, _); 19] = [
        (&[some], 206, 32_768..32_774),
        (&[("Range", "bytes=5-")], 206, 5..size),
        (&[("Range", "bytes=-5")], 206, size - 5..size),
        (&[("Range", "bytes=5-99999999999")], 206, 5..size),
        (&[("Range", "bytes=99999999999-, 5-6")], 206, 5..7),
        (&[("Range", "bytes=0-,0-")], 200, 0..size),
        (&[("Range", "bytes=99999999999-")], 416, 0..0),
        (&[("Range", "bytes=9-1")], 416, 0..0),
        (&[("Range", "sectors=1-2")], 416, 0..0),
        (&[some, ("If-Range", UPDATED)], 206, 32_768..32_774),
        (&[some, ("If-Range", EARLIER)], 200, 0..size),
        (&[some, ("If-Range", "\"tag\"")], 200, 0..size),
        (&[("If-Modified-Since", UPDATED)], 304, 0..0),
        (&[("If-Modified-Since", EARLIER)], 200, 0..size),
        (&[("If-Modified-Since", UPDATED), ("If-None-Match", "\"tag\"")], 200, 0..size),
        (&[("If-None-Match", "*")], 304, 0..0),
        (&[("If-Unmodified-Since", EARLIER)], 412, 0..0),
        (&[("If-Unmodified-Since", EARLIER), ("If-Match", "*")], 200, 0..size),
        (&[("If-Match", "\"tag\"")], 412, 0..0),
    ];
    for (headers, status, span) in cases {
        let response = site.ask(Method::GET, FULL, headers).await;
        let content_range = match status {
            206 => format!("bytes {}-{}/{size}", span.start, span.end - 1),
            416 => format!("bytes */{size}"),
            _ => String::new(),
        };
        assert_eq!(
            (response.status().as_u16(), header(&response, "Content-Range")),
            (status, &*content_range),
            "{headers:?}"
        );
        assert!(response.bytes().await.unwrap() == iso[span], "{headers:?}");
    }
    assert_eq!(header(&site.ask(Method::HEAD, FULL, &[]).await, "Content-Length"), size.to_string());
}

#[tokio::test]
async fn several_ranges_come_as_a_multipart_body() {
    let site = Site::start(&[]).await;
    let size = site.download(FULL).await.len();
    let response = site.ask(Method::GET, FULL, &[("Range", "bytes=32808-32814,32769-32773")]).await;
    let boundary = header(&response, "Content-Type").strip_prefix("multipart/byteranges; boundary=").unwrap();
    let part = |range, content| {
        format!(
            "--{boundary}\r\nContent-Range: bytes {range}/{size}\r\nContent-Type: application/octet-stream\r\n\r\n{content}\r\n"
        )
    };
    let expected = format!("{}{}--{boundary}--\r\n", part("32808-32814", "rhcos-a"), part("32769-32773", "CD001"));
    assert_eq!((response.status().as_u16(), response.text().await.unwrap()), (206, expected));
}

#[tokio::test]
async fn only_listed_origins_may_read_from_a_page() {
    let site = Site::start(&["--assisted-allow-origin", "https://console.example,https://*.apps.example"]).await;
    for (origin, is_allowed) in
        [("https://console.example", true), ("https://a.apps.example", true), ("https://console.example.org", false)]
    {
        let expected = if is_allowed { origin } else { "" };
        let response = site.ask(Method::HEAD, FULL, &[("Origin", origin)]).await;
        assert_eq!((header(&response, "Access-Control-Allow-Origin"), header(&response, "Vary")), (expected, "Origin"));
    }
    site.service.take_calls();
    for (method, headers, max_age) in [("GET", "authorization", "600"), ("DELETE", "", ""), ("GET", "x-other", "")] {
        let asked = [
            ("Origin", "https://console.example"),
            ("Access-Control-Request-Method", method),
            ("Access-Control-Request-Headers", headers),
        ];
        let response = site.ask(Method::OPTIONS, FULL, &asked).await;
        assert_eq!((response.status().as_u16(), header(&response, "Access-Control-Max-Age")), (204, max_age));
    }
    assert_eq!(site.service.calls(), 0);
}

#[tokio::test]
async fn metrics_count_each_response_once_it_has_ended() {
    let site = Site::start(&[]).await;
    let size = site.download(FULL).await.len();
    let labels = r#"{code="200",handler="/byid/:token",method="GET",service=""}"#;
    let expected = [
        format!("assisted_image_service_http_request_duration_seconds_count{labels} 1\n"),
        format!("assisted_image_service_http_response_size_bytes_sum{labels} {size}"),
        "assisted_image_service_http_requests_inflight{handler=\"/byid/:token\",service=\"\"} 0\n".to_owned(),
    ];
    eventually("the download counted", async || {
        let text = site.plain("/metrics").await.text().await.unwrap();
        expected.iter().all(|line| text.contains(line)).then_some(()).ok_or(text)
    })
    .await;
}
