//! `metald serve`

/// Run the daemon
#[derive(clap::Args)]
pub struct Serve {}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("the daemon is not built yet")
    }
}
