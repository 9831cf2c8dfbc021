//! `metald-agent lab`: the agent as an ordinary process, on a made-up machine whose disks are files.

use std::path::PathBuf;

use anyhow::{Context, Result};
use prost::Message;

use crate::log::{self, Log};
use crate::machine::Machine;
use crate::proto::BootSettings;
use crate::session::Session;
use crate::sysfs::Attributes;

#[derive(clap::Args)]
pub struct Lab {
    /// A folder with `sys`, `proc` and `dev`
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// An encoded BootSettings message
    #[arg(long, value_name = "FILE")]
    settings: PathBuf,
}

impl Lab {
    pub fn run(self) -> Result<()> {
        let path = self.settings.display();
        let encoded = std::fs::read(&self.settings).with_context(|| format!("cannot read {path}"))?;
        let settings = BootSettings::decode(&encoded[..]).with_context(|| format!("{path} holds no settings"))?;
        let machine = Machine::made_up(&self.root)?;
        let log = Log::after(0);
        log.capture(log::to_stderr);
        // Each start is a new boot, unless the tree says otherwise.
        let boot_id = Some(self.root.text("proc/sys/kernel/random/boot_id")).filter(|id| !id.is_empty());
        let boot_id = boot_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        crate::runtime()?.block_on(Session::new(&settings, machine, log, boot_id, None)?.run())
    }
}
