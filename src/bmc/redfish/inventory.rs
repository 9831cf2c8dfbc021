//! Out-of-band inspection.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use super::Machine;
use super::answer::{Answer, Failure};
use super::client::Client;
use super::disks::disks;
use super::json::{Lenient, oem_parts, values, words};
use super::system::{serial_number, serial_number_of};
use crate::bmc::profiles::Quirk;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::hardware::{Bios, Cpu, Firmware, HardwareDetails, Nic, SystemVendor};
use crate::resources::mac::Mac;

pub const PURPOSE: &str = "show its inventory";
const INSPECTION_TIMEOUT: Duration = Duration::from_mins(5);

impl Machine {
    pub async fn inspect(&mut self) -> Result<HardwareDetails, Fault> {
        self.known_system().await?;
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
pub async fn collect<T: Send>(
    client: &Client,
    collection: &Value,
    extract: fn(String, &Answer) -> Option<T>,
) -> Result<Vec<T>, Failure> {
    let Some(link) = collection.link() else { return Ok(Vec::new()) };
    let links = client.go_without(&link, client.members(&link, PURPOSE).await, Failure::is_local)?;
    Ok(client
        .get_each(links.unwrap_or_default(), PURPOSE, Failure::is_local, extract)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

async fn vendor(client: &Client, system: &Value) -> Result<SystemVendor, Failure> {
    let of = |document: &Value| SystemVendor {
        manufacturer: words(&document["Manufacturer"]),
        product_name: words(&document["Model"]),
        serial_number: serial_number_of(document).unwrap_or_default(),
    };
    let mut vendor = of(system);
    if (client.quirks().has(Quirk::SerialInSku) || sku_is_service_tag(system))
        && let Some(tag) = serial_number(&system["SKU"])
    {
        vendor.serial_number = tag;
    }
    // A chassis may hold many systems, so it speaks only for one that does not even name its maker.
    if vendor.manufacturer.is_empty()
        && let Some(chassis) = system["Links"]["Chassis"].links().first()
        && let Some(chassis) = client.go_without(chassis, client.get(chassis, PURPOSE).await, Failure::is_local)?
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

/// Then the `SKU` is what the machine's label shows, and `SerialNumber` is only its board's.
fn sku_is_service_tag(system: &Value) -> bool {
    let Some(sku) = system["SKU"].text() else { return false };
    let mut fields = oem_parts(system).flat_map(values).filter_map(Value::as_object).flatten();
    fields.any(|(name, value)| name.ends_with("ServiceTag") && value.is(sku))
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

pub fn present(part: &Value) -> Option<&Value> {
    (!part["Status"]["State"].is("Absent")).then_some(part)
}

pub fn whole(field: &Value) -> Option<i64> {
    field.amount().map(|amount| amount as i64)
}

fn unless_blank<T: Default + PartialEq>(part: T) -> Option<T> {
    (part != T::default()).then_some(part)
}
