use axum::body::Body;
use futures_util::TryStreamExt;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::json;

use super::*;
use crate::media::iso::Form;
use crate::simulator::assisted::{AssistedService, InfraEnv};
use crate::simulator::coreos;

const ID: &str = "0b5f6a52-3c1e-4d7a-9f10-2a4b6c8d0e1f";

fn base() -> File {
    File::dated(&coreos::LiveIso::new("rhcos-a").build(), 1)
}

fn with_service(folder: &TempDir, service: &str, base_url: &str, base_access: BaseAccess) -> MediaSettings {
    let list = json!([{"openshift_version": "4.17", "cpu_architecture": "x86_64", "url": base_url, "version": "417"}]);
    let image_service = ImageServiceSettings {
        assisted_service: service.parse().unwrap(),
        ca_bundle_pem: None,
        catalogue: Catalogue::parse(&list.to_string()).unwrap(),
        base_access,
        on_demand: true,
        plain_http: true,
        max_requests: 1,
        allowed_origins: Vec::new(),
    };
    MediaSettings { image_service: Some(image_service), ..settings(folder) }
}

async fn respond(media: &Media, path: &str) -> axum::response::Response {
    let request = http::Request::get(path).body(Body::empty()).unwrap();
    TowerToHyperService::new(media.replica_router(|| true)).call(request).await.unwrap()
}

async fn get(media: &Media, path: &str) -> Vec<u8> {
    let response = respond(media, path).await;
    assert_eq!(response.status(), 200);
    // The next piece comes only once the last has been dropped.
    response.into_body().into_data_stream().map_ok(|piece| piece.to_vec()).try_concat().await.unwrap()
}

async fn ended(media: &Media, source: Source) -> FetchState {
    media.fetch(source).wait_for(|state| !matches!(state, FetchState::Running { .. })).await.unwrap().clone()
}

#[test]
fn a_url_is_ours_only_with_an_iso_routes_shape_at_an_address_that_leads_here() {
    let folder = TempDir::new().unwrap();
    let media = Media::open(MediaSettings {
        url: "http://media.example/a".parse().ok(),
        host_url: "https://hosts.example".parse().ok(),
        ..with_service(&folder, "http://127.0.0.1:1", "", BaseAccess::default())
    });
    let (media, short) = (media.unwrap(), format!("/byid/{ID}/4.17/x86_64/full.iso"));
    let cases = [
        (format!("http://media.example/a{short}"), true),
        (format!("https://media.example:7181/a{short}"), true),
        (format!("https://HOSTS.example:443{short}?api_key=k"), true),
        (format!("https://localhost:7181/images/{ID}?version=4.17&type=full-iso"), true),
        (format!("http://127.0.0.1:7180{short}"), true),
        (format!("http://media.example{short}"), false),
        (format!("http://hosts.example{short}"), false),
        (format!("https://user@hosts.example{short}"), false),
        (format!("http://127.0.0.1:8080{short}"), false),
        (format!("https://hosts.example/images/{ID}/pxe-initrd?version=4.17"), false),
        ("https://hosts.example/images/live.iso".to_owned(), false),
    ];
    for (url, is_ours) in cases {
        assert_eq!(media.is_own_route(&url), is_ours, "{url}");
    }
    assert!(!Media::open(settings(&folder)).unwrap().is_own_route(&format!("http://127.0.0.1:7180{short}")));
}

#[tokio::test]
async fn a_snapshot_gives_the_routes_bytes_on_a_new_replica_without_assisted_service() {
    let (origin, service, folder) =
        (Origin::start().await, AssistedService::start().await.unwrap(), TempDir::new().unwrap());
    service.set(ID, InfraEnv { ignition: "{}".into(), ramdisk: b"ramdisk".into(), ..InfraEnv::default() });
    let media =
        Media::open(with_service(&folder, &service.url(), &origin.put("/a.iso", base()), BaseAccess::default()))
            .unwrap();
    tokio::spawn(media.clone().keep_up());
    let path = format!("/byid/{ID}/4.17/x86_64/minimal.iso");
    let url = format!("http://127.0.0.1:7180{path}");
    let FetchState::Assembled(snapshot) = ended(&media, source(&url)).await else { panic!("no snapshot") };
    let expected = get(&media, &path).await;
    assert_eq!(files_in(&folder, "images").len(), 1);
    let with_checksum = ended(&media, checked(&url, &sha256(&expected))).await;
    assert!(matches!(with_checksum, FetchState::Failed(fault) if fault.message.contains("remove the checksum")));

    service.set_down(true);
    assert!(matches!(ended(&media, source(&url)).await, FetchState::Failed(fault) if fault.is_transient()));
    let (replica, _, _folder) = start().await;
    let stored: Patches = serde_json::from_value(json!(snapshot.patches)).unwrap();
    replica.attach("T", snapshot.image.digest(), &snapshot.source, Some(&stored), Reads::default());
    assert!(get(&replica, "/T.iso").await == expected);
}

