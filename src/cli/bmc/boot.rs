//! `metald bmc boot`

use anyhow::{Result, ensure};

use super::Login;
use crate::bmc::{BootCaveats, BootChoice, BootDevice};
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
        let mut bmc = self.login.connect()?;
        let choice = BootChoice { device: self.device, persistent: self.persistent, mode };
        let outcome = tokio::select! {
            outcome = bmc.set_boot_device(choice) => Some(outcome),
            _ = tokio::signal::ctrl_c() => None,
        };
        bmc.close().await;
        let outcome = outcome.ok_or_else(|| anyhow::anyhow!("interrupted; the boot device may have been set"))?;
        let BootCaveats { expires, other_persistence, other_mode } = outcome?;

        let device = match self.device {
            BootDevice::Pxe => "the network",
            BootDevice::Disk => "its disk",
            BootDevice::Cd => "its CD drive",
        };
        let when = if self.persistent == other_persistence { "next time" } else { "every time" };
        let mut shown = format!("The BMC shows that the machine boots from {device} {when}");
        if !other_mode {
            shown += &format!(", in {mode_name} mode");
        }
        print(&format!("{shown}\n"))?;
        if other_persistence {
            note("The BMC did not keep the choice between one boot and every boot");
        }
        if other_mode {
            note(format!("The BMC did not keep the choice of {mode_name} mode"));
        }
        if expires {
            note("The BMC may forget this unless the machine is powered on or reset within 60 s");
        }
        Ok(())
    }
}
