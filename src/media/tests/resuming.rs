use std::io::Write;
use std::time::Duration;

use super::*;
use crate::media::client::PATIENCE;

const PART: usize = 80_000;

fn held(seed: u64) -> File {
    File { hold_after: Some(PART), ..File::dated(&iso(seed), seed) }
}

/// Starts a download, gives it up after [`PART`] bytes, and opens the cache anew.
async fn restarted_midway() -> (Media, Arc<Origin>, TempDir, String) {
    let (media, origin, folder) = start().await;
    let url = origin.put("/a.iso", held(1));
    reaches(&mut media.fetch(source(&url)), PART).await;
    let fetcher = Arc::downgrade(&media.images.fetcher);
    drop(media);
    while fetcher.strong_count() > 0 {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    (Media::open(settings(&folder)).unwrap(), origin, folder, url)
}

#[tokio::test]
async fn a_download_that_keeps_being_cut_goes_on_where_it_was() {
    let (media, origin, _folder) = start().await;
    let url = origin.put("/a.iso", File { cut_after: Some(PART), ..File::dated(&iso(1), 1) });
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART, 2 * PART]);
    let resumed = origin.requests().into_iter().find(|request| request.headers.contains_key("range")).unwrap();
    assert_eq!(resumed.headers["if-range"], "Thu, 01 Jan 1970 00:00:01 GMT");
}

#[tokio::test]
async fn a_download_resumes_after_a_restart_without_the_bytes_that_were_never_synced() {
    let (media, origin, folder, url) = restarted_midway().await;
    let partial = files_in(&folder, "partial")[0].with_extension("");
    std::fs::File::options().append(true).open(partial).unwrap().write_all(&[0; SIZE]).unwrap();
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART]);
    assert!(files_in(&folder, "partial").is_empty());
}

#[tokio::test]
async fn two_versions_are_never_spliced_even_if_the_server_ignores_if_range() {
    let (media, origin, _folder, url) = restarted_midway().await;
    origin.put("/a.iso", File::dated(&iso(2), 2));
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(2)));
    assert_eq!(origin.gets("/a.iso"), [0, PART, 0]);
}

#[tokio::test]
async fn a_server_that_ignores_range_is_read_from_the_start() {
    let (media, origin, _folder, url) = restarted_midway().await;
    origin.put("/a.iso", File { ignores_range: true, ..File::dated(&iso(1), 1) });
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART]);
}

#[tokio::test]
async fn a_server_error_does_not_cost_the_bytes_so_far() {
    let (media, origin, _folder, url) = restarted_midway().await;
    origin.put("/a.iso", File { status: Some(503), ..File::default() });
    assert!(fetch(&media, source(&url)).await.unwrap_err().is_transient());
    origin.put("/a.iso", File::dated(&iso(1), 1));
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART, PART]);
}

#[tokio::test]
async fn a_file_overwritten_during_its_download_is_thrown_away() {
    let (media, origin, folder) = start().await;
    let url = origin.put("/a.iso", held(1));
    let mut first = media.fetch(source(&url));
    reaches(&mut first, PART).await;
    origin.put("/a.iso", File::dated(&iso(2), 2));
    origin.release();
    let fault = outcome(first).await.unwrap_err();
    assert!(fault.is_transient() && fault.message.contains("changed during the download"), "{fault}");
    assert!(files_in(&folder, "images").is_empty());
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(2)));
}

#[tokio::test]
async fn a_fetch_takes_over_from_one_that_is_given_up() {
    let (media, origin, _folder) = start().await;
    let url = origin.put("/a.iso", held(1));
    let mut first = media.fetch(source(&url));
    reaches(&mut first, PART).await;
    let mut second = media.fetch(checked(&url, &sha256(&iso(1))));
    reaches(&mut second, PART).await;
    drop(first);
    assert_eq!(outcome(second).await.unwrap().digest(), sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART]);
}

#[tokio::test]
async fn a_stalled_download_is_resumed_on_a_new_connection() {
    let (media, origin, _folder) = start().await;
    let mut fetch = media.fetch(source(&origin.put("/a.iso", held(1))));
    reaches(&mut fetch, PART).await;
    tokio::time::pause();
    tokio::time::advance(PATIENCE).await;
    tokio::time::resume();
    assert_eq!(outcome(fetch).await.unwrap().digest(), sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0, PART]);
}
