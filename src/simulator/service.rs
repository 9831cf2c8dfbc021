//! A request's way through a simulated BMC: faults, login, preconditions and tasks.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::request::Parts;
use http::{Method, Request};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::documents::{self, ROOT, SESSIONS, SUBSCRIPTIONS, TASK_MONITORS};
use super::faults::TaskOutcome;
use super::listener::Answer;
use super::reply::Reply;
use super::state::{Shared, State, Write};
use super::writes;

const MAX_BODY_BYTES: usize = 64 * 1024;
/// As many as an iDRAC has, so that a client that leaks sessions is noticed.
const MAX_SESSIONS: usize = 8;

struct Call {
    head: Parts,
    body: Value,
}

impl Call {
    fn path(&self) -> &str {
        self.head.uri.path().trim_end_matches('/')
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }
}

pub async fn answer(shared: Arc<Shared>, request: Request<Incoming>) -> Answer {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.ok()?.to_bytes();
    let call = Call { head, body: serde_json::from_slice(&body).unwrap_or_default() };
    let faults = {
        let mut state = shared.lock();
        state.requests += 1;
        state.faults.clone()
    };
    if faults.hang {
        end_of_hang(&shared).await;
        return None;
    }
    if !faults.latency.is_zero() {
        tokio::time::sleep(faults.latency).await;
    }

    let mut state = shared.lock();
    let reply = route(&shared, &mut state, &call);
    if call.head.method != Method::GET {
        let carried_out = reply.status < 300 && !call.path().starts_with(SESSIONS);
        let (method, path) = (call.head.method.to_string(), call.path().to_owned());
        state.writes.push(Write { method, path, body: call.body, status: reply.status });
        if carried_out && count_down(&mut state.faults.drop_after_write) {
            return None;
        }
    }
    reply.into_response()
}

async fn end_of_hang(shared: &Shared) {
    loop {
        let changed = shared.faults_changed.notified();
        if !shared.lock().faults.hang {
            return;
        }
        changed.await;
    }
}

fn count_down(remaining: &mut usize) -> bool {
    remaining.checked_sub(1).map(|fewer| *remaining = fewer).is_some()
}

fn route(shared: &Arc<Shared>, state: &mut State, call: &Call) -> Reply {
    let (method, path) = (call.head.method.as_str(), call.path());
    if count_down(&mut state.faults.unavailable) {
        return Reply::error(503, "ServiceTemporarilyUnavailable", "The service is not ready.");
    }
    match (method, path) {
        ("GET", ROOT) => read(state, path),
        ("POST", SESSIONS) if state.options.sessions => log_in(state, &call.body),
        ("POST", SESSIONS) => Reply::not_found(),
        _ if !is_logged_in(state, call) => unauthorized(),
        ("GET", _) => read(state, path),
        ("DELETE", _) => delete(state, path),
        ("POST" | "PATCH", _) if !call.body.is_object() => {
            Reply::error(400, "MalformedJSON", "The body is not a JSON object.")
        }
        ("POST", SUBSCRIPTIONS) => subscribe(state, &call.body),
        ("PATCH", _) => failed_precondition(state, call).unwrap_or_else(|| write(shared, state, call)),
        ("POST", _) => write(shared, state, call),
        _ => Reply::error(405, "OperationNotAllowed", "The method is not allowed."),
    }
}

