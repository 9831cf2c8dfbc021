//! `metald image list`

use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use crate::cli::client::data_dirs;
use crate::cli::output::{self, Table};
use crate::media::{CacheEntry, Inventory};
use crate::resources::text::byte_size;

const SHOWN_DIGITS: usize = 12;

/// List the images in the daemon's cache
#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    cache: CacheFolder,
}

#[derive(clap::Args)]
pub(super) struct CacheFolder {
    /// The daemon's data folder [default: the one that `metald serve` or its systemd unit uses]
    #[arg(long, env = "METALD_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl List {
    pub fn run(self) -> Result<()> {
        let Inventory { entries, knows_needs } = self.cache.inventory()?;
        if entries.is_empty() {
            output::note("The image cache is empty.");
            return Ok(());
        }
        let now = Timestamp::now();
        let row = |entry: &CacheEntry| {
            let needed = match entry.is_needed {
                true if knows_needs => "yes",
                true => "unknown",
                false => "no",
            };
            let age = output::age(&json!(Timestamp::try_from(entry.used).ok()), now);
            vec![
                name(entry),
                byte_size(entry.size),
                age,
                needed.to_owned(),
                entry.volume_id.clone().unwrap_or_default(),
            ]
        };
        let head = ["SHA256", "SIZE", "OPENED", "NEEDED", "VOLUME"].map(str::to_owned).to_vec();
        output::print(&Table::default().render(&[head].into_iter().chain(entries.iter().map(row)).collect::<Vec<_>>()))
    }
}

impl CacheFolder {
    pub fn inventory(&self) -> Result<Inventory> {
        let folders = data_dirs(self.data_dir.as_deref());
        // A folder that we may not look into counts as a find, so that the error names the real obstacle.
        let found = folders.iter().map(|folder| folder.join("cache")).find(|cache| cache.try_exists().unwrap_or(true));
        let cache = found.with_context(|| {
            let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
            format!("there is no image cache in {}; name the daemon's folder with --data-dir", folders.join(" or "))
        })?;
        Inventory::of(&cache).with_context(|| format!("cannot read the image cache {}", cache.display()))
    }
}

pub(super) fn name(entry: &CacheEntry) -> String {
    entry.digest.as_ref().map_or("(unfinished)".to_owned(), |digest| format!("{digest:.SHOWN_DIGITS$}"))
}
