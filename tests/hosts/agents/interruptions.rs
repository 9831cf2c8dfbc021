//! What can happen in mid-write.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use futures_util::{StreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::*;

/// A write whose image server holds back the second half.
struct HalfWritten {
    site: Site,
    agent: Child,
    settings: PathBuf,
    rest: CancellationToken,
    downloads: Arc<AtomicUsize>,
}

impl HalfWritten {
    async fn start() -> Self {
        let (rest, downloads) = (CancellationToken::new(), Arc::new(AtomicUsize::new(0)));
        let (gate, count) = (rest.clone(), downloads.clone());
        let answer = async move || {
            count.fetch_add(1, Ordering::Relaxed);
            let mut first = disk_image();
            let (length, second) = (first.len(), first.split_off(4 * MIB));
            let held = stream::once(async move {
                gate.cancelled().await;
                second
            });
            let body = stream::iter([first]).chain(held).map(Ok::<_, Infallible>);
            ([("content-length", length.to_string())], Body::from_stream(body))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/node.raw", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

        let site = Site::start(&[]).await;
        let direct = json!({"metadata": {"annotations": {"metald.io/image-delivery": "direct-unchecked"}}});
        site.lab.add("a", 0, merged(writing(&url, &disk_image()), direct)).await;
        let settings = site.settings_of_boot(1).await;
        let agent = site.run_agent(0, &settings);
        let shows_progress = |host: &Value| {
            let message = text(&condition(host, "Waiting")["message"]);
            message.contains("% of 8 MiB") && !message.contains(": 0%")
        };
        site.lab.wait_for("a", "the write's progress", shows_progress).await;
        Self { site, agent, settings, rest, downloads }
    }

    async fn finish(&self) {
        self.rest.cancel();
        let host = self.site.lab.settled("a", "provisioned").await;
        assert!(
            self.site.holds("sdb", &disk_image()) && self.site.messages("ProvisioningError").await.is_empty(),
            "{host}"
        );
    }
}

#[tokio::test]
async fn the_write_carries_on_when_the_daemon_is_killed() {
    let mut write = HalfWritten::start().await;
    let downloads = write.downloads.load(Ordering::Relaxed);
    write.site.lab.daemon.kill().await;
    write.site.lab.daemon.start_again().await;
    write.site.lab.patch("a", json!({"spec": {"rootDeviceHints": {"serialNumber": "FIRST"}}})).await;
    write.site.lab.waiting("a", "WritingImage").await;
    write.finish().await;
    assert_eq!(write.site.lab.bmc.resets(0), ["On", "ForceOff", "On"]);
    assert_eq!(
        (write.downloads.load(Ordering::Relaxed), write.site.messages("DiskChosen").await.len()),
        (downloads, 1)
    );
}

#[tokio::test]
async fn after_a_power_cut_the_image_is_written_again_and_the_old_token_gets_nothing() {
    let mut write = HalfWritten::start().await;
    write.agent.kill().await.unwrap();
    write.site.lab.bmc.set_power(0, Power::Off);
    write.site.lab.annotate("a", "example.com/poke", "").await;
    let settings = write.site.settings_of_boot(2).await;
    assert!(last_words(write.site.run_agent(0, &write.settings)).await.contains("the token is unknown"));
    write.agent = write.site.run_agent(0, &settings);
    write.finish().await;
}

#[tokio::test]
async fn a_second_boot_with_the_same_token_is_refused_even_after_a_restart_and_booted_anew() {
    let mut write = HalfWritten::start().await;
    write.agent.kill().await.unwrap();
    write.site.lab.daemon.kill().await;
    write.site.lab.daemon.start_again().await;
    assert!(last_words(write.site.run_agent(0, &write.settings)).await.contains("its boot is over"));
    write.agent = write.site.boot(2).await;
    write.finish().await;
    assert!(write.site.messages("AgentLost").await[0].ends_with("the machine restarted"));
}

#[tokio::test]
async fn deleting_the_host_stops_the_write_and_cleans_without_another_boot() {
    let write = HalfWritten::start().await;
    let lab = &write.site.lab;
    lab.api().delete(&path("a")).await;
    lab.waiting("a", "CleaningDisks").await;
    write.rest.cancel();
    lab.api().wait_until_gone(&path("a")).await;
    assert_eq!((write.site.read("sdb", 0, 512), lab.bmc.machine(0).cd), (vec![0; 512], None));
    assert_eq!(lab.bmc.resets(0), ["On", "ForceOff"]);
}
