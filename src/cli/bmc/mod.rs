//! `metald bmc`: talks to one BMC, with no daemon.

mod boot;
mod login;

use anyhow::Result;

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
}

impl BmcCommand {
    pub async fn run(self) -> Result<()> {
        match self.action {
            Action::Boot(command) => command.run().await,
        }
    }
}
