//! `metald bmc`: talks to one BMC, with no daemon.

mod boot;
mod check;
mod login;
mod record;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

use self::login::Login;

/// Work with one BMC directly, with no daemon
#[derive(clap::Args)]
pub struct BmcCommand {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Boot(boot::Boot),
    Check(check::Check),
    Record(record::Record),
}

impl BmcCommand {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Boot(command) => command.run().await,
            Action::Check(command) => command.run().await,
            Action::Record(command) => command.run().await,
        }
    }
}

/// Ends early at Ctrl-C, so that the caller can still log out: a BMC has few sessions.
async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Result<T> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        done = work => Ok(done),
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
        _ = terminate.recv() => bail!("interrupted"),
    }
}
