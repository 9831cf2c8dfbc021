use proptest::prelude::*;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cluster {
    Data,
    Compressed,
    Unallocated,
    /// Reads as zeros, though it has data.
    Zeroed,
}

#[derive(Clone, Debug)]
struct Plan {
    bits: usize,
    uses_zstd: bool,
    /// In the order of the disk, each with a rank in the file.
    clusters: Vec<(Cluster, u8)>,
    /// How much the last cluster reaches past the end of the disk.
    overhang: usize,
    tables_last: bool,
}

fn put(file: &mut [u8], offset: usize, value: u64) {
    file[offset..offset + 8].copy_from_slice(&value.to_be_bytes());
}

impl Plan {
    fn simple() -> Self {
        let clusters = (0..40).map(|rank| (Cluster::Data, rank)).collect();
        Self { bits: 16, uses_zstd: false, clusters, overhang: 0, tables_last: false }
    }

    /// The qcow2, and the disk that it stands for.
    fn build(&self) -> (Vec<u8>, Vec<u8>) {
        let (size, count) = (1usize << self.bits, self.clusters.len());
        let mut disk = mbr_image(count * size - self.overhang);
        disk.resize(count * size, 0);
        let l2_count = count.div_ceil(size / 8);
        let mut file = vec![0; if self.tables_last { size } else { (2 + l2_count) * size }];
        let mut tables = vec![0; (1 + l2_count) * size];

        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|index| self.clusters[*index].1);
        for index in order {
            let (kind, content) = (self.clusters[index].0, &mut disk[index * size..][..size]);
            let entry = match kind {
                Cluster::Unallocated => 0,
                Cluster::Compressed => self.append_compressed(&mut file, content),
                Cluster::Data | Cluster::Zeroed => {
                    file.resize(file.len().next_multiple_of(size), 0);
                    file.extend_from_slice(content);
                    1 << 63 | (file.len() - size) as u64 | u64::from(kind == Cluster::Zeroed)
                }
            };
            put(&mut tables, size + 8 * index, entry);
            if matches!(kind, Cluster::Unallocated | Cluster::Zeroed) {
                content.fill(0);
            }
        }

        let l1 = if self.tables_last { file.len().next_multiple_of(size) } else { size };
        for table in 0..l2_count {
            put(&mut tables, 8 * table, 1 << 63 | (l1 + (1 + table) * size) as u64);
        }
        file.resize(file.len().max(l1 + tables.len()), 0);
        file[l1..][..tables.len()].copy_from_slice(&tables);
        disk.truncate(count * size - self.overhang);
        file[..8].copy_from_slice(b"QFI\xfb\0\0\0\x03");
        let features = u64::from(self.uses_zstd) << 3;
        for (offset, value) in [(16, self.bits), (24, disk.len()), (32, l2_count), (40, l1), (96, 112)] {
            put(&mut file, offset, value as u64);
        }
        put(&mut file, 72, features);
        file[104] = self.uses_zstd.into();
        (file, disk)
    }

    fn append_compressed(&self, file: &mut Vec<u8>, content: &[u8]) -> u64 {
        let start = file.len();
        if self.uses_zstd {
            file.extend(zstd(content));
        } else {
            let member = gzip(content);
            file.extend(&member[10..member.len() - 8]);
        }
        let more_sectors = (file.len() - 1) / 512 - start / 512;
        (1 << 62 | more_sectors << (70 - self.bits) | start) as u64
    }
}

fn plans() -> impl Strategy<Value = Plan> {
    use Cluster::*;
    let shapes = prop_oneof![(Just(9usize), 2..200usize), (Just(12), 2..40usize), (Just(16), 2..40usize)];
    shapes.prop_flat_map(|(bits, count)| {
        let cluster = (prop::sample::select(vec![Data, Data, Compressed, Unallocated, Zeroed]), 0..4u8);
        (prop::collection::vec(cluster, count), any::<[bool; 3]>(), 0..(1usize << bits) / 512).prop_map(
            move |(mut clusters, [uses_zstd, tables_last, packs_head], sectors)| {
                clusters[0].0 = if packs_head { Compressed } else { Data };
                Plan { bits, uses_zstd, clusters, overhang: sectors * 512, tables_last }
            },
        )
    })
}

#[test]
fn clusters_of_any_kind_in_any_order_give_the_disk() {
    let check = |(plan, ranges): (Plan, bool)| {
        let (file, disk) = plan.build();
        let mut bench = Bench::new(4 * MIB);
        bench.write_from(&Server::of(&file, ranges), &sha256(&file)).unwrap();
        prop_assert!(bench.read(0, disk.len()) == disk);
        let progress = bench.monitor.progress();
        prop_assert_eq!([progress.bytes_done, progress.bytes_total], [disk.len() as u64; 2]);
        Ok(())
    };
    runner(40).run(&(plans(), any::<bool>()), check).unwrap();
}

#[test]
fn damaged_tables_never_panic_or_leave_a_failed_disk_bootable() {
    let clusters = [Cluster::Data, Cluster::Compressed].repeat(8).into_iter().zip(0..).collect();
    let (file, _) = Plan { bits: 12, clusters, ..Plan::simple() }.build();
    let places = prop_oneof![4..112usize, 4096..4104usize, 8192..8320usize];
    let check = |edits: Vec<(usize, u8)>| {
        let mut file = file.clone();
        edits.into_iter().for_each(|(offset, byte)| file[offset] = byte);
        let mut bench = Bench::new(2 * MIB);
        prop_assert!(bench.write(&file).is_ok() || bench.ends_are(OLD) || bench.ends_are(0));
        Ok(())
    };
    runner(60).run(&prop::collection::vec((places, any::<u8>()), 1..4), check).unwrap();
}

#[test]
fn a_qcow2_that_is_not_whole_in_itself_is_refused() {
    let (file, _) = Plan::simple().build();
    let cases = [
        (7, 1, "qcow version 1"),
        (15, 200, "a backing file"),
        (35, 2, "encrypted"),
        (79, 2, "marked as corrupt"),
        (79, 4, "an external data file"),
        (79, 8, "unknown compression type"),
        (79, 16, "extended L2 entries"),
        (72, 1, "unknown incompatible features"),
        (23, 22, "clusters of 2^22 bytes"),
        (28, 1, "but the disk holds"),
    ];
    let mut bench = Bench::new(4 * MIB);
    for (offset, byte, expected) in cases {
        let mut file = file.clone();
        file[offset] = byte;
        bench.assert_refuses(&file, expected);
    }
    for length in [50, 70_000, file.len() - 1] {
        bench.assert_refuses(&file[..length], "cut short");
    }
    let mut dirty = file;
    dirty[79] = 1;
    bench.write(&dirty).unwrap();
}

#[test]
fn tables_that_the_checksum_does_not_cover_are_not_trusted() {
    let (file, _) = Plan::simple().build();
    let mut other = file.clone();
    put(&mut other, (2 << 16) + 8 * 30, 0);
    let answers = [Answer::of(&other, true), Answer::of(&file, true)];
    let server = Server::start(move |to_end| answers[usize::from(to_end)].clone());
    let mut bench = Bench::new(4 * MIB);
    assert_says(bench.write_from(&server, &sha256(&file)), "changed on the server");
    bench.assert_unbootable();
}
