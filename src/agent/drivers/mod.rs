//! Loads a driver for each device, now and whenever one appears, and tells when the disks have all been found.

mod modules;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::netlink::{KOBJECT_UEVENT, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketType, bind, recv, socket};
use tokio::sync::oneshot;
use tracing::info;

pub use self::modules::Modules;
use crate::inventory;
use crate::sysfs::{Attributes, kernel_argument};

const KERNEL_EVENTS: u32 = 1;
/// Loaded last, so that a BMC's virtual drive or a USB stick does not become `sda`.
const USB_STORAGE: [&str; 2] = ["uas", "usb_storage"];
/// How long no device must have appeared. SAS and Fibre Channel find theirs slowly, and USB waits a second itself.
const QUIET: Duration = Duration::from_secs(1);
const QUIET_WITH_SLOW_BUS: Duration = Duration::from_secs(5);
const WAIT_FOR_FIRST_DISK: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// The kernel runs `modprobe -q -- NAME` for what a driver or a request needs.
pub fn modprobe(arguments: impl Iterator<Item = String>) -> Result<()> {
    let (wanted, modules) = (arguments.last().unwrap_or_default(), Modules::of_this_kernel());
    ensure!(!modules.named(&wanted).is_empty(), "the image has no module {wanted}");
    modules.load(&wanted)
}

/// Returns when the devices that are there have their drivers. The receiver gets word when the disks are final.
pub fn start(modules: Arc<Modules>) -> Result<oneshot::Receiver<()>> {
    let events = socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(KOBJECT_UEVENT))
        .and_then(|events| bind(&events, &SocketAddrNetlink::new(0, KERNEL_EVENTS)).map(|()| events))
        .context("cannot listen for new devices")?;
    info!("loading drivers");
    let mut watcher = Watcher { modules, events, seen: BTreeSet::new(), put_off: Some(Vec::new()) };
    watcher.scan();
    let (found, receiver) = oneshot::channel();
    thread::spawn(move || {
        watcher.wait_for_disks();
        let _ = found.send(());
        loop {
            watcher.next_events(None);
        }
    });
    Ok(receiver)
}

struct Watcher {
    modules: Arc<Modules>,
    events: OwnedFd,
    seen: BTreeSet<String>,
    /// Absent once USB storage may be loaded.
    put_off: Option<Vec<String>>,
}

impl Watcher {
    /// In the order of addresses, so that disks get the same names at each boot. A driver may bring more devices.
    fn scan(&mut self) {
        loop {
            let devices = Path::new("/sys/bus").entries("").into_iter().flat_map(|bus| bus.entries("devices"));
            let aliases = devices.map(|device| device.text("modalias"));
            let new: Vec<String> =
                aliases.filter(|alias| !alias.is_empty() && self.seen.insert(alias.clone())).collect();
            let names: Vec<&str> = new.iter().flat_map(|alias| self.modules.named(alias)).collect();
            if names.is_empty() {
                // Input devices are on no bus.
                return self.modules.load_or_say("evdev");
            }
            for name in names {
                match &mut self.put_off {
                    Some(later) if USB_STORAGE.contains(&name) || name.starts_with("ums_") => {
                        later.push(name.to_owned())
                    }
                    _ => self.modules.load_or_say(name),
                }
            }
        }
    }

    /// Whether any came in time. They are not parsed: a scan finds what is new, even if some events were lost.
    fn next_events(&mut self, patience: Option<Duration>) -> bool {
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        if poll(&mut [PollFd::new(&self.events, PollFlags::IN)], patience.as_ref()) == Ok(0) {
            return false;
        }
        while matches!(recv(&self.events, &mut [0; 1], RecvFlags::DONTWAIT), Ok(_) | Err(Errno::NOBUFS)) {}
        self.scan();
        true
    }

    fn wait_for_disks(&mut self) {
        let (root, started) = (Path::new("/"), Instant::now());
        let mut told = None;
        while started.elapsed() < LONGEST_WAIT {
            let has_slow_bus = ["sas_host", "fc_host", "iscsi_host"]
                .iter()
                .any(|class| !root.join("sys/class").entries(class).is_empty());
            let usual = if has_slow_bus || self.put_off.is_none() { QUIET_WITH_SLOW_BUS } else { QUIET };
            if self.next_events(Some(kernel_argument(root, "metald.disk_wait").map_or(usual, Duration::from_secs))) {
                continue;
            }
            let reason = starting_controller(root);
            if reason.is_none() && self.put_off.as_ref().is_some_and(|later| !later.is_empty()) {
                self.load_usb_storage();
                continue;
            }
            let is_too_early = started.elapsed() < WAIT_FOR_FIRST_DISK && inventory::disks(root).is_empty();
            let Some(reason) = reason.or_else(|| is_too_early.then(|| "none has appeared yet".to_owned())) else {
                break;
            };
            if told.replace(reason.clone()).as_ref() != Some(&reason) {
                info!("waiting for disks: {reason}");
            }
        }
        self.load_usb_storage();
        let disks = inventory::disks(root);
        info!("disks: [{}]", disks.iter().map(|disk| &*disk.name).collect::<Vec<_>>().join(", "));
        for device in without_driver(root) {
            info!("the image has no working driver for {device}; see --module of `metald agent-image build`");
        }
    }

    fn load_usb_storage(&mut self) {
        self.put_off.take().into_iter().flatten().for_each(|name| self.modules.load_or_say(&name));
    }
}

fn starting_controller(root: &Path) -> Option<String> {
    let controllers = [root.entries("sys/class/nvme"), root.entries("sys/class/scsi_host")].concat();
    controllers.iter().find_map(|controller| {
        let state = controller.text("state");
        let is_starting = ["new", "connecting", "resetting", "created", "recovery"].contains(&&*state);
        is_starting.then(|| format!("the controller {} is in the state {state}", controller.name()))
    })
}

/// Storage and Ethernet controllers.
fn without_driver(root: &Path) -> Vec<String> {
    let mut devices = root.entries("sys/bus/pci/devices");
    devices.retain(|device| ["0x01", "0x0200"].iter().any(|class| device.text("class").starts_with(class)));
    devices.retain(|device| !device.join("driver").exists());
    let ids = |device: &Path| format!("{} {}", device.text("vendor"), device.text("device"));
    devices.iter().map(|device| format!("the PCI device {} ({})", device.name(), ids(device))).collect()
}
