//! Turns the protobuf form of the core kinds into JSON. Go clients send it without asking.
//!
//! The messages are tables, not generated types, so that values can be counted as they are made.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::{Value, json};

use self::Type::*;
use super::{MAX_VALUES, json};
use crate::api::error::{ApiError, ApiResult};

/// The number, JSON name and type of each field.
type Message = &'static [(u32, &'static str, Type)];

enum Type {
    Text,
    Binary,
    Integer,
    Boolean,
    Time,
    /// JSON text, wrapped in a message.
    Json,
    Nested(Message),
    List(&'static Type),
    Map(Message),
}

const TYPE_META: Message = &[(1, "apiVersion", Text), (2, "kind", Text)];
const TIME: Message = &[(1, "seconds", Integer), (2, "nanos", Integer)];
const TEXT_MAP: Type = Map(&[(1, "key", Text), (2, "value", Text)]);

#[rustfmt::skip]
const METADATA: Type = Nested(&[
    (1, "name", Text), (2, "generateName", Text), (3, "namespace", Text), (5, "uid", Text),
    (6, "resourceVersion", Text), (8, "creationTimestamp", Time), (9, "deletionTimestamp", Time),
    (11, "labels", TEXT_MAP), (12, "annotations", TEXT_MAP), (14, "finalizers", List(&Text)),
    (13, "ownerReferences", List(&Nested(&[
        (1, "kind", Text), (3, "name", Text), (4, "uid", Text), (5, "apiVersion", Text),
        (6, "controller", Boolean), (7, "blockOwnerDeletion", Boolean),
    ]))),
    (17, "managedFields", List(&Nested(&[
        (1, "manager", Text), (2, "operation", Text), (3, "apiVersion", Text), (4, "time", Time),
        (6, "fieldsType", Text), (7, "fieldsV1", Json), (8, "subresource", Text),
    ]))),
]);

#[rustfmt::skip]
const REFERENCE: Type = Nested(&[
    (1, "kind", Text), (2, "namespace", Text), (3, "name", Text), (4, "uid", Text), (5, "apiVersion", Text),
    (6, "resourceVersion", Text), (7, "fieldPath", Text),
]);

#[rustfmt::skip]
const MESSAGES: &[(&str, Message)] = &[
    ("Secret", &[
        (1, "metadata", METADATA), (2, "data", Map(&[(1, "key", Text), (2, "value", Binary)])), (3, "type", Text),
        (4, "stringData", TEXT_MAP), (5, "immutable", Boolean),
    ]),
    ("Namespace", &[
        (1, "metadata", METADATA), (2, "spec", Nested(&[(1, "finalizers", List(&Text))])),
        (3, "status", Nested(&[(1, "phase", Text), (2, "conditions", List(&Nested(&[
            (1, "type", Text), (2, "status", Text), (4, "lastTransitionTime", Time), (5, "reason", Text),
            (6, "message", Text),
        ])))])),
    ]),
    ("Event", &[
        (1, "metadata", METADATA), (2, "involvedObject", REFERENCE), (3, "reason", Text), (4, "message", Text),
        (5, "source", Nested(&[(1, "component", Text), (2, "host", Text)])), (6, "firstTimestamp", Time),
        (7, "lastTimestamp", Time), (8, "count", Integer), (9, "type", Text), (10, "eventTime", Time),
        (11, "series", Nested(&[(1, "count", Integer), (2, "lastObservedTime", Time)])), (12, "action", Text),
        (13, "related", REFERENCE), (14, "reportingComponent", Text), (15, "reportingInstance", Text),
    ]),
    ("DeleteOptions", &[
        (2, "preconditions", Nested(&[(1, "uid", Text), (2, "resourceVersion", Text)])),
        (3, "orphanDependents", Boolean), (4, "propagationPolicy", Text), (5, "dryRun", List(&Text)),
    ]),
];

enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

pub(super) fn decode(body: &[u8]) -> ApiResult<Value> {
    let mut decoder = Decoder { values: 0 };
    decoder.envelope(body).ok_or_else(|| match decoder.values > MAX_VALUES {
        true => ApiError::bad_request(format!("the body has more than {MAX_VALUES} values")),
        false => ApiError::bad_request("the body is not a Secret, Namespace, Event or DeleteOptions in protobuf"),
    })
}

struct Decoder {
    values: usize,
}

impl Decoder {
    fn envelope(&mut self, body: &[u8]) -> Option<Value> {
        let envelope = body.strip_prefix(b"k8s\0")?;
        let type_meta = self.message(TYPE_META, bytes_of_field(envelope, 1)?)?;
        let (_, message) = MESSAGES.iter().find(|(kind, _)| type_meta["kind"] == *kind)?;
        let mut object = self.message(message, bytes_of_field(envelope, 2)?)?;
        json_patch::merge(&mut object, &type_meta);
        Some(object)
    }

