//! Label selectors, in kubectl's syntax.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde_with::DeserializeFromStr;

use super::validation::names::{label_value, qualified_name};

const MAX_TERMS: usize = 100;

/// The default selects everything.
#[derive(Clone, Debug, Default, PartialEq, DeserializeFromStr)]
pub struct LabelSelector {
    text: String,
    tests: Vec<(String, LabelTest)>,
}

#[derive(Clone, Debug, PartialEq)]
enum LabelTest {
    Exists(bool),
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.tests.iter().all(|(key, test)| test.passes(labels.get(key)))
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let terms = text.split(|c| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let terms: Vec<_> = terms.collect();
        if terms.len() > MAX_TERMS {
            return Err(format!("it has more than {MAX_TERMS} terms"));
        }
        let tests = terms.into_iter().map(|term| label_term(term).map_err(|why| format!("in {term:?}: {why}")));
        Ok(Self { text: text.trim().to_owned(), tests: tests.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl LabelTest {
    fn passes(&self, value: Option<&String>) -> bool {
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::Exists(wanted) => value.is_some() == *wanted,
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

fn label_term(term: &str) -> Result<(String, LabelTest), String> {
    static TERM: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"^(!?)\s*([^\s!=<>(),]+)(?:\s*(==?|!=|<|>)\s*(\S*)|\s+(in|notin)\s*\((.*)\))?$"));
    let expected = "expected a form such as key, !key, key=value, key!=value or key in (a,b)";
    let parts = TERM.as_ref().ok().and_then(|pattern| pattern.captures(term.trim())).ok_or(expected)?;
    let part = |index| parts.get(index).map(|found| found.as_str());
    let (is_negated, key, operand) = (&parts[1] == "!", &parts[2], part(4).or(part(6)).unwrap_or_default());
    qualified_name(key).map_err(|rule| format!("the key {rule}"))?;
    let values: BTreeSet<_> = operand.split(',').map(|value| value.trim().to_owned()).collect();
    values.iter().try_for_each(|value| label_value(value)).map_err(|rule| format!("a value {rule}"))?;
    let bound = || operand.parse().map_err(|_| "the value must be an integer");
    let test = match part(3).or(part(5)) {
        None => LabelTest::Exists(!is_negated),
        Some(_) if is_negated => return Err(expected.to_owned()),
        Some(">") => LabelTest::Above(bound()?),
        Some("<") => LabelTest::Below(bound()?),
        Some("!=" | "notin") => LabelTest::NotIn(values),
        Some(_) => LabelTest::In(values),
    };
    Ok((key.to_owned(), test))
}
