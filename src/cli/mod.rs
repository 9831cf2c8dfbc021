//! The command line: one file a subcommand, for wiring and printing only.

mod client;
mod serve;

use clap::{Parser, Subcommand};

/// Provisions bare-metal servers through their BMCs, behind the Metal3 BareMetalHost API.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(Box<serve::Serve>),
}

impl Cli {
    pub async fn run(self) -> anyhow::Result<()> {
        match self.command {
            Command::Serve(command) => command.run().await,
        }
    }
}
