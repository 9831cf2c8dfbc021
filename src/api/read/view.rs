//! The forms in which a client can ask to see objects.

use std::convert::Infallible;
use std::iter;
use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::ACCEPT;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::table;
use crate::api::error::{ApiError, ApiResult, json_response};
use crate::api::request::Query;
use crate::resources::kind::Kind;
use crate::store::Object;

const META_VERSION: &str = "meta.k8s.io/v1";
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Whole,
    Metadata,
    Table(RowObject),
}

/// What each row of a Table carries beside its cells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowObject {
    None,
    Metadata,
    Whole,
}

impl View {
    /// Takes the first acceptable form that is JSON.
    pub fn negotiate(headers: &HeaderMap, query: &Query) -> ApiResult<Self> {
        let row_object = match query.text("includeObject") {
            None | Some("Metadata") => RowObject::Metadata,
            Some("None") => RowObject::None,
            Some("Object") => RowObject::Whole,
            Some(_) => return Err(ApiError::bad_request("includeObject must be None, Metadata or Object")),
        };
        let accept = headers.get(ACCEPT).and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
        let view = accept.unwrap_or("*/*").split(',').find_map(|offer| {
            let parameter = |name: &str| offer.split(';').find_map(|part| part.trim().strip_prefix(name));
            offer
                .split(';')
                .next()
                .filter(|media| matches!(media.trim(), "application/json" | "application/*" | "*/*"))?;
            match (parameter("as="), parameter("v=")) {
                (None, _) => Some(Self::Whole),
                (Some("Table"), Some("v1")) => Some(Self::Table(row_object)),
                (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), Some("v1")) => Some(Self::Metadata),
                _ => None,
            }
        });
        view.ok_or_else(|| {
            ApiError::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", "answers are application/json only")
        })
    }

    pub fn respond(self, code: StatusCode, object: &Object) -> Response {
        json_response(code, self.render(object))
    }

    /// Renders the items as the client reads them, so that a long list is never in memory whole.
    pub fn respond_with_list(self, kind: Kind, metadata: Value, objects: Vec<Arc<Object>>) -> Response {
        let (head, items_name) = match self {
            Self::Whole => (typed(&kind.api_version(), &format!("{kind}List"), metadata), "items"),
            Self::Metadata => (typed(META_VERSION, "PartialObjectMetadataList", metadata), "items"),
            Self::Table(_) => (table_head(kind, metadata), "rows"),
        };
        let mut opening = head.to_string();
        opening.pop();
        opening.push_str(&format!(r#","{items_name}":["#));

        let mut objects = objects.into_iter().peekable();
        let items = iter::from_fn(move || {
            let mut chunk = Vec::new();
            while chunk.len() < CHUNK_BYTES
                && let Some(object) = objects.next()
            {
                chunk.extend_from_slice(&self.item(&object));
                chunk.extend(objects.peek().map(|_| b','));
            }
            Some(chunk).filter(|chunk| !chunk.is_empty())
        });
        let chunks = iter::once(opening.into_bytes()).chain(items).chain([b"]}\n".to_vec()]);
        json_response(StatusCode::OK, Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>)))
    }

    pub(super) fn render(self, object: &Object) -> Bytes {
        let Self::Table(row_object) = self else { return self.item(object) };
        let mut table = table_head(object.kind, json!({"resourceVersion": object.metadata.resource_version}));
        table["rows"] = json!([row(object, row_object)]);
        table.to_string().into()
    }

    pub(super) fn bookmark(self, kind: Kind, metadata: Value) -> Value {
        match self {
            Self::Whole => typed(&kind.api_version(), kind.name(), metadata),
            Self::Metadata => partial(metadata),
            Self::Table(_) => table_head(kind, metadata),
        }
    }

    fn item(self, object: &Object) -> Bytes {
        match self {
            Self::Whole => object.json().clone(),
            Self::Metadata => partial(parsed(object)["metadata"].take()).to_string().into(),
            Self::Table(row_object) => row(object, row_object).to_string().into(),
        }
    }
}

fn row(object: &Object, row_object: RowObject) -> Value {
    let mut value = parsed(object);
    let mut row = json!({"cells": table::cells(object.kind, &value, Timestamp::now())});
    row["object"] = match row_object {
        RowObject::None => Value::Null,
        RowObject::Metadata => partial(value["metadata"].take()),
        RowObject::Whole => value,
    };
    row
}

/// The store holds only valid JSON.
fn parsed(object: &Object) -> Value {
    object.to_value().unwrap_or_default()
}

fn table_head(kind: Kind, metadata: Value) -> Value {
    let mut head = typed(META_VERSION, "Table", metadata);
    head["columnDefinitions"] = table::definitions(kind);
    head
}

fn partial(metadata: Value) -> Value {
    typed(META_VERSION, "PartialObjectMetadata", metadata)
}

fn typed(api_version: &str, kind: &str, metadata: Value) -> Value {
    Value::from_iter([("apiVersion", api_version.into()), ("kind", kind.into()), ("metadata", metadata)])
}
