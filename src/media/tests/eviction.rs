use std::time::{Duration, SystemTime};

use super::*;

fn open_for(images: usize, folder: &TempDir) -> Media {
    Media::open(MediaSettings { cache_limit: (images * SIZE) as u64, ..settings(folder) }).unwrap()
}

fn numbered(origin: &Origin, seed: u64) -> Source {
    source(&origin.put(&format!("/{seed}.iso"), File::dated(&iso(seed), 1)))
}

fn cached(folder: &TempDir) -> Vec<u64> {
    (1..=5).filter(|&seed| folder.path().join("images").join(sha256(&iso(seed))).exists()).collect()
}

#[tokio::test]
async fn the_least_recently_used_image_goes_first_also_after_a_restart() {
    let (media, origin, folder) = start().await;
    for seed in [1, 2, 3, 1] {
        fetched(&media, numbered(&origin, seed)).await;
    }
    let media = open_for(2, &folder);
    assert_eq!(cached(&folder), [1, 2, 3]);
    fetched(&media, numbered(&origin, 4)).await;
    assert_eq!((cached(&folder), files_in(&folder, "sources").len()), (vec![1, 4], 2));
}

#[tokio::test]
async fn attached_and_pinned_images_stay() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let media = open_for(2, &folder);
    media.attach("token", &fetched(&media, numbered(&origin, 1)).await, &numbered(&origin, 1), None, Reads::default());
    let _pinned = fetch(&media, numbered(&origin, 2)).await.unwrap();
    let fault = fetch(&media, numbered(&origin, 3)).await.unwrap_err();
    assert!(fault.message.ends_with("beside the images that are in use; raise --cache-limit"), "{fault}");
    media.detach("token");
    fetched(&media, numbered(&origin, 3)).await;
    assert_eq!(cached(&folder), [2, 3]);
}

#[tokio::test]
async fn a_download_that_cannot_succeed_evicts_nothing() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let media = open_for(1, &folder);
    fetched(&media, numbered(&origin, 1)).await;
    let large = origin.put("/large.iso", File::undated(&iso_of_size(2, SIZE + 1)));
    assert!(fetch(&media, source(&large)).await.unwrap_err().message.contains("larger than the whole image cache"));
    assert!(fetch(&media, source(&origin.put("/noise", File::undated(&[7; SIZE])))).await.is_err());
    assert_eq!(cached(&folder), [1]);
}

#[tokio::test]
async fn a_download_of_unstated_length_is_held_to_the_limit() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let media = open_for(1, &folder);
    let unstated = |size| File { stated_length: Some(None), ..File::undated(&iso_of_size(1, size)) };
    let fault = fetch(&media, source(&origin.put("/a.iso", unstated(SIZE + 1)))).await.unwrap_err();
    assert!(fault.message.contains("--cache-limit") && files_in(&folder, "partial").is_empty(), "{fault}");
    assert_eq!(fetched(&media, source(&origin.put("/a.iso", unstated(SIZE)))).await, sha256(&iso(1)));
}

#[tokio::test]
async fn a_download_in_progress_holds_room_for_all_of_itself() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let media = open_for(1, &folder);
    let url = origin.put("/a.iso", File { hold_after: Some(40_000), ..File::dated(&iso(1), 1) });
    let mut first = media.fetch(source(&url));
    reaches(&mut first, 40_000).await;
    let small = origin.put("/b.iso", File::undated(&iso_of_size(2, 40_000)));
    assert!(fetch(&media, source(&small)).await.unwrap_err().message.contains("does not fit"));
    origin.release();
    assert_eq!(outcome(first).await.unwrap().digest(), sha256(&iso(1)));
}

#[tokio::test]
async fn unfinished_downloads_expire_and_count_against_the_limit() {
    let (origin, folder) = (Origin::start().await, TempDir::new().unwrap());
    let media = open_for(2, &folder);
    let cut = File { cut_after: Some(50_000), ignores_range: true, ..File::dated(&iso(5), 1) };
    let cut = source(&origin.put("/cut.iso", cut));
    fetch(&media, cut.clone()).await.unwrap_err();
    assert_eq!(files_in(&folder, "partial").len(), 2);
    for path in files_in(&folder, "partial") {
        std::fs::File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
    }
    let _pinned = fetch(&media, numbered(&origin, 1)).await.unwrap();
    assert!(files_in(&folder, "partial").is_empty());

    fetch(&media, cut).await.unwrap_err();
    assert_eq!(files_in(&folder, "partial").len(), 2);
    fetched(&media, numbered(&origin, 2)).await;
    assert!(files_in(&folder, "partial").is_empty());
}
