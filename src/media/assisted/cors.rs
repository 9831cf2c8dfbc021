//! Lets pages from the listed origins download images.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method};

const METHODS: [&str; 2] = ["GET", "HEAD"];
const HEADERS: [&str; 2] = ["authorization", "content-type"];
const MAX_AGE_SECONDS: u32 = 600;

/// Each origin may hold one `*`.
pub struct Cors(Vec<String>);

impl Cors {
    pub fn new(origins: &[String]) -> Self {
        let origins = origins.iter().map(|origin| origin.trim().trim_end_matches('/').to_ascii_lowercase());
        Self(origins.filter(|origin| !origin.is_empty()).collect())
    }

    /// The headers of the answer, if this is a preflight request.
    pub fn preflight(&self, method: &Method, asked: &HeaderMap) -> Option<HeaderMap> {
        let wanted = asked.get(ACCESS_CONTROL_REQUEST_METHOD).filter(|_| method == Method::OPTIONS && self.is_on())?;
        let mut answer = HeaderMap::new();
        let varies = "Origin, Access-Control-Request-Method, Access-Control-Request-Headers";
        answer.insert(VARY, HeaderValue::from_static(varies));
        let is_allowed = |name: &str| name.is_empty() || HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name));
        let mut lists = asked.get_all(ACCESS_CONTROL_REQUEST_HEADERS).iter();
        if let Some(origin) = self.allowed_origin(asked)
            && METHODS.iter().any(|known| wanted == known)
            && lists.all(|list| list.to_str().is_ok_and(|list| list.split(',').map(str::trim).all(is_allowed)))
        {
            answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
            answer.insert(ACCESS_CONTROL_ALLOW_METHODS, wanted.clone());
            answer.insert(ACCESS_CONTROL_ALLOW_HEADERS, HeaderValue::from_static("Authorization, Content-Type"));
            answer.insert(ACCESS_CONTROL_MAX_AGE, MAX_AGE_SECONDS.into());
        }
        Some(answer)
    }

    pub fn add_to(&self, answer: &mut HeaderMap, method: &Method, asked: &HeaderMap) {
        if self.is_on() {
            answer.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = self.allowed_origin(asked).filter(|_| METHODS.contains(&method.as_str())) {
            answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
    }

    fn is_on(&self) -> bool {
        !self.0.is_empty()
    }

    fn allowed_origin(&self, asked: &HeaderMap) -> Option<HeaderValue> {
        let header = asked.get(ORIGIN)?;
        let origin = header.to_str().ok()?.to_ascii_lowercase();
        let pattern = self.0.iter().find(|pattern| match pattern.split_once('*') {
            Some((start, end)) => origin.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => **pattern == origin,
        })?;
        Some(if pattern == "*" { HeaderValue::from_static("*") } else { header.clone() })
    }
}
