//! Deletes an object or a selection. What happens to dependents is left to the collector, through finalizers.

use std::sync::Arc;

use axum::response::Response;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::options::is_dry_run;
use super::{MAX_ATTEMPTS, Writing};
use crate::api::PERMANENT_NAMESPACES;
use crate::api::body::Payload;
use crate::api::error::{ApiError, ApiResult, details_of, json_response};
use crate::api::read::{Selector, View};
use crate::api::request::{Action, Verb};
use crate::resources::kind::Kind;
use crate::resources::validation::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use crate::store::embedded::{Write, Written};
use crate::store::{Key, Object, Part, StoreError};

const CONCURRENT_DELETIONS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    dry_run: Option<Vec<String>>,
    orphan_dependents: Option<bool>,
    preconditions: Option<Preconditions>,
    propagation_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preconditions {
    resource_version: Option<String>,
    uid: Option<String>,
}

#[derive(Clone, Copy)]
enum Policy {
    Background,
    Foreground,
    Orphan,
}

struct Deletion<'a> {
    writing: &'a Writing,
    dry_run: bool,
    policy: Option<Policy>,
    preconditions: Preconditions,
}

pub async fn answer(writing: &Writing, payload: &Payload, view: View) -> ApiResult<Response> {
    let Action { verb, key, .. } = &writing.action;
    let deletion = Deletion::parse(writing, payload)?;
    if *verb == Verb::DeleteCollection {
        return deletion.delete_selection(view).await;
    }
    if key.kind == Kind::Namespace && PERMANENT_NAMESPACES.contains(&key.name.as_str()) {
        return Err(ApiError::forbidden(key, "this namespace may not be deleted"));
    }
    let written = deletion.delete(key, |_| true).await?;
    if !written.removed {
        return Ok(view.respond(StatusCode::OK, &written.object));
    }
    let mut details = details_of(key);
    details["uid"] = written.object.metadata.uid.as_str().into();
    let status = json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "details": details});
    Ok(json_response(StatusCode::OK, status.to_string()))
}

impl<'a> Deletion<'a> {
    /// Takes options from both the body and the query, so that a dry run asked for in either is one.
    fn parse(writing: &'a Writing, payload: &Payload) -> ApiResult<Self> {
        let Action { key, query, .. } = &writing.action;
        let options = match payload.is_empty() {
            true => DeleteOptions::default(),
            false => serde_json::from_value(payload.decode(key.kind)?.value)
                .map_err(|error| ApiError::bad_request(format!("the body is not DeleteOptions: {error}")))?,
        };
        let orphan =
            options.orphan_dependents.or(query.text("orphanDependents").map(|_| query.flag("orphanDependents")));
        let policy = match (options.propagation_policy.as_deref().or(query.text("propagationPolicy")), orphan) {
            (None, None) => None,
            (Some("Background"), None) | (None, Some(false)) => Some(Policy::Background),
            (Some("Orphan"), None) | (None, Some(true)) => Some(Policy::Orphan),
            (Some("Foreground"), None) => Some(Policy::Foreground),
            _ => {
                let rule = "propagationPolicy must be Background, Foreground or Orphan, and excludes orphanDependents";
                return Err(ApiError::unprocessable(rule));
            }
        };
        let dry_run = is_dry_run(options.dry_run.iter().flatten().map(String::as_str).chain(query.all("dryRun")))?;
        Ok(Self { writing, dry_run, policy, preconditions: options.preconditions.unwrap_or_default() })
    }

    async fn delete_selection(&self, view: View) -> ApiResult<Response> {
        let action = &self.writing.action;
        if action.query.text("limit").or(action.query.text("continue")).is_some() {
            return Err(ApiError::bad_request("a collection is deleted whole; use a selector in place of limit"));
        }
        let selector = &Selector::parse(action.key.kind, &action.query)?;
        let (mut objects, revision) = self.writing.server.store.snapshot(action.key.kind, action.namespace());
        objects.retain(|object| selector.matches(object));
        let delete = |listed: Arc<Object>| async move {
            self.delete(&listed.key(), |now| now.metadata.uid == listed.metadata.uid && selector.matches(now)).await
        };
        let deletions: Vec<_> = objects.iter().cloned().map(delete).collect();
        let results: Vec<_> = stream::iter(deletions).buffer_unordered(CONCURRENT_DELETIONS).collect().await;
        match results.into_iter().filter_map(Result::err).find(|error| error.code != StatusCode::NOT_FOUND) {
            Some(error) => Err(error),
            None => {
                Ok(view.respond_with_list(action.key.kind, json!({"resourceVersion": revision.to_string()}), objects))
            }
        }
    }

    async fn delete(&self, key: &Key, is_meant: impl Fn(&Object) -> bool) -> ApiResult<Written> {
        for _ in 0..MAX_ATTEMPTS {
            let current = self.writing.server.store.object(key).filter(|object| is_meant(object));
            let current = current.ok_or_else(|| ApiError::not_found(key))?;
            let (wanted, found) = (&self.preconditions, &current.metadata);
            for (name, wanted, found) in [
                ("UID", &wanted.uid, &found.uid),
                ("resourceVersion", &wanted.resource_version, &found.resource_version),
            ] {
                if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != found) {
                    return Err(ApiError::conflict(
                        key,
                        format!("Precondition failed: its {name} is {found}, not {wanted}"),
                    ));
                }
            }
            match self.mark_and_delete(current).await {
                Err(error) if error.is_race() => {}
                result => return Ok(result?),
            }
        }
        Err(ApiError::modified(key))
    }

    /// The policy's finalizer is stored first. Cut short there, it only presets the policy of a later deletion.
    async fn mark_and_delete(&self, mut current: Arc<Object>) -> Result<Written, StoreError> {
        if let Some(finalizers) = self.changed_finalizers(&current) {
            let mut next = current.to_value()?;
            let finalizers = Some(finalizers).filter(|names| !names.is_empty());
            json_patch::merge(&mut next, &json!({"metadata": {"finalizers": finalizers}}));
            let write = Write::Update { current: &current, next, part: Part::Main };
            let written = self.writing.commit(write, self.dry_run).await?;
            if written.removed {
                return Ok(written);
            }
            current = written.object;
        }
        self.writing.commit(Write::Delete { current: &current }, self.dry_run).await
    }

    fn changed_finalizers(&self, object: &Object) -> Option<Vec<String>> {
        let wanted = match self.policy.filter(|_| object.kind != Kind::Event)? {
            Policy::Background => None,
            Policy::Foreground => Some(FOREGROUND_FINALIZER),
            Policy::Orphan => Some(ORPHAN_FINALIZER),
        };
        let mut finalizers = object.metadata.finalizers.clone();
        finalizers.retain(|name| {
            Some(name.as_str()) == wanted || ![FOREGROUND_FINALIZER, ORPHAN_FINALIZER].contains(&name.as_str())
        });
        finalizers.extend(wanted.filter(|name| !object.metadata.has_finalizer(name)).map(str::to_owned));
        (finalizers != object.metadata.finalizers).then_some(finalizers)
    }
}
