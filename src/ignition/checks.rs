//! Walks a config beside its schema, and stops at the first thing that Ignition would refuse.
//!
//! Types are checked everywhere. The finer rules for partitions, RAID and LUKS are left to Ignition.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use url::Url;

use super::schema::{self, Fields, Format, Identity, Kind, Shape};
use super::{Fault, Result, Spec, data_url, items, shown};

pub const NODE_LISTS: [&str; 3] = ["files", "directories", "links"];
const MAX_WARNINGS: usize = 20;
const MAX_PATH: usize = 4096;
const UNIT_KINDS: [&str; 12] = [
    "service",
    "socket",
    "device",
    "mount",
    "automount",
    "swap",
    "target",
    "path",
    "timer",
    "snapshot",
    "slice",
    "scope",
];
/// With the minor version of spec 3 that brought each.
const SCHEMES: [(&str, u8); 7] =
    [("data", 0), ("http", 0), ("https", 0), ("tftp", 0), ("s3", 0), ("gs", 2), ("arn", 4)];

/// Returns the warnings.
pub fn check(config: &Value, spec: Spec) -> Result<Vec<Fault>> {
    let mut walk = Walk { spec, warnings: Vec::new() };
    walk.value(config, schema::root(spec), "")?;
    Ok(walk.warnings)
}

struct Walk {
    spec: Spec,
    warnings: Vec<Fault>,
}

fn join(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != "" && value.as_array().is_none_or(|items| !items.is_empty())
}

impl Walk {
    fn value(&mut self, value: &Value, shape: Shape, path: &str) -> Result<()> {
        let problem = match (shape, value) {
            (Shape::Any, _) | (Shape::Flag, Value::Bool(_)) => None,
            (Shape::Flag, _) => Some("must be true or false, without quotes"),
            (Shape::Number, _) => {
                (!value.is_i64()).then_some("must be a whole number, with no quotes or decimal point")
            }
            (Shape::Mode, _) => {
                self.doubt_mode(value, path);
                value.as_u64().is_none_or(|mode| mode > 0o7777).then_some("must be a decimal number: 420 means 0644")
            }
            (Shape::Text(format), Value::String(text)) => {
                return self.text(text, format).map_or(Ok(()), |problem| Err(Fault::new(path, problem)));
            }
            (Shape::Text(_), _) => Some("must be a string"),
            (Shape::List(item, identity), Value::Array(list)) => return self.list(list, *item, identity, path),
            (Shape::List(..), _) => Some("must be a list"),
            (Shape::Object(kind, fields), Value::Object(object)) => {
                self.object(object, fields, path)?;
                return rules(kind, value).map_err(|fault| Fault::new(join(path, &fault.path), fault.problem));
            }
            (Shape::Object(..), _) => Some("must be an object"),
        };
        problem.map_or(Ok(()), |problem| Err(Fault::new(path, problem)))
    }

    fn list(&mut self, list: &[Value], shape: Shape, identity: Identity, path: &str) -> Result<()> {
        let mut seen = HashMap::new();
        for (index, item) in list.iter().enumerate() {
            let place = format!("{path}[{index}]");
            self.value(item, shape, &place)?;
            if let Some(first) = identity.of(item).filter(|_| !self.spec.is_2()).and_then(|key| seen.insert(key, index))
            {
                return Err(Fault::new(place, format!("repeats {path}[{first}]; keep one of them")));
            }
        }
        Ok(())
    }

    fn object(&mut self, object: &Map<String, Value>, fields: Fields, path: &str) -> Result<()> {
        for (name, value) in object.iter().filter(|(_, value)| !value.is_null()) {
            let problem = match schema::find(fields, name) {
                // It would be applied, but neither checked nor merged by us.
                Some(field) if field.name != name => {
                    let problem = format!("is taken by Ignition for {}; spell it that way", field.name);
                    return Err(Fault::new(join(path, name), problem));
                }
                Some(field) if field.since <= self.spec.1 => {
                    self.value(value, field.shape, &join(path, name))?;
                    continue;
                }
                Some(field) => format!("needs version {}, so Ignition will ignore it", Spec(self.spec.0, field.since)),
                None => format!("is not a field of version {}, so Ignition will ignore it", self.spec),
            };
            self.warn(&join(path, &shown(name)), problem);
        }
        let mut wanted = fields.iter().copied().flatten().filter(|field| field.is_required);
        let missing = wanted.find(|field| !object.get(field.name).is_some_and(is_set));
        missing.map_or(Ok(()), |field| Err(Fault::new(join(path, field.name), "is required")))
    }

