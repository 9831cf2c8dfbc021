//! What each route gives, and what it refuses.

use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use reqwest::Method;

use crate::site::*;
use crate::support::simulator::assisted::InfraEnv;
use crate::support::simulator::coreos::{self, LiveIso};

async fn varied_site(flags: &[&str]) -> Site {
    Site::listing(flags, |images| {
        let mut disconnected = entry("4.17", "x86_64", &add_base(images, "rhcos-ove"));
        disconnected["type"] = "disconnected-iso".into();
        vec![
            disconnected,
            entry("4.17", "x86_64", &add_base(images, "rhcos-a")),
            entry("4.18", "x86_64", &add_base(images, "rhcos-b")),
            entry("4.17", "s390x", &images.add("z.iso", LiveIso::new("rhcos-z").s390x().build())),
        ]
    })
    .await
}

fn with_argument(argument: &str) -> InfraEnv {
    InfraEnv { kernel_arguments: vec![argument.to_owned()], ..infra_env() }
}

fn resources(site: &Site) -> Vec<String> {
    site.service.take_calls().into_iter().map(|call| call.resource).collect()
}

#[tokio::test]
async fn a_full_iso_has_the_ignition_and_arguments_and_is_the_same_by_every_route() {
    let site = varied_site(&[]).await;
    site.service.set(ID, with_argument("console=ttyS0"));
    let response = site.get(FULL).await;
    let headers = ["Content-Disposition", "Last-Modified", "Accept-Ranges", "ETag"].map(|name| header(&response, name));
    assert_eq!(headers, [&format!("attachment; filename={ID}-discovery.iso"), UPDATED, "bytes", ""]);
    let iso = body(response).await;
    assert_eq!(ignition_of(&iso), IGNITION);
    assert!(coreos::kernel_arguments(&iso).unwrap().iter().all(|area| area.ends_with("=metal console=ttyS0")));
    assert_eq!(resources(&site), ["/downloads/files?file_name=discovery.ign&discovery_iso_type=full-iso", ""]);

    for path in [FULL.replace("4.17", "os-4.17"), format!("/images/{ID}?version=4.17&type=full-iso")] {
        assert!(site.download(&path).await == iso, "{path}");
    }
    assert!(body(site.ask(Method::POST, FULL, &[]).await).await == iso);
}

#[tokio::test]
async fn a_disconnected_iso_has_a_base_of_its_own() {
    let site = varied_site(&[]).await;
    let response = site.get(&FULL.replace("full", "disconnected")).await;
    assert_eq!(header(&response, "Content-Disposition"), "attachment; filename=agent-ove.x86_64.iso");
    assert_eq!(coreos::file(&body(response).await, "images/pxeboot/vmlinuz").unwrap(), b"kernel of rhcos-ove");
    assert!(resources(&site)[0].ends_with("discovery_iso_type=disconnected-iso"));
}

#[tokio::test]
async fn a_minimal_iso_has_the_ramdisk_and_names_a_rootfs_that_is_served_under_the_host_urls_path() {
    let site = varied_site(&["--host-url", "http://hosts.example/os"]).await;
    site.service.set(ID, InfraEnv { ramdisk: b"a ramdisk".into(), ..infra_env() });
    let iso = site.download(&FULL.replace("full", "minimal")).await;
    assert_eq!((ignition_of(&iso).as_str(), coreos::file(&iso, "images/pxeboot/rootfs.img")), (IGNITION, None));
    assert!(coreos::file(&iso, "images/assisted_installer_custom.img").unwrap().starts_with(b"a ramdisk"));
    let (grub, path) =
        (coreos::file(&iso, "EFI/redhat/grub.cfg").unwrap(), "/os/boot-artifacts/rootfs?arch=x86_64&version=os-4.17");
    assert!(String::from_utf8_lossy(grub).contains(&format!("http://hosts.example{path}")));
    assert_eq!(body(site.plain(path).await).await, b"rootfs of rhcos-a");
}

#[tokio::test]
async fn from_4_18_a_ramdisk_is_not_served_without_nmstatectl() {
    let site = varied_site(&[]).await;
    let paths = [format!("/byid/{ID}/4.18/x86_64/minimal.iso"), format!("/images/{ID}/pxe-initrd?version=4.18")];
    for path in &paths {
        site.service.set(ID, infra_env());
        assert_eq!(site.get(path).await.status(), 200);
        site.service.set(ID, InfraEnv { ramdisk: b"a ramdisk".into(), ..infra_env() });
        let (status, text) = site.refusal(path).await;
        assert!(status == 500 && text.contains("nmstatectl"), "{status} {text}");
    }
}

