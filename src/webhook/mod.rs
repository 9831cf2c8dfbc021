//! A validating admission webhook, which holds a cluster to the rules of the embedded API.
//!
//! It asks for no credential: it keeps no state, and its answer is made only of the request.

mod ca_bundle;
#[cfg(test)]
mod tests;

use std::time::Duration;

use axum::body::Body;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub use self::ca_bundle::keep_ca_bundle;
use crate::api::{ApiError, MAX_BODY_BYTES, decode_json};
use crate::resources::admission::{self, admit};
use crate::resources::kind::Kind;
use crate::store::Key;

pub const PATH: &str = "/validate";
const API_VERSION: &str = "admission.k8s.io/v1";
/// An object in its new and its stored form, and who sent it.
const MAX_REVIEW_BYTES: usize = 2 * MAX_BODY_BYTES + (1 << 20);
/// By then the API server has given up.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    uid: String,
    kind: GroupVersionKind,
    sub_resource: Option<String>,
    /// Absent in a deletion.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    old_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct GroupVersionKind {
    group: String,
    version: String,
    kind: String,
}

pub fn router() -> Router {
    Router::new().route(PATH, post(review))
}

async fn review(body: Body) -> Result<Json<Value>, ApiError> {
    let bytes = match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_REVIEW_BYTES).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(ApiError::too_large(format!("a review may have at most {} MiB", MAX_REVIEW_BYTES >> 20)));
        }
        Ok(Err(error)) => return Err(ApiError::bad_request(format!("cannot read the request's body: {error}"))),
        Err(_) => return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "Timeout", "the body came too slowly")),
    };
    let Review { api_version, request } = serde_json::from_slice(&bytes)
        .map_err(|error| ApiError::bad_request(format!("the body is not an AdmissionReview: {error}")))?;
    if api_version != API_VERSION {
        return Err(ApiError::bad_request(format!("apiVersion must be {API_VERSION}")));
    }
    let response = match judge(&request) {
        Ok(()) => json!({"uid": request.uid, "allowed": true}),
        Err(refusal) => json!({"uid": request.uid, "allowed": false, "status": refusal.status()}),
    };
    Ok(Json(json!({"apiVersion": API_VERSION, "kind": "AdmissionReview", "response": response})))
}

/// The API server has already checked the object against its CRD, which may be newer than our schema.
fn judge(request: &Request) -> Result<(), ApiError> {
    let GroupVersionKind { group, version, kind } = &request.kind;
    let kind = Kind::from_type(&format!("{group}/{version}"), kind).filter(|kind| admission::KINDS.contains(kind));
    let is_main_part = request.sub_resource.as_ref().is_none_or(String::is_empty);
    let Some((kind, object)) = kind.zip(request.object).filter(|_| is_main_part) else { return Ok(()) };

    let object = decode_json(object.get())?;
    let stored = request.old_object.map(|stored| decode_json(stored.get())).transpose()?;
    let faults = admit(kind, &object, stored.as_ref());
    if faults.is_empty() {
        return Ok(());
    }
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap_or_default());
    Err(ApiError::invalid(&Key::new(kind, namespace, name), &faults))
}
