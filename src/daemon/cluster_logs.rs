//! Serves hosts' logs when a cluster keeps the objects, to callers whom the cluster lets read the host.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReviewSpec};
use serde_json::json;

use crate::api::{self, ApiError};
use crate::cluster::Reviewer;
use crate::controller::Logs;
use crate::resources::kind::Kind;
use crate::store::Key;

pub(super) fn router(logs: Logs, reviewer: Reviewer) -> Router {
    let info = Kind::BareMetalHost.info();
    let answer = async move |Path((namespace, name)): Path<(String, String)>, headers: HeaderMap| {
        let key = Key::new(Kind::BareMetalHost, &namespace, &name);
        let host = ResourceAttributes {
            verb: Some("get".to_owned()),
            group: Some(info.group.to_owned()),
            resource: Some(info.plural.to_owned()),
            namespace: Some(namespace),
            name: Some(name),
            ..ResourceAttributes::default()
        };
        let what = SelfSubjectAccessReviewSpec { resource_attributes: Some(host), non_resource_attributes: None };
        reviewer.check(&headers, what).await?;
        let exchanges = logs.read(&key).ok_or_else(|| {
            let why = format!("this replica has not worked on {key}; ask the one that holds the Lease of its shard");
            ApiError::new(StatusCode::NOT_FOUND, "NotFound", why)
        })?;
        Ok::<_, ApiError>(api::log::response(&json!(exchanges)))
    };
    let path = format!("/apis/{}/{}/namespaces/{{namespace}}/{}/{{name}}/log", info.group, info.version, info.plural);
    Router::new().route(&path, get(answer))
}
