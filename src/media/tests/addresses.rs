use super::*;

fn open(listen: &str, url: Option<&str>) -> Result<Media, MediaSetupError> {
    let (ip, folder) = (listen.parse().unwrap(), TempDir::new().unwrap());
    Media::open(MediaSettings {
        http_address: SocketAddr::new(ip, 7180),
        https_address: SocketAddr::new(ip, 7181),
        url: url.map(|url| url.parse().unwrap()),
        guard: NetworkGuard::new(&["127.0.0.0/8".parse().unwrap(), "::1/128".parse().unwrap()]),
        ..settings(&folder)
    })
}

#[tokio::test]
async fn the_url_comes_from_the_setting_else_the_listener_else_the_route_to_the_bmc() {
    let bmc = "redfish-virtualmedia://127.0.0.1".parse().unwrap();
    let cases = [
        ("0.0.0.0", None, false, "http://127.0.0.1:7180/T.iso"),
        ("::", None, true, "https://127.0.0.1:7181/T.iso"),
        ("127.0.0.9", None, false, "http://127.0.0.9:7180/T.iso"),
        ("::1", None, true, "https://[::1]:7181/T.iso"),
        ("0.0.0.0", Some("http://media.example"), false, "http://media.example/T.iso"),
        ("0.0.0.0", Some("http://[::1]:81/a/b/"), false, "http://[::1]:81/a/b/T.iso"),
        ("0.0.0.0", Some("http://[::1]:81/a"), true, "https://[::1]:7181/a/T.iso"),
        ("0.0.0.0", Some("https://media.example"), true, "https://media.example/T.iso"),
        ("0.0.0.0", Some("https://media.example"), false, "https://media.example/T.iso"),
    ];
    for (listen, url, tls, expected) in cases {
        assert_eq!(open(listen, url).unwrap().url("T", &bmc, tls).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn an_ipv6_bmc_is_not_sent_to_an_ipv4_listener() {
    let bmc = "redfish-virtualmedia://[::1]".parse().unwrap();
    let fault = open("0.0.0.0", None).unwrap().url("T", &bmc, false).await.unwrap_err();
    assert!(fault.message.contains("--media-listen"), "{fault}");
}

#[test]
fn a_media_url_that_no_bmc_could_use_stops_the_start() {
    let long = format!("http://a/{}", "b".repeat(230));
    for url in ["nfs://a", "http://a/?b", "http://u:p@a", "http://0.0.0.0:7180", &long] {
        assert!(matches!(open("0.0.0.0", Some(url)), Err(MediaSetupError::MediaUrl(_))), "{url}");
    }
}

#[test]
fn a_token_has_at_least_128_bits_in_letters_and_digits() {
    let token = Media::new_token();
    assert!(token.len() as f64 * 62_f64.log2() >= 128.0 && token.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    assert_ne!(token, Media::new_token());
}
