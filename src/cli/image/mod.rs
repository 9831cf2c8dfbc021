//! `metald image`

mod customise;
mod inspect;
mod list;
mod prune;

use std::path::Path;

use anyhow::{Context, Result};

use crate::media::iso::{LiveIso, OpenFile};

/// Inspect and customise CoreOS live ISOs, and list and prune the image cache
#[derive(clap::Args)]
pub struct Image {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    Inspect(inspect::Inspect),
    #[command(alias = "customize")]
    Customise(customise::Customise),
    List(list::List),
    Prune(prune::Prune),
}

impl Image {
    pub fn run(self) -> Result<()> {
        match self.action {
            Action::Inspect(command) => command.run(),
            Action::Customise(command) => command.run(),
            Action::List(command) => command.run(),
            Action::Prune(command) => command.run(),
        }
    }
}

fn open(path: &Path) -> Result<LiveIso> {
    let file = OpenFile::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    LiveIso::open(file).with_context(|| path.display().to_string())
}
