//! The columns that `get` prints for each kind, which are kubectl's.

use jiff::Timestamp;
use serde_json::Value;

use super::output::{age, plain};
use super::target::Found;
use crate::resources::kind::Kind;

/// Each heading with its cell. The name is left to the caller.
pub fn cells(found: &Found, wide: bool, now: Timestamp) -> Vec<(String, String)> {
    let Found { key, object } = found;
    let created = ("AGE", age(&object["metadata"]["creationTimestamp"], now));
    let cells = match key.kind {
        Kind::Namespace => vec![("STATUS", plain(&object["status"]["phase"])), created],
        Kind::Secret => {
            let keys = object["data"].as_object().map_or(0, serde_json::Map::len);
            vec![("TYPE", plain(&object["type"])), ("DATA", keys.to_string()), created]
        }
        Kind::Event => {
            let [kind, name] = ["kind", "name"].map(|field| plain(&object["involvedObject"][field]));
            vec![
                ("LAST SEEN", age(last_seen(object), now)),
                ("TYPE", plain(&object["type"])),
                ("REASON", plain(&object["reason"])),
                ("OBJECT", format!("{}/{name}", kind.to_lowercase())),
                ("MESSAGE", plain(&object["message"])),
            ]
        }
        kind if kind.info().columns.is_empty() => vec![created],
        kind => {
            let shown = kind.info().columns.iter().filter(|column| wide || !column.wide);
            let cells = shown.map(|column| {
                let value = column.value_in(object);
                (column.name, if column.r#type == "date" { age(value, now) } else { plain(value) })
            });
            cells.collect()
        }
    };
    cells.into_iter().map(|(heading, cell)| (heading.to_uppercase(), cell)).collect()
}

fn last_seen(event: &Value) -> &Value {
    let times = [&event["lastTimestamp"], &event["eventTime"], &event["metadata"]["creationTimestamp"]];
    times.into_iter().find(|time| !time.is_null()).unwrap_or(&Value::Null)
}

/// Oldest first. Times have whole seconds, so the order of the writes breaks ties.
pub fn sort_events(events: &mut [Found]) {
    events.sort_by_cached_key(|Found { object, .. }| {
        (plain(last_seen(object)), plain(&object["metadata"]["resourceVersion"]).parse::<u64>().ok())
    });
}
