//! YAML or JSON as a tree that remembers lines, and each scalar as it was written.
//!
//! Scalars get their types later, from the schema, so that a password such as `0123` or `no` survives. An alias
//! shares its anchor's node, so a bomb is weighed and refused without being expanded.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use crate::resources::validation::{FieldPath, Step};

const MAX_DEPTH: usize = 64;
const MAX_ALIASED_MIB: usize = 64;
const MAX_NODES: usize = 10_000_000;
/// About what a value costs in memory besides its text.
const NODE_BYTES: usize = 32;

pub struct Node {
    pub line: usize,
    pub content: Content,
    /// With aliases expanded.
    bytes: usize,
    height: usize,
}

pub enum Content {
    /// Unquoted, so it may be a null, a boolean or a number.
    Plain(String),
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Rc<Node>,
}

/// The message never quotes the text, which may be a Secret's.
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

type Result<T> = std::result::Result<T, SyntaxError>;

fn refuse<T>(line: usize, message: impl Into<String>) -> Result<T> {
    Err(SyntaxError { line, message: message.into() })
}

impl From<ScanError> for SyntaxError {
    fn from(error: ScanError) -> Self {
        let cause = match error.kind() {
            ErrorKind::UnexpectedCharacter { character: '`' } => {
                "a backtick; is a Markdown fence left over?".to_owned()
            }
            ErrorKind::UnexpectedCharacter { .. } => "unexpected character; put the value in quotes".to_owned(),
            ErrorKind::UnknownAnchor => "no such anchor in this document; quote a value that starts with *".to_owned(),
            _ => error.info(),
        };
        Self { line: error.marker().line(), message: format!("not valid YAML or JSON: {cause}") }
    }
}

impl Node {
    fn new(line: usize, content: Content) -> Self {
        let (bytes, height) = match &content {
            Content::Plain(text) | Content::Text(text) => (text.len(), 0),
            Content::List(items) => measure(items.iter().map(|item| (0, item))),
            Content::Map(entries) => measure(entries.iter().map(|entry| (entry.key.len(), &entry.value))),
        };
        Self { line, content, bytes: bytes + NODE_BYTES, height: height + 1 }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Plain(text) if ["", "~", "null", "Null", "NULL"].contains(&text.as_str()))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Plain(text) | Content::Text(text) if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        if let Content::Map(entries) = &self.content { entries } else { &[] }
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// The line of the field, or of the nearest field around it that is there.
    pub fn line_of(&self, path: &FieldPath) -> usize {
        let (mut node, mut line) = (self, self.line);
        for step in &path.0 {
            let child = match (step, &node.content) {
                (Step::Index(index), Content::List(items)) => items.get(*index).map(|item| (&**item, item.line)),
                (Step::Field(key) | Step::Key(key), _) => node.entry(key).map(|entry| (&*entry.value, entry.line)),
                _ => None,
            };
            let Some(child) = child else { break };
            (node, line) = child;
        }
        line
    }
}

fn measure<'a>(children: impl Iterator<Item = (usize, &'a Rc<Node>)>) -> (usize, usize) {
    children.fold((0, 0), |(bytes, height), (key, child)| (bytes + key + child.bytes, height.max(child.height)))
}

/// The root of each document that is not empty.
pub fn parse(text: &str) -> Result<Vec<Rc<Node>>> {
    parse_documents(text).map_err(|mut error| {
        // Text copied from a web page has these. The parser stumbles on the same line or the next.
        let mut near = text.lines().zip(1..).skip(error.line.saturating_sub(2)).take(2);
        if let Some((_, line)) = near.find(|(text, _)| text.contains('\u{a0}')) {
            error.message += &format!("; line {line} has a no-break space, which YAML does not count as a space");
        }
        error
    })
}

fn parse_documents(text: &str) -> Result<Vec<Rc<Node>>> {
    let mut builder = Builder { events: Parser::new_from_str(text), anchors: HashMap::new(), aliased: 0, nodes: 0 };
    let mut documents = Vec::new();
    while let Some(root) = builder.next_node(0)? {
        documents.extend((!root.is_null()).then_some(root));
    }
    Ok(documents)
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
    aliased: usize,
    nodes: usize,
}

impl Builder<'_> {
    /// `None` at the end of a list, a map or the text.
    fn next_node(&mut self, depth: usize) -> Result<Option<Rc<Node>>> {
        while let Some((event, span)) = self.events.next().transpose()? {
            let line = span.start.line();
            if let Some(tag) = event.tag().filter(|tag| !is_harmless(tag)) {
                let advice = if tag.is_custom() { "; quote a value that starts with !" } else { "" };
                return refuse(line, format!("YAML tags are not supported{advice}"));
            }
            if event.is_node() {
                self.count_node(line, depth)?;
            }
            let (content, anchor) = match event {
                Event::Scalar(text, ScalarStyle::Plain, anchor, tag)
                    if !tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str")) =>
                {
                    (Content::Plain(text.into_owned()), anchor)
                }
                Event::Scalar(text, _, anchor, _) => (Content::Text(text.into_owned()), anchor),
                Event::SequenceStart(_, anchor, _) => (Content::List(self.items(depth + 1)?), anchor),
                Event::MappingStart(_, anchor, _) => (Content::Map(self.entries(depth + 1)?), anchor),
                Event::Alias(anchor) => return self.alias(anchor, line, depth).map(Some),
                Event::SequenceEnd | Event::MappingEnd => break,
                _ => continue,
            };
            let node = Rc::new(Node::new(line, content));
            if anchor != 0 {
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn count_node(&mut self, line: usize, depth: usize) -> Result<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            return refuse(line, format!("the file has more than {MAX_NODES} keys and values; split it"));
        }
        if depth > MAX_DEPTH { refuse(line, format!("nested more than {MAX_DEPTH} levels deep")) } else { Ok(()) }
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Rc<Node>> {
        let Some(node) = self.anchors.get(&anchor).cloned() else {
            return refuse(line, "an alias cannot stand inside its own anchor");
        };
        self.count_node(line, depth + node.height - 1)?;
        self.aliased += node.bytes;
        if self.aliased > MAX_ALIASED_MIB << 20 {
            return refuse(line, format!("aliases expand to more than {MAX_ALIASED_MIB} MiB"));
        }
        Ok(node)
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Rc<Node>>> {
        std::iter::from_fn(|| self.next_node(depth).transpose()).collect()
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(key) = self.next_node(depth)? {
            let (line, Some(value)) = (key.line, self.next_node(depth)?) else { break };
            match &key.content {
                Content::Plain(key) if key == "<<" => merged.extend(merged_entries(&value, line)?),
                Content::Plain(key) | Content::Text(key) if keys.insert(key.clone()) => {
                    entries.push(Entry { key: key.clone(), line, value });
                }
                Content::Plain(_) | Content::Text(_) => {
                    return refuse(line, "this key is there twice; remove one, or put --- between two objects");
                }
                _ => return refuse(line, "a key must be text; is a template's {{ }} still in the file?"),
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }
}

fn is_harmless(tag: &Tag) -> bool {
    ["str", "int", "float", "bool", "null", "map", "seq"].iter().any(|name| tag.is_yaml_core_schema_tag(name))
}

fn merged_entries(value: &Rc<Node>, line: usize) -> Result<Vec<Entry>> {
    let maps = if let Content::List(items) = &value.content { items } else { std::slice::from_ref(value) };
    if !maps.iter().all(|map| matches!(map.content, Content::Map(_))) {
        return refuse(line, "<< takes a map or a list of maps");
    }
    Ok(maps.iter().flat_map(|map| map.entries()).cloned().collect())
}