#[tokio::test]
async fn a_rootfs_is_served_while_its_iso_is_attached_at_a_url_that_does_not_lead_to_the_iso() {
    let (media, origin, _folder) = start().await;
    let (source, token) = (source(&origin.put("/a.iso", base())), Media::new_token());
    let image = fetch(&media, source.clone()).await.unwrap();
    let url = media.rootfs_url(&token, &"redfish-virtualmedia://127.0.0.1".parse().unwrap()).await.unwrap();
    let wanted = Customisation { form: Form::Minimal { rootfs_url: Some(url.clone()) }, ..Customisation::default() };
    let patches = media.customise(&image, wanted).await.unwrap();
    media.attach(&token, image.digest(), &source, Some(&patches), Reads::default());

    let path = url.strip_prefix("http://127.0.0.1:7180").unwrap();
    assert_eq!(get(&media, path).await, b"rootfs of rhcos-a");
    assert_eq!((media.reads(&token).unwrap().borrow().bytes, url.contains(&token)), (0, false));
    assert!(coreos::kernel_arguments(&get(&media, &format!("/{token}.iso")).await).unwrap()[0].contains(&url));
    media.detach(&token);
    tokio::time::pause();
    assert_eq!(respond(&media, path).await.status(), 404);
}

#[tokio::test]
async fn an_iso_that_cannot_be_patched_is_refused_and_counts_as_lost() {
    let (media, origin, _folder) = start().await;
    let source = source(&origin.put("/a.iso", File::dated(&iso(1), 1)));
    let image = fetch(&media, source.clone()).await.unwrap();
    assert_eq!(media.customise(&image, Customisation::default()).await.unwrap_err().kind, FaultKind::Refused);
    media.attach("T", image.digest(), &source, Some(&Patches::default()), Reads::default());
    while !media.is_lost("T") {
        tokio::task::yield_now().await;
    }
    tokio::time::pause();
    assert_eq!(respond(&media, "/T.iso").await.status(), 503);
}

#[tokio::test]
async fn the_bases_headers_and_query_go_to_their_own_server_alone_and_are_not_stored() {
    let (origin, mirror, folder) = (Origin::start().await, Origin::start().await, TempDir::new().unwrap());
    origin.put("/a.iso?key=SECRET", File::redirect(&mirror.put("/a.iso", base())));
    let url = format!("http://{}/a.iso", origin.address);
    let headers = [("x-key".parse().unwrap(), "SECRET".parse().unwrap())].into_iter().collect();
    let access = BaseAccess { headers, query: vec![("key".into(), "SECRET".into())], skips_verification: false };
    let media = Media::open(with_service(&folder, "http://127.0.0.1:1", &url, access)).unwrap();
    fetch(&media, source(&url)).await.unwrap();
    fetch(&media, source(&origin.put("/other.iso", File::dated(&iso(1), 1)))).await.unwrap();

    for request in origin.requests().into_iter().chain(mirror.requests()) {
        assert_eq!(request.headers.contains_key("x-key"), request.path == "/a.iso?key=SECRET", "{}", request.path);
    }
    assert!(files_in(&folder, "sources").iter().all(|file| !std::fs::read_to_string(file).unwrap().contains("SECRET")));
    assert!(folder.path().join("sources").join(sha256(url.as_bytes())).exists());
}

#[tokio::test]
async fn a_download_holds_its_turn_until_its_body_ends_and_the_next_one_waits() {
    let (origin, service, folder) =
        (Origin::start().await, AssistedService::start().await.unwrap(), TempDir::new().unwrap());
    service.set(ID, InfraEnv { ignition: "{}".into(), ..InfraEnv::default() });
    let media =
        Media::open(with_service(&folder, &service.url(), &origin.put("/a.iso", base()), BaseAccess::default()))
            .unwrap();
    tokio::spawn(media.clone().keep_up());
    let path = format!("/byid/{ID}/4.17/x86_64/full.iso");
    let unread = respond(&media, &path).await;
    assert_eq!(respond(&media, "/boot-artifacts/kernel?version=4.17").await.status(), 200);
    tokio::time::pause();
    assert_eq!(respond(&media, &path).await.status(), 503);
    tokio::time::resume();
    drop(unread);
    assert_eq!(respond(&media, &path).await.status(), 200);
}

#[tokio::test]
async fn the_image_service_hides_no_attachment_whatever_the_media_urls_path() {
    let origin = Origin::start().await;
    let source = source(&origin.put("/a.iso", base()));
    for prefix in ["/images", "/boot-artifacts"] {
        let folder = TempDir::new().unwrap();
        let settings = with_service(&folder, "http://127.0.0.1:1", &source.url, BaseAccess::default());
        let url = format!("http://127.0.0.1:7180{prefix}").parse().ok();
        let media = Media::open(MediaSettings { url, ..settings }).unwrap();
        let image = fetch(&media, source.clone()).await.unwrap();
        media.attach("T", image.digest(), &source, None, Reads::default());
        assert_eq!(sha256(&get(&media, &format!("{prefix}/T.iso")).await), image.digest());
        assert_eq!(respond(&media, &format!("/images/{ID}")).await.status(), 400);
    }
}
