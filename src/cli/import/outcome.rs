//! Says what an import did to each host, and what is left to do.

use std::collections::HashMap;

use serde_json::Value;

use super::{Present, exported, has_same_content};
use crate::cli::client::Client;
use crate::cli::output::{one_line, report};
use crate::manifest::import::{Host, Plan};
use crate::resources::annotations::HOLD;
use crate::store::Key;

enum Outcome {
    Created,
    AlreadyHere,
    /// The export was taken from this daemon, so there is no source to remove the host from.
    ExportedFromHere,
    /// Here already, and unlike the export in these parts.
    OutOfDate(Vec<String>),
}

struct Entry<'a> {
    host: &'a Host,
    outcome: Outcome,
    is_held: bool,
}

impl<'a> Entry<'a> {
    fn new(host: &'a Host, exported: &HashMap<&Key, &Value>, present: &Present) -> Self {
        let Some(here) = present.get(&host.document.key) else {
            return Self { host, outcome: Outcome::Created, is_held: !host.hazards.is_empty() };
        };
        let has_changed = |key: &Key| {
            exported.get(key).zip(present.get(key)).is_some_and(|(new, old)| !has_same_content(key.kind, new, old))
        };
        let mut parts: Vec<_> = host.differences(here).into_iter().map(str::to_owned).collect();
        parts.extend(host.secrets().filter(has_changed).map(|key| key.to_string()));
        let outcome = match parts.is_empty() {
            _ if here["metadata"]["uid"] == host.source_uid => Outcome::ExportedFromHere,
            true => Outcome::AlreadyHere,
            false => Outcome::OutOfDate(parts),
        };
        Self { host, outcome, is_held: here["metadata"]["annotations"].get(HOLD).is_some() }
    }

    fn summary(&self, would_be: &str) -> String {
        match &self.outcome {
            Outcome::Created if self.is_held => format!("{would_be}HELD as {}", state(self.host)),
            Outcome::Created => format!("{would_be}adopted as {}", state(self.host)),
            Outcome::AlreadyHere if self.is_held => "already here, and still held".to_owned(),
            Outcome::AlreadyHere => "already here, left as it is".to_owned(),
            Outcome::ExportedFromHere => "exported from this metald, left as it is".to_owned(),
            Outcome::OutOfDate(parts) => {
                format!("OUT OF DATE, left as it is; the export differs in {}", parts.join(", "))
            }
        }
    }

    fn advice(&self) -> Vec<String> {
        let mut advice = Vec::new();
        if let Outcome::OutOfDate(_) = self.outcome {
            advice.push("do not release it, or remove it at the source, until the two agree".to_owned());
            advice.push(if self.is_held {
                "to take the export: delete it here, which leaves a held machine alone, and import again".to_owned()
            } else {
                format!("to take the export: add annotation {HOLD} here, only then delete it here, and import again")
            });
        }
        match self.host.obstacle() {
            Some(obstacle) => advice.push(format!("no command is printed for it: {obstacle}")),
            None if matches!(self.outcome, Outcome::AlreadyHere) && !self.is_held && self.host.is_unsettled() => {
                advice.push("the source has not finished with it; export it again when it has".to_owned());
            }
            None => {}
        }
        advice
    }
}

fn state(host: &Host) -> String {
    let state = host.exported.status.provisioning.state.to_string();
    if state.is_empty() { "new".to_owned() } else { state }
}

/// Without a client, this was a dry run.
pub fn print(plan: &Plan, present: &Present, client: Option<&Client>) {
    let exported = exported(plan);
    let entries: Vec<_> = plan.hosts.iter().map(|host| Entry::new(host, &exported, present)).collect();
    let would_be = if client.is_none() { "would be " } else { "" };
    for entry @ Entry { host, outcome, .. } in &entries {
        let Key { namespace, name, .. } = &host.document.key;
        report(format!("{namespace}/{name}: {}", one_line(&entry.summary(would_be))));
        let mut remarks = Vec::new();
        if let Outcome::Created = outcome {
            let absent = host.secrets().filter(|key| !exported.contains_key(key) && !present.contains_key(key));
            remarks.extend(host.hazards.iter().map(ToString::to_string).chain(host.notes.iter().cloned()));
            remarks.extend(absent.map(|key| format!("{key} is not in the input")));
        }
        for remark in remarks.into_iter().chain(entry.advice()) {
            report(format!("  - {}", one_line(&remark)));
        }
    }
    if !plan.skipped.is_empty() {
        let counts: Vec<_> = plan.skipped.iter().map(|(kind, count)| format!("{count} {}", one_line(kind))).collect();
        report(format!("Left out: {}.", counts.join(", ")));
    }
    match client {
        Some(client) => print_next_steps(&entries, client),
        None => print_preparation(&entries),
    }
}

/// A dry run prints no deletion, since the hosts are not here yet.
fn print_preparation(entries: &[Entry]) {
    let foreign = entries.iter().filter(|it| !matches!(it.outcome, Outcome::ExportedFromHere));
    print_commands(
        &["To detach the hosts, run this against the SOURCE. Then export them again."],
        foreign.filter(|it| it.host.is_attached()).filter_map(|it| at_source(it.host, Host::detach_command)),
    );
    report("\nThis was a dry run: nothing was changed.");
}

fn print_next_steps(entries: &[Entry], client: &Client) {
    let current = entries.iter().filter(|it| matches!(it.outcome, Outcome::Created | Outcome::AlreadyHere));
    print_commands(
        &[
            "Deleting a host at the source wipes its machine unless it is detached there.",
            "Once a host is Manageable here, remove it by running this against the SOURCE:",
        ],
        current.clone().filter_map(|it| at_source(it.host, Host::removal_command)),
    );
    let held = current.filter(|it| it.is_held && it.host.obstacle().is_none()).map(|it| it.host);
    let (unsettled, settled): (Vec<_>, Vec<_>) = held.partition(|host| host.is_unsettled());
    print_commands(
        &[
            "The source has not finished with these hosts. Run this against the SOURCE and export them again.",
            "Then delete them here, which leaves a held machine alone, and import the new export.",
        ],
        unsettled.into_iter().filter_map(|host| at_source(host, Host::detach_command)),
    );
    let kubeconfig = client.kubeconfig().display().to_string();
    print_commands(
        &[
            "metald does not contact the BMC of a held host. Release a host only when the source has let go of it",
            "and its spec and annotations say what you want. To do so, run its line without the #:",
        ],
        settled.iter().map(|host| host.release_command(&kubeconfig)),
    );
}

fn at_source(host: &Host, command: fn(&Host) -> Option<String>) -> Option<String> {
    let warning = if host.is_paused() { "# This also lifts the pause at the source.\n" } else { "" };
    command(host).map(|command| format!("{warning}{command}"))
}

fn print_commands(heading: &[&str], commands: impl Iterator<Item = String>) {
    let commands: Vec<_> = commands.collect();
    if !commands.is_empty() {
        report(format!("\n# {}\n{}", heading.join("\n# "), commands.join("\n")));
    }
}
