//! Drives the client against the simulated BMC, on a clock that skips the waits.

mod boot;
mod logins;
mod power;
mod sessions;

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::bmc::tests::{access, assert_fault, bmcs};
use crate::bmc::{Bmc, Permit, Protocol};
use crate::simulator::ipmi::{IpmiBmc, IpmiFaults, IpmiOptions, Mishap};

const STATUS: [u8; 2] = [0x00, 0x01];
const CONTROL: [u8; 2] = [0x00, 0x02];
const SET_BOOT: [u8; 2] = [0x00, 0x08];
const CLOSE: [u8; 2] = [0x06, 0x3c];

const PXE_ONCE: BootChoice = BootChoice { device: BootDevice::Pxe, persistent: false, mode: FirmwareMode::Uefi };

/// A paused clock jumps to the next timer whenever all tasks wait, even for a packet that is on its way. With a timer
/// always near, it moves in steps that are small beside the client's waits.
fn pace_the_clock() {
    tokio::spawn(async {
        loop {
            sleep(Duration::from_millis(10)).await;
        }
    });
}

async fn simulated_with(options: IpmiOptions) -> (IpmiBmc, Bmc) {
    pace_the_clock();
    let simulator = IpmiBmc::start(options).await.unwrap();
    let bmc = bmcs().connect(access(&simulator.address())).unwrap();
    (simulator, bmc)
}

async fn simulated(faults: impl FnOnce(&mut IpmiFaults)) -> (IpmiBmc, Bmc) {
    let (simulator, bmc) = simulated_with(IpmiOptions::default()).await;
    simulator.set_faults(faults);
    (simulator, bmc)
}

async fn survey(bmc: &mut Bmc) -> Survey {
    let Protocol::Ipmi(machine) = &mut bmc.0 else { panic!("this is no IPMI address") };
    machine.survey().await.unwrap()
}

async fn pass_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[track_caller]
fn assert_no_session(simulator: &IpmiBmc) {
    let logins = simulator.logins();
    assert_eq!((logins.open, logins.half_open, logins.expired), (0, 0, 0), "{logins:?}");
}
