//! `metald image prune`

use anyhow::{Context, Result, ensure};

use super::list::{CacheFolder, name};
use crate::cli::output;
use crate::resources::text::byte_size;

/// Remove the cached images that no attached ISO and no listed base needs. The daemon may be running
#[derive(clap::Args)]
pub struct Prune {
    #[command(flatten)]
    cache: CacheFolder,
}

impl Prune {
    pub fn run(self) -> Result<()> {
        let inventory = self.cache.inventory()?;
        ensure!(
            inventory.knows_needs || inventory.entries.is_empty(),
            "this cache does not say which images are needed; start `metald serve` on it once, and try again"
        );
        let (mut freed, mut kept) = (0, 0);
        for entry in &inventory.entries {
            if entry.remove_unless_needed().with_context(|| format!("cannot remove {}", name(entry)))? {
                output::report(format!("removed {} ({})", name(entry), byte_size(entry.size)));
                freed += entry.size;
            } else {
                kept += entry.size;
            }
        }
        output::report(format!("freed {}; kept {} that is needed", byte_size(freed), byte_size(kept)));
        Ok(())
    }
}
