use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use md5::Md5;
use sha2::Sha512;

use super::*;

#[tokio::test]
async fn hosts_with_different_checksums_share_one_download_even_without_validators() {
    let (media, origin, _folder) = start().await;
    let image = iso(1);
    let url = origin.put("/my%20live.iso", File { hold_after: Some(50_000), ..File::undated(&image) });
    let sums = origin.put("/SUMS", File::undated(format!("{}  my live.iso\n", sha256(&image)).as_bytes()));
    let md5 = format!(" {}\n", hex::encode_upper(Md5::digest(&image)));
    let checksums = ["", &sha256(&image), &md5, &hex::encode(Sha512::digest(&image)), &sums];
    let mut fetches: Vec<_> = (0..1000).map(|host| media.fetch(checked(&url, checksums[host % 5]))).collect();
    let wrong = media.fetch(checked(&url, &"0".repeat(32)));
    for fetch in &mut fetches {
        reaches(fetch, 50_000).await;
    }
    origin.release();
    for fetch in fetches {
        assert_eq!(outcome(fetch).await.unwrap().digest(), sha256(&image));
    }
    assert!(checksum::is_mismatch(&outcome(wrong).await.unwrap_err()));
    assert_eq!((origin.gets("/my%20live.iso").len(), origin.gets("/SUMS").len()), (1, 1));
}

#[tokio::test]
async fn an_unchanged_source_is_not_downloaded_again_after_a_restart_or_for_a_wrong_checksum() {
    let (media, origin, folder) = start().await;
    let url = origin.put("/a.iso", File::dated(&iso(1), 1));
    let wrong = checked(&url, &sha256(b"other"));
    let fault = fetch(&media, wrong.clone()).await.unwrap_err();
    assert!(fault.message.contains(&format!("its sha256 is {}, not {}", sha256(&iso(1)), wrong.checksum)), "{fault}");
    let media = Media::open(settings(&folder)).unwrap();
    assert_eq!(fetch(&media, wrong).await.unwrap_err(), fault);
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso"), [0]);
}

#[tokio::test]
async fn a_new_date_etag_or_size_gives_a_new_image() {
    let (media, origin, _folder) = start().await;
    let tagged = |body: &[u8], etag: &str| File { headers: vec![("ETag", etag.to_owned())], ..File::undated(body) };
    let files = [
        File::dated(&iso(1), 1),
        File::dated(&iso(2), 2),
        File::dated(&iso_of_size(3, SIZE + 1), 2),
        tagged(&iso(4), "\"a\""),
        tagged(&iso(5), "\"b\""),
        tagged(&iso(6), "W/\"c\""),
        tagged(&iso(7), "W/\"c\""),
        File { refuses_head: true, ..File::dated(&iso(8), 3) },
        File { refuses_head: true, ..File::dated(&iso(9), 4) },
    ];
    for (step, file) in files.into_iter().enumerate() {
        let digest = sha256(&file.body);
        assert_eq!(fetched(&media, source(&origin.put("/a.iso", file))).await, digest, "step {step}");
    }
}

#[tokio::test]
async fn a_server_that_refuses_head_is_revalidated_by_the_headers_of_a_get() {
    let (media, origin, _folder) = start().await;
    let file = File { refuses_head: true, ..File::dated(&iso(1), 1) };
    fetched(&media, source(&origin.put("/a.iso", file.clone()))).await;
    let bodiless = origin.put("/a.iso", File { cut_after: Some(0), ..file });
    assert_eq!(fetched(&media, source(&bodiless)).await, sha256(&iso(1)));
}

#[tokio::test]
async fn without_validators_only_a_matching_digest_saves_the_download() {
    let (media, origin, folder) = start().await;
    let url = origin.put("/a.iso", File::undated(&iso(1)));
    let inode = || files_in(&folder, "images")[0].metadata().unwrap().ino();
    let (_held, first_inode) = (fetch(&media, source(&url)).await.unwrap(), inode());
    fetched(&media, checked(&url, &hex::encode(Md5::digest(iso(1))))).await;
    assert_eq!(origin.gets("/a.iso").len(), 1);
    fetched(&media, source(&url)).await;
    assert_eq!((origin.gets("/a.iso").len(), inode()), (2, first_inode));
    origin.put("/a.iso", File::undated(&iso(2)));
    assert_eq!(fetched(&media, checked(&url, &sha256(&iso(2)))).await, sha256(&iso(2)));
}

#[tokio::test]
async fn a_file_rewritten_within_its_second_is_noticed_and_a_fresh_file_is_downloaded_once() {
    let (media, origin, _folder) = start().await;
    let written_now = |seed| File { modified: Some(SystemTime::now()), ..File::undated(&iso(seed)) };
    for seed in [1, 2] {
        let url = origin.put("/a.iso", written_now(seed));
        for _ in 0..3 {
            assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(seed)));
        }
    }
    assert_eq!(origin.gets("/a.iso").len(), 2);
}

#[tokio::test]
async fn a_date_in_the_future_still_validates() {
    let (media, origin, _folder) = start().await;
    let modified = Some(SystemTime::now() + Duration::from_hours(5));
    let url = origin.put("/a.iso", File { modified, ..File::undated(&iso(1)) });
    assert_eq!(fetched(&media, source(&url)).await, fetched(&media, source(&url)).await);
    assert_eq!(origin.gets("/a.iso").len(), 1);
}

#[tokio::test]
async fn a_redirect_to_another_file_of_the_same_date_and_size_gives_a_new_image() {
    let (media, origin, _folder) = start().await;
    for seed in [1, 2] {
        let path = format!("/{seed}/a.iso");
        origin.put(&path, File::dated(&iso(seed), 1));
        assert_eq!(fetched(&media, source(&origin.put("/latest", File::redirect(&path)))).await, sha256(&iso(seed)));
    }
}

#[tokio::test]
async fn a_login_follows_redirects_only_within_its_server() {
    let ((media, origin, _folder), other) = (start().await, Origin::start().await);
    let second = origin.put("/second", File::redirect(&other.put("/a.iso", File::dated(&iso(1), 1))));
    let url = origin.put("/first", File::redirect(&second)).replace("://", "://user:pw@");
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert!(origin.requests().iter().all(|request| request.headers["authorization"] == "Basic dXNlcjpwdw=="));
    assert!(other.requests().iter().all(|request| !request.headers.contains_key("authorization")));
}

#[tokio::test]
async fn the_cache_is_private_and_holds_no_url() {
    let (media, origin, folder) = start().await;
    fetched(&media, source(&origin.put("/secret.iso", File::dated(&iso(1), 1)))).await;
    let files = ["images", "sources", "partial"].map(|subfolder| files_in(&folder, subfolder)).concat();
    assert_eq!(files.len(), 2);
    for file in files {
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("secret"));
    }
}

#[tokio::test]
async fn a_deleted_or_damaged_cache_is_filled_again() {
    let (media, origin, folder) = start().await;
    let url = origin.put("/a.iso", File::dated(&iso(1), 1));
    let _held = fetch(&media, source(&url)).await.unwrap();
    for subfolder in ["images", "sources"] {
        std::fs::write(&files_in(&folder, subfolder)[0], "damaged").unwrap();
        assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    }
    std::fs::remove_dir_all(folder.path()).unwrap();
    assert_eq!(fetched(&media, source(&url)).await, sha256(&iso(1)));
    assert_eq!(origin.gets("/a.iso").len(), 4);
}
