//! The machine behind an IPMI BMC: its power and boot flags.

use std::time::Duration;

use tokio::time::Instant;

use super::faults::IpmiFaults;

pub const UNKNOWN_COMMAND: u8 = 0xc1;
pub const INVALID_DATA: u8 = 0xcc;
const UNSUPPORTED_PARAMETER: u8 = 0x80;
const WRONG_STATE: u8 = 0xd5;
const BOOT_FLAGS_LIFE: Duration = Duration::from_secs(60);
const KEPT_CONTROLS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Chassis {
    pub is_on: bool,
    /// The latest Chassis Control actions: 0 off, 1 on, 2 cycle, 3 reset, 5 soft off.
    pub controls: Vec<u8>,
    /// The first two bytes of the boot flags that the last boot followed.
    pub booted_with: Option<[u8; 2]>,
    flags: [u8; 5],
    flags_expire: Option<Instant>,
    keeps_flags: bool,
}

impl Chassis {
    /// The reply's data, or its completion code.
    pub(super) fn answer(&mut self, command: u8, data: &[u8], faults: &IpmiFaults) -> Result<Vec<u8>, u8> {
        if self.flags_expire.take_if(|moment| *moment <= Instant::now()).is_some() {
            self.flags[0] &= 0x7f;
        }
        match (command, data) {
            (0x01, _) => return Ok(vec![self.is_on.into(), 0, 0]),
            (0x02, &[action]) => self.control(action)?,
            (0x08, [3, _]) if faults.refuses_boot_timer_command => return Err(UNSUPPORTED_PARAMETER),
            (0x08, [3, exemptions]) => self.keeps_flags = exemptions & 0x08 != 0,
            (0x08, &[5, validity, device, c, d, e]) => {
                let is_uefi_disk = validity & 0x20 != 0 && device == 0x08;
                if !is_uefi_disk || faults.uefi_disk_selector.is_none_or(|own| own == device) {
                    self.flags = [validity, device, c, d, e];
                    self.flags_expire = (!self.keeps_flags).then(|| Instant::now() + BOOT_FLAGS_LIFE);
                }
            }
            // "Set in progress" and "boot info acknowledge", which ipmitool writes.
            (0x08, [0 | 4, ..]) => {}
            (0x09, [5, _, _]) if faults.hides_boot_flags => return Ok([&[1, 5, 0], &self.flags[1..]].concat()),
            (0x09, [5, _, _]) => return Ok([&[1, 5], &self.flags[..]].concat()),
            (0x08 | 0x09, _) => return Err(UNSUPPORTED_PARAMETER),
            _ => return Err(UNKNOWN_COMMAND),
        }
        Ok(Vec::new())
    }

    fn control(&mut self, action: u8) -> Result<(), u8> {
        match (action, self.is_on) {
            (0 | 5, _) => self.is_on = false,
            (1, true) => {}
            (1, false) | (2 | 3, true) => self.boot(),
            (2 | 3, false) => return Err(WRONG_STATE),
            _ => return Err(INVALID_DATA),
        }
        if self.controls.len() == KEPT_CONTROLS {
            self.controls.remove(0);
        }
        self.controls.push(action);
        Ok(())
    }

    fn boot(&mut self) {
        let [validity, device, ..] = self.flags;
        self.booted_with = (validity & 0x80 != 0).then_some([validity, device]);
        (self.is_on, self.flags_expire) = (true, None);
        if validity & 0x40 == 0 {
            self.flags = [0; 5];
        }
    }
}
