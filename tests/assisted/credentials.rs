//! What reaches assisted-service, and how long its answers are reused.

use std::time::Duration;

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use crate::site::*;
use crate::support::simulator::assisted::{InfraEnv, jwt, token};

const RANGE: (&str, &str) = ("Range", "bytes=0-2047");

fn by(form: &str, token: &str) -> String {
    format!("/{form}/{token}/4.17/x86_64/full.iso")
}

#[tokio::test]
async fn only_the_first_credential_is_passed_on_and_none_is_logged_or_counted() {
    let site = Site::start(&["--log-level=debug"]).await;
    let (key, signed_on) = (token(ID), jwt(&json!({"sub": ID, "infra_env_id": "other"})));
    let cases = [
        (by("byapikey", &key) + "?api_key=SECRET&image_token=SECRET", format!("api_key={key}")),
        (by("bytoken", &signed_on) + "?api_key=SECRET%261", "api_key=SECRET&1".to_owned()),
        (by("bytoken", &signed_on) + "?image_token=SECRET", format!("Image-Token={signed_on}")),
        (format!("/images/{ID}/pxe-initrd?version=4.17&image_token=SECRET"), "Image-Token=SECRET".to_owned()),
        (FULL.to_owned(), "Authorization=Bearer SECRET".to_owned()),
    ];
    for (is_down, status) in [(false, 200), (true, 500)] {
        site.service.set_down(is_down);
        for (path, expected) in &cases {
            let response = site.ask(Method::GET, path, &[("Authorization", "Bearer SECRET")]).await;
            assert_eq!(response.status(), status);
            let calls = site.service.take_calls();
            assert!(!calls.is_empty() && calls.iter().all(|call| call.credentials == [expected.clone()]), "{calls:?}");
        }
    }
    assert_eq!(site.get(&format!("/byid/{ID}/{key}/x86_64/full.iso")).await.status(), 404);
    let shown = site.daemon.log() + &site.plain("/metrics").await.text().await.unwrap();
    assert!(shown.contains("cannot serve an image"));
    assert!(["SECRET", &key, &signed_on].iter().all(|secret| !shown.contains(secret)), "{shown}");
}

#[tokio::test]
async fn a_refusal_by_assisted_service_is_relayed_without_a_body() {
    let site = Site::start(&[]).await;
    site.service.set(ID, InfraEnv { credential: Some("right".into()), ..infra_env() });
    assert_eq!(site.refusal(FULL).await, (401, String::new()));
    assert_eq!(site.refusal(&FULL.replace("0b5f", "ffff")).await, (404, String::new()));
    assert_eq!(site.refusal(&format!("{FULL}?image_token=a%0Ab")).await.0, 400);
}

#[tokio::test]
async fn an_answer_is_reused_only_for_the_credential_that_earned_it_and_not_once_that_is_refused() {
    let site = Site::start(&[]).await;
    let status = async |query: &str| site.ask(Method::GET, &format!("{FULL}{query}"), &[RANGE]).await.status().as_u16();
    site.service.set(ID, InfraEnv { credential: Some("right".into()), ..infra_env() });
    assert_eq!([status("?api_key=right").await, status("?api_key=wrong").await, status("").await], [206, 401, 401]);

    site.service.set(ID, InfraEnv { credential: Some("renewed".into()), ..infra_env() });
    assert_eq!(site.get(&format!("{FULL}?api_key=right")).await.status(), 401);
    assert_eq!(status("?api_key=right").await, 401);
}

#[tokio::test]
async fn ranges_share_one_reading_of_the_infra_env_and_a_new_download_takes_a_new_one() {
    let site = Site::start(&[]).await;
    site.service.set_delay(Duration::from_millis(200));
    let responses = join_all((0..20).map(|_| site.ask(Method::GET, FULL, &[RANGE]))).await;
    assert!(responses.iter().all(|response| response.status() == 206));
    assert_eq!((site.ask(Method::HEAD, FULL, &[]).await.status().as_u16(), site.service.calls()), (200, 2));

    site.service.set(ID, InfraEnv { ignition: "{}".into(), ..infra_env() });
    assert_eq!(ignition_of(&body(site.ask(Method::GET, FULL, &[("Range", "bytes=0-")]).await).await), IGNITION);
    assert_eq!((ignition_of(&site.download(FULL).await).as_str(), site.service.calls()), ("{}", 4));
}
