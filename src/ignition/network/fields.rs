//! Reads an object field by field, and objects to those that nobody asked for.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::ignition::{Fault, Result, shown};

const MAX_ITEMS: usize = 1024;

pub struct Fields<'a> {
    pub path: String,
    unread: BTreeMap<&'a str, &'a Value>,
}

impl<'a> Fields<'a> {
    pub fn new(value: &'a Value, path: String) -> Result<Self> {
        let Some(object) = value.as_object() else {
            return Err(Fault::new(
                &path,
                if path.is_empty() { "it must be an object with links" } else { "must be an object" },
            ));
        };
        // Templates leave these where there is nothing to say.
        let is_blank = |value: &Value| value.is_null() || value == "" || value.as_array().is_some_and(Vec::is_empty);
        let unread = object.iter().filter(|(_, value)| !is_blank(value)).map(|(name, value)| (name.as_str(), value));
        Ok(Self { path, unread: unread.collect() })
    }

    pub fn fault(&self, name: &str, problem: impl std::fmt::Display) -> Fault {
        Fault::new(if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }, problem)
    }

    pub fn required<T>(&mut self, name: &str, read: impl FnOnce(&mut Self, &str) -> Result<Option<T>>) -> Result<T> {
        read(self, name)?.ok_or_else(|| self.fault(name, "is required"))
    }

    /// A scalar, if `parse` can make `what` of its text.
    pub fn parsed<T>(&mut self, name: &str, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        self.unread.remove(name).map(|value| self.scalar(name, value, what, &parse)).transpose()
    }

    pub fn parsed_list<T>(&mut self, name: &str, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let items = self.list(name)?.iter().enumerate();
        items.map(|(index, item)| self.scalar(&format!("{name}[{index}]"), item, what, &parse)).collect()
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        self.parsed(name, "a string", |text| Some(text.to_owned()))
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Result<Option<u32>> {
        let what = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(name, &what, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn address(&mut self, name: &str) -> Result<Option<IpAddr>> {
        self.parsed(name, "an IP address", |text| text.parse().ok())
    }

    pub fn mac(&mut self, name: &str) -> Result<Option<String>> {
        self.parsed(name, "a MAC address such as 52:54:00:12:34:56", |text| {
            let pairs: Vec<&str> = text.split([':', '-']).collect();
            let is_pair = |pair: &&str| pair.len() == 2 && pair.bytes().all(|digit| digit.is_ascii_hexdigit());
            (pairs.len() == 6 && pairs.iter().all(is_pair)).then(|| pairs.join(":").to_ascii_uppercase())
        })
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Fields<'a>>> {
        let items = self.list(name)?.iter().enumerate();
        items.map(|(index, item)| Fields::new(item, self.fault(&format!("{name}[{index}]"), "").path)).collect()
    }

    /// `labels` name the object for OpenStack's own use, and change nothing on a machine.
    pub fn finish(&self, labels: &[&str]) -> Result<()> {
        let unread = self.unread.keys().find(|name| !labels.contains(name));
        unread.map_or(Ok(()), |name| Err(self.fault(&shown(name), "cannot be converted to a keyfile; remove it")))
    }

    fn list(&mut self, name: &str) -> Result<&'a [Value]> {
        match self.unread.remove(name) {
            None => Ok(&[]),
            Some(Value::Array(items)) if items.len() <= MAX_ITEMS => Ok(items),
            Some(_) => Err(self.fault(name, format!("must be a list of at most {MAX_ITEMS} items"))),
        }
    }

    fn scalar<T>(&self, name: &str, value: &Value, what: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
        let text = match value {
            Value::String(text) => text.trim().to_owned(),
            Value::Number(_) | Value::Bool(_) => value.to_string(),
            _ => return Err(self.fault(name, format!("must be {what}"))),
        };
        parse(&text).ok_or_else(|| self.fault(name, format!("is \"{}\", but must be {what}", shown(&text))))
    }
}
