use lzma_rust2::{XzOptions, XzWriter};
use proptest::prelude::*;

use super::*;

fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = XzWriter::new(Vec::new(), XzOptions::with_preset(0)).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Spoils the first answers to requests for the whole image, and then serves it.
fn flaky(image: &[u8], spoil: impl Fn(Answer) -> Vec<Answer>) -> Server {
    let good = Answer::of(image, true);
    let mut bad = spoil(good.clone()).into_iter();
    Server::start(move |to_end| to_end.then(|| bad.next()).flatten().unwrap_or(good.clone()))
}

#[test]
fn an_image_arrives_whole_wherever_its_download_is_cut() {
    let image = mbr_image(3 * M + 777);
    let cuts = prop::collection::vec((0..image.len(), any::<bool>(), any::<bool>()), 0..6);
    let check = |cuts: Vec<(usize, bool, bool)>| {
        let answers = cuts.into_iter().map(|(cut_at, ranges, says_length)| Answer {
            cut_at,
            // With neither, nothing tells a cut from the end.
            says_length: says_length || !ranges,
            ..Answer::of(&image, ranges)
        });
        let (mut answers, good) = (answers.collect::<Vec<_>>(), Answer::of(&image, true));
        let mut bench = Bench::new(6 * MIB);
        bench.write_from(&Server::start(move |_| answers.pop().unwrap_or(good.clone())), &sha256(&image)).unwrap();
        prop_assert!(bench.read(0, image.len()) == image);
        let progress = bench.monitor.progress();
        prop_assert_eq!([progress.bytes_done, progress.bytes_total], [image.len() as u64; 2]);
        Ok(())
    };
    runner(24).run(&cuts, check).unwrap();
}

#[test]
fn compressed_images_are_unpacked_to_their_last_member() {
    let image = mbr_image(M + 70_001);
    for pack in [gzip, xz, zstd] {
        let packed = [pack(&image[..1000]), pack(&image[1000..])].concat();
        let mut bench = Bench::new(4 * MIB);
        bench.write(&packed).unwrap();
        assert!(bench.read(0, image.len()) == image);
    }
}

#[test]
fn a_server_that_says_no_length_is_read_to_its_end() {
    let image = mbr_image(2 * M);
    let answer = Answer { says_length: false, ..Answer::of(&image, false) };
    let mut bench = Bench::new(2 * MIB);
    bench.write_from(&Server::start(move |_| answer.clone()), &sha256(&image)).unwrap();
    assert!(bench.read(0, image.len()) == image);
}

#[test]
fn a_restarting_or_silent_server_is_waited_for() {
    let image = mbr_image(2 * M);
    let server = flaky(&image, |good| {
        let statuses = [503, 404, 429].map(|status| Answer { status, ..good.clone() });
        [&[Answer { cut_at: M + 5, hangs: true, ..good }][..], &statuses[..]].concat()
    });
    let mut bench = Bench::new(4 * MIB);
    bench.patience.silence = Duration::from_millis(500);
    bench.write_from(&server, &sha256(&image)).unwrap();
    assert!(bench.read(0, image.len()) == image);
}

#[test]
fn a_refusal_is_final() {
    for status in [401, 403, 404] {
        let mut answers = vec![Answer { status, ..Answer::of(&[], true) }];
        let server = Server::start(move |_| answers.pop().unwrap_or(Answer::of(&mbr_image(M), true)));
        let mut bench = Bench::new(4 * MIB);
        assert_says(bench.write_from(&server, &sha256(&[])), &format!("the server answered {status}"));
        assert!(bench.ends_are(OLD));
    }
}

#[test]
fn a_wrong_checksum_gives_both_digests_and_leaves_neither_gpt() {
    // The image fills the disk, so its own backup GPT falls where firmware looks.
    let image = gpt_image(512, &[[1; 16], [2; 16]]);
    let mut bench = Bench::new(image.len() as u64);
    let error = bench.write_from(&Server::of(&image, true), &sha256(b"other")).unwrap_err();
    assert!(error.contains(&sha256(&image)) && error.contains(&sha256(b"other")), "{error}");
    bench.assert_unbootable();
}

#[test]
fn a_download_that_stays_cut_gives_both_digests() {
    let image = mbr_image(3 * M);
    let mut bench = Bench::new(4 * MIB);
    bench.patience.outage = Duration::ZERO;
    let server = flaky(&image, |good| vec![Answer { cut_at: 2 * M + 9, ..good }]);
    let error = bench.write_from(&server, &sha256(&image)).unwrap_err();
    assert!(error.contains(&sha256(&image)) && error.contains(&sha256(&image[..2 * M + 9])), "{error}");
    bench.assert_unbootable();
}

#[test]
fn damage_to_a_compressed_stream_is_blamed_on_the_checksum_if_that_is_wrong_too() {
    let packed = gzip(&mbr_image(3 * M));
    let cut = &packed[..packed.len() - 100];
    let mut bench = Bench::new(4 * MIB);
    assert_says(bench.write_from(&Server::of(cut, true), &sha256(&packed)), &sha256(cut));
    assert_says(bench.write(cut), "the gzip stream cannot be unpacked");
    bench.assert_unbootable();
}

#[test]
fn a_compressed_stream_fails_when_it_overruns_the_disk() {
    let mut bench = Bench::new(3 * MIB);
    assert_says(bench.write(&zstd(&[mbr_image(2 * M), vec![1; M + 1]].concat())), "overruns the disk");
    bench.assert_unbootable();
}

#[test]
fn an_image_that_changes_size_is_not_pieced_together() {
    let image = mbr_image(2 * M);
    let server = flaky(&image, |good| vec![Answer { cut_at: M, ..good }, Answer::of(&mbr_image(3 * M), true)]);
    assert_says(Bench::new(4 * MIB).write_from(&server, &sha256(&image)), "its size changed");
}

#[test]
fn cancelling_ends_a_wait_for_the_server() {
    let image = mbr_image(3 * M);
    let mut bench = Bench::new(4 * MIB);
    let (monitor, good) = (bench.monitor.clone(), Answer::of(&image, true));
    let server = Server::start(move |to_end| {
        if !to_end {
            return good.clone();
        }
        monitor.cancel();
        Answer { cut_at: 0, hangs: true, ..good.clone() }
    });
    assert_eq!(bench.write_from(&server, &sha256(&image)).unwrap_err(), "the job was stopped");
    bench.assert_unbootable();
}

#[test]
fn a_failure_while_the_ends_are_written_zeroes_them_again() {
    let bench = Bench::new(4 * MIB);
    let mut device = Device::open(bench.file.path(), &Default::default(), &bench.monitor).unwrap();
    device.hold_ends().unwrap();
    device.write_at(0, &vec![1; 4 * M]).unwrap();
    bench.assert_unbootable();
    device.release_ends().unwrap();
    assert!(bench.ends_are(1));
    bench.monitor.cancel();
    device.abandon().unwrap();
    bench.assert_unbootable();
}
