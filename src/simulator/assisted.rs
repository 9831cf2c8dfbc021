//! A stand-in for the three calls that an image service makes to assisted-service.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use parking_lot::Mutex;
use serde_json::json;

use super::listener::{Answer, Listener};

const ROOT: &str = "/api/assisted-install/v2/infra-envs/";

#[derive(Clone, Default)]
pub struct InfraEnv {
    pub ignition: String,
    /// Empty if there is none.
    pub ramdisk: Vec<u8>,
    pub kernel_arguments: Vec<String>,
    /// What is done with each kernel argument, if not `append`.
    pub operation: Option<String>,
    /// Needed as `api_key`, `Image-Token` or `Authorization`.
    pub credential: Option<String>,
    /// In seconds since 1970.
    pub updated: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// What follows the InfraEnv's ID, with the query but for `api_key`.
    pub resource: String,
    /// Each as `NAME=VALUE`.
    pub credentials: Vec<String>,
}

#[derive(Default)]
struct State {
    infra_envs: HashMap<String, InfraEnv>,
    calls: Vec<Call>,
    is_down: bool,
    delay: Duration,
}

/// Listens on a free loopback port until it is dropped.
pub struct AssistedService {
    state: Arc<Mutex<State>>,
    listener: Listener,
}

/// A JWT of the shape that local authentication issues. Its signature is made up.
pub fn token(id: &str) -> String {
    jwt(&json!({"infra_env_id": id}))
}

pub fn jwt(claims: &serde_json::Value) -> String {
    [r#"{"alg":"ES256"}"#, &claims.to_string(), "signature"].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".")
}

impl AssistedService {
    pub async fn start() -> io::Result<Self> {
        let state = Arc::new(Mutex::new(State::default()));
        let served = state.clone();
        let listener = Listener::start(None, move |request| {
            let mut state = served.lock();
            let (answer, delay) = (state.answer(&request), state.delay);
            async move {
                tokio::time::sleep(delay).await;
                answer
            }
        });
        Ok(Self { state, listener: listener.await? })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.listener.address())
    }

    pub fn set(&self, id: &str, infra_env: InfraEnv) {
        self.state.lock().infra_envs.insert(id.to_owned(), infra_env);
    }

    /// While it is down, it hangs up on every request.
    pub fn set_down(&self, is_down: bool) {
        self.state.lock().is_down = is_down;
    }

    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    pub fn calls(&self) -> usize {
        self.state.lock().calls.len()
    }

    /// The calls so far, which are then forgotten.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.state.lock().calls)
    }
}

impl State {
    fn answer<B>(&mut self, request: &Request<B>) -> Answer {
        let path = request.uri().path().strip_prefix(ROOT)?;
        let (id, resource) = path.split_at(path.find('/').unwrap_or(path.len()));
        let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned();
        let (mut shown, query): (Vec<_>, Vec<_>) = query.partition(|(name, _)| name == "api_key");
        for name in ["Image-Token", "Authorization"] {
            shown
                .extend(request.headers().get(name).and_then(|value| Some((name.into(), value.to_str().ok()?.into()))));
        }
        let written = |pairs: &[(String, String)]| -> Vec<String> {
            pairs.iter().map(|(name, value)| format!("{name}={value}")).collect()
        };
        let asked = format!("{resource}?{}", written(&query).join("&"));
        self.calls.push(Call { resource: asked.trim_end_matches('?').to_owned(), credentials: written(&shown) });
        if self.is_down {
            return None;
        }

        let bare = |status: u16| Response::builder().status(status).body(Bytes::new().into()).ok();
        let Some(infra_env) = self.infra_envs.get(id) else { return bare(404) };
        if infra_env.credential.as_ref().is_some_and(|needed| shown.iter().all(|(_, value)| value != needed)) {
            return bare(401);
        }
        let body: Bytes = match resource {
            "" => infra_env.document().into(),
            "/downloads/minimal-initrd" if infra_env.ramdisk.is_empty() => return bare(204),
            "/downloads/minimal-initrd" => infra_env.ramdisk.clone().into(),
            "/downloads/files" if asked.contains("file_name=discovery.ign") => infra_env.ignition.clone().into(),
            _ => return bare(404),
        };
        let mut response = Response::builder();
        if let Some(seconds) = infra_env.updated {
            let date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(seconds));
            response = response.header("Last-Modified", date);
        }
        response.body(body.into()).ok()
    }
}

impl InfraEnv {
    fn document(&self) -> String {
        let operation = self.operation.as_deref().unwrap_or("append");
        let changes: Vec<_> =
            self.kernel_arguments.iter().map(|value| json!({"operation": operation, "value": value})).collect();
        let mut document = json!({"kind": "InfraEnv"});
        if !changes.is_empty() {
            document["kernel_arguments"] = json!(changes).to_string().into();
        }
        document.to_string()
    }
}
