//! Redfish answers.

use bytes::Bytes;
use http::Response;
use http_body_util::Full;
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Option<Value>,
}

impl Reply {
    pub fn done() -> Self {
        Self { status: 204, headers: Vec::new(), body: None }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: Some(body) }
    }

    /// `id` names a message of Redfish's Base registry.
    pub fn error(status: u16, id: &str, message: &str) -> Self {
        let details = json!([{"MessageId": format!("Base.1.12.{id}"), "Message": message}]);
        let error = json!({"code": "Base.1.12.GeneralError", "message": message, "@Message.ExtendedInfo": details});
        Self::json(status, json!({"error": error}))
    }

    pub fn not_found() -> Self {
        Self::error(404, "ResourceMissingAtURI", "There is no resource at this URI.")
    }

    pub fn with(mut self, header: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((header, value.into()));
        self
    }

    pub fn into_response(self) -> Option<Response<Full<Bytes>>> {
        let mut response = Response::builder().status(self.status).header("OData-Version", "4.0");
        if self.body.is_some() {
            response = response.header("Content-Type", "application/json");
        }
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        response.body(self.body.map(|body| body.to_string()).unwrap_or_default().into()).ok()
    }
}
