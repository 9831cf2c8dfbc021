//! What is wrong with an object, and where.

use std::fmt;

use serde_json::Value;

use crate::resources::kind::Kind;

const MAX_SHOWN_CHARS: usize = 120;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Field(String),
    /// An entry of a map with free keys, such as `metadata.labels`.
    Key(String),
    Index(usize),
}

/// Prints as Kubernetes writes it: `spec.taints[0].key`, `metadata.labels[a/b]`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath(pub Vec<Step>);

impl FieldPath {
    /// From field names with dots between them.
    pub fn of(dotted: &str) -> Self {
        Self(dotted.split('.').map(|name| Step::Field(name.to_owned())).collect())
    }

    pub fn field(&self, name: &str) -> Self {
        self.then(Step::Field(name.to_owned()))
    }

    pub fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub fn starts_with(&self, field: &str) -> bool {
        matches!(self.0.first(), Some(Step::Field(name)) if name == field)
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(name) if position == 0 => write!(f, "{}", shortened(name).escape_debug())?,
                Step::Field(name) => write!(f, ".{}", shortened(name).escape_debug())?,
                Step::Key(key) => write!(f, "[{}]", shortened(key).escape_debug())?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Required,
    Invalid,
    WrongType,
    Unsupported,
    Duplicate,
    Forbidden,
    TooLong,
    TooMany,
}

impl Reason {
    /// Its name in the causes of a `Status`.
    pub fn cause(self) -> &'static str {
        match self {
            Self::Required => "FieldValueRequired",
            Self::Invalid => "FieldValueInvalid",
            Self::WrongType => "FieldValueTypeInvalid",
            Self::Unsupported => "FieldValueNotSupported",
            Self::Duplicate => "FieldValueDuplicate",
            Self::Forbidden => "FieldValueForbidden",
            Self::TooLong => "FieldValueTooLong",
            Self::TooMany => "FieldValueTooMany",
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Required => "Required value",
            Self::Invalid | Self::WrongType => "Invalid value",
            Self::Unsupported => "Unsupported value",
            Self::Duplicate => "Duplicate value",
            Self::Forbidden => "Forbidden",
            Self::TooLong => "Too long",
            Self::TooMany => "Too many",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldFault {
    /// For a missing field, where it should be.
    pub path: FieldPath,
    pub reason: Reason,
    pub detail: String,
}

impl FieldFault {
    pub fn new(path: FieldPath, reason: Reason, detail: impl Into<String>) -> Self {
        Self { path, reason, detail: detail.into() }
    }

    /// Quotes the value, which must not be a secret.
    pub fn invalid(path: FieldPath, value: &str, why: impl fmt::Display) -> Self {
        Self::new(path, Reason::Invalid, format!("{:?}: {why}", shortened(value)))
    }

    /// The message without the path.
    pub fn message(&self) -> String {
        match self.detail.as_str() {
            "" => self.reason.words().to_owned(),
            detail => format!("{}: {detail}", self.reason.words()),
        }
    }

    /// Whether Kubernetes would already fail to decode the object, since it reads this part into a fixed type.
    pub fn is_undecodable(&self, kind: Kind) -> bool {
        self.reason == Reason::WrongType
            && (!kind.is_custom() || self.path.0.is_empty() || self.path.starts_with("metadata"))
    }

    pub fn is_about_unchanged_value(&self, next: &Value, stored: &Value) -> bool {
        let steps = match (self.reason, self.path.0.split_last()) {
            (Reason::Required, Some((_, parent))) => parent,
            _ => &self.path.0,
        };
        value_at(next, steps) == value_at(stored, steps)
    }
}

impl fmt::Display for FieldFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownField {
    pub path: FieldPath,
    /// The real field at that place with the most similar name, if any is close.
    pub nearest: Option<String>,
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unknown field \"{}\"", self.path)?;
        self.nearest.as_ref().map_or(Ok(()), |nearest| write!(f, " (did you mean \"{nearest}\"?)"))
    }
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

fn value_at<'a>(root: &'a Value, steps: &[Step]) -> Option<&'a Value> {
    steps.iter().try_fold(root, |value, step| match step {
        Step::Field(name) | Step::Key(name) => value.get(name),
        Step::Index(index) => value.get(index),
    })
}
