//! Watches. Each reads the store's history at its client's pace, so a slow one holds up nobody and in the end expires.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures_util::stream;
use http::StatusCode;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{Selector, View};
use crate::api::Server;
use crate::api::access::Caller;
use crate::api::error::{ApiError, ApiResult, json_response};
use crate::api::request::Action;
use crate::resources::kind::Kind;
use crate::store::Object;
use crate::store::embedded::Change;

const DEFAULT_SECONDS: std::ops::Range<u64> = 1800..3600;
const MAX_SECONDS: u64 = 24 * 3600;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// How many changes a stalled watch can keep alive.
const MAX_QUEUED_CHANGES: usize = 256;
const CHUNK_BYTES: usize = 32 << 10;

enum Event {
    Object(&'static str, Arc<Object>),
    Bookmark { revision: u64, ends_initial_events: bool },
    Error(ApiError),
}

struct Watcher {
    server: Arc<Server>,
    caller: Caller,
    kind: Kind,
    namespace: Option<String>,
    selector: Selector,
    view: View,
    /// Everything up to here is queued or sent.
    revision: u64,
    queue: VecDeque<Event>,
    wants_bookmarks: bool,
    next_bookmark: Instant,
    deadline: Instant,
    has_ended: bool,
}

pub(super) fn answer(server: Arc<Server>, caller: Caller, action: &Action, view: View) -> ApiResult<Response> {
    let (kind, query) = (action.key.kind, &action.query);
    let from = query.number::<u64>("resourceVersion")?.filter(|revision| *revision > 0);
    let initial_events = query.text("sendInitialEvents").map(|_| query.flag("sendInitialEvents"));
    if query.text("resourceVersionMatch") != initial_events.map(|_| "NotOlderThan") {
        return Err(ApiError::unprocessable("sendInitialEvents and resourceVersionMatch=NotOlderThan go together"));
    }
    let seconds = query.number::<u64>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
    let seconds = seconds.unwrap_or_else(|| rand::random_range(DEFAULT_SECONDS)).min(MAX_SECONDS);
    let latest = *server.store.revisions().borrow();
    let mut watcher = Watcher {
        server,
        caller,
        kind,
        namespace: action.namespace().map(str::to_owned),
        selector: Selector::parse(kind, query)?,
        view,
        revision: from.unwrap_or(latest),
        queue: VecDeque::new(),
        wants_bookmarks: query.flag("allowWatchBookmarks"),
        next_bookmark: Instant::now() + BOOKMARK_INTERVAL,
        deadline: Instant::now() + Duration::from_secs(seconds),
        has_ended: false,
    };
    if initial_events.unwrap_or(from.is_none()) {
        watcher.queue_all_objects(initial_events.is_some());
    }
    let chunks = stream::unfold(watcher, async |mut watcher| {
        let chunk = watcher.next_chunk().await?;
        Some((Ok::<_, Infallible>(chunk), watcher))
    });
    Ok(json_response(StatusCode::OK, Body::from_stream(chunks)))
}

impl Watcher {
    fn queue_all_objects(&mut self, mark_the_end: bool) {
        let (mut objects, revision) = self.server.store.snapshot(self.kind, self.namespace.as_deref());
        objects.retain(|object| self.shows(object));
        self.queue.extend(objects.into_iter().map(|object| Event::Object("ADDED", object)));
        self.revision = revision;
        if mark_the_end {
            self.queue_bookmark(true);
        }
    }

    async fn next_chunk(&mut self) -> Option<Vec<u8>> {
        while self.queue.is_empty() && !self.has_ended {
            self.queue_changes();
            if self.queue.is_empty() || Instant::now() >= self.deadline {
                self.wait().await?;
            }
        }
        if !self.server.access.still_holds(&self.caller) {
            return None;
        }
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some(event) = self.queue.pop_front()
        {
            self.write(&event, &mut chunk);
        }
        Some(chunk).filter(|chunk| !chunk.is_empty())
    }

    /// `None` if the watch ends without another word.
    async fn wait(&mut self) -> Option<()> {
        let (seen, mut revisions) = (self.revision, self.server.store.revisions());
        let changed = async { revisions.wait_for(|latest| *latest > seen).await.map(drop).ok() };
        tokio::select! {
            biased;
            () = self.server.stopping.cancelled() => return None,
            () = sleep_until(self.deadline) => self.has_ended = true,
            () = sleep_until(self.next_bookmark) => self.next_bookmark = Instant::now() + BOOKMARK_INTERVAL,
            still_running = changed => return still_running,
        }
        self.queue_bookmark(false);
        self.server.access.still_holds(&self.caller).then_some(())
    }

    fn queue_changes(&mut self) {
        let (changes, latest) = match self.server.store.changes_after(self.kind, self.revision) {
            Ok((changes, latest)) if latest >= self.revision => (changes, latest),
            // The client's version is from before a restore. This answer makes every client list again.
            Ok((_, latest)) => return self.expire(format!("too new resource version: {} ({latest})", self.revision)),
            Err(gone) => return self.expire(format!("too old resource version: {} ({})", self.revision, gone.oldest)),
        };
        for change in changes {
            if self.queue.len() >= MAX_QUEUED_CHANGES {
                return;
            }
            self.revision = change.revision;
            self.queue.extend(self.event_for(change));
        }
        self.revision = latest;
    }

    fn event_for(&self, change: Change) -> Option<Event> {
        let before = change.before.filter(|before| self.shows(before));
        Some(match (before, !change.removed && self.shows(&change.object)) {
            (None, true) => Event::Object("ADDED", change.object),
            (Some(_), true) => Event::Object("MODIFIED", change.object),
            (Some(before), false) if change.removed && !before.metadata.is_deleting() => {
                Event::Object("DELETED", change.object)
            }
            // It left the selection or lost its last finalizer. Kubernetes shows its earlier state, at the new version.
            (Some(before), false) => {
                let mut last = before.to_value().ok()?;
                last["metadata"]["resourceVersion"] = change.revision.to_string().into();
                Event::Object("DELETED", Arc::new(Object::from_value(self.kind, &last).ok()?))
            }
            (None, false) => return None,
        })
    }

    fn shows(&self, object: &Object) -> bool {
        self.namespace.as_ref().is_none_or(|namespace| *namespace == object.metadata.namespace)
            && self.caller.rights.can_see(object)
            && self.selector.matches(object)
    }

    fn queue_bookmark(&mut self, ends_initial_events: bool) {
        if self.wants_bookmarks {
            self.queue.push_back(Event::Bookmark { revision: self.revision, ends_initial_events });
        }
    }

    fn expire(&mut self, message: String) {
        self.queue.push_back(Event::Error(ApiError::expired(message)));
        self.has_ended = true;
    }

    fn write(&self, event: &Event, chunk: &mut Vec<u8>) {
        let (name, object) = match event {
            Event::Object(name, object) => (*name, self.view.render(object)),
            Event::Error(error) => ("ERROR", error.status().to_string().into()),
            Event::Bookmark { revision, ends_initial_events } => {
                let mut metadata = json!({"resourceVersion": revision.to_string()});
                if *ends_initial_events {
                    metadata["annotations"] = json!({"k8s.io/initial-events-end": "true"});
                }
                ("BOOKMARK", self.view.bookmark(self.kind, metadata).to_string().into())
            }
        };
        for part in [br#"{"type":""#, name.as_bytes(), br#"","object":"#, &object, b"}\n"] {
            chunk.extend_from_slice(part);
        }
    }
}
