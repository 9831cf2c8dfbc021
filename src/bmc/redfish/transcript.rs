//! Puts a Redfish exchange into words that are fit for a host's log.

use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::answer::Answer;
use super::diagnosis::Breakdown;
use super::request::Request;
use crate::bmc::{Exchange, ExchangeLog};
use crate::resources::text;

/// Properties with one of these in their name are never shown.
const SECRET_NAMES: [&str; 8] = ["password", "token", "secret", "key", "header", "context", "path", "imagename"];

pub struct Transcript<'a> {
    pub request: &'a Request<'a>,
    pub url: &'a Url,
    /// The session's token, which some BMCs use as its id.
    pub token: Option<&'a str>,
    pub result: &'a Result<Answer, Breakdown>,
    pub took: Duration,
}

impl Transcript<'_> {
    pub fn record_in<'a>(&self, logs: impl IntoIterator<Item = &'a ExchangeLog>) {
        let (status, said, failed) = match self.result {
            Ok(answer) => {
                let failed = answer.status.as_u16() >= 400;
                // A task that failed is shown with status 200.
                let ended_badly = answer.body["TaskStatus"] == "Critical" || answer.body["TaskState"] == "Exception";
                let said = if failed || ended_badly { answer.complaint.quotation() } else { String::new() };
                // An inspection asks for much that is not there.
                let is_routine = !self.request.is_write() && answer.status == http::StatusCode::NOT_FOUND;
                (answer.status.as_str(), said, (failed && !is_routine) || ended_badly)
            }
            Err(breakdown) => ("none", breakdown.brief(), true),
        };
        let target = text::quoted(&self.blanked(&self.url[url::Position::BeforePath..]));
        let body =
            self.request.body.filter(|_| self.request.is_write()).map(|body| self.redacted("", body).to_string());
        let exchange = Exchange {
            request: &format!("{} {target}", self.request.method),
            body: &body.unwrap_or_default(),
            status,
            said: said.trim_start_matches(": "),
            took: self.took,
            is_write: self.request.is_write(),
            failed,
        };
        logs.into_iter().for_each(|log| log.record(exchange));
    }

    fn blanked(&self, text: &str) -> String {
        let secrets = self.request.secrets.iter().map(String::as_str).chain(self.token);
        secrets.filter(|secret| !secret.is_empty()).fold(text.to_owned(), |text, secret| text.replace(secret, "*"))
    }

    fn redacted(&self, name: &str, value: &Value) -> Value {
        let name = name.to_ascii_lowercase();
        match value {
            Value::Null | Value::Bool(_) => value.clone(),
            Value::String(text) if text.is_empty() => value.clone(),
            _ if SECRET_NAMES.iter().any(|secret| name.contains(secret)) => "*".into(),
            Value::String(text) if name == "image" || text.contains("://") => text::url_origin(text).into(),
            Value::String(text) => self.blanked(text).into(),
            Value::Array(items) => items.iter().map(|item| self.redacted(&name, item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, field)| (name, self.redacted(name, field))).collect(),
            Value::Number(_) => value.clone(),
        }
    }
}
