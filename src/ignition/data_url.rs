//! The URLs in which a config carries content.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

pub fn encode(content: &[u8]) -> String {
    format!("data:;base64,{}", BASE64_STANDARD.encode(content))
}

/// As strict as Ignition, which takes no space or other character that a URL should have escaped.
pub fn decode(url: &str) -> Option<Vec<u8>> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(',')?;
    if kind.ends_with(";base64") {
        return BASE64_STANDARD.decode(data).ok();
    }
    let is_escape =
        |rest: &str| rest.get(..2).is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    let is_allowed = |c: char| c.is_ascii_graphic() && !"<>#\"{}|\\^[]`".contains(c);
    (data.chars().all(is_allowed) && data.split('%').skip(1).all(is_escape)).then(|| percent_decode_str(data).collect())
}
