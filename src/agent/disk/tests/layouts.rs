use std::io::{Read, Seek, SeekFrom};

use gptman::GPTHeader;

use super::*;

#[track_caller]
fn assert_config_drive(bench: &Bench, start: u64) {
    let mut volume = Cursor::new(bench.read(start, M));
    let volume = fatfs::FileSystem::new(&mut volume, fatfs::FsOptions::new()).unwrap();
    assert_eq!(volume.volume_label(), "config-2");
    for (path, expected) in &bench.job.config_drive {
        let mut content = Vec::new();
        volume.root_dir().open_file(path).unwrap().read_to_end(&mut content).unwrap();
        assert!(content == *expected, "{path}");
    }
}

fn label_as_iso(partition: &mut [u8]) {
    partition[32769..32774].copy_from_slice(b"CD001");
    partition[32808..32840].copy_from_slice(format!("{:32}", "CONFIG-2").as_bytes());
}

#[test]
fn a_gpt_is_stretched_to_the_disk_and_gets_the_config_drive() {
    for sector in [512, 4096] {
        let (image, last) = (gpt_image(sector, &[[1; 16], [0; 16], [3; 16]]), 100 * MIB / sector - 1);
        let mut bench = Bench::new(100 * MIB).with_sector(sector).with_config_drive();
        assert_eq!(bench.write(&image).unwrap().warnings, [""; 0]);
        assert!(bench.read(MIB, 3 * M) == image[M..4 * M]);
        assert_eq!(bench.read(0, 446), image[..446]);
        assert_eq!(bench.read(458, 4), (last as u32).to_le_bytes());

        let mut disk = bench.disk();
        let gpt = GPT::read_from(&mut disk, sector).unwrap();
        assert_eq!((gpt.header.backup_lba, gpt.header.last_usable_lba), (last, last - 16384 / sector - 1));
        assert_eq!(gpt.get_partition_byte_range(2).unwrap(), 35 * MIB..=99 * MIB - 1);
        disk.seek(SeekFrom::Start(last * sector)).unwrap();
        let backup = GPTHeader::read_from(&mut disk).unwrap();
        assert_eq!(backup.read_partitions(&mut disk, sector).unwrap()[1], gpt[2]);
        assert_config_drive(&bench, 35 * MIB);
    }
}

#[test]
fn on_an_mbr_the_config_drive_stays_within_reach() {
    for (size, start) in [(100 * MIB, 36 * MIB), (3 << 40, (2 << 40) - 65 * MIB)] {
        let mut bench = Bench::new(size).with_config_drive();
        bench.write(&mbr_image(2 * M)).unwrap();
        let entry = bench.read(462, 16);
        assert_eq!(entry[4], 0x0c);
        assert_eq!(entry[8..], *[(start / 512) as u32, 64 << 11].map(u32::to_le_bytes).as_flattened());
        assert_config_drive(&bench, start);
    }
}

#[test]
fn a_labelled_partition_is_reused_and_two_are_an_error() {
    let mut image = gpt_image(512, &[[1; 16], [2; 16]]);
    label_as_iso(&mut image[2 * M..]);
    let mut bench = Bench::new(4 * MIB).with_config_drive();
    bench.write(&image).unwrap();
    assert!(bench.read(0, 2 * M) == image[..2 * M]);
    assert_config_drive(&bench, 2 * MIB);

    bench.job.config_drive.insert("large".into(), vec![1; M]);
    assert_says(bench.write(&image), "the files do not fit");
    label_as_iso(&mut image[M..]);
    assert_says(bench.write(&image), "partitions 1 and 2 of the image are both labelled config-2");
    bench.assert_unbootable();
}

#[test]
fn an_image_that_ends_inside_a_partition_gets_a_warning() {
    let written = Bench::new(4 * MIB).write(&mbr_image(3 * M)[..2 * M]).unwrap();
    assert_eq!(written.warnings, ["partition 1 ends after the image does, so the image may be incomplete"]);
}
