//! Says in one line what an object is waiting for.

use serde_json::Value;

use super::output::plain;
use super::target::Found;
use crate::resources::annotations::{DETACHED, HOLD, PAUSED};
use crate::resources::host::WAITING;
use crate::resources::kind::Kind;

const DOWNLOADING: &str = "DownloadingImage";

pub fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let is_named = |it: &&Value| it["type"].as_str().is_some_and(|found| found.eq_ignore_ascii_case(name));
    object["status"]["conditions"].as_array()?.iter().find(is_named)
}

fn waiting(host: &Value) -> Option<&Value> {
    condition(host, WAITING).filter(|waiting| waiting["status"] == "True")
}

pub fn state(host: &Value) -> &str {
    host["status"]["provisioning"]["state"].as_str().filter(|state| !state.is_empty()).unwrap_or("new")
}

/// Annotations come first, because a paused host gets no status writes and its conditions may be old.
pub fn host_wait(host: &Value) -> Option<String> {
    let annotation = |key: &str| host["metadata"]["annotations"][key].as_str();
    if let Some(by) = annotation(PAUSED) {
        let by = if by.is_empty() { String::new() } else { format!(" by {by}") };
        return Some(format!("paused{by}; nothing happens, not even deletion, until annotation {PAUSED} is removed"));
    }
    if let Some(why) = annotation(HOLD) {
        return Some(format!("held until annotation {HOLD} is removed: {why}"));
    }
    if let Some(waiting) = waiting(host) {
        return Some(plain(&waiting["message"]));
    }
    if host["status"]["operationalStatus"] == "detached" {
        return Some(format!("detached until annotation {DETACHED} is removed"));
    }
    host["status"].is_null().then(|| "the daemon has not looked at it yet".to_owned())
}

pub fn host_error(host: &Value) -> Option<String> {
    let message = host["status"]["errorMessage"].as_str().filter(|message| !message.is_empty())?;
    Some(format!("{}: {message}", host["status"]["errorType"].as_str().unwrap_or("error")))
}

pub fn summary(found: &Found) -> String {
    let Found { key, object } = found;
    if key.kind == Kind::BareMetalHost {
        let wait = host_wait(object);
        // A wait for a retry repeats the error.
        let is_repeated = wait.as_ref().is_some_and(|wait| wait.contains(&plain(&object["status"]["errorMessage"])));
        let parts = [Some(state(object).to_owned()), host_error(object).filter(|_| !is_repeated), wait];
        return parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    }
    match (&object["metadata"]["deletionTimestamp"], object["metadata"]["finalizers"].as_array()) {
        (Value::Null, _) => "present".to_owned(),
        (_, None) => "being deleted".to_owned(),
        (_, Some(names)) => {
            format!("being deleted; held by {}", names.iter().map(plain).collect::<Vec<_>>().join(", "))
        }
    }
}

pub fn download_percent(host: &Value) -> Option<u64> {
    let message = waiting(host).filter(|waiting| waiting["reason"] == DOWNLOADING)?["message"].as_str()?;
    let number = |word: &str| word.trim_matches(['(', ')', ',', ';', ':', '.']).strip_suffix('%')?.parse().ok();
    message.split_whitespace().find_map(number)
}

/// Changes when the summary has news for a log, and not when only a deadline or a byte count moves.
pub fn milestone(found: &Found) -> String {
    let object = &found.object;
    let cause = waiting(object).map_or_else(|| summary(found), |waiting| plain(&waiting["reason"]));
    let is_paused = object["metadata"]["annotations"].get(PAUSED).is_some();
    let tenth = download_percent(object).map(|percent| percent / 10);
    format!("{:?}", (state(object), cause, host_error(object), is_paused, tenth))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn downloading(message: &str) -> Found {
        let waiting = json!({"type": "Waiting", "status": "True", "reason": DOWNLOADING, "message": message});
        Found::new(Kind::BareMetalHost, json!({"status": {"conditions": [waiting]}}))
    }

    #[test]
    fn a_pause_is_named_in_place_of_an_old_condition() {
        let mut host = downloading("Downloading").object;
        assert_eq!(host_wait(&host).unwrap(), "Downloading");
        host["metadata"] = json!({"annotations": {PAUSED: "metal3.io/capm3"}});
        assert!(host_wait(&host).unwrap().starts_with("paused by metal3.io/capm3; "));
    }

    #[test]
    fn a_download_is_news_at_each_tenth() {
        let at = |percent: u8| downloading(&format!("Downloading from http://a:80 ({percent}%), until 12:00"));
        assert_eq!(download_percent(&at(35).object), Some(35));
        assert_eq!(download_percent(&downloading("Downloading, 3 MiB so far").object), None);
        assert_eq!(milestone(&at(31)), milestone(&at(39)));
        assert_ne!(milestone(&at(39)), milestone(&at(40)));
    }
}
