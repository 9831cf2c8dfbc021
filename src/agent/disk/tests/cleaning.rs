use super::*;

/// Marks the disk at each offset, cleans it, and returns the offsets whose marks remain.
fn survivors(bench: &Bench, offsets: &[u64]) -> Vec<u64> {
    offsets.iter().for_each(|offset| bench.disk().write_all_at(b"mark", *offset).unwrap());
    clean(bench.file.path(), bench.job.disk.as_ref().unwrap(), &bench.monitor).unwrap();
    bench.assert_unbootable();
    offsets.iter().copied().filter(|offset| bench.read(*offset, 4) != [0; 4]).collect()
}

fn write_record(bench: &Bench, mib: u64, partitions: &[(u8, u32, u32)]) {
    let mut record = [0; 512];
    let in_sectors: Vec<_> = partitions.iter().map(|(kind, start, size)| (*kind, start << 11, size << 11)).collect();
    put_record(&mut record, &in_sectors);
    bench.disk().write_all_at(&record, mib * MIB).unwrap();
}

#[test]
fn far_copies_of_signatures_go_and_data_stays() {
    let bench = Bench::new(1100 * GIB);
    write_record(&bench, 0, &[(0x83, 100, 1050 << 10)]);
    let copies = [4 * MIB, 64 * MIB, GIB, GIB + MIB, 10 * GIB, 100 * GIB, 256 * GIB, 1000 * GIB];
    let in_partition = copies.into_iter().chain([0, 1050 * GIB - 8192]).map(|offset| 100 * MIB + offset);
    let offsets: Vec<_> = copies.into_iter().chain(in_partition).chain([5 * GIB]).collect();
    assert_eq!(survivors(&bench, &offsets), [5 * GIB]);
}

#[test]
fn logical_partitions_are_cleaned_though_their_chain_is_a_circle() {
    let bench = Bench::new(400 * MIB);
    write_record(&bench, 0, &[(0x05, 100, 200), (0x83, 390, 500)]);
    write_record(&bench, 100, &[(0x83, 20, 20), (0x05, 80, 50)]);
    write_record(&bench, 180, &[(0x83, 20, 20), (0x05, 0, 50)]);
    let offsets = [120 * MIB, 140 * MIB - 4, 200 * MIB, 220 * MIB - 4, 220 * MIB, 390 * MIB];
    assert_eq!(survivors(&bench, &offsets), [220 * MIB]);
}

#[test]
fn partitions_are_found_by_the_backup_gpt_alone() {
    for sector in [512, 4096] {
        let kinds: Vec<_> = (1..=14).map(|number| [u8::from(number == 11); 16]).collect();
        let mut image = gpt_image(sector, &kinds);
        image[..M].fill(0);
        let bench = Bench::new(16 * MIB);
        bench.disk().write_all_at(&image, 0).unwrap();
        assert_eq!(survivors(&bench, &[10 * MIB, 11 * MIB]), [10 * MIB]);
    }
}

#[test]
fn a_cancelled_job_erases_nothing() {
    let bench = Bench::new(4 * MIB);
    bench.monitor.cancel();
    assert!(clean(bench.file.path(), &Default::default(), &bench.monitor).is_err());
    assert!(bench.ends_are(OLD) && !bench.monitor.progress().touched);
}