fn unauthorized() -> Reply {
    Reply::error(401, "NoValidSession", "The login was refused.").with("WWW-Authenticate", r#"Basic realm="Redfish""#)
}

fn is_logged_in(state: &mut State, call: &Call) -> bool {
    if let Some(token) = call.header("X-Auth-Token") {
        return state.sessions.values().any(|known| known == token);
    }
    let Some(given) = call.header("Authorization") else { return false };
    let login = format!("{}:{}", state.options.username, state.options.password);
    let is_right = given == format!("Basic {}", BASE64_STANDARD.encode(login));
    if !is_right {
        state.login_attempts += 1;
        state.failed_logins += 1;
    }
    is_right
}

fn log_in(state: &mut State, body: &Value) -> Reply {
    state.login_attempts += 1;
    if body["UserName"] != state.options.username || body["Password"] != state.options.password {
        state.failed_logins += 1;
        return unauthorized();
    }
    if state.sessions.len() >= MAX_SESSIONS {
        return Reply::error(503, "SessionLimitExceeded", "Every session is in use.");
    }
    let (id, token) = (state.new_id(), hex::encode(rand::random::<[u8; 16]>()));
    let path = format!("{SESSIONS}/{id}");
    state.sessions.insert(id, token.clone());
    created(state, path).with("X-Auth-Token", token)
}

fn subscribe(state: &mut State, body: &Value) -> Reply {
    if let Some(missing) = ["Destination", "Protocol"].into_iter().find(|name| !body[name].is_string()) {
        return Reply::error(400, "PropertyMissing", &format!("The property {missing} is required."));
    }
    let id = state.new_id();
    let path = format!("{SUBSCRIPTIONS}/{id}");
    state.subscriptions.insert(id, body.clone());
    created(state, path)
}

fn created(state: &State, path: String) -> Reply {
    Reply { status: 201, ..read(state, &path) }.with("Location", path)
}

fn delete(state: &mut State, path: &str) -> Reply {
    let existed = match path.rsplit_once('/') {
        Some((SESSIONS, id)) => state.sessions.remove(id).is_some(),
        Some((SUBSCRIPTIONS, id)) => state.subscriptions.remove(id).is_some(),
        _ => false,
    };
    if existed { Reply::done() } else { Reply::not_found() }
}

fn read(state: &State, path: &str) -> Reply {
    if let Some((TASK_MONITORS, id)) = path.rsplit_once('/') {
        return match state.tasks.get(id) {
            Some(Some(result)) => result.clone(),
            Some(None) => task_running(id),
            None => Reply::not_found(),
        };
    }
    let Some(mut document) = documents::document(state, path) else { return Reply::not_found() };
    let tag = etag(&document);
    document["@odata.etag"] = json!(tag);
    Reply::json(200, document).with("ETag", tag)
}

fn etag(document: &Value) -> String {
    let mut hasher = DefaultHasher::new();
    document.hash(&mut hasher);
    format!(r#"W/"{:016x}""#, hasher.finish())
}

fn failed_precondition(state: &State, call: &Call) -> Option<Reply> {
    let current = etag(&documents::document(state, call.path())?);
    match call.header("If-Match") {
        None if state.faults.require_if_match => {
            Some(Reply::error(428, "PreconditionRequired", "The request needs an If-Match header."))
        }
        Some(given) if given != "*" && given != current => {
            Some(Reply::error(412, "PreconditionFailed", "The resource has changed."))
        }
        _ => None,
    }
}

fn write(shared: &Arc<Shared>, state: &mut State, call: &Call) -> Reply {
    let Some(outcome) = state.faults.tasks else {
        return writes::carry_out(shared, state, &call.head.method, call.path(), &call.body);
    };
    let id = state.new_id();
    state.tasks.insert(id.clone(), None);
    let reply = task_running(&id);
    let (shared, duration) = (shared.clone(), state.faults.task_duration);
    let (method, path, body) = (call.head.method.clone(), call.path().to_owned(), call.body.clone());
    tokio::spawn(async move {
        tokio::time::sleep(duration).await;
        let mut state = shared.lock();
        let result = match outcome {
            TaskOutcome::Succeed => writes::carry_out(&shared, &mut state, &method, &path, &body),
            TaskOutcome::Fail => Reply::error(400, "OperationFailed", "The simulated task failed."),
        };
        state.tasks.insert(id, Some(result));
    });
    reply
}

fn task_running(id: &str) -> Reply {
    Reply::json(202, documents::task(id, None)).with("Location", format!("{TASK_MONITORS}/{id}"))
}
