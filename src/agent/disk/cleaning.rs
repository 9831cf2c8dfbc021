//! Erases what makes a disk look used: partition tables, and the signatures of file systems, arrays and volumes.
//!
//! It zeroes every place where one may be, and does not look first, so a damaged signature goes too.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use super::device::Device;
use super::partitions::{Gpt, Mbr, Partition};
use super::{GIB, MIB};

/// Most signatures are in the first MiB. VMFS has them up to 2 MiB, and LUKS2 its second header at up to 4 MiB.
const FRONT: u64 = 8 * MIB;
/// md 0.90 and 1.0, firmware RAID, two of ZFS's labels, NTFS's spare boot sector and the backup GPT.
const BACK: u64 = 2 * MIB;
/// Copies of btrfs's superblock, and then of Ceph BlueStore's label.
const COPIES: [u64; 6] = [64 * MIB, 256 * GIB, GIB, 10 * GIB, 100 * GIB, 1000 * GIB];
/// Enough to find a copy inside a logical volume, the first of which starts 1 MiB in.
const COPY: u64 = 2 * MIB;

pub fn erase_metadata(device: &mut Device) -> Result<()> {
    // From the inside out: a run that is cut leaves the tables that lead the next one to what remains.
    for layer in layers(device)? {
        let areas: BTreeSet<_> = layer.iter().map(|area| (area.start, area.end.min(device.size()))).collect();
        for (start, end) in areas.into_iter().filter(|(start, end)| start < end) {
            let back = end.saturating_sub(BACK).max(start)..end;
            let copies = COPIES.map(|offset| start + offset..start + offset + COPY);
            for place in copies.into_iter().chain([back, start..start + FRONT]).filter(|place| place.start < end) {
                device.zero(place.start..place.end.min(end))?;
            }
        }
        device.sync()?;
    }
    Ok(())
}

/// Logical partitions, other partitions, and the disk.
fn layers(device: &mut Device) -> Result<[Vec<Range<u64>>; 3]> {
    let size = device.size();
    let (mut logical, mut primary) = (Vec::new(), Vec::new());
    // A table may have been made for another sector size, and the copies of a GPT may differ.
    for sector in BTreeSet::from([512, 4096, device.sector()]).into_iter().filter(|sector| *sector < size) {
        if let Some(mbr) = Mbr::read(&mut device.whole(), 0)? {
            logical.extend(mbr.logical_partitions(&mut device.whole(), sector));
            primary.extend(mbr.partitions(sector));
        }
        for lba in [1, size / sector - 1] {
            primary.extend(Gpt::read(&mut device.whole(), lba, sector).iter().flat_map(|gpt| gpt.partitions(sector)));
        }
    }
    let areas = |partitions: Vec<Partition>| partitions.iter().map(|it| it.start..it.end()).collect::<Vec<_>>();
    // What starts with the tables goes with them. That is a protective entry, or the first partition of a hybrid ISO.
    let (mut outer, inner): (Vec<_>, _) = areas(primary).into_iter().partition(|area| area.start <= 4096);
    outer.push(0..size);
    Ok([areas(logical), inner, outer])
}
