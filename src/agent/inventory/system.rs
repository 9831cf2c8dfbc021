//! Processors, memory and firmware.

use std::path::Path;

use crate::proto::{Cpu, System};
use crate::sysfs::Attributes;

pub fn cpu(root: &Path) -> Cpu {
    let info = root.text("proc/cpuinfo");
    let first = |name| values(&info, name).next().unwrap_or_default();
    let mut flags: Vec<String> = first("flags").split_whitespace().map(str::to_owned).collect();
    flags.sort();
    // `cpu MHz` changes with the load.
    let most_kilohertz = root.number::<f64>("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq");
    Cpu {
        architecture: std::env::consts::ARCH.to_owned(),
        model: first("model name").to_owned(),
        megahertz: most_kilohertz.map_or_else(|| first("cpu MHz").parse().unwrap_or_default(), |most| most / 1000.0),
        threads: values(&info, "processor").count() as u32,
        flags,
    }
}

/// What is fitted, which is more than the kernel has for its use, unless the firmware's list is short.
pub fn memory_mebibytes(root: &Path) -> u64 {
    let entries = root.entries("sys/firmware/dmi/entries");
    let modules = entries.iter().filter(|entry| entry.name().starts_with("17-"));
    let fitted: u64 = modules.filter_map(|module| module_kibibytes(&module.bytes("raw"))).sum();
    let info = root.text("proc/meminfo");
    let usable = values(&info, "MemTotal").find_map(|total| total.trim_end_matches(" kB").parse().ok());
    fitted.max(usable.unwrap_or(0)) / 1024
}

/// From an SMBIOS memory device (type 17).
fn module_kibibytes(raw: &[u8]) -> Option<u64> {
    const ROM_AND_FLASH: std::ops::RangeInclusive<u8> = 0x08..=0x0c;
    if ROM_AND_FLASH.contains(raw.get(0x12)?) {
        return None;
    }
    match u16::from_le_bytes(*raw.get(0x0c..)?.first_chunk()?) {
        0xffff => None,
        0x7fff => Some(u64::from(u32::from_le_bytes(*raw.get(0x1c..)?.first_chunk()?)) * 1024),
        in_kibibytes @ 0x8000.. => Some(u64::from(in_kibibytes & 0x7fff)),
        in_mebibytes => Some(u64::from(in_mebibytes) * 1024),
    }
}

pub fn system(root: &Path) -> System {
    let dmi = root.join("sys/class/dmi/id");
    System {
        manufacturer: dmi.text("sys_vendor"),
        product_name: dmi.text("product_name"),
        serial_number: dmi.text("product_serial"),
        bios_vendor: dmi.text("bios_vendor"),
        bios_version: dmi.text("bios_version"),
        bios_date: dmi.text("bios_date"),
    }
}

fn values<'a>(lines: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = lines.lines().filter_map(|line| line.split_once(':'));
    pairs.filter(move |(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
