//! `metald delete`

use std::cmp::Reverse;
use std::time::Duration;

use anyhow::Result;
use clap::ArgAction;

use super::client::{Client, Connection};
use super::output::{kind_name, note, report};
use super::target::{Found, Target, require_all};
use super::waiting::{self, Goal, parse_timeout};
use super::writing::{DryRun, DryRunFlag, concurrently};
use crate::manifest::{Problems, write_order};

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
        for stage in found.chunk_by(|a, b| write_order(a.key.kind) == write_order(b.key.kind)) {
            delete(&client, stage, mode).await?;
        }
        if self.wait && mode == DryRun::None {
            let timeout = Some(self.timeout).filter(|timeout| !timeout.is_zero());
            waiting::until(&client, found, &Goal::Deleted, timeout, &|_| {}).await?;
        }
        if self.ignore_not_found { Ok(()) } else { require_all(&missing) }
    }
}

async fn delete(client: &Client, objects: &[Found], mode: DryRun) -> Result<()> {
    let client = if mode == DryRun::Server { client.dry_run() } else { client.clone() };
    let results = concurrently(objects, async |found| match mode {
        DryRun::Client => Ok(true),
        _ => client.delete(&found.key, found.uid()).await,
    });
    let mut problems = Problems::default();
    for (Found { key, .. }, result) in objects.iter().zip(results.await) {
        match result {
            Ok(_) => report(format!("{} {:?} deleted{}", kind_name(key.kind), key.name, mode.suffix())),
            Err(error) => problems.add(format!("cannot delete {key}: {error:#}")),
        }
    }
    problems.into_result()
}
