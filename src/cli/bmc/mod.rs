//! `metald bmc`: talks to one BMC, with no daemon.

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
enum Action {}

impl BmcCommand {
    pub async fn run(self) -> Result<()> {
        match self.action {}
    }
}
