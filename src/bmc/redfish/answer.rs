//! What a BMC answered, and what an unwelcome answer means.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::json::Lenient;
use super::request::Request;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::text;

/// Standard message ids which say that nothing was done, and that a later try may work.
const BUSY_IDS: [&str; 3] = ["ServiceTemporarilyUnavailable", "ServiceShuttingDown", "SessionLimitExceeded"];
const MAX_MESSAGES: usize = 16;

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null unless the body is a JSON object.
    pub body: Value,
    pub complaint: Complaint,
}

/// The messages in an error body or a task.
#[derive(Clone, Default)]
pub struct Complaint {
    /// The last part of each message id, since registry versions drift.
    ids: Vec<String>,
    /// Messages, arguments and related properties. May hold secrets, so it is only searched.
    details: String,
    /// Fit to show.
    said: String,
}

/// A fault, with what callers need in order to try another way.
#[derive(Clone)]
pub struct Failure {
    pub fault: Fault,
    /// `None` if the BMC gave no answer.
    pub status: Option<StatusCode>,
    pub complaint: Box<Complaint>,
}

impl Answer {
    pub fn new(status: StatusCode, headers: HeaderMap, bytes: &[u8], secrets: &[&str]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim_start_matches('\u{feff}').trim();
        let body = serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_default();
        let complaint = if body.is_object() {
            Complaint::parse(&body, secrets)
        } else if status.is_success() || text.starts_with(['<', '{']) {
            Complaint::default()
        } else {
            Complaint { said: shown(text, secrets), ..Complaint::default() }
        };
        Self { status, headers, body, complaint }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn etag(&self) -> Option<String> {
        self.header("etag").or_else(|| self.body["@odata.etag"].text()).map(str::to_owned)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        let until_date = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
        value.parse().ok().map(Duration::from_secs).or_else(until_date)
    }

    /// Whether the BMC did nothing, and asks for patience.
    pub fn is_busy(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 503)
            || self.status.is_client_error() && BUSY_IDS.iter().any(|id| self.complaint.has_id(id))
    }

    /// The status and the BMC's words.
    pub fn summary(&self) -> String {
        format!("HTTP {}{}", self.status.as_u16(), self.complaint.quotation())
    }

    pub fn failure(&self, kind: FaultKind, message: String) -> Failure {
        Failure {
            fault: Fault::new(kind, message),
            status: Some(self.status),
            complaint: self.complaint.clone().into(),
        }
    }

    /// Passes a success on, and puts anything else into words.
    pub fn accepted(self, bmc: &impl Display, request: &Request) -> Result<Self, Failure> {
        let (kind, verb, remedy) = match self.status.as_u16() {
            200..300 => return Ok(self),
            _ if self.is_busy() => (FaultKind::Transient, "is too busy", "restart the BMC if this lasts"),
            403 => (FaultKind::Refused, "refused", "check the account's role and the BMC's licence"),
            400..500 | 501 => (FaultKind::Refused, "refused", request.remedy),
            _ if request.is_write() => (FaultKind::Unanswered, "may have failed", request.remedy),
            500.. => (FaultKind::Transient, "failed", request.remedy),
            _ => (FaultKind::Refused, "failed", request.remedy),
        };
        Err(self.failure(kind, format!("BMC {bmc} {verb} to {} ({}); {remedy}", request.purpose, self.summary())))
    }
}

impl Complaint {
    fn parse(body: &Value, secrets: &[&str]) -> Self {
        let error = &body["error"];
        let lists = [&error["@Message.ExtendedInfo"], &body["@Message.ExtendedInfo"], &body["Messages"]];
        let messages: Vec<_> = lists.into_iter().flat_map(Lenient::items).take(MAX_MESSAGES).collect();
        let ids = messages.iter().flat_map(|message| [&message["MessageId"], &message["MessageID"]]);
        let ids = ids.chain([&error["code"]]).filter_map(|id| id.text()?.rsplit('.').next());
        let mut ids: Vec<_> = ids.map(str::to_owned).collect();
        ids.dedup();

        let mut sentences: Vec<_> = messages.iter().filter_map(|message| message["Message"].text()).collect();
        // The outer message usually just points to the inner ones.
        let outer = error["message"].text().or(error.text());
        if sentences.is_empty() {
            sentences.extend(outer);
        }
        sentences.dedup();
        let sentences = sentences.join(" ");
        let said = match ids.iter().find(|id| *id != "GeneralError" && !sentences.contains(*id)) {
            Some(id) if sentences.is_empty() => id.clone(),
            Some(id) => format!("{id}: {sentences}"),
            None => sentences.clone(),
        };
        let arguments = messages.iter().flat_map(|message| [&message["MessageArgs"], &message["RelatedProperties"]]);
        let details: Vec<_> = arguments.flat_map(Lenient::texts).chain(outer.map(str::to_owned)).collect();
        Self { ids, details: format!("{sentences} {}", details.join(" ")), said: shown(&said, secrets) }
    }

    pub fn has_id(&self, id: &str) -> bool {
        self.ids.iter().any(|own| own == id)
    }

    /// Whether the BMC says that the request lacked this parameter.
    pub fn misses(&self, parameter: &str) -> bool {
        let words = self.details.to_lowercase();
        let lacks = self.ids.iter().any(|id| id.contains("Missing") || id == "GeneralError")
            || words.contains("missing")
            || words.contains("require");
        lacks && self.details.contains(parameter)
    }

    /// The BMC's words after a colon, or nothing.
    pub fn quotation(&self) -> String {
        if self.said.is_empty() { String::new() } else { format!(": \"{}\"", self.said) }
    }
}

/// Blanks secrets before the text is cut, since a cut could leave half of one.
fn shown(said: &str, secrets: &[&str]) -> String {
    let mut secrets: Vec<_> = secrets.iter().filter(|secret| !secret.is_empty()).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    text::quoted(&secrets.into_iter().fold(said.to_owned(), |text, secret| text.replace(secret, "*")))
}

impl Failure {
    pub fn has_status(&self, statuses: &[u16]) -> bool {
        self.status.is_some_and(|status| statuses.contains(&status.as_u16()))
    }

    /// The BMC has no such resource, or does not implement it.
    pub fn is_absent(&self) -> bool {
        self.has_status(&[404, 405, 410, 501])
    }

    /// The BMC did nothing because of what was asked, so another form of the request may work.
    pub fn is_rejection(&self) -> bool {
        self.fault.kind == FaultKind::Refused && self.has_status(&[400, 404, 405, 415, 422, 501])
    }

    /// The BMC is in working order, but cannot show this one resource.
    pub fn is_local(&self) -> bool {
        match self.fault.kind {
            FaultKind::Refused => self.status.is_some(),
            FaultKind::Transient => self.has_status(&[200, 500]),
            FaultKind::Access | FaultKind::Unanswered => false,
        }
    }

    pub fn with_kind(mut self, kind: FaultKind) -> Self {
        self.fault.kind = kind;
        self
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { fault, status: None, complaint: Box::default() }
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        failure.fault
    }
}

/// Turns the failures that `harmless` picks into `None`.
pub fn tolerate<T>(result: Result<T, Failure>, harmless: fn(&Failure) -> bool) -> Result<Option<T>, Failure> {
    match result {
        Err(failure) if harmless(&failure) => {
            tracing::debug!(reason = %failure.fault, "going on without a resource");
            Ok(None)
        }
        result => result.map(Some),
    }
}
