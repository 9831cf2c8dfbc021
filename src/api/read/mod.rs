//! Get, list and watch. Stored JSON is sent as it is wherever the client wants whole objects.

mod list;
mod selector;
mod table;
mod view;
mod watch;

use std::sync::Arc;

use axum::response::Response;
use http::{HeaderMap, StatusCode};

pub use self::selector::Selector;
pub use self::view::View;
use super::Server;
use super::access::Caller;
use super::error::{ApiError, ApiResult};
use super::request::{Action, Verb};

pub fn answer(server: &Arc<Server>, caller: Caller, action: &Action, headers: &HeaderMap) -> ApiResult<Response> {
    caller.authorize(action)?;
    let view = View::negotiate(headers, &action.query)?;
    match action.verb {
        Verb::List => list::answer(&server.store, &caller, action, view),
        Verb::Watch => watch::answer(server.clone(), caller, action, view),
        _ => {
            let object = server.store.object(&action.key).ok_or_else(|| ApiError::not_found(&action.key))?;
            Ok(view.respond(StatusCode::OK, &object))
        }
    }
}
