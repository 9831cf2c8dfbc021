//! Process 1. The kernel panics if it ends, so it does little: it mounts, and starts the agent again when that dies.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, panic, thread};

use rustix::mount::{MountFlags, mount};
use rustix::process::{Pid, WaitOptions, getpid, getppid, wait};

use crate::log::to_console;

/// Only the agent image has this file.
const MARKER: &str = "/metald-ramdisk";
/// The `statfs` types of tmpfs and ramfs, one of which the kernel unpacks an initrd into.
const RAM_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
const RESTARTS_VARIABLE: &str = "METALD_AGENT_RESTARTS";
const RESTART_DELAY: Duration = Duration::from_secs(5);

pub enum Role {
    Init,
    Agent { restarts: u32 },
    Modprobe,
    Ordinary,
}

impl Role {
    /// Being process 1 is not enough: so is the first process of a container.
    pub fn of_this_process() -> Self {
        let is_in_ram = rustix::fs::statfs("/").is_ok_and(|root| RAM_FILE_SYSTEMS.contains(&(root.f_type as u32)));
        if !is_in_ram || !Path::new(MARKER).exists() {
            return Self::Ordinary;
        }
        let restarts = env::var(RESTARTS_VARIABLE).ok().and_then(|count| count.parse().ok());
        match restarts {
            _ if getpid().is_init() => Self::Init,
            Some(restarts) if getppid().is_some_and(Pid::is_init) => Self::Agent { restarts },
            _ if env::args_os().next().as_deref() == Some(OsStr::new("/sbin/modprobe")) => Self::Modprobe,
            _ => Self::Ordinary,
        }
    }
}

pub fn run() -> ! {
    let _ = panic::catch_unwind(|| {
        for (kind, folder) in [("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", "/run")] {
            mount_at(kind, folder);
        }
        // Lifts the limit on how fast lines may be written.
        let _ = fs::write("/proc/sys/kernel/printk_devkmsg", "on\n");
        for restarts in 0_u32.. {
            match supervise(restarts) {
                Ok(ending) => to_console(&format!("the agent {ending}; starting it again")),
                Err(error) => to_console(&format!("cannot run the agent: {error}")),
            }
            thread::sleep(RESTART_DELAY);
        }
    });
    rest()
}

pub fn mount_at(kind: &str, folder: &str) {
    let mounted = fs::create_dir_all(folder).and_then(|()| Ok(mount(kind, folder, kind, MountFlags::NOSUID, None)?));
    // It is busy if an earlier agent has mounted it.
    if let Some(error) = mounted.err().filter(|error| error.kind() != io::ErrorKind::ResourceBusy) {
        to_console(&format!("cannot mount {kind} at {folder}: {error}"));
    }
}

/// Leaves the last words on the console for someone to read.
pub fn rest() -> ! {
    loop {
        thread::park();
    }
}

/// Runs the agent, reaps any orphans meanwhile, and says how it ended.
fn supervise(restarts: u32) -> io::Result<String> {
    let agent = Pid::from_child(&Command::new("/init").env(RESTARTS_VARIABLE, restarts.to_string()).spawn()?);
    loop {
        if let Some((_, status)) =
            rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))?.filter(|(pid, _)| *pid == agent)
        {
            return Ok(match status.terminating_signal() {
                Some(signal) => format!("was ended by signal {signal}"),
                None => format!("ended with status {}", status.exit_status().unwrap_or_default()),
            });
        }
    }
}
