//! Decides what to send of a file that has a date and no ETag, as clients of Go's file server expect.

use std::ops::Range;
use std::time::SystemTime;

use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, HeaderName, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    IF_RANGE, IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE,
};
use http::{HeaderMap, Method, StatusCode};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use httpdate::HttpDate;

use crate::media::Media;
use crate::media::transfer::Part;

/// With more, the whole file is sent.
const MAX_RANGES: usize = 100;
const BINARY: &str = "application/octet-stream";

pub struct Reply {
    pub status: StatusCode,
    pub headers: Vec<(HeaderName, String)>,
    pub parts: Vec<Part>,
}

pub fn reply(method: &Method, asked: &HeaderMap, size: u64, modified: SystemTime) -> Reply {
    let modified = HttpDate::from(modified);
    let mut headers = vec![(LAST_MODIFIED, modified.to_string())];
    if let Some(status) = unmet_condition(method, asked, modified) {
        return Reply { status, headers, parts: Vec::new() };
    }
    let is_current = !asked.contains_key(IF_RANGE) || date(asked, IF_RANGE) == Some(modified);
    let range = text(asked, RANGE).filter(|_| is_current);
    let content_range = |span: &Range<u64>| format!("bytes {}-{}/{size}", span.start, span.end - 1);
    let mut content_type = BINARY.to_owned();
    let (status, parts) = match range.map_or(Some(Vec::new()), |range| spans(range, size)).as_deref() {
        None => {
            headers.push((CONTENT_RANGE, format!("bytes */{size}")));
            (StatusCode::RANGE_NOT_SATISFIABLE, Vec::new())
        }
        Some([]) => (StatusCode::OK, vec![Part::Span(0..size)]),
        Some([only]) => {
            headers.push((CONTENT_RANGE, content_range(only)));
            (StatusCode::PARTIAL_CONTENT, vec![Part::Span(only.clone())])
        }
        Some(several) => {
            let (boundary, mut parts) = (Media::new_token(), Vec::new());
            for span in several {
                let (gap, range) = (if parts.is_empty() { "" } else { "\r\n" }, content_range(span));
                let head = format!("{gap}--{boundary}\r\nContent-Range: {range}\r\nContent-Type: {BINARY}\r\n\r\n");
                parts.extend([Part::Text(head), Part::Span(span.clone())]);
            }
            parts.push(Part::Text(format!("\r\n--{boundary}--\r\n")));
            content_type = format!("multipart/byteranges; boundary={boundary}");
            (StatusCode::PARTIAL_CONTENT, parts)
        }
    };
    let length = parts.iter().map(Part::length).sum::<u64>().to_string();
    headers.extend([(ACCEPT_RANGES, "bytes".to_owned()), (CONTENT_TYPE, content_type), (CONTENT_LENGTH, length)]);
    Reply { status, headers, parts }
}

fn unmet_condition(method: &Method, asked: &HeaderMap, modified: HttpDate) -> Option<StatusCode> {
    let is_read = method == Method::GET || method == Method::HEAD;
    let has_changed = match text(asked, IF_MATCH) {
        Some(tags) => tags != "*",
        None => date(asked, IF_UNMODIFIED_SINCE).is_some_and(|since| modified > since),
    };
    let is_unchanged = match text(asked, IF_NONE_MATCH) {
        Some(tags) => tags == "*",
        None => is_read && date(asked, IF_MODIFIED_SINCE).is_some_and(|since| modified <= since),
    };
    if has_changed || (is_unchanged && !is_read) {
        Some(StatusCode::PRECONDITION_FAILED)
    } else {
        is_unchanged.then_some(StatusCode::NOT_MODIFIED)
    }
}

/// `None` if the header is malformed or no range lies in the file. Empty if the whole is the cheaper answer.
fn spans(header: &str, size: u64) -> Option<Vec<Range<u64>>> {
    let ranges = header.strip_prefix("bytes=")?.split(',').map(str::trim).filter(|range| !range.is_empty());
    let mut spans = Vec::new();
    for (index, range) in ranges.enumerate() {
        if index == MAX_RANGES {
            return Some(Vec::new());
        }
        // One at a time, since ranges may overlap or come in any order.
        match parse_range_header(&format!("bytes={range}")).and_then(|parsed| parsed.validate(size)) {
            Ok(found) => spans.extend(found.iter().map(|span| *span.start()..span.end() + 1)),
            Err(RangeUnsatisfiableError::Unsatisfiable) => {}
            Err(_) => return None,
        }
    }
    let total: u64 = spans.iter().map(|span| span.end - span.start).sum();
    (total > 0).then(|| if total > size { Vec::new() } else { spans })
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

fn date(headers: &HeaderMap, name: HeaderName) -> Option<HttpDate> {
    text(headers, name)?.parse().ok()
}
