//! Whole jobs, from a server on loopback into a file. `integration/disks` has other people's tools judge the same.

mod booting;
mod cleaning;
mod downloads;
mod layouts;
mod qcow2;
mod refusals;
mod server;

use std::fs::File;
use std::io::{Cursor, Write as _};
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{SHA256, digest};
use gptman::{GPT, GPTPartitionEntry};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::NamedTempFile;

use self::server::{Answer, Server};
use super::*;

const M: usize = MIB as usize;
/// What a disk holds before a test.
const OLD: u8 = 0xa5;
const PATIENT: Patience =
    Patience { silence: Duration::from_mins(5), pause: Duration::ZERO, outage: Duration::from_mins(5) };

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// Bytes that differ from sector to sector, and are quick to make and to compress.
fn pattern(size: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size + 512);
    for sector in 0..size.div_ceil(512) as u32 {
        bytes.extend_from_slice(&(sector + 1).to_le_bytes().repeat(128));
    }
    bytes.truncate(size);
    bytes
}

/// Writes a boot record of partitions by type, first sector and sectors.
fn put_record(record: &mut [u8], partitions: &[(u8, u32, u32)]) {
    record[446..510].fill(0);
    for (entry, (kind, first, sectors)) in record[446..510].chunks_mut(16).zip(partitions) {
        entry[4] = *kind;
        entry[8..].copy_from_slice([first.to_le_bytes(), sectors.to_le_bytes()].as_flattened());
    }
    record[510..512].copy_from_slice(&[0x55, 0xaa]);
}

fn mbr_image(size: usize) -> Vec<u8> {
    let mut image = pattern(size);
    put_record(&mut image, &[(0x83, 1, size as u32 / 512 - 1)]);
    image
}

/// With partitions of 1 MiB from 1 MiB on, one of each type, and a spare MiB at the end.
fn gpt_image(sector: u64, kinds: &[[u8; 16]]) -> Vec<u8> {
    let mut image = Cursor::new(pattern((kinds.len() + 2) * M));
    let mut gpt = GPT::new_from(&mut image, sector, [7; 16]).unwrap();
    for (number, kind) in (1..).zip(kinds) {
        gpt[number] = GPTPartitionEntry {
            partition_type_guid: *kind,
            unique_partition_guid: [number as u8; 16],
            starting_lba: u64::from(number) * MIB / sector,
            ending_lba: u64::from(number + 1) * MIB / sector - 1,
            ..GPTPartitionEntry::empty()
        };
    }
    gpt.write_into(&mut image).unwrap();
    GPT::write_protective_mbr_into(&mut image, sector).unwrap();
    image.into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// A disk whose first 8 MiB and last MiB are in use, and a job for it.
struct Bench {
    file: NamedTempFile,
    job: proto::Write,
    monitor: Monitor,
    patience: Patience,
}

impl Bench {
    fn new(size: u64) -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().write_all_at(&vec![OLD; size.min(8 * MIB) as usize], 0).unwrap();
        file.as_file().write_all_at(&vec![OLD; M], size - MIB).unwrap();
        let disk = proto::Disk { size_bytes: size, logical_sector_bytes: 512, ..Default::default() };
        let job = proto::Write { disk: Some(disk), image: Some(Default::default()), ..Default::default() };
        Self { file, job, monitor: Monitor::default(), patience: PATIENT }
    }

    fn with_sector(mut self, sector: u64) -> Self {
        self.job.disk.as_mut().unwrap().logical_sector_bytes = sector as u32;
        self
    }

    fn with_config_drive(mut self) -> Self {
        let files =
            [("openstack/latest/meta_data.json", b"{}".to_vec()), ("openstack/latest/user_data", pattern(9999))];
        self.job.config_drive = files.map(|(path, content)| (path.into(), content)).into();
        self
    }

    fn image(&mut self) -> &mut proto::Image {
        self.job.image.as_mut().unwrap()
    }

    fn write(&mut self, image: &[u8]) -> Result<Written, String> {
        self.write_from(&Server::of(image, true), &sha256(image))
    }

    fn write_from(&mut self, server: &Server, sha256: &str) -> Result<Written, String> {
        self.image().url = server.url();
        self.image().digest =
            Some(proto::Digest { algorithm: proto::DigestAlgorithm::Sha256.into(), hex: sha256.into() });
        self.run()
    }

    fn run(&self) -> Result<Written, String> {
        let outcome = write_with(self.file.path(), &self.job, &self.monitor, self.patience);
        let outcome = outcome.map_err(|error| format!("{error:#}"));
        assert!(!format!("{outcome:?} {:?}", self.monitor.progress()).contains(server::SECRET), "{outcome:?}");
        outcome
    }

    fn disk(&self) -> &File {
        self.file.as_file()
    }

    fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.disk().read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }

    fn ends_are(&self, byte: u8) -> bool {
        [0, self.disk().metadata().unwrap().len() - MIB].iter().all(|offset| self.read(*offset, M) == vec![byte; M])
    }

    #[track_caller]
    fn assert_refuses(&mut self, image: &[u8], expected: &str) {
        assert_says(self.write(image), expected);
        assert!(self.ends_are(OLD) && !self.monitor.progress().touched, "{expected}: the disk was touched");
    }

    #[track_caller]
    fn assert_unbootable(&self) {
        assert!(self.ends_are(0) && self.monitor.progress().touched);
    }
}

#[track_caller]
fn assert_says(outcome: Result<Written, String>, expected: &str) {
    let error = outcome.expect_err(expected);
    assert!(error.contains(expected), "{error:?} lacks {expected:?}");
}
