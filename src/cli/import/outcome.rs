//! Says what an import did to each host, and what is left to do.

use std::collections::HashSet;

use super::Present;
use crate::cli::client::Client;
use crate::cli::output::{one_line, report};
use crate::cli::situation;
use crate::manifest::import::{Host, Plan};
use crate::resources::annotations::HOLD;
use crate::store::Key;

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Adopted,
    Held,
    AlreadyHere,
    StillHeld,
    /// Held since an earlier import, in a state that the source has left.
    OutOfDate,
}

fn outcome(host: &Host, present: &Present) -> Outcome {
    match present.get(&host.document.key) {
        None if host.hazards.is_empty() => Outcome::Adopted,
        None => Outcome::Held,
        Some(here) if here["metadata"]["annotations"].get(HOLD).is_none() => Outcome::AlreadyHere,
        Some(here) if situation::state(here) == state(host) || host.awaits_restoring(here) => Outcome::StillHeld,
        Some(_) => Outcome::OutOfDate,
    }
}

fn state(host: &Host) -> String {
    let state = host.exported.status.provisioning.state.to_string();
    if state.is_empty() { "new".to_owned() } else { state }
}

/// Without a client, this was a dry run.
pub fn print(plan: &Plan, present: &Present, client: Option<&Client>) {
    let exported: HashSet<_> = plan.companions.iter().map(|companion| &companion.document.key).collect();
    let hosts: Vec<_> = plan.hosts.iter().map(|host| (host, outcome(host, present))).collect();
    let would_be = if client.is_none() { "would be " } else { "" };
    for (host, outcome) in &hosts {
        let Key { namespace, name, .. } = &host.document.key;
        let words = match outcome {
            Outcome::Adopted => format!("{would_be}adopted as {}", state(host)),
            Outcome::Held => format!("{would_be}HELD as {}", state(host)),
            Outcome::AlreadyHere => "already here, left as it is".to_owned(),
            Outcome::StillHeld => "already here, and still held".to_owned(),
            Outcome::OutOfDate => "held here in an older state; delete it here, then import again".to_owned(),
        };
        report(format!("{namespace}/{name}: {words}"));
        if matches!(outcome, Outcome::Adopted | Outcome::Held) {
            let absent = host.secrets().filter(|key| !exported.contains(key) && !present.contains_key(key));
            let remarks = host.hazards.iter().map(ToString::to_string).chain(host.notes.iter().cloned());
            for remark in remarks.chain(absent.map(|key| format!("{key} is not in the input"))) {
                report(format!("  - {}", one_line(&remark)));
            }
        }
    }
    if !plan.skipped.is_empty() {
        let counts: Vec<_> = plan.skipped.iter().map(|(kind, count)| format!("{count} {}", one_line(kind))).collect();
        report(format!("Left out: {}.", counts.join(", ")));
    }
    match client {
        Some(client) => print_next_steps(&hosts, client),
        None => print_preparation(plan),
    }
}

/// A dry run prints no deletion, since the hosts are not here yet.
fn print_preparation(plan: &Plan) {
    let attached = plan.hosts.iter().filter(|host| host.is_attached()).filter_map(Host::detach_command);
    print_commands(&["To detach the hosts, run this against the SOURCE. Then export them again."], attached);
    report("\nThis was a dry run: nothing was changed.");
}

fn print_next_steps(hosts: &[(&Host, Outcome)], client: &Client) {
    let current = hosts.iter().filter(|(_, outcome)| *outcome != Outcome::OutOfDate);
    let (unsettled, settled): (Vec<_>, Vec<_>) =
        current.partition(|(host, outcome)| host.is_unsettled() && *outcome != Outcome::AlreadyHere);
    print_commands(
        &[
            "Deleting a host at the source wipes its machine unless it is detached there.",
            "To remove these hosts safely, run this against the SOURCE:",
        ],
        settled.iter().map(|(host, _)| host.removal_command()),
    );
    print_commands(
        &[
            "The source has not finished with these hosts. Run this against the SOURCE and export them again.",
            "Then delete them here, which leaves a held machine alone, and import the new export.",
        ],
        unsettled.iter().filter_map(|(host, _)| host.detach_command()),
    );
    let kubeconfig = client.kubeconfig().display().to_string();
    let held = settled.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Held | Outcome::StillHeld));
    print_commands(
        &[
            "metald does not contact a held host's BMC. Release a host only when the source has let go of it",
            "and its spec and annotations say what you want:",
        ],
        held.map(|(host, _)| host.release_command(&kubeconfig)),
    );
}

fn print_commands(heading: &[&str], commands: impl Iterator<Item = String>) {
    let commands: Vec<_> = commands.collect();
    if !commands.is_empty() {
        report(format!("\n# {}\n{}", heading.join("\n# "), commands.join("\n")));
    }
}
