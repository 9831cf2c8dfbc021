//! Out-of-band inspection.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::Machine;
use super::answer::{Answer, Failure, tolerate};
use super::client::Client;
use super::json::{Lenient, canonical};
use super::system::serial_number_of;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::hardware::{Bios, Cpu, Disk, DiskType, Firmware, HardwareDetails, Nic, SystemVendor};
use crate::resources::mac::Mac;
use crate::resources::text;

const PURPOSE: &str = "show its inventory";
const INSPECTION_TIMEOUT: Duration = Duration::from_mins(5);

impl Machine {
    pub async fn inspect(&mut self) -> Result<HardwareDetails, Fault> {
        let system = self.fetch_system().await?.1.body;
        timeout(INSPECTION_TIMEOUT, inventory(&self.client, &system)).await.unwrap_or_else(|_| {
            let seconds = INSPECTION_TIMEOUT.as_secs();
            let what = format!("took more than {seconds} s to {PURPOSE}; restart the BMC, or disable inspection");
            Err(self.client.fault(FaultKind::Transient, what))
        })
    }
}

async fn inventory(client: &Client, system: &Value) -> Result<HardwareDetails, Fault> {
    // Disks go first, since they lie deepest.
    let (storage, cpu, nics, ram_mebibytes, vendor) = tokio::try_join!(
        disks(client, system),
        cpu(client, system),
        nics(client, system),
        memory(client, system),
        vendor(client, system),
    )?;
    let bios = Bios { version: words(&system["BiosVersion"]), ..Bios::default() };
    Ok(HardwareDetails {
        cpu: unless_blank(cpu),
        firmware: unless_blank(Firmware { bios: unless_blank(bios) }),
        hostname: words(&system["HostName"]),
        nics,
        ram_mebibytes,
        storage,
        system_vendor: unless_blank(vendor),
    })
}

/// What `extract` finds in the members of a collection. One that the BMC cannot show has none.
async fn collect<T: Send>(
    client: &Client,
    collection: &Value,
    extract: fn(String, &Answer) -> Option<T>,
) -> Result<Vec<T>, Failure> {
    let Some(link) = collection.link() else { return Ok(Vec::new()) };
    let links = tolerate(client.members(&link, PURPOSE).await, Failure::is_local)?.unwrap_or_default();
    Ok(client.get_each(links, PURPOSE, Failure::is_local, extract).await?.into_iter().flatten().collect())
}

async fn vendor(client: &Client, system: &Value) -> Result<SystemVendor, Failure> {
    let of = |document: &Value| SystemVendor {
        manufacturer: words(&document["Manufacturer"]),
        product_name: words(&document["Model"]),
        serial_number: serial_number_of(document).unwrap_or_default(),
    };
    let mut vendor = of(system);
    // A chassis may hold many systems, so it speaks only for one that does not even name its maker.
    if vendor.manufacturer.is_empty()
        && let Some(chassis) = system["Links"]["Chassis"].links().first()
        && let Some(chassis) = tolerate(client.get(chassis, PURPOSE).await, Failure::is_local)?
    {
        let chassis = of(&chassis.body);
        let either = |own: String, other| if own.is_empty() { other } else { own };
        vendor = SystemVendor {
            manufacturer: chassis.manufacturer,
            product_name: either(vendor.product_name, chassis.product_name),
            serial_number: either(vendor.serial_number, chassis.serial_number),
        };
    }
    Ok(vendor)
}

async fn memory(client: &Client, system: &Value) -> Result<Option<i64>, Failure> {
    if let Some(gibibytes) = system["MemorySummary"]["TotalSystemMemoryGiB"].amount() {
        return Ok(Some((gibibytes * 1024.0) as i64));
    }
    let capacity = |_, module: &Answer| whole(&present(&module.body)?["CapacityMiB"]);
    Ok(collect(client, &system["Memory"], capacity).await?.into_iter().reduce(i64::saturating_add))
}

async fn cpu(client: &Client, system: &Value) -> Result<Cpu, Failure> {
    let sockets = collect(client, &system["Processors"], |_, answer| socket(&answer.body)).await?;
    let summary = &system["ProcessorSummary"];
    let threads = sockets.iter().filter_map(|socket| socket.count).reduce(i64::saturating_add);
    let mut cpu = sockets.into_iter().next().unwrap_or_default();
    cpu.count = threads.or_else(|| whole(&summary["LogicalProcessorCount"]));
    if cpu.model.is_empty() {
        cpu.model = words(&summary["Model"]);
    }
    Ok(cpu)
}

