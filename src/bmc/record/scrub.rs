//! Replaces private values with stand-ins, the same one wherever a value recurs, so that links still lead somewhere.
//!
//! Stand-ins come from a keyed digest whose key is thrown away, so a guess at the original cannot be checked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use percent_encoding::percent_decode_str;
use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::names::{self, Privacy};

const REMOVED: &str = "REMOVED";
/// A shorter value is replaced only in its own property: elsewhere it is more likely to be something else.
const SHORTEST_RECURRING: usize = 4;
/// From this length, a value with a digit is replaced inside longer words too.
const SHORTEST_EMBEDDED: usize = 6;
/// What firmware shows when there is nothing to show. Clients must cope with these, so they stay.
const PLACEHOLDERS: &str = "na none null unknown notavailable notspecified notapplicable tobefilledbyoem defaultstring \
                            0123456789 123456789 1234567890 enabled disabled enable disable auto yes no on off true \
                            false localhost 03000200040005000006000700080009";

#[derive(Clone, Copy)]
enum Shape {
    Url,
    /// A MAC, a WWN or a UUID.
    Hex,
    Ip,
}

static SHAPES: LazyLock<Vec<(Shape, Regex)>> = LazyLock::new(|| {
    let patterns = [
        (Shape::Url, r#"([a-z][a-z0-9+]*://[^\s"'<>]+)"#),
        (Shape::Hex, r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"),
        (Shape::Hex, r"([0-9a-f]{2}(?::[0-9a-f]{2}){5,}|[0-9a-f]{2}(?:-[0-9a-f]{2}){5,})"),
        (Shape::Hex, r"mac[(:]([0-9a-f]{12})"),
        (Shape::Ip, r"([0-9]+(?:\.[0-9]+){3,})"),
        (Shape::Ip, r"\b([0-9a-f]{1,4}(?::[0-9a-f]{0,4}){1,6}:[0-9a-f]{1,4})\b"),
    ];
    let compile = |pattern| Regex::new(&format!("(?i){pattern}")).expect("the patterns are valid");
    patterns.into_iter().map(|(shape, pattern)| (shape, compile(pattern))).collect()
});

pub struct Scrubber {
    key: [u8; 32],
    /// Private values in lower case, in the order of the searcher's patterns.
    known: Vec<(String, Privacy)>,
    searcher: AhoCorasick,
    /// Firmware versions such as 2.83.83.83 look like addresses.
    versions: HashSet<String>,
}

#[derive(Default)]
struct Survey {
    private: BTreeMap<String, Privacy>,
    /// The words of the schema and the vendor. A host named `storage` must not rename that collection.
    vocabulary: HashSet<String>,
    versions: HashSet<String>,
}

impl Survey {
    fn visit(&mut self, name: &str, inherited: Privacy, value: &Value) {
        let privacy = privacy_of(name, inherited);
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.visit(name, inherited, item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.vocabulary.insert(key.to_lowercase());
                    self.visit(key, passed_down(name, privacy), field);
                }
            }
            Value::String(text) if privacy != Privacy::Public => self.note(text, privacy),
            Value::String(text) if names::holds_version(name) => {
                self.versions.extend(text.split(|c: char| !c.is_ascii_digit() && c != '.').map(str::to_owned));
            }
            Value::String(text) if names::holds_vocabulary(name) => {
                self.vocabulary.extend(text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase));
            }
            _ => {}
        }
    }

    fn note(&mut self, text: &str, privacy: Privacy) {
        let text = text.trim().to_ascii_lowercase();
        let bare = text.replace([':', '-'], "");
        let is_hex = bare.len() >= 12 && bare.bytes().all(|byte| byte.is_ascii_hexdigit());
        // Addresses are found by their shape.
        if is_placeholder(&text) || (text.parse::<IpAddr>().is_ok() && !is_hex) {
            return;
        }
        // A DNS name's first label is often shown alone.
        let label = text.split_once('.').map(|(label, _)| label.to_owned()).filter(|label| !label.contains([' ', '/']));
        for spelling in [Some(text), is_hex.then_some(bare), label].into_iter().flatten() {
            let known = self.private.entry(spelling).or_insert(privacy);
            *known = privacy.max(*known);
        }
    }
}

