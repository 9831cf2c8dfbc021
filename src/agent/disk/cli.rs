//! The writer as an ordinary process, on a regular file.

/// Use as `#[command(subcommand)]`.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a disk image into a file, as the agent would to a disk
    Write,
}

pub fn run(_command: Command) -> anyhow::Result<()> {
    anyhow::bail!("this agent cannot write images yet")
}
