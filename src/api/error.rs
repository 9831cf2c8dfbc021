//! Refusals, in the form of Kubernetes' `Status`.

use std::fmt::Display;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::resources::kind::Kind;
use crate::resources::validation::FieldFault;
use crate::store::{Key, StoreError};

const MAX_LISTED_FAULTS: usize = 100;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    pub fn bad_request(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", "Unauthorized")
    }

    pub fn forbidden(key: &Key, why: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "Forbidden", format!("{} is forbidden: {why}", subject(key))).about(key)
    }

    pub fn not_found(key: &Key) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", format!("{} not found", subject(key))).about(key)
    }

    pub fn no_such_path() -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource")
    }

    pub fn method_not_allowed() -> Self {
        let message = "the server does not allow this method on the requested resource";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn conflict(key: &Key, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {}: {why}", subject(key));
        Self::new(StatusCode::CONFLICT, "Conflict", message).about(key)
    }

    pub fn modified(key: &Key) -> Self {
        Self::conflict(
            key,
            "the object has been modified; please apply your changes to the latest version and try again",
        )
    }

    pub fn expired(message: impl Display) -> Self {
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub fn too_large(message: impl Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", message)
    }

    pub fn unsupported_media_type(accepted: &[&str]) -> Self {
        let message = format!("the request's Content-Type must be one of: {}", accepted.join(", "));
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", message)
    }

    /// For options and patches that are well-formed but cannot be used.
    pub fn unprocessable(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
    }

    pub fn invalid(key: &Key, faults: &[FieldFault]) -> Self {
        let faults = &faults[..faults.len().min(MAX_LISTED_FAULTS)];
        let listed = match faults {
            [only] => only.to_string(),
            _ => format!("[{}]", faults.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        };
        let subject = with_group(key.kind, key.kind.name());
        let mut error = Self::unprocessable(format!("{subject} {:?} is invalid: {listed}", key.name)).about(key);
        error.details["kind"] = key.kind.name().into();
        faults.iter().fold(error, |error, fault| {
            error.with_cause(fault.reason.cause(), &fault.message(), &fault.path.to_string())
        })
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub fn with_cause(mut self, reason: &str, message: &str, field: &str) -> Self {
        let cause = json!({"reason": reason, "message": message, "field": field});
        match &mut self.details["causes"] {
            Value::Array(causes) => causes.push(cause),
            causes => *causes = json!([cause]),
        }
        self
    }

    pub fn status(&self) -> Value {
        let mut status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": self.code.as_u16(), "reason": self.reason, "message": self.message,
        });
        if !self.details.is_null() {
            status["details"] = self.details.clone();
        }
        status
    }

    fn about(self, key: &Key) -> Self {
        Self { details: details_of(key), ..self }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        match &error {
            StoreError::NotFound(key) => Self::not_found(key),
            StoreError::AlreadyExists(key) => {
                Self::new(StatusCode::CONFLICT, "AlreadyExists", format!("{} already exists", subject(key))).about(key)
            }
            StoreError::Conflict(key) => Self::modified(key),
            StoreError::Malformed(_) => Self::bad_request(error),
            StoreError::Unavailable(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        json_response(self.code, self.status().to_string())
    }
}

pub fn json_response(code: StatusCode, body: impl Into<Body>) -> Response {
    (code, [(CONTENT_TYPE, "application/json")], body.into()).into_response()
}

/// How a `Status` names an object.
pub fn details_of(key: &Key) -> Value {
    let info = key.kind.info();
    let fields = [("name", key.name.as_str()), ("group", info.group), ("kind", info.plural)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Such as `baremetalhosts.metal3.io`.
pub fn resource_name(kind: Kind) -> String {
    with_group(kind, kind.info().plural)
}

fn with_group(kind: Kind, name: &str) -> String {
    if kind.is_custom() { format!("{name}.{}", kind.info().group) } else { name.to_owned() }
}

fn subject(key: &Key) -> String {
    match key.name.as_str() {
        "" => resource_name(key.kind),
        name => format!("{} {name:?}", resource_name(key.kind)),
    }
}
