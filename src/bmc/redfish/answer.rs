//! What a BMC answered, and what an unwelcome answer means.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::json::Lenient;
use super::request::{Effect, Request};
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::text;

/// What BMCs put in a message or its id to say that nothing was done, and that a later try may work.
const NOT_NOW: [&str; 10] = [
    "temporarilyunavailable",
    "serviceshuttingdown",
    "sessionlimitexceeded",
    "notready",
    "isbusy",
    "currentlyunable",
    "alreadyrunning",
    "inprogress",
    "duringsystempost",
    "forsystemstate",
];
const UNWANTED: [&str; 8] =
    ["unknown", "notsupported", "unsupported", "notwritable", "readonly", "notinthelist", "notallowed", "unexpected"];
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
            Complaint { said: shown(text, secrets), details: text::quoted(text), ids: Vec::new() }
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
    pub fn is_busy(&self, request: &Request) -> bool {
        let asks = self.complaint.says_any(&NOT_NOW) || self.complaint.is_listed_as_busy(request);
        match self.status.as_u16() {
            _ if self.complaint.names_licence() => false,
            408 | 429 | 503 => true,
            401 => false,
            // Trying a login again would keep the account locked.
            400..500 => asks && !self.complaint.says_any(&["locked"]),
            // Whatever the words, a power command may have landed.
            500.. => asks && request.effect != Effect::Power,
            _ => false,
        }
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
        let advice = self.complaint.listed_remedy(request);
        let is_certain = request.effect != Effect::Power || self.status.is_client_error();
        let (kind, verb, remedy) = match self.status.as_u16() {
            200..300 => return Ok(self),
            400.. if is_certain && self.complaint.names_licence() => {
                (FaultKind::Refused, "lacks the licence", "install that licence on the BMC")
            }
            408 | 429 | 503 => (FaultKind::Transient, "is too busy", "restart the BMC if this lasts"),
            _ if self.is_busy(request) => (FaultKind::Transient, "is not ready", request.remedy),
            403 => (FaultKind::Refused, "refused", "check the account's role and the BMC's licence"),
            400..500 | 501 => (FaultKind::Refused, "refused", request.remedy),
            500.. if is_certain && advice.is_some() => (FaultKind::Refused, "failed", request.remedy),
            _ if request.is_write() => (FaultKind::Unanswered, "may have failed", request.remedy),
            500.. => (FaultKind::Transient, "failed", request.remedy),
            _ => (FaultKind::Refused, "failed", request.remedy),
        };
        let remedy = advice.as_deref().unwrap_or(remedy);
        Err(self.failure(kind, format!("BMC {bmc} {verb} to {} ({}); {remedy}", request.purpose, self.summary())))
    }

    /// Puts a task that has failed into words.
    pub fn failed_task(&self, bmc: &impl Display, request: &Request) -> Failure {
        // A task keeps its earlier messages, such as "in progress", so only a listed id means that it may work later.
        let is_busy = request.effect != Effect::Power && self.complaint.is_listed_as_busy(request);
        let (purpose, said) = (request.purpose, self.complaint.quotation());
        let remedy = self.complaint.listed_remedy(request).unwrap_or_else(|| request.remedy.to_owned());
        let kind = if is_busy { FaultKind::Transient } else { FaultKind::Refused };
        self.failure(kind, format!("BMC {bmc} failed in its task to {purpose}{said}; {remedy}"))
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

    /// A profile may give the id whole, as the BMC's log shows it.
    pub fn has_id(&self, id: &str) -> bool {
        let id = id.trim().rsplit('.').next().unwrap_or_default();
        self.ids.iter().any(|own| own.eq_ignore_ascii_case(id))
    }

    /// Whether an id or a message has one of these, which are written in lower case and without spaces.
    fn says_any(&self, phrases: &[&str]) -> bool {
        // A URL that the BMC echoes says nothing.
        let words = self.ids.iter().map(String::as_str).chain(self.details.split_whitespace());
        let said = words.filter(|word| !word.contains("://")).collect::<String>().replace('-', "").to_lowercase();
        phrases.iter().any(|phrase| said.contains(phrase))
    }

    pub fn names_licence(&self) -> bool {
        self.says_any(&["licenc", "licens"])
    }

    pub fn names_full_sessions(&self) -> bool {
        self.says_any(&["sessionlimit", "numberofsessions", "numberofusersessions"])
    }

    fn is_listed_as_busy(&self, request: &Request) -> bool {
        request.quirks.is_some_and(|quirks| quirks.busy_messages.iter().any(|id| self.has_id(id)))
    }

    fn listed_remedy(&self, request: &Request) -> Option<String> {
        request.quirks?.remedies.iter().find(|(id, _)| self.has_id(id)).map(|(_, remedy)| text::quoted(remedy))
    }

    pub fn mentions(&self, parameter: &str) -> bool {
        self.details.contains(parameter)
    }

    /// Whether the BMC says that the request lacked this parameter.
    pub fn misses(&self, parameter: &str) -> bool {
        self.mentions(parameter) && (self.has_id("GeneralError") || self.says_any(&["missing", "require"]))
    }

    /// Whether the BMC says that it does not take this parameter.
    pub fn spurns(&self, parameter: &str) -> bool {
        self.mentions(parameter) && self.says_any(&UNWANTED)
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
        self.has_status(&[404, 405, 410, 501]) && !self.is_unlicensed()
    }

    pub fn is_unlicensed(&self) -> bool {
        self.fault.kind == FaultKind::Refused && self.complaint.names_licence()
    }

    /// The BMC wants another `If-Match`, and did nothing.
    pub fn objects_to_etag(&self) -> bool {
        self.has_status(&[412, 428]) || self.has_status(&[400]) && self.complaint.says_any(&["precondition"])
    }

    /// The BMC refused an image for the scheme of its URL.
    pub fn objects_to_scheme(&self) -> bool {
        self.fault.kind == FaultKind::Refused
            && !self.is_unlicensed()
            && !self.complaint.says_any(&["missing"])
            && self.complaint.says_any(&["protocol", "scheme", "https", "uriinunknownformat"])
    }

    /// The BMC did nothing because of what was asked, so another form of the request may work.
    pub fn is_rejection(&self) -> bool {
        self.fault.kind == FaultKind::Refused
            && self.has_status(&[400, 404, 405, 415, 422, 501])
            && !self.is_unlicensed()
    }

    /// The BMC is in working order, but cannot show this one resource.
    pub fn is_local(&self) -> bool {
        match self.fault.kind {
            FaultKind::Refused => true,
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