    fn message(&mut self, message: Message, mut bytes: &[u8]) -> Option<Value> {
        let mut object = json!({});
        while !bytes.is_empty() {
            let (number, wire) = next_field(&mut bytes)?;
            let Some((_, name, field_type)) = message.iter().find(|field| field.0 == number) else { continue };
            let mut value = self.value(field_type, wire)?;
            match (field_type, &mut object) {
                (List(_), Value::Object(fields)) => {
                    fields.entry(*name).or_insert(json!([])).as_array_mut()?.push(value)
                }
                (Map(_), _) => {
                    let entry = value.get_mut("value").map_or_else(|| "".into(), Value::take);
                    object[name][value["key"].as_str().unwrap_or_default()] = entry;
                }
                // Go writes the fields that are not set, too.
                _ if value.is_null() || value == "" => {}
                _ => object[name] = value,
            }
        }
        Some(object)
    }

    fn value(&mut self, field_type: &Type, wire: Wire<'_>) -> Option<Value> {
        self.values += 1;
        Some(match (field_type, wire) {
            _ if self.values > MAX_VALUES => return None,
            (List(item), wire) => self.value(item, wire)?,
            (Integer, Wire::Number(number)) => number.cast_signed().into(),
            (Boolean, Wire::Number(number)) => (number != 0).into(),
            (Text, Wire::Bytes(bytes)) => str::from_utf8(bytes).ok()?.into(),
            (Binary, Wire::Bytes(bytes)) => BASE64_STANDARD.encode(bytes).into(),
            (Nested(message) | Map(message), Wire::Bytes(bytes)) => self.message(message, bytes)?,
            (Json, Wire::Bytes(bytes)) => {
                let text = bytes_of_field(bytes, 1)?;
                self.values += text.iter().filter(|byte| b",[{".contains(byte)).count();
                json::decode(text).ok()?.value
            }
            (Time, Wire::Bytes([])) => Value::Null,
            (Time, Wire::Bytes(bytes)) => {
                let time = self.message(TIME, bytes)?;
                let [seconds, nanos] = ["seconds", "nanos"].map(|name| time[name].as_i64().unwrap_or_default());
                let time = Timestamp::new(seconds, nanos.try_into().ok()?).ok()?;
                format!("{time:.digits$}", digits = if nanos == 0 { 0 } else { 6 }).into()
            }
            _ => return None,
        })
    }
}

fn bytes_of_field(mut message: &[u8], wanted: u32) -> Option<&[u8]> {
    std::iter::from_fn(|| next_field(&mut message)).find_map(|field| match field {
        (number, Wire::Bytes(bytes)) if number == wanted => Some(bytes),
        _ => None,
    })
}

/// Kubernetes' messages use no other wire types.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Wire<'a>)> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let first = decode_varint(bytes).ok()?;
    match wire_type {
        WireType::Varint => Some((number, Wire::Number(first))),
        WireType::LengthDelimited => Some((number, Wire::Bytes(bytes.split_off(..usize::try_from(first).ok()?)?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn field(number: u8, content: &[u8]) -> Vec<u8> {
        let mut bytes = vec![number << 3 | 2];
        prost::encoding::encode_varint(content.len() as u64, &mut bytes);
        [&bytes, content].concat()
    }

    fn enveloped(kind: &str, message: &[u8]) -> Vec<u8> {
        let type_meta = [field(1, b"v1"), field(2, kind.as_bytes())].concat();
        [b"k8s\0".to_vec(), field(1, &type_meta), field(2, message)].concat()
    }

    #[test]
    fn a_secret_becomes_json_without_its_unset_fields() {
        let metadata = [field(1, b"a"), field(2, b""), field(8, b""), field(11, &field(1, b"empty"))].concat();
        let entry = [field(1, b"key"), field(2, &[0xff])].concat();
        let body = enveloped("Secret", &[field(1, &metadata), field(2, &entry), field(3, b"")].concat());
        let metadata = json!({"name": "a", "labels": {"empty": ""}});
        let expected = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": "/w=="}});
        assert_eq!(decode(&body).unwrap(), expected);
        assert!(decode(&body[..body.len() - 1]).is_err());
    }

    #[test]
    fn a_flood_of_empty_messages_is_refused() {
        assert!(decode(&enveloped("Secret", &field(1, &field(13, b"").repeat(MAX_VALUES)))).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn stray_bytes_give_an_object_or_an_error(number in 1..16u8, bytes in prop::collection::vec(0..128u8, 0..12)) {
            prop_assert!(decode(&enveloped("Event", &field(number, &bytes))).ok().is_none_or(|it| it["kind"] == "Event"));
        }
    }
}