#[tokio::test]
async fn an_initrd_is_followed_by_the_ignition_and_the_ramdisk_and_addrsize_has_its_length() {
    let site = varied_site(&[]).await;
    site.service.set(ID, InfraEnv { ramdisk: b"a ramdisk".into(), ..with_argument("ignored") });
    let response = site.get(&format!("/images/{ID}/pxe-initrd?version=4.17&arch=s390x")).await;
    assert_eq!(header(&response, "Content-Disposition"), format!("attachment; filename={ID}-initrd.img"));
    let initrd = body(response).await;
    let archive = initrd.strip_prefix(b"initrd of rhcos-z").and_then(|rest| rest.strip_suffix(b"a ramdisk")).unwrap();
    assert_eq!(coreos::unpack(archive).unwrap()["config.ign"], IGNITION.as_bytes());
    assert_eq!(resources(&site), ["/downloads/files?file_name=discovery.ign", "/downloads/minimal-initrd"]);

    let addrsize = site.download(&format!("/images/{ID}/s390x-initrd-addrsize?version=4.17")).await;
    assert_eq!(addrsize, [0x0200_0000, initrd.len() as u64].map(u64::to_be_bytes).concat());
}

#[tokio::test]
async fn boot_artifacts_need_no_credential_and_no_assisted_service() {
    let site = varied_site(&[]).await;
    let cases = [
        ("kernel?version=4.18", "vmlinuz", "kernel of rhcos-b"),
        ("rootfs?version=4.17&arch=s390x", "rootfs.img", "rootfs of rhcos-z"),
        ("ins-file?version=4.17&arch=s390x", "generic.ins", "images/kernel.img 0x00000000\n"),
    ];
    for (path, name, content) in cases {
        let response = site.plain(&format!("/boot-artifacts/{path}")).await;
        assert_eq!(header(&response, "Content-Disposition"), format!("attachment; filename={name}"));
        assert_eq!(body(response).await, content.as_bytes());
    }
    let response = site.ask(Method::POST, "/boot-artifacts/kernel?version=4.17", &[]).await;
    assert_eq!((response.status().as_u16(), header(&response, "Allow"), site.service.calls()), (405, "GET, HEAD", 0));
}

#[tokio::test]
async fn a_request_that_names_nothing_is_refused_without_a_call() {
    let site = varied_site(&[]).await;
    let cases = [
        ("/byid/ID/4.17/x86_64/other.iso", 404),
        ("/byid/ID/4.16/x86_64/full.iso", 404),
        ("/byid/ID/4.17/arm64/full.iso", 404),
        ("/byid/ID%2Fdownloads/4.17/x86_64/full.iso", 404),
        ("/byid/ID/4.18/x86_64/disconnected.iso", 500),
        ("/byid/ID/4.17/s390x/minimal.iso", 500),
        ("/byapikey/not.a.jwt/4.17/x86_64/full.iso", 404),
        ("/bytoken/ID/4.17/x86_64/full.iso", 404),
        ("/images/ID?type=full-iso", 400),
        ("/images/ID?version=4.17", 400),
        ("/images/ID?version=4.17&type=full", 400),
        ("/images/ID?version=4.16&type=full-iso", 404),
        ("/images/ID/pxe-initrd", 400),
        ("/images/ID/pxe-initrd?version=4.16", 400),
        ("/images/ID/s390x-initrd-addrsize?version=4.18", 400),
        ("/boot-artifacts/kernel", 400),
        ("/boot-artifacts/kernel?version=4.16", 400),
        ("/boot-artifacts/initrd?version=4.17", 404),
        ("/boot-artifacts/ins-file?version=4.17", 404),
    ];
    for (path, status) in cases {
        let refusal = site.refusal(&path.replace("ID", ID)).await;
        assert!(refusal.0 == status && !refusal.1.is_empty(), "{path}: {refusal:?}");
    }
    assert_eq!(
        (site.get(&FULL.replace(ID, &ID.to_uppercase())).await.status().as_u16(), site.service.calls()),
        (404, 0)
    );
}

#[tokio::test]
async fn an_infra_env_that_cannot_be_embedded_is_refused_with_the_reason() {
    let site = varied_site(&[]).await;
    let noise = Alphanumeric.sample_string(&mut StdRng::seed_from_u64(1), 1_500_000);
    let cases = [
        (InfraEnv { ignition: noise, ..infra_env() }, "x86_64", 500, "room for 262144"),
        (InfraEnv { ignition: "<html>Log in</html>".into(), ..infra_env() }, "x86_64", 500, "web page"),
        (with_argument(&"a".repeat(1100)), "x86_64", 500, "room for"),
        (with_argument("a\ninitrd /other"), "x86_64", 500, "kernel argument"),
        (InfraEnv { operation: Some("delete".into()), ..with_argument("a") }, "x86_64", 500, "only be appended"),
        (with_argument("a"), "s390x", 400, "s390x"),
    ];
    for (infra_env, arch, status, words) in cases {
        site.service.set(ID, infra_env);
        let refusal = site.refusal(&FULL.replace("x86_64", arch)).await;
        assert!(refusal.0 == status && refusal.1.contains(words), "{words}: {refusal:?}");
    }
}

#[tokio::test]
async fn isos_need_https_unless_plain_http_is_asked_for() {
    let initrd = format!("/images/{ID}/pxe-initrd?version=4.17");
    for (flags, status) in [(&[][..], 404), (&["--assisted-plain-http"], 200)] {
        let site = Site::start(flags).await;
        assert_eq!(site.plain(FULL).await.status(), status);
        assert_eq!(site.plain(&format!("/images/{ID}?version=4.17&type=full-iso")).await.status(), status);
        assert_eq!(site.plain(&initrd).await.status(), 200);
    }
}
