//! Parses JSON while counting its depth and values, and noting repeated names.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::{Document, MAX_DEPTH, MAX_VALUES};
use crate::api::error::{ApiError, ApiResult};

const MAX_NOTED_DUPLICATES: usize = 20;

pub(super) fn decode(bytes: &[u8]) -> ApiResult<Document> {
    let mut reader = Reader::default();
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let value = (&mut reader).deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
    let value = value.map_err(|error| ApiError::bad_request(format!("the body is not usable JSON: {error}")))?;
    Ok(Document { value, duplicates: reader.duplicates })
}

#[derive(Default)]
struct Reader {
    depth: usize,
    values: usize,
    duplicates: Vec<String>,
}

impl Reader {
    fn descend<E: de::Error>(&mut self) -> Result<(), E> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(E::custom(format!("it is more than {MAX_DEPTH} levels deep"))) } else { Ok(()) }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err(de::Error::custom(format!("it has more than {MAX_VALUES} values")));
        }
        parser.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Reader {
    type Value = Value;

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(&mut *self)? {
            items.push(item);
        }
        self.depth -= 1;
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        self.descend()?;
        let mut fields = Map::new();
        while let Some(name) = source.next_key::<String>()? {
            if fields.contains_key(&name) && self.duplicates.len() < MAX_NOTED_DUPLICATES {
                self.duplicates.push(name.chars().take(100).collect());
            }
            fields.insert(name, source.next_value_seed(&mut *self)?);
        }
        self.depth -= 1;
        Ok(fields.into())
    }
}