    fn warn(&mut self, path: &str, problem: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(Fault::new(path, problem));
        }
    }

    /// Read as decimal, the likes of 644 and 755 are modes that nobody wants.
    fn doubt_mode(&mut self, mode: &Value, path: &str) {
        if let Some(given @ 600..=777) = mode.as_u64()
            && let Ok(meant) = u32::from_str_radix(&given.to_string(), 8)
        {
            self.warn(path, format!("is decimal, so {given} means 0{given:o}; write {meant} for 0{given}"));
        }
    }

    fn text(&self, text: &str, format: Format) -> Option<String> {
        let unless = |holds: bool, problem: &str| (!holds).then(|| problem.to_owned());
        match format {
            _ if text.is_empty() => None,
            Format::Plain => None,
            Format::Path => path_problem(text, self.spec).map(str::to_owned),
            Format::Url => self.url(text),
            Format::Hash => {
                let digits = |name| text.strip_prefix(name).map(str::len);
                let has_sha256 = self.spec >= Spec(3, 1) || self.spec == Spec(2, 4);
                let holds = digits("sha512-") == Some(128) || (has_sha256 && digits("sha256-") == Some(64));
                unless(holds, "must be sha512- and 128 hexadecimal digits or, from version 3.1.0, sha256- and 64")
            }
            Format::UnitName => unless(
                text.rsplit_once('.').is_some_and(|(_, kind)| UNIT_KINDS.contains(&kind)),
                "must end in a kind of unit, such as .service",
            ),
            Format::DropinName => unless(text.ends_with(".conf"), "must end in .conf"),
            Format::OneOf(words) => unless(words.contains(&text), &format!("must be {}", words.join(" or "))),
        }
    }

    fn url(&self, text: &str) -> Option<String> {
        let scheme = text.split_once(':').map_or("", |(scheme, _)| scheme).to_ascii_lowercase();
        let is_valid = match SCHEMES.iter().find(|(known, _)| *known == scheme) {
            None if self.spec.is_2() && scheme == "oem" => true,
            None => return Some("must be a data:, http:, https:, tftp:, s3: or gs: URL".to_owned()),
            Some((_, minor @ 1..)) if self.spec < Spec(3, *minor) => {
                return Some(format!("is a {scheme}: URL, which needs version {}", Spec(3, *minor)));
            }
            Some(("data", _)) => data_url::decode(text).is_some(),
            Some(_) => Url::parse(text).is_ok() && !text.contains(char::is_control),
        };
        let advice = if scheme == "data" { "; percent-encode the content, or write data:;base64,..." } else { "" };
        (!is_valid).then(|| format!("is not a valid URL{advice}"))
    }
}

pub fn path_problem(path: &str, spec: Spec) -> Option<&'static str> {
    match path.strip_prefix('/') {
        None => Some("must start with /"),
        _ if path.len() > MAX_PATH => Some("is longer than 4096 bytes"),
        Some(rest)
            if !spec.is_2() && !rest.is_empty() && rest.split('/').any(|part| ["", ".", ".."].contains(&part)) =>
        {
            Some("must have no //, . or .., and no / at its end")
        }
        Some(_) => None,
    }
}

/// The fault's path starts at the object.
fn rules(kind: Kind, object: &Value) -> Result<()> {
    let has = |name: &str| is_set(&object[name]);
    let (field, problem) = match kind {
        Kind::Storage => return nodes(object),
        Kind::File if object["overwrite"] == true && object["contents"]["source"].is_null() => {
            ("overwrite", "needs contents.source")
        }
        Kind::Owner if has("id") && has("name") => ("name", "cannot be set together with id"),
        Kind::Resource if is_set(&object["verification"]["hash"]) && !has("source") => {
            ("verification", "needs a source")
        }
        Kind::Resource
            if has("httpHeaders") && !object["source"].as_str().is_some_and(|url| url.starts_with("http")) =>
        {
            ("httpHeaders", "needs an http: or https: source")
        }
        Kind::Resource if object["compression"] == "gzip" && is_inline_but_not_gzip(&object["source"]) => {
            ("compression", "is gzip, but the source is not compressed; set it to \"\"")
        }
        Kind::Filesystem
            if !has("format")
                && (["path", "label", "uuid", "options", "mountOptions"].into_iter().any(has)
                    || object["wipeFilesystem"] == true) =>
        {
            ("format", "is required once anything but the device is set")
        }
        Kind::KernelArguments if share_an_item(&object["shouldExist"], &object["shouldNotExist"]) => {
            ("shouldNotExist", "repeats an argument of shouldExist")
        }
        _ => return Ok(()),
    };
    Err(Fault::new(field, problem))
}

/// Ignition finds this out only on the machine, which then does not boot.
fn is_inline_but_not_gzip(source: &Value) -> bool {
    source.as_str().and_then(data_url::decode).is_some_and(|content| !content.starts_with(b"\x1f\x8b"))
}

fn share_an_item(one: &Value, other: &Value) -> bool {
    let known: HashSet<&Value> = items(one).iter().collect();
    items(other).iter().any(|item| known.contains(item))
}

/// Files, directories and links share their paths, and none may lie behind a link or a file that the config makes.
fn nodes(storage: &Value) -> Result<()> {
    let paths = |list: &'static str| {
        let numbered = items(&storage[list]).iter().enumerate();
        numbered.filter_map(move |(index, node)| Some((node["path"].as_str()?, list, index)))
    };
    // In this order, whatever clashes with a node follows it at once.
    let mut nodes: Vec<_> = NODE_LISTS.into_iter().flat_map(paths).collect();
    nodes.sort_by_cached_key(|(path, ..)| path.replace('/', "\0"));
    for (&(above, kind, first), &(path, list, index)) in nodes.iter().zip(nodes.iter().skip(1)) {
        let is_below = path.strip_prefix(above).is_some_and(|rest| rest.starts_with('/'));
        let (field, problem) = match kind {
            _ if path == above => ("", format!("repeats storage.{kind}[{first}]; keep one of them")),
            "links" if is_below => {
                (".path", format!("lies behind {}, a link that this config makes; use the link's target", shown(above)))
            }
            "files" if is_below => {
                (".path", format!("needs {} to be a folder, but this config makes it a file", shown(above)))
            }
            _ => continue,
        };
        return Err(Fault::new(format!("{list}[{index}]{field}"), problem));
    }
    Ok(())
}
