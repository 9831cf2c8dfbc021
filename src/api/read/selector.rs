//! Label and field selectors.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::api::error::{ApiError, ApiResult};
use crate::api::request::Query;
use crate::resources::kind::Kind;
use crate::resources::labels::LabelSelector;
use crate::store::Object;

const MAX_TERMS: usize = 100;

const EVENT_FIELDS: &[&str] = &[
    "involvedObject.apiVersion",
    "involvedObject.fieldPath",
    "involvedObject.kind",
    "involvedObject.name",
    "involvedObject.namespace",
    "involvedObject.resourceVersion",
    "involvedObject.uid",
    "reason",
    "reportingComponent",
    "source",
    "type",
];

pub struct Selector {
    labels: LabelSelector,
    fields: Vec<FieldTest>,
}

struct FieldTest {
    field: &'static str,
    value: String,
    equal: bool,
}

impl Selector {
    pub fn parse(kind: Kind, query: &Query) -> ApiResult<Self> {
        let labels = query.text("labelSelector").unwrap_or_default().parse();
        Ok(Self {
            labels: labels.map_err(|why| ApiError::bad_request(format!("labelSelector: {why}")))?,
            fields: parse_terms(query, "fieldSelector", |term| field_term(kind, term))?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.labels.matches(&object.metadata.labels)
            && self.fields.iter().all(|test| test.is_value_of(object) == test.equal)
    }
}

impl FieldTest {
    fn is_value_of(&self, object: &Object) -> bool {
        let text = |path| text_at(object.json(), path);
        let found = match self.field {
            "metadata.name" => return object.metadata.name == self.value,
            "metadata.namespace" => return object.metadata.namespace == self.value,
            // Spares parsing nearly every Event when those of one host are wanted.
            _ if self.cannot_be_in(object.json()) => return false,
            "source" => text("source.component").or_else(|| text("reportingComponent")),
            field => text(field),
        };
        found.unwrap_or_default() == self.value
    }

    fn cannot_be_in(&self, json: &[u8]) -> bool {
        let is_written_as_is = !self.value.contains(|c: char| c == '"' || c == '\\' || c.is_control());
        is_written_as_is && str::from_utf8(json).is_ok_and(|json| !json.contains(&self.value))
    }
}

fn text_at(json: &[u8], path: &str) -> Option<String> {
    let found = path.split('.').try_fold(json, |json, name| {
        let fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(json).ok()?;
        Some(fields.get(name).copied()?.get().as_bytes())
    });
    serde_json::from_slice(found?).ok()
}

/// Splits at commas that are not escaped.
fn parse_terms<T>(query: &Query, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> ApiResult<Vec<T>> {
    let Some(text) = query.text(name).filter(|text| !text.trim().is_empty()) else { return Ok(Vec::new()) };
    let mut escaped = false;
    let terms = text.split(|c| {
        let splits = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        splits
    });
    let terms: Vec<_> = terms.filter(|term| !term.is_empty()).collect();
    if terms.len() > MAX_TERMS {
        return Err(ApiError::bad_request(format!("{name} has more than {MAX_TERMS} terms")));
    }
    let parse = |term: &str| parse(term).map_err(|why| ApiError::bad_request(format!("{name}: in {term:?}: {why}")));
    terms.into_iter().map(parse).collect()
}

fn field_term(kind: Kind, term: &str) -> Result<FieldTest, String> {
    let (name, value) = term.split_once('=').ok_or("expected field=value or field!=value")?;
    let (name, value, equal) = match name.strip_suffix('!') {
        Some(name) => (name, value, false),
        None => (name, value.strip_prefix('=').unwrap_or(value), true),
    };
    let own_fields = match kind {
        Kind::Namespace => &["status.phase"],
        Kind::Secret => &["type"],
        Kind::Event => EVENT_FIELDS,
        _ => &[][..],
    };
    let common_fields = ["metadata.name"].into_iter().chain(kind.info().namespaced.then_some("metadata.namespace"));
    let fields: Vec<_> = common_fields.chain(own_fields.iter().copied()).collect();
    let field = fields.iter().find(|field| **field == name);
    let field = field.ok_or_else(|| format!("field label not supported; use one of {}", fields.join(", ")))?;
    Ok(FieldTest { field, value: unescaped(value).ok_or(r"'\', ',' and '=' need a '\' before them")?, equal })
}

fn unescaped(value: &str) -> Option<String> {
    let (mut plain, mut chars) = (String::new(), value.chars());
    while let Some(c) = chars.next() {
        plain.push(match c {
            '\\' => chars.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
            '=' => return None,
            _ => c,
        });
    }
    Some(plain)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selects(name: &str, selector: &str) -> Option<bool> {
        let event = json!({
            "metadata": {"name": "a", "labels": {"rack": "7", "role": "worker"}},
            "involvedObject": {"name": "host"}, "reason": "a,\"b", "reportingComponent": "metald",
        });
        let query = Query::parse(&form_urlencoded::Serializer::new(String::new()).append_pair(name, selector).finish());
        Some(Selector::parse(Kind::Event, &query).ok()?.matches(&Object::from_value(Kind::Event, &event).unwrap()))
    }

    #[test]
    fn label_selectors_match_miss_or_are_refused() {
        for selector in ["", "rack", "!gpu", "role = worker, rack>6", "role in (a, worker),gpu!=x", "gpu notin (a)"] {
            assert_eq!(selects("labelSelector", selector), Some(true), "{selector}");
        }
        for selector in ["gpu", "!rack", "role==a", "role=", "rack<7", "role notin (worker)"] {
            assert_eq!(selects("labelSelector", selector), Some(false), "{selector}");
        }
        for selector in ["a,", "a in b", "a in (b", "!a=b", "a=b c", "a>b", "-a", "a=b=c"] {
            assert_eq!(selects("labelSelector", selector), None, "{selector}");
        }
    }

    #[test]
    fn field_selectors_match_miss_or_are_refused() {
        for selector in ["metadata.name==a", "involvedObject.name=host,type=", "source=metald", "reason=a\\,\"b"] {
            assert_eq!(selects("fieldSelector", selector), Some(true), "{selector}");
        }
        for selector in ["metadata.name!=a", "involvedObject.name=hos", "involvedObject.kind=host"] {
            assert_eq!(selects("fieldSelector", selector), Some(false), "{selector}");
        }
        for selector in ["message=a", "reason", "reason=a=b"] {
            assert_eq!(selects("fieldSelector", selector), None, "{selector}");
        }
    }
}
