//! Tells one version of a URL's content from another, by what the server says about it.

use std::time::{Duration, SystemTime};

use http::header::{CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, HeaderName, LAST_MODIFIED};
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::client::Answer;

/// A second, and a little for the coarse clock that stamps files.
const DATE_RESOLUTION: Duration = Duration::from_millis(1020);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Only a strong one: a weak ETag does not promise the same bytes.
    pub etag: Option<String>,
    pub modified: Option<String>,
    pub size: Option<u64>,
    /// A hash of the path that redirects led to: two files can share a date and a size.
    path: String,
}

impl Version {
    pub fn of(answer: &Answer) -> Self {
        let headers = answer.response.headers();
        let size = match answer.response.status() {
            StatusCode::PARTIAL_CONTENT => content_range(headers).map(|(_, size)| size),
            _ => text(headers, CONTENT_LENGTH).and_then(|length| length.parse().ok()),
        };
        Self {
            etag: text(headers, ETAG).filter(|etag| !etag.starts_with("W/")).map(str::to_owned),
            modified: text(headers, LAST_MODIFIED).filter(|date| parse_date(date).is_some()).map(str::to_owned),
            size,
            path: hex::encode(Sha256::digest(answer.url.path())),
        }
    }

    /// The value for `If-Range`. Without one, equal versions prove nothing.
    pub fn validator(&self) -> Option<&str> {
        self.etag.as_deref().or(self.modified.as_deref())
    }
}

/// How long until the second in which the file was last written is over, if it may not be yet.
///
/// Until then the file can change under the same `Last-Modified`, and under the same ETag too, since many servers
/// make theirs from that date and the size.
pub fn time_to_settle(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let modified = text(headers, LAST_MODIFIED).and_then(parse_date)?;
    let by_our_clock = (modified + DATE_RESOLUTION).duration_since(now).ok();
    match text(headers, DATE).and_then(parse_date) {
        Some(server_time) if server_time > modified => None,
        Some(_) => Some(DATE_RESOLUTION),
        None => by_our_clock.map(|wait| wait.min(DATE_RESOLUTION)),
    }
}

/// The first byte of a partial response, and the size of the whole.
pub fn content_range(headers: &HeaderMap) -> Option<(u64, u64)> {
    let (span, size) = text(headers, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    Some((span.split_once('-')?.0.parse().ok()?, size.parse().ok()?))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

fn parse_date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_settled_once_the_second_of_its_last_write_is_over() {
        let at = |millis: u64| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        let cases = [
            ("same second on the server", Some(100_000), 500_000, Some(1020)),
            ("next second on the server", Some(101_000), 0, None),
            ("no Date, same second here", None, 100_700, Some(320)),
            ("no Date, next second here", None, 101_100, None),
            ("no Date, written in our future", None, 0, Some(1020)),
        ];
        for (case, date, now, wait) in cases {
            let dates = [(LAST_MODIFIED, Some(100_000)), (DATE, date)].into_iter();
            let headers =
                dates.filter_map(|(name, time)| Some((name, httpdate::fmt_http_date(at(time?)).parse().unwrap())));
            assert_eq!(time_to_settle(&headers.collect(), at(now)), wait.map(Duration::from_millis), "{case}");
        }
    }
}
