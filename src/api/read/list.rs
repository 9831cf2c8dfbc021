//! Lists, whose pages all show the same revision.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Selector, View};
use crate::api::access::Caller;
use crate::api::error::{ApiError, ApiResult};
use crate::api::request::{Action, Query};
use crate::store::Object;
use crate::store::embedded::EmbeddedStore;

/// Where the last page ended.
#[derive(Serialize, Deserialize)]
struct Cursor {
    revision: u64,
    namespace: String,
    name: String,
}

impl Cursor {
    fn parse(text: &str) -> ApiResult<Self> {
        let cursor = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        cursor.ok_or_else(|| ApiError::bad_request("the continue token is not valid"))
    }

    fn after(object: &Object, revision: u64) -> String {
        let (namespace, name) = position(object);
        let cursor = Self { revision, namespace: namespace.to_owned(), name: name.to_owned() };
        BASE64_URL_SAFE_NO_PAD.encode(json!(cursor).to_string())
    }
}

pub(super) fn answer(store: &EmbeddedStore, caller: &Caller, action: &Action, view: View) -> ApiResult<Response> {
    let (kind, query) = (action.key.kind, &action.query);
    let selector = Selector::parse(kind, query)?;
    let limit = query.number::<i64>("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
    let cursor = query.text("continue").map(Cursor::parse).transpose()?;
    let (wanted, is_exact) = wanted_revision(query, cursor.as_ref())?;

    let (mut objects, mut revision) = store.snapshot(kind, action.namespace());
    if wanted > revision {
        let message = format!("Too large resource version: {wanted}, current: {revision}");
        let error = ApiError::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", message);
        return Err(error.with_cause("ResourceVersionTooLarge", "Too large resource version", ""));
    }
    if is_exact {
        (objects, revision) = (rewound(store, action, objects, wanted)?, wanted);
    }
    let start = cursor.map_or(0, |cursor| {
        objects.partition_point(|object| position(object) <= (cursor.namespace.as_str(), cursor.name.as_str()))
    });
    let mut rest = objects.drain(start..).filter(|object| caller.rights.can_see(object) && selector.matches(object));
    let page: Vec<_> = rest.by_ref().take(limit.unwrap_or(usize::MAX)).collect();

    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let (Some(last), Some(_)) = (page.last(), rest.next()) {
        metadata["continue"] = Cursor::after(last, revision).into();
        if selector.is_empty() {
            metadata["remainingItemCount"] = (rest.count() + 1).into();
        }
    }
    Ok(view.respond_with_list(kind, metadata, page))
}

/// The least revision that will do, and whether only that one will.
fn wanted_revision(query: &Query, cursor: Option<&Cursor>) -> ApiResult<(u64, bool)> {
    let refuse = |why: &str| Err(ApiError::unprocessable(why));
    if query.text("sendInitialEvents").is_some() {
        return refuse("sendInitialEvents is only for watches");
    }
    match (query.number("resourceVersion")?, query.text("resourceVersionMatch"), cursor) {
        (None | Some(0), None, Some(cursor)) => Ok((cursor.revision, true)),
        (_, None, Some(_)) => Err(ApiError::bad_request("a resourceVersion cannot be combined with continue")),
        (_, Some(_), Some(_)) => refuse("resourceVersionMatch cannot be combined with continue"),
        (version, None, None) => Ok((version.unwrap_or_default(), false)),
        (Some(version), Some("NotOlderThan"), None) => Ok((version, false)),
        (Some(version @ 1..), Some("Exact"), None) => Ok((version, true)),
        _ => refuse("resourceVersionMatch must be NotOlderThan or Exact, and needs a resourceVersion"),
    }
}

/// Undoes the changes after `revision`.
fn rewound(
    store: &EmbeddedStore,
    action: &Action,
    mut objects: Vec<Arc<Object>>,
    revision: u64,
) -> ApiResult<Vec<Arc<Object>>> {
    let (changes, _) = store
        .changes_after(action.key.kind, revision)
        .map_err(|_| ApiError::expired("that version of the list is too old; list again from the start"))?;
    let in_scope = |object: &Object| action.namespace().is_none_or(|namespace| object.metadata.namespace == namespace);
    let mut earlier = BTreeMap::new();
    for change in changes.iter().filter(|change| in_scope(&change.object)) {
        earlier.entry(position(&change.object)).or_insert(&change.before);
    }
    objects.retain(|object| !earlier.contains_key(&position(object)));
    objects.extend(earlier.into_values().flatten().cloned());
    objects.sort_by(|a, b| position(a).cmp(&position(b)));
    Ok(objects)
}

fn position(object: &Object) -> (&str, &str) {
    (&object.metadata.namespace, &object.metadata.name)
}
