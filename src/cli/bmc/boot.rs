//! `metald bmc boot`

use anyhow::{Context, Result, ensure};

use super::{Login, visit};
use crate::bmc::profiles::Profiles;
use crate::bmc::{Bmc, BootCaveats, BootChoice, BootDevice};
use crate::cli::output::{note, print};
use crate::resources::machine::FirmwareMode;

/// Choose what a machine with an IPMI address boots from next. Its power is left alone
#[derive(clap::Args)]
pub struct Boot {
    #[command(flatten)]
    login: Login,
    /// What to boot from
    device: BootDevice,
    /// For every boot, not only the next
    #[arg(long)]
    persistent: bool,
    /// How to boot it. IPMI cannot leave this as it is, nor tell what it is
    #[arg(long, value_enum, default_value_t = Mode::Uefi, ignore_case = true)]
    mode: Mode,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    Uefi,
    Legacy,
}

impl Boot {
    pub async fn run(self) -> Result<()> {
        ensure!(
            !self.login.address()?.driver.is_redfish(),
            "this command needs an ipmi:// address; over Redfish, the daemon sets the boot device for spec.image"
        );
        let (mode, mode_name) = match self.mode {
            Mode::Uefi => (FirmwareMode::Uefi, "UEFI"),
            Mode::Legacy => (FirmwareMode::Legacy, "legacy"),
        };
        let choice = BootChoice { device: self.device, persistent: self.persistent, mode };
        let set = async |bmc: &mut Bmc| bmc.set_boot_device(choice).await;
        let outcome = visit(&self.login, &self.login.access()?, Profiles::load(None)?, set).await;
        let BootCaveats { expires, not_in_force, other_persistence, other_mode } =
            outcome.context("the boot device is not confirmed")??;

        let device = match self.device {
            BootDevice::Pxe => "the network",
            BootDevice::Disk => "the disk",
            BootDevice::Cd => "the CD drive",
        };
        print(&format!("The BMC shows {device} as the boot device\n"))?;
        let boots = if self.persistent { "every boot" } else { "the next boot only" };
        let doubts = [
            (not_in_force, "It does not show the choice as in force".to_owned()),
            (other_persistence, format!("It does not show that the choice is for {boots}")),
            (other_mode, format!("It does not show {mode_name} mode")),
            (expires, "It may forget the choice unless the machine is powered on or reset within 60 s".to_owned()),
        ];
        doubts.into_iter().filter(|(applies, _)| *applies).for_each(|(_, doubt)| note(doubt));
        Ok(())
    }
}
