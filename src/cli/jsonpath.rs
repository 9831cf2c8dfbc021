//! The part of kubectl's JSONPath that scripts use: fields, indexes, `*`, filters with `==` or `!=`, and `range`.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::output::plain;

const MAX_LENGTH: usize = 4096;

#[derive(Clone, Debug)]
pub struct JsonPath(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    /// From the end, if negative.
    Index(isize),
    Each,
    Filter {
        path: JsonPath,
        value: String,
        equal: bool,
    },
}

impl JsonPath {
    /// Such as `.status.conditions[?(@.type=="Ready")].status`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_steps(text.trim()).with_context(|| format!("{text:?} is not a JSONPath that metald can read"))
    }

    fn parse_steps(text: &str) -> Option<Self> {
        let mut rest = Some(text.strip_prefix(['$', '@']).unwrap_or(text)).filter(|text| text.len() <= MAX_LENGTH)?;
        let mut steps = Vec::new();
        while !rest.is_empty() && rest != "." {
            if let Some(inside) = rest.strip_prefix('[') {
                let (subscript, after) = split_unquoted(inside, ']')?;
                steps.push(Step::subscript(subscript.trim())?);
                rest = after;
            } else {
                let name = rest.strip_prefix('.').unwrap_or(rest);
                let ends = |(at, c): &(usize, char)| *c == '[' || (*c == '.' && !name[..*at].ends_with('\\'));
                let (name, after) = name.split_at(name.char_indices().find(ends).map_or(name.len(), |(at, _)| at));
                steps.push(match name {
                    "*" => Step::Each,
                    _ if name.is_empty() || name.contains([' ', '{', '}', '=', '<', '>', ']']) => return None,
                    _ => Step::Field(name.replace("\\.", ".")),
                });
                rest = after;
            }
        }
        Some(Self(steps))
    }

    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let found = self.0.iter().fold(vec![root], |found, step| found.iter().flat_map(|it| step.select(it)).collect());
        found.into_iter().filter(|value| !value.is_null()).collect()
    }
}

impl Step {
    fn subscript(text: &str) -> Option<Self> {
        if let Some(test) = text.strip_prefix("?(").and_then(|rest| rest.strip_suffix(')')) {
            let (path, value) = test.split_once("==").or_else(|| test.split_once("!="))?;
            let equal = test[path.len()..].starts_with("==");
            let value = unquoted(value.trim()).unwrap_or(value.trim()).to_owned();
            return Some(Self::Filter { path: JsonPath::parse_steps(path.trim())?, value, equal });
        }
        match unquoted(text) {
            Some(name) => Some(Self::Field(name.replace("\\.", "."))),
            None if text == "*" => Some(Self::Each),
            None => text.parse().ok().map(Self::Index),
        }
    }

    fn select<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        match (self, value) {
            (Self::Field(name), _) => value.get(name).into_iter().collect(),
            (Self::Index(index), Value::Array(items)) => {
                let position = usize::try_from(*index).ok().or(items.len().checked_add_signed(*index));
                position.and_then(|position| items.get(position)).into_iter().collect()
            }
            (Self::Each, Value::Array(items)) => items.iter().collect(),
            (Self::Each, Value::Object(fields)) => fields.values().collect(),
            (Self::Filter { path, value, equal }, Value::Array(items)) => {
                let passes = |item: &&Value| path.select(item).iter().any(|found| (plain(found) == *value) == *equal);
                items.iter().filter(passes).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn unquoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

/// Splits at the first `mark` outside quotes.
pub fn split_unquoted(text: &str, mark: char) -> Option<(&str, &str)> {
    let mut quote = None;
    text.split_once(|c: char| {
        if matches!(c, '"' | '\'') && quote.is_none_or(|open| open == c) {
            quote = quote.xor(Some(c));
        }
        c == mark && quote.is_none()
    })
}

/// Text with `{PATH}`, `{"literal"}` and `{range PATH}...{end}` in it.
#[derive(Clone, Debug)]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Values(JsonPath),
    Range(JsonPath, Template),
}

impl Template {
    pub fn parse(mut text: &str) -> Result<Self> {
        if text.len() > MAX_LENGTH || !text.contains('{') {
            bail!("write a template of at most {MAX_LENGTH} bytes, such as {{.metadata.name}}");
        }
        Self::parse_parts(&mut text, false)
    }

    fn parse_parts(rest: &mut &str, in_range: bool) -> Result<Self> {
        let mut parts = Vec::new();
        while let Some((text, after)) = rest.split_once('{') {
            parts.push(Part::Text(text.to_owned()));
            let (action, after) = split_unquoted(after, '}').context("a { has no }")?;
            *rest = after;
            parts.push(match action.trim() {
                "end" if in_range => return Ok(Self(parts)),
                "end" => bail!("an {{end}} has no {{range}}"),
                action => match (action.strip_prefix("range "), unquoted(action)) {
                    (Some(path), _) => Part::Range(JsonPath::parse(path)?, Self::parse_parts(rest, true)?),
                    (_, Some(literal)) => Part::Text(literal.replace("\\n", "\n").replace("\\t", "\t")),
                    _ => Part::Values(JsonPath::parse(action)?),
                },
            });
        }
        if in_range {
            bail!("a {{range}} has no {{end}}");
        }
        parts.push(Part::Text((*rest).to_owned()));
        Ok(Self(parts))
    }

    pub fn render(&self, root: &Value) -> String {
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Values(path) => path.select(root).into_iter().map(plain).collect::<Vec<_>>().join(" "),
            Part::Range(path, body) => path.select(root).into_iter().map(|item| body.render(item)).collect(),
        };
        self.0.iter().map(render).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn templates_select_what_kubectls_do() {
        let object = json!({
            "labels": {"a.b/c": "dotted"},
            "items": [{"type": "Ready", "on": true}, {"type": "x]}", "on": false}],
        });
        for (template, expected) in [
            (r"{.labels.a\.b/c} {.labels['a\.b/c']}", "dotted dotted"),
            ("{.items[0].on}/{.items[-1].on}/{.items[2].on}{.items[-3]}", "true/false/"),
            ("{.items[*].on}", "true false"),
            (r#"{.items[?(@.type=="x]}")].on}"#, "false"),
            ("{.items[?(@.on != false)].type}", "Ready"),
            (r#"{range .items[*]}{.on}{"\n"}{end}."#, "true\nfalse\n."),
            ("{.labels}", r#"{"a.b/c":"dotted"}"#),
        ] {
            assert_eq!(Template::parse(template).unwrap().render(&object), expected, "{template}");
        }
    }

    #[test]
    fn what_is_not_supported_is_refused_and_not_read_as_empty() {
        for template in [".a", "{.a", "{..a}", "{.a[0:2]}", "{.a[?(@.b>1)]}", "{range .a}", "{end}", "{.a[}"] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }
}
