//! Follows every link from the service root, nearest first, within limits.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{Recording, place_of};
use crate::bmc::redfish::Unread;
use crate::resources::fault::Fault;

const ROOT: &str = "/redfish/v1";
pub const MAX_REQUESTS: usize = 5000;
const MAX_MIB: usize = 32;
const MAX_TIME: Duration = Duration::from_mins(20);
const MAX_UNANSWERED: usize = 8;
const PARALLEL_READS: usize = 4;
const NEXT_PAGE: &str = "Members@odata.nextLink";
/// Logs, sessions, accounts, certificates and subscribers are private. The rest is bulk that metald never reads.
const SKIPPED: [&str; 9] = [
    "sessions",
    "accountservice",
    "accounts",
    "entries",
    "subscriptions",
    "jsonschemas",
    "registries",
    "telemetryservice",
    "$metadata",
];
const SKIPPED_PARTS: [&str; 6] = ["logservice", "certificate", "httpscert", "snmpuser", "federation", "activehealth"];

/// A resource, or a later page of it.
struct Wanted {
    path: String,
    link: String,
    is_page: bool,
}

struct Crawl {
    queue: VecDeque<Wanted>,
    seen: HashSet<String>,
    bytes: usize,
    recording: Recording,
}

pub async fn crawl<F: Future<Output = Result<Value, Unread>>>(fetch: impl Fn(String) -> F) -> Result<Recording, Fault> {
    let deadline = Instant::now() + MAX_TIME;
    let recording = Recording { documents: BTreeMap::new(), gaps: Vec::new(), cut_short: None };
    let mut crawl = Crawl { queue: VecDeque::new(), seen: [ROOT.to_owned()].into(), bytes: 0, recording };
    let root = Wanted { path: ROOT.to_owned(), link: format!("{ROOT}/"), is_page: false };
    let document = fetch(root.link.clone()).await.map_err(|unread| unread.fault)?;
    crawl.keep(root, document);

    let (mut running, mut unanswered) = (FuturesUnordered::new(), 0);
    let stopped = loop {
        while running.len() < PARALLEL_READS
            && let Some(wanted) = crawl.queue.pop_front()
        {
            let answer = fetch(wanted.link.clone());
            running.push(async { (wanted, answer.await) });
        }
        match timeout_at(deadline, running.next()).await {
            Err(_) => break Some(format!("it took more than {} minutes", MAX_TIME.as_secs() / 60)),
            Ok(None) => break None,
            Ok(Some((wanted, Ok(document)))) => {
                unanswered = 0;
                crawl.keep(wanted, document);
            }
            Ok(Some((wanted, Err(Unread { fault, was_answered })))) => {
                crawl.recording.gaps.push(format!("{}: {fault}", wanted.path));
                unanswered = if was_answered { 0 } else { unanswered + 1 };
                if unanswered == MAX_UNANSWERED {
                    break Some(fault.message);
                }
            }
        }
        if crawl.bytes > MAX_MIB << 20 {
            break Some(format!("the tree is larger than {MAX_MIB} MiB"));
        }
    };
    let mut recording = crawl.recording;
    recording.cut_short = stopped.or(recording.cut_short);
    Ok(recording)
}

impl Crawl {
    /// A mockup has no pages, so their members join the first one.
    fn keep(&mut self, wanted: Wanted, mut document: Value) {
        self.bytes += document.to_string().len();
        let next = document.as_object_mut().and_then(|fields| fields.remove(NEXT_PAGE));
        if let Some(next) = next.as_ref().and_then(Value::as_str) {
            self.want(next.to_owned(), Wanted { path: wanted.path.clone(), link: next.to_owned(), is_page: true });
        }
        self.follow_links(&document);
        match self.recording.documents.get_mut(&wanted.path).filter(|_| wanted.is_page) {
            Some(first) => {
                if let Some((Value::Array(all), Value::Array(more))) =
                    first.get_mut("Members").zip(document.get_mut("Members"))
                {
                    all.append(more);
                }
            }
            None => drop(self.recording.documents.insert(wanted.path, document)),
        }
    }

    fn follow_links(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.follow_links(item)),
            Value::Object(fields) => {
                let links = ["@odata.id", "@Redfish.ActionInfo"].iter().filter_map(|key| fields.get(*key)?.as_str());
                for wanted in links.filter_map(resource_at) {
                    self.want(wanted.path.to_lowercase(), wanted);
                }
                fields.values().for_each(|field| self.follow_links(field));
            }
            _ => {}
        }
    }

    fn want(&mut self, name: String, wanted: Wanted) {
        if self.seen.contains(&name) {
            return;
        }
        if self.seen.len() == MAX_REQUESTS {
            self.recording.cut_short = Some(format!("the tree has more than {MAX_REQUESTS} resources"));
            return;
        }
        self.seen.insert(name);
        self.queue.push_back(wanted);
    }
}

fn resource_at(link: &str) -> Option<Wanted> {
    let url = Url::parse("http://bmc.invalid").ok()?.join(link).ok()?;
    let path = percent_decode_str(url.path()).decode_utf8().ok()?.trim_end_matches('/').to_owned();
    let is_skipped = path
        .to_lowercase()
        .split('/')
        .any(|segment| SKIPPED.contains(&segment) || SKIPPED_PARTS.iter().any(|part| segment.contains(part)));
    (!is_skipped && place_of(&path).is_some()).then(|| Wanted { path, link: url.path().to_owned(), is_page: false })
}
