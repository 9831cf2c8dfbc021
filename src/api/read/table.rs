//! The columns that `kubectl get` shows.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::resources::kind::Kind;

const AGE: (&str, &str, bool, &str) = ("Age", "string", false, "Time since creation");
const NAME: (&str, &str, bool, &str) = ("Name", "string", false, "The object's name");

pub(super) fn definitions(kind: Kind) -> Value {
    // Name, type, whether only `-o wide` shows it, and description.
    let columns = match kind {
        Kind::Namespace => vec![NAME, ("Status", "string", false, "Active or Terminating"), AGE],
        Kind::Secret => {
            vec![NAME, ("Type", "string", false, "What it is for"), ("Data", "string", false, "How many values"), AGE]
        }
        Kind::Event => vec![
            ("Last Seen", "string", false, "Time since it last happened"),
            ("Type", "string", false, "Normal or Warning"),
            ("Reason", "string", false, "What happened, in a word"),
            ("Object", "string", false, "What it happened to"),
            ("Subobject", "string", true, "The part that it happened to"),
            ("Source", "string", true, "Who reported it"),
            ("Message", "string", false, "What happened"),
            ("First Seen", "string", true, "Time since it first happened"),
            ("Count", "string", true, "How often it happened"),
            ("Name", "string", true, NAME.3),
        ],
        _ if kind.info().columns.is_empty() => vec![NAME, ("Age", "date", false, AGE.3)],
        _ => {
            let own = kind.info().columns.iter().map(|it| (it.name, it.r#type, it.wide, it.description));
            [NAME].into_iter().chain(own).collect()
        }
    };
    let define = |(name, column_type, wide, description): (&str, &str, bool, &str)| {
        let format = if name == NAME.0 { "name" } else { "" };
        json!({"name": name, "type": column_type, "format": format, "description": description, "priority": u8::from(wide)})
    };
    columns.into_iter().map(define).collect()
}

pub(super) fn cells(kind: Kind, object: &Value, now: Timestamp) -> Value {
    let (name, created) = (&object["metadata"]["name"], &object["metadata"]["creationTimestamp"]);
    match kind {
        Kind::Namespace => json!([name, object["status"]["phase"], age(created, now)]),
        Kind::Secret => {
            let count = object["data"].as_object().map_or(0, |data| data.len());
            json!([name, object["type"].as_str().unwrap_or("Opaque"), count, age(created, now)])
        }
        Kind::Event => event_cells(object, now),
        _ if kind.info().columns.is_empty() => json!([name, age(created, now)]),
        _ => {
            let own = kind.info().columns.iter().map(|column| match (column.r#type, column.value_in(object)) {
                (_, Value::Null) => Value::Null,
                ("date", time) => age(time, now).into(),
                ("string", other) if !other.is_string() => other.to_string().into(),
                (_, value) => value.clone(),
            });
            [name.clone()].into_iter().chain(own).collect()
        }
    }
}

fn event_cells(event: &Value, now: Timestamp) -> Value {
    let first_of = |pointers: &[&str]| {
        let mut texts = pointers.iter().filter_map(|pointer| event.pointer(pointer)?.as_str());
        texts.find(|text| !text.is_empty()).unwrap_or_default()
    };
    let text = |pointer| first_of(&[pointer]);
    let joined =
        |parts: [&str; 2], between| if parts[1].is_empty() { parts[0].to_owned() } else { parts.join(between) };
    let first = first_of(&["/firstTimestamp", "/eventTime"]);
    let last = first_of(&["/series/lastObservedTime", "/lastTimestamp", "/firstTimestamp", "/eventTime"]);
    let source =
        [first_of(&["/source/component", "/reportingComponent"]), first_of(&["/source/host", "/reportingInstance"])];
    json!([
        age(&last.into(), now),
        text("/type"),
        text("/reason"),
        joined([&text("/involvedObject/kind").to_lowercase(), text("/involvedObject/name")], "/"),
        text("/involvedObject/fieldPath"),
        joined(source, ", "),
        text("/message").trim(),
        age(&first.into(), now),
        event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or_default().max(1),
        text("/metadata/name"),
    ])
}

fn age(time: &Value, now: Timestamp) -> String {
    match time.as_str().and_then(|text| text.parse::<Timestamp>().ok()) {
        Some(time) => rough_duration(now.duration_since(time).as_secs().max(0)),
        None => "<unknown>".to_owned(),
    }
}

/// Two or three significant digits, at the thresholds that kubectl's users know.
fn rough_duration(seconds: i64) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    const UNITS: [(i64, char); 5] = [(1, 's'), (MINUTE, 'm'), (HOUR, 'h'), (DAY, 'd'), (YEAR, 'y')];
    // From which age a unit leads, and until which the next smaller one follows it.
    const RANGES: [(i64, i64); 5] =
        [(0, 0), (2 * MINUTE, 10 * MINUTE), (3 * HOUR, 8 * HOUR), (2 * DAY, 8 * DAY), (2 * YEAR, 8 * YEAR)];
    let lead = RANGES.iter().rposition(|(from, _)| seconds >= *from).unwrap_or_default();
    let ((size, letter), (small_size, small_letter)) = (UNITS[lead], UNITS[lead.saturating_sub(1)]);
    match seconds % size / small_size {
        rest @ 1.. if seconds < RANGES[lead].1 => format!("{}{letter}{rest}{small_letter}", seconds / size),
        _ => format!("{}{letter}", seconds / size),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_lose_detail_as_they_grow() {
        let cases =
            [(0, "0s"), (119, "119s"), (120, "2m"), (599, "9m59s"), (601, "10m"), (10_860, "3h1m"), (176_400, "2d1h")];
        for (seconds, expected) in cases {
            assert_eq!(rough_duration(seconds), expected);
        }
    }

    #[test]
    fn a_cell_can_come_from_a_condition() {
        let conditions =
            json!([{"type": "Error", "status": "True"}, {"type": "Ready", "status": "False", "reason": "A"}]);
        let image = json!({"metadata": {"name": "a"}, "status": {"conditions": conditions}});
        assert_eq!(cells(Kind::PreprovisioningImage, &image, Timestamp::UNIX_EPOCH), json!(["a", "False", "A"]));
    }

    #[test]
    fn every_kind_has_a_cell_for_each_column() {
        for kind in Kind::ALL.iter().copied() {
            let (cells, columns) = (cells(kind, &json!({}), Timestamp::UNIX_EPOCH), definitions(kind));
            assert_eq!(cells.as_array().unwrap().len(), columns.as_array().unwrap().len(), "{kind}");
        }
    }
}