fn socket(processor: &Value) -> Option<Cpu> {
    let kind = &present(processor)?["ProcessorType"];
    let arch = match processor["InstructionSet"].text() {
        Some("x86-64") => "x86_64",
        Some("ARM-A64") => "aarch64",
        // Servers that have Redfish are 64-bit.
        None if processor["ProcessorArchitecture"].is("x86") => "x86_64",
        None if processor["ProcessorArchitecture"].is("ARM") => "aarch64",
        _ => "",
    };
    (kind.text().is_none() || kind.is("CPU")).then(|| Cpu {
        arch: arch.to_owned(),
        clock_megahertz: processor["MaxSpeedMHz"].amount(),
        count: whole(&processor["TotalThreads"]).or_else(|| whole(&processor["TotalCores"])),
        model: words(&processor["Model"]),
        flags: Vec::new(),
    })
}

async fn nics(client: &Client, system: &Value) -> Result<Vec<Nic>, Failure> {
    let mut nics = collect(client, &system["EthernetInterfaces"], |_, answer| nic(&answer.body)).await?;
    let mut seen = HashSet::new();
    nics.retain(|nic| seen.insert(nic.mac.clone()));
    Ok(nics)
}

fn nic(interface: &Value) -> Option<Nic> {
    let macs = ["MACAddress", "PermanentMACAddress"].into_iter().filter_map(|key| interface[key].text()?.parse().ok());
    let mac = macs.map(|mac: Mac| mac.to_string()).find(|mac| mac != "00:00:00:00:00:00")?;
    // The machine's USB link to its own BMC.
    let is_internal = interface["Id"].is("ToManager") || interface["Links"]["HostInterface"].link().is_some();
    (!is_internal).then(|| Nic {
        mac,
        name: words(&interface["Id"]),
        speed_gbps: whole(&interface["SpeedMbps"]).map(|megabits| megabits / 1000).filter(|gigabits| *gigabits > 0),
        ..Nic::default()
    })
}

/// Storage and SimpleStorage describe the same disks, so the second counts only when the first has none.
async fn disks(client: &Client, system: &Value) -> Result<Vec<Disk>, Failure> {
    let drives = collect(client, &system["Storage"], |_, storage| Some(storage.body["Drives"].links())).await?;
    let mut seen = HashSet::new();
    let drives = drives.into_iter().flatten().filter(|link| seen.insert(canonical(link))).collect();
    let disks = client.get_each(drives, PURPOSE, Failure::is_local, |_, drive| disk(&drive.body)).await?;
    if disks.iter().any(Option::is_some) {
        return Ok(disks.into_iter().flatten().collect());
    }
    let devices = |_, controller: &Answer| Some(controller.body["Devices"].items().iter().filter_map(disk).collect());
    Ok(collect::<Vec<_>>(client, &system["SimpleStorage"], devices).await?.concat())
}

/// `None` for an empty bay, a backplane or the BMC's own virtual media.
fn disk(drive: &Value) -> Option<Disk> {
    let size_bytes = whole(&present(drive)?["CapacityBytes"])?;
    let model = words(&drive["Model"]);
    if ["virtual cd", "virtual hdisk", "virtual floppy"].iter().any(|name| model.to_lowercase().starts_with(name)) {
        return None;
    }
    let kind = if drive["Protocol"].is("NVMe") || drive["Protocol"].is("PCIe") {
        Some(DiskType::Nvme)
    } else if drive["MediaType"].is("SSD") {
        Some(DiskType::Ssd)
    } else {
        (drive["MediaType"].is("HDD") || drive["MediaType"].is("SMR")).then_some(DiskType::Hdd)
    };
    let wwn = drive["Identifiers"].items().iter().find(|identifier| identifier["DurableNameFormat"].is("NAA"));
    Some(Disk {
        name: words(if drive["Name"].text().is_some() { &drive["Name"] } else { &drive["Id"] }),
        model,
        vendor: words(&drive["Manufacturer"]),
        serial_number: serial_number_of(drive).unwrap_or_default(),
        size_bytes: Some(size_bytes),
        rotational: kind.map(|kind| kind == DiskType::Hdd),
        r#type: kind,
        wwn: wwn.map(|identifier| words(&identifier["DurableName"])).unwrap_or_default(),
        ..Disk::default()
    })
}

fn present(part: &Value) -> Option<&Value> {
    (!part["Status"]["State"].is("Absent")).then_some(part)
}

fn words(field: &Value) -> String {
    field.text().map(text::quoted).unwrap_or_default()
}

fn whole(field: &Value) -> Option<i64> {
    field.amount().map(|amount| amount as i64)
}

fn unless_blank<T: Default + PartialEq>(part: T) -> Option<T> {
    (part != T::default()).then_some(part)
}
