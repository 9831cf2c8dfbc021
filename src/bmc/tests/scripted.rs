//! A BMC made of fixed documents and a script that may answer any request first.

use std::collections::HashMap;
use std::sync::Arc;

use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::bmc::Bmc;
use crate::simulator::Listener;

pub const ROOT: &str = "/redfish/v1/";
pub const SYSTEM: &str = "/sys";
pub const RESET: &str = "/sys/reset";

pub type Tree = HashMap<String, Value>;
pub type Reply = Response<String>;
type Script = Box<dyn FnMut(&Call, &mut Tree) -> Option<Reply> + Send>;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Default)]
struct State {
    tree: Tree,
    script: Option<Script>,
    calls: Vec<Call>,
}

/// Has no sessions, takes any login, and answers 204 to any write.
pub struct Scripted {
    state: Arc<Mutex<State>>,
    listener: Listener,
}

impl Scripted {
    /// `fields` are merged into a minimal system.
    pub async fn start(fields: Value) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let served = state.clone();
        let listener = Listener::start(None, move |request| answer(served.clone(), request)).await.unwrap();
        let server = Self { state, listener };
        server.put(ROOT, json!({"Systems": link("/systems")}));
        server.put("/systems", json!({"Members": [link(SYSTEM)]}));
        server.put(SYSTEM, json!({"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": {"target": RESET}}}));
        server.put(SYSTEM, fields);
        server
    }

    /// Adds a document, or merges into one.
    pub fn put(&self, path: &str, fields: Value) {
        json_patch::merge(self.state.lock().tree.entry(path.to_owned()).or_default(), &fields);
    }

    pub fn put_collection(&self, path: &str, members: impl IntoIterator<Item = (&'static str, Value)>) {
        let mut links = Vec::new();
        for (id, member) in members {
            links.push(link(&format!("{path}/{id}")));
            self.put(&format!("{path}/{id}"), member);
        }
        self.put(path, json!({"Members": links}));
    }

    pub fn script(&self, script: impl FnMut(&Call, &mut Tree) -> Option<Reply> + Send + 'static) {
        self.state.lock().script = Some(Box::new(script));
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.listener.address())
    }

    pub fn address(&self) -> String {
        format!("redfish-virtualmedia+{}", self.origin())
    }

    pub fn connect(&self) -> Bmc {
        super::connect(&(self.address() + SYSTEM))
    }

    /// The requests since the last time.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state.lock().calls)
    }

    pub fn take_writes(&self) -> Vec<(String, Value)> {
        self.take_calls().into_iter().filter(Call::is_write).map(|call| (call.path, call.body)).collect()
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> Option<Response<http_body_util::Full<bytes::Bytes>>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).unwrap_or_default();
    let call = Call { method: head.method.to_string(), path: head.uri.to_string(), headers: head.headers, body };
    let State { tree, script, calls } = &mut *state.lock();
    let answer = script.as_mut().and_then(|script| script(&call, tree)).unwrap_or_else(|| match tree.get(&call.path) {
        _ if call.is_write() => reply(204, ""),
        Some(document) => reply(200, document),
        None => reply(404, ""),
    });
    calls.push(call);
    Some(answer.map(Into::into))
}

pub fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

pub fn reply(status: u16, body: impl ToString) -> Reply {
    Response::builder().status(status).body(body.to_string()).unwrap()
}

pub fn error(status: u16, id: &str, message: &str) -> Reply {
    let details = json!([{"MessageId": format!("Base.1.8.{id}"), "Message": message}]);
    reply(status, json!({"error": {"@Message.ExtendedInfo": details}}))
}

pub fn with_header(mut reply: Reply, name: &'static str, value: &str) -> Reply {
    reply.headers_mut().insert(name, value.parse().unwrap());
    reply
}