fn privacy_of(name: &str, inherited: Privacy) -> Privacy {
    if name.contains('@') { Privacy::Public } else { names::privacy(name).max(inherited) }
}

fn passed_down(name: &str, privacy: Privacy) -> Privacy {
    if names::covers_fields(name) { privacy } else { Privacy::Public }
}

/// Letters and digits in lower case, which all spellings of a value share.
fn essence(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Its stand-in leaves nothing of it but the scheme.
fn is_one_url(text: &str) -> bool {
    const SCHEMES: [&str; 7] = ["http", "https", "nfs", "cifs", "smb", "ftp", "sftp"];
    text.split_once("://").is_some_and(|(scheme, rest)| {
        SCHEMES.contains(&scheme) && !rest.contains(|c: char| c.is_whitespace() || "\"'<>".contains(c))
    })
}

fn is_placeholder(text: &str) -> bool {
    let essence = essence(text);
    ['0', 'f'].iter().any(|filler| essence.chars().all(|c| c == *filler))
        || PLACEHOLDERS.split_whitespace().any(|word| word == essence)
}

impl Scrubber {
    /// `names` and the `password` are private even where no property's name says so.
    pub fn learn<'a>(documents: impl Iterator<Item = &'a Value>, names: &[&str], password: &str) -> Self {
        let mut survey = Survey { vocabulary: ["redfish".to_owned()].into(), ..Survey::default() };
        documents.for_each(|document| survey.visit("", Privacy::Public, document));
        names.iter().for_each(|name| survey.note(name, Privacy::Identifying));
        survey.private.insert(password.to_ascii_lowercase(), Privacy::Secret);
        let Survey { private, vocabulary, versions } = survey;
        let may_recur = |text: &String| text.len() >= SHORTEST_RECURRING && !vocabulary.contains(text);
        let known: Vec<_> = private.into_iter().filter(|(text, _)| may_recur(text)).collect();
        let mut builder = AhoCorasick::builder();
        let builder = builder.ascii_case_insensitive(true).match_kind(MatchKind::LeftmostLongest);
        let searcher = builder.build(known.iter().map(|(text, _)| text)).expect("a recording is limited in size");
        Self { key: rand::random(), searcher, known, versions }
    }

    pub fn document(&self, document: &Value) -> Value {
        self.value("", Privacy::Public, document)
    }

    fn value(&self, name: &str, inherited: Privacy, value: &Value) -> Value {
        let privacy = privacy_of(name, inherited);
        match value {
            Value::Array(items) => items.iter().map(|item| self.value(name, inherited, item)).collect(),
            Value::Object(fields) => {
                let inherited = passed_down(name, privacy);
                fields.iter().map(|(key, field)| (self.text(key), self.value(key, inherited, field))).collect()
            }
            Value::String(text) => self.string(text, privacy).into(),
            Value::Number(_) if privacy != Privacy::Public => 0.into(),
            _ => value.clone(),
        }
    }

    fn string(&self, text: &str, privacy: Privacy) -> String {
        let is_blank = text.trim().is_empty();
        match privacy {
            Privacy::Public if text.contains("/redfish/") && text.contains('%') => self.encoded_link(text),
            Privacy::Public => self.text(text),
            Privacy::Secret if !is_blank && !is_one_url(text) => REMOVED.to_owned(),
            _ if is_placeholder(text) => text.to_owned(),
            _ if text.contains("://") || text.trim().parse::<IpAddr>().is_ok() => self.text(text),
            _ => self.scrambled(text),
        }
    }

    /// An escape can hide a value. The link keeps its own spelling if there is none in it.
    fn encoded_link(&self, link: &str) -> String {
        let decoded = percent_decode_str(link).decode_utf8_lossy();
        Some(self.text(&decoded)).filter(|scrubbed| *scrubbed != decoded).unwrap_or_else(|| link.to_owned())
    }

    /// Replaces the private values, and whatever has the shape of one, within any text.
    pub fn text(&self, text: &str) -> String {
        let mut found: Vec<(Range<usize>, String)> = Vec::new();
        for (shape, pattern) in &*SHAPES {
            let parts = pattern.captures_iter(text).filter_map(|groups| groups.get(1));
            found.extend(parts.filter_map(|part| Some((part.range(), self.stand_in(*shape, part.as_str())?))));
        }
        for hit in self.searcher.find_iter(text) {
            let (value, privacy) = &self.known[hit.pattern()];
            let is_distinct = value.len() >= SHORTEST_EMBEDDED
                && (*privacy == Privacy::Secret || value.contains(|c: char| !c.is_alphabetic()));
            let is_whole_word = !text[..hit.start()].ends_with(char::is_alphanumeric)
                && !text[hit.end()..].starts_with(char::is_alphanumeric);
            if is_distinct || is_whole_word {
                let is_secret = *privacy == Privacy::Secret;
                found.push((
                    hit.range(),
                    if is_secret { REMOVED.to_owned() } else { self.scrambled(&text[hit.range()]) },
                ));
            }
        }
        found.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
        let (mut result, mut done) = (String::new(), 0);
        for (range, stand_in) in found {
            if range.start >= done {
                result.extend([&text[done..range.start], &stand_in]);
            } else if range.end > done {
                result.push_str(&self.scrambled(&text[done..range.end]));
            }
            done = done.max(range.end);
        }
        result + &text[done..]
    }

    fn stand_in(&self, shape: Shape, text: &str) -> Option<String> {
        match shape {
            Shape::Hex => (!is_placeholder(text)).then(|| self.scrambled(text)),
            Shape::Ip => self.address(text),
            Shape::Url => {
                let (scheme, rest) = text.split_once("://")?;
                let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
                let path = match path {
                    _ if host == "redfish.dmtf.org" => return None,
                    // A link inside the path would have no end of links inside it.
                    _ if path.starts_with("/redfish/") && !path.contains("://") => self.text(path),
                    "" => String::new(),
                    _ => format!("/{REMOVED}{}", if path.ends_with(".iso") { ".iso" } else { "" }),
                };
                Some(format!("{scheme}://removed.invalid{path}"))
            }
        }
    }

    /// From the ranges for benchmarks and for documentation.
    fn address(&self, text: &str) -> Option<String> {
        let address: IpAddr = text.parse().ok().filter(|_| !self.versions.contains(text))?;
        let [a, b, c, d, ..] = self.digest(&address.to_string(), 0);
        match address {
            _ if address.is_unspecified() => None,
            IpAddr::V4(mask) if mask.octets()[0] == 255 => None,
            IpAddr::V4(_) => Some(Ipv4Addr::new(198, 18 + a % 2, b, c).to_string()),
            IpAddr::V6(_) => {
                let [high, low] = [[a, b], [c, d]].map(u16::from_be_bytes);
                Some(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, high, low).to_string())
            }
        }
    }

    /// Keeps the length, the punctuation and the case. Hex stays hex, and a MAC becomes a locally administered one.
    fn scrambled(&self, text: &str) -> String {
        let essence = essence(text);
        let is_hex = essence.bytes().all(|byte| byte.is_ascii_hexdigit());
        let alphabet: &[u8] = match is_hex {
            _ if essence.bytes().all(|byte| byte.is_ascii_digit()) && essence.len() < 12 => b"0123456789",
            true => b"0123456789abcdef",
            false => b"abcdefghijklmnopqrstuvwxyz",
        };
        let seed = hex::encode(self.digest(&essence, 0));
        let random = (0..).flat_map(|block| self.digest(&seed, block));
        let random = random.map(|byte| char::from(alphabet[usize::from(byte) % alphabet.len()]));
        let mut fresh = if is_hex && essence.len() == 12 { "02" } else { "" }.chars().chain(random);
        let is_upper = !text.contains(char::is_lowercase);
        let replaced = text.chars().map(|c| if c.is_alphanumeric() { fresh.next().unwrap_or('x') } else { c });
        replaced.map(|c| if is_upper { c.to_ascii_uppercase() } else { c }).collect()
    }

    fn digest(&self, text: &str, block: u32) -> [u8; 32] {
        Sha256::new().chain_update(self.key).chain_update(block.to_be_bytes()).chain_update(text).finalize().into()
    }
}
