use super::*;

fn starting_with(offset: usize, magic: &[u8]) -> Vec<u8> {
    [&vec![0; offset][..], magic, &[0; 2000]].concat()
}

#[test]
fn what_is_not_a_whole_disk_is_refused_by_name() {
    let mut no_partitions = vec![0; M];
    put_record(&mut no_partitions, &[]);
    let mut damaged = gpt_image(512, &[[1; 16]]);
    damaged[1030] ^= 1;
    let cases = [
        (vec![], "the image is empty"),
        (starting_with(0, b"KDMV"), "a vmdk"),
        (starting_with(64, b"\x7f\x10\xda\xbe"), "a vdi"),
        (starting_with(0, b"vhdxfile"), "a vhdx"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><p>Log in".to_vec(), "an HTML or XML page"),
        (gzip(&starting_with(0, b"QFI\xfb")), "a qcow2 inside a gzip stream"),
        (gzip(&starting_with(257, b"ustar")), "inside the gzip stream: the image is a tar archive"),
        (zstd(&gzip(b"x")), "compressed twice"),
        // A frame with a window of 2 GiB.
        (b"\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00".to_vec(), "needs more than 256 MiB"),
        (pattern(M), "no partition table"),
        (no_partitions, "no partitions"),
        (damaged, "GPT is damaged"),
        (gpt_image(4096, &[[1; 16]]), "partitioned for sectors of 4096 bytes, but the disk's have 512"),
    ];
    for (image, expected) in cases {
        Bench::new(4 * MIB).assert_refuses(&image, expected);
    }
}

#[test]
fn an_image_larger_than_the_disk_is_refused() {
    let mut bench = Bench::new(2 * MIB);
    bench.assert_refuses(&mbr_image(2 * M + 1), "needs 2.0 MiB (2097153 bytes), but the disk holds");
    bench.assert_refuses(&zstd(&mbr_image(2 * M + 512)), "partitions need");
    bench.write(&mbr_image(2 * M)).unwrap();
}

#[test]
fn the_declared_format_must_be_the_real_one() {
    let mut bench = Bench::new(2 * MIB);
    bench.image().format = proto::ImageFormat::Qcow2.into();
    bench.assert_refuses(&mbr_image(M), "declared as qcow2, but is raw");
    bench.image().format = proto::ImageFormat::Raw.into();
    bench.assert_refuses(&starting_with(0, b"QFI\xfb"), "declared as raw, but it is a qcow2");
    bench.image().format = 99;
    bench.assert_refuses(&mbr_image(M), "does not know the image's format");
}

#[test]
fn a_job_that_cannot_be_done_is_refused() {
    let mut bench = Bench::new(80 * MIB);
    assert_says(bench.write_from(&Server::of(&[], true), "abc"), "not 64 hexadecimal digits");
    for path in ["../up", "a//b", "a b"] {
        bench.job.config_drive = [(path.into(), vec![])].into();
        bench.assert_refuses(&mbr_image(M), "is not a name");
    }
    bench.image().url = format!("oci://127.0.0.1/{}", server::SECRET);
    assert_says(bench.run(), "oci:// images are not supported");
    bench.job.disk.as_mut().unwrap().size_bytes += 512;
    bench.assert_refuses(&mbr_image(M), "the job is for a disk of");
}

#[test]
fn an_image_that_leaves_no_place_for_the_config_drive_is_refused() {
    Bench::new(66 * MIB - 512).with_config_drive().assert_refuses(&mbr_image(2 * M), "no room for the config drive");
    Bench::new(66 * MIB).with_config_drive().write(&mbr_image(2 * M)).unwrap();

    let mut full = pattern(M);
    put_record(&mut full, &[1, 2, 3, 4].map(|number| (0x83, number * 100, 100)));
    Bench::new(80 * MIB).with_config_drive().assert_refuses(&full, "uses all 4 entries");
}
