//! The agent in its ramdisk, from loading drivers to calling the daemon.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result};
use prost::Message;
use rustix::time::{ClockId, Timespec, clock_gettime, clock_settime};
use tracing::info;

use crate::drivers::{self, Modules};
use crate::log::{self, Log};
use crate::machine::Machine;
use crate::network::Network;
use crate::proto::BootSettings;
use crate::session::Session;
use crate::sysfs::Attributes;
use crate::{identity, init, inventory, power_button};

const SETTINGS: &str = "/settings.pb";
const JOB_RECORD: &str = "/run/job.pb";
/// A copy of the image is booted within hours, so a clock that is further ahead is wrong.
const MAX_SETTINGS_AGE_SECONDS: i64 = 24 * 3600;

pub fn run(restarts: u32) -> ! {
    // The daemon has acknowledged lines of the agents before this one.
    let log = Log::after(u64::from(restarts) << 32);
    log.capture(log::to_console);
    panic::set_hook(Box::new(|panic| info!("bug: {panic}")));
    let kernel_log = log.clone();
    thread::spawn(move || forward_kernel_errors(&kernel_log));
    if let Err(error) = serve(log, restarts) {
        info!("{error:#}");
    }
    info!("the agent will do nothing more until the machine is restarted");
    init::rest()
}

fn serve(log: Log, restarts: u32) -> Result<()> {
    let root = Path::new("/");
    info!("version {} on Linux {}", env!("CARGO_PKG_VERSION"), root.text("proc/sys/kernel/osrelease"));
    if restarts > 0 {
        info!("the agent has crashed and was started again, {restarts} times so far");
    }
    // Without RDRAND the kernel gathers entropy only while someone reads. Libraries poll, and would wait for minutes.
    thread::spawn(|| File::open("/dev/random")?.read_exact(&mut [0]));
    let modules = Arc::new(Modules::of_this_kernel());
    let disks_found = drivers::start(modules.clone())?;
    power_button::watch();
    if inventory::is_uefi(root) {
        modules.load_or_say("efivarfs");
        init::mount_at("efivarfs", "/sys/firmware/efi/efivars");
    }
    let encoded = fs::read(SETTINGS).context(
        "this is the plain agent image, without a host's settings; give it to `metald serve --agent-image`, \
         which makes and attaches a copy for each host",
    )?;
    let settings = BootSettings::decode(&encoded[..]).context("the host's settings in this image are damaged")?;
    info!("this image was made for the host {}", settings.host);
    correct_clock(settings.issued_at);
    crate::runtime()?.block_on(async {
        let network = Network::start(&settings)?;
        // Should the watcher have died, the disks that it found will do.
        let _ = disks_found.await;
        let machine = Machine::real(network);
        if let Err(mismatch) = identity::check(&settings.machine.clone().unwrap_or_default(), &machine.identity()) {
            info!("no disk will be touched while this holds: {mismatch}");
        }
        let boot_id = root.text("proc/sys/kernel/random/boot_id");
        Session::new(&settings, machine, log, boot_id, Some(JOB_RECORD.into()))?.run().await
    })
}

/// For the certificates of image servers. The hardware clock is left alone.
fn correct_clock(issued_at: i64) {
    let ahead = clock_gettime(ClockId::Realtime).tv_sec.saturating_sub(issued_at);
    if issued_at > 0 && !(0..MAX_SETTINGS_AGE_SECONDS).contains(&ahead) {
        match clock_settime(ClockId::Realtime, Timespec { tv_sec: issued_at, tv_nsec: 0 }) {
            Ok(()) => info!("the clock was off by {ahead} s, and is now set to when this image was made"),
            Err(error) => info!("cannot set the clock, which is off by {ahead} s: {error}"),
        }
    }
}

/// Missing firmware and failing disks show only there. The console has them already.
fn forward_kernel_errors(log: &Log) -> io::Result<()> {
    const ERROR: u32 = 3;
    let (mut records, mut buffer) = (File::open("/dev/kmsg")?, [0; 8192]);
    loop {
        let record = match records.read(&mut buffer) {
            // Some were overwritten before they were read.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => continue,
            length => String::from_utf8_lossy(&buffer[..length?]),
        };
        // The agent's own lines have a facility, which makes their number larger.
        if let Some((header, text)) = record.lines().next().and_then(|line| line.split_once(';'))
            && header.split(',').next().and_then(|level| level.parse().ok()).is_some_and(|level: u32| level <= ERROR)
        {
            log.push(&format!("kernel: {text}"));
        }
    }
}
