//! `metald delete`

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ArgAction;

use super::client::Connection;
use super::output::{kind_name, note, report};
use super::target::{Target, require_all};
use super::waiting::{self, Goal, parse_timeout};
use super::writing::{DryRun, DryRunFlag};
use crate::manifest::write_order;

/// Delete objects. A host is deprovisioned and powered off, unless it is detached or held
#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// Every object of the type
    #[arg(long)]
    all: bool,
    /// Do not count a missing object as an error
    #[arg(long)]
    ignore_not_found: bool,
    /// Wait until the objects are gone
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "true", default_missing_value = "true")]
    wait: bool,
    /// How long to wait; 0 is without limit
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    connection: Connection,
}

impl Delete {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.open()?;
        let selection = self.target.deliberate_selection(&client, self.all)?;
        let (mut found, missing) = selection.fetch(&client).await?;
        if found.is_empty() && missing.is_empty() {
            note(selection.nothing_found());
        }
        // Hosts go before the Secrets that they need to reach their BMCs.
        found.sort_by_key(|found| Reverse(write_order(found.key.kind)));
        let mode = self.dry_run.mode;
        for found in &found {
            if mode != DryRun::Client {
                let client = if mode == DryRun::Server { client.dry_run() } else { client.clone() };
                client.delete(&found.key, found.uid()).await.with_context(|| format!("cannot delete {}", found.key))?;
            }
            report(format!("{} {:?} deleted{}", kind_name(found.key.kind), found.key.name, mode.suffix()));
        }
        if self.wait && mode == DryRun::None {
            let mut remaining = Vec::new();
            for mut found in found {
                if let Some(object) =
                    client.get(&found.key).await?.filter(|it| it["metadata"]["uid"].as_str() == found.uid())
                {
                    found.object = object;
                    remaining.push(found);
                }
            }
            let timeout = Some(self.timeout).filter(|timeout| !timeout.is_zero());
            waiting::until(&client, remaining, &Goal::Deleted, timeout, &|_| {}).await?;
        }
        if self.ignore_not_found { Ok(()) } else { require_all(&missing) }
    }
}
