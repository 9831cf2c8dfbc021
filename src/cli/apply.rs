//! `metald apply`

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use reqwest::StatusCode;

use super::client::{Client, Connection, Refusal};
use super::output::{object_name, report};
use super::writing::{DryRun, DryRunFlag, Input, Write, concurrently, retry_conflicts};
use crate::manifest::{Document, Problems, patch, write_order};
use crate::resources::kind::Kind;

/// Create or update the objects in manifests. Nothing is written unless all of them pass the checks
#[derive(clap::Args)]
pub struct Apply {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    connection: Connection,
}

impl Apply {
    pub async fn run(self) -> Result<()> {
        let mode = self.dry_run.mode;
        if mode == DryRun::Client {
            for document in self.input.read(self.connection.open().ok().as_ref())?.checked()? {
                report(format!("{} valid{}", object_name(&document.key), mode.suffix()));
            }
            return Ok(());
        }
        let client = self.connection.open()?;
        apply(&client, self.input.read(Some(&client))?.checked()?, mode).await
    }
}

pub async fn apply(client: &Client, mut documents: Vec<Document>, mode: DryRun) -> Result<()> {
    documents.sort_by_key(|document| write_order(document.key.kind));
    let mut writes = Vec::new();
    // The first request goes alone, so that a daemon that is down is reported once and at once.
    for batch in [&documents[..1], &documents[1..]] {
        let planned = concurrently(batch, async |document| Ok((document, plan(client, document).await?))).await;
        writes.extend(planned.into_iter().collect::<Result<Vec<_>>>()?);
    }
    rehearse(client, &writes).await?;

    let announce = |document: &Document, write: &Write| {
        report(format!("{} {}{}", object_name(&document.key), write.verb(), mode.suffix()));
    };
    if mode != DryRun::None {
        writes.iter().for_each(|(document, write)| announce(document, write));
        return Ok(());
    }
    for stage in writes.chunk_by(|(a, _), (b, _)| write_order(a.key.kind) == write_order(b.key.kind)) {
        let results = concurrently(stage, async |(document, write)| carry_out(client, document, write).await).await;
        let mut problems = Problems::default();
        for ((document, _), result) in stage.iter().zip(results) {
            match result {
                Ok(write) => announce(document, &write),
                Err(error) => problems.add(format!("{}: {}: {error:#}", document.place(), document.key)),
            }
        }
        problems.into_result().context("stopped part of the way; it is safe to apply again")?;
    }
    Ok(())
}

async fn plan(client: &Client, document: &Document) -> Result<Write> {
    let Document { key, object, .. } = document;
    Ok(match client.get(key).await? {
        None => Write::Create(patch::new_object(key.kind, object)),
        Some(live) => patch::changes(key.kind, object, &live).map_or(Write::Nothing, Write::Patch),
    })
}

/// Has the server check every write. It cannot check those in a namespace that is yet to be created.
async fn rehearse(client: &Client, writes: &[(&Document, Write)]) -> Result<()> {
    let new = writes
        .iter()
        .filter(|(document, write)| document.key.kind == Kind::Namespace && matches!(write, Write::Create(_)));
    let new_namespaces: HashSet<_> = new.map(|(document, _)| &document.key.name).collect();
    let client = client.dry_run();
    let failures = concurrently(writes, async |(document, write)| {
        let error = if new_namespaces.contains(&document.key.namespace) {
            refuse_export(document, write).err()?
        } else {
            carry_out(&client, document, write).await.err()?
        };
        Some(format!("{}: {}: {error:#}", document.place(), document.key))
    });
    let mut problems = Problems::default();
    failures.await.into_iter().flatten().for_each(|failure| problems.add(failure));
    problems.into_result()
}

fn refuse_export(document: &Document, write: &Write) -> Result<()> {
    if let (Some(state), Write::Create(_)) = (&document.lost_state, write) {
        bail!(
            "its status says {state:?}, but apply would set it up as a new machine, which can restart it; \
             use `metald import` to keep its state, or remove the status to start afresh"
        );
    }
    Ok(())
}

async fn carry_out(client: &Client, document: &Document, planned: &Write) -> Result<Write> {
    refuse_export(document, planned)?;
    match planned.send(client, &document.key).await {
        Err(error) if Refusal::is(&error, StatusCode::CONFLICT) => {}
        result => return result.map(|()| planned.clone()),
    }
    retry_conflicts(async || {
        let write = plan(client, document).await?;
        refuse_export(document, &write)?;
        write.send(client, &document.key).await.map(|()| write)
    })
    .await
}
