//! `metald import`

mod outcome;

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::{Client, Connection};
use super::writing::{DryRun, DryRunFlag, Input, Write, concurrently, retry_conflicts};
use crate::manifest::Problems;
use crate::manifest::import::{Companion, Plan};
use crate::resources::kind::Kind;
use crate::resources::meta::ObjectMeta;
use crate::resources::validation;
use crate::store::Key;

/// Adopt the hosts in the output of `kubectl get bmh,hardwaredata,secret -o yaml`, without touching their machines
#[derive(clap::Args)]
pub struct Import {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    dry_run: DryRunFlag,
    #[command(flatten)]
    connection: Connection,
}

/// The objects that are here already. An import never overwrites one.
type Present = HashMap<Key, Value>;

impl Import {
    pub async fn run(self) -> Result<()> {
        let mode = self.dry_run.mode;
        if mode == DryRun::Client {
            let plan = Plan::new(self.input.read(self.connection.open().ok().as_ref())?)?;
            outcome::print(&plan, &Present::new(), None);
            return Ok(());
        }
        let client = self.connection.open()?;
        let plan = Plan::new(self.input.read(Some(&client))?)?;
        let present = survey(&client, &plan).await?;
        check_fit(&plan, &present)?;
        let stages = stages(&plan, &present);

        let new_namespaces: HashSet<_> = stages[0].iter().map(|(key, _)| &key.name).collect();
        let checkable = stages.iter().flatten().filter(|(key, _)| !new_namespaces.contains(&key.namespace));
        create(&client.dry_run(), checkable).await?;
        if mode == DryRun::Server {
            outcome::print(&plan, &present, None);
            return Ok(());
        }
        let written = async {
            for stage in &stages {
                create(&client, stage).await?;
            }
            concurrently(&plan.companions, async |it| point_at_owners(&client, it).await).await.into_iter().collect()
        };
        let written: Result<()> = written.await;
        written.context("stopped part of the way; it is safe to import again")?;
        outcome::print(&plan, &present, Some(&client));
        Ok(())
    }
}

fn exported(plan: &Plan) -> HashMap<&Key, &Value> {
    plan.companions.iter().map(|it| (&it.document.key, &it.document.object)).collect()
}

fn namespaces(plan: &Plan) -> BTreeSet<Key> {
    plan.hosts.iter().map(|host| Key::new(Kind::Namespace, "", &host.document.key.namespace)).collect()
}

async fn survey(client: &Client, plan: &Plan) -> Result<Present> {
    let mut keys = namespaces(plan);
    keys.extend(plan.hosts.iter().flat_map(|host| host.secrets().chain([host.document.key.clone()])));
    keys.extend(plan.companions.iter().map(|companion| companion.document.key.clone()));
    let answers = concurrently(keys, async |key| Ok(client.get(&key).await?.map(|object| (key, object)))).await;
    answers.into_iter().filter_map(Result::transpose).collect()
}

/// Refuses an import that would mistake one object for another, or leave a password behind at the source.
fn check_fit(plan: &Plan, present: &Present) -> Result<()> {
    let exported = exported(plan);
    let mut problems = Problems::default();
    for host in &plan.hosts {
        let key = &host.document.key;
        let mut complain = |problem: String| problems.add(format!("{}: {key}: {problem}", host.document.place()));
        if let Some(login) = host.credentials().filter(|it| !exported.contains_key(it) && !present.contains_key(it)) {
            complain(format!("{login} is neither in the input nor here; add it to the export"));
        }
        if let Some(here) = present.get(key) {
            if here["spec"]["bmc"]["address"].as_str().unwrap_or_default() != host.exported.spec.bmc_address() {
                complain("a host of that name with another BMC address is here already".to_owned());
            }
            continue;
        }
        for companion in host.needs() {
            let Some((theirs, ours)) = exported.get(&companion).zip(present.get(&companion)) else { continue };
            if !has_same_content(companion.kind, theirs, ours) {
                complain(format!("{companion} is here already with other content; delete it here or from the input"));
            }
        }
    }
    problems.into_result()
}

fn has_same_content(kind: Kind, theirs: &Value, ours: &Value) -> bool {
    let mut theirs = theirs.clone();
    validation::check(kind, &mut theirs);
    ["data", "spec"].iter().all(|field| theirs[field] == ours[field])
}

/// Namespaces, then what hosts need, then hosts.
fn stages(plan: &Plan, present: &Present) -> [Vec<(Key, Write)>; 3] {
    let namespace = |key: Key| {
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name}});
        (key, object)
    };
    let stages: [Vec<_>; 3] = [
        namespaces(plan).into_iter().map(namespace).collect(),
        plan.companions.iter().map(|it| (it.document.key.clone(), it.document.object.clone())).collect(),
        plan.hosts.iter().map(|it| (it.document.key.clone(), it.document.object.clone())).collect(),
    ];
    stages.map(|stage| {
        let new = stage.into_iter().filter(|(key, _)| !present.contains_key(key));
        new.map(|(key, object)| (key, Write::Create(object))).collect()
    })
}

async fn create(client: &Client, writes: impl IntoIterator<Item = &(Key, Write)>) -> Result<()> {
    let mut problems = Problems::default();
    let results = concurrently(writes, async |(key, write)| write.send(client, key).await.context(key.clone())).await;
    results.into_iter().filter_map(Result::err).for_each(|error| problems.add(format!("{error:#}")));
    problems.into_result()
}

/// The controller adds owners too, so the list is read and written as one step.
async fn point_at_owners(client: &Client, companion: &Companion) -> Result<()> {
    let key = &companion.document.key;
    let mut owners = Vec::new();
    for owner in &companion.owners {
        if let Some(host) = client.get(&Key::new(Kind::BareMetalHost, &key.namespace, &owner.name)).await? {
            let mut owner = owner.clone();
            owner.uid = ObjectMeta::deserialize(&host["metadata"])?.uid;
            owners.push(owner);
        }
    }
    retry_conflicts(async || {
        let Some(live) = client.get(key).await? else { return Ok(()) };
        let metadata = ObjectMeta::deserialize(&live["metadata"])?;
        let mut all = metadata.owner_references.clone();
        all.extend(owners.iter().filter(|owner| !metadata.is_owned_by(&owner.uid)).cloned());
        if all == metadata.owner_references {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "ownerReferences": all}});
        Write::Patch(patch).send(client, key).await.context(key.clone())
    })
    .await
}
