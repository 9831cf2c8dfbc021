//! A BMC's graceful shutdown is a press of the power button, and it waits minutes for a system that ignores it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::thread;

use rustix::system::{RebootCommand, reboot};
use tracing::info;

use crate::sysfs::Attributes;

/// The end of an `input_event`, after the time: a key, the power key, pressed.
const PRESSED: [u8; 8] = [1, 0, 116, 0, 1, 0, 0, 0];

pub fn watch() {
    for input in Path::new("/sys/class/input").entries("") {
        if input.name().starts_with("event") && input.text("device/name") == "Power Button" {
            thread::spawn(move || obey(&Path::new("/dev/input").join(input.name())));
        }
    }
}

fn obey(device: &Path) -> io::Result<()> {
    let (mut events, mut event) = (File::open(device)?, [0; 24]);
    while !event.ends_with(&PRESSED) {
        events.read_exact(&mut event)?;
    }
    info!("the power button was pressed; powering off");
    Ok(reboot(RebootCommand::PowerOff)?)
}
