//! Lenient reading of Redfish documents: any field may be absent, null, blank or of the wrong type.

use serde_json::Value;

use crate::resources::text;

pub trait Lenient {
    /// Trimmed, and not empty.
    fn text(&self) -> Option<&str>;
    /// A number above zero, also when it is written as a string.
    fn amount(&self) -> Option<f64>;
    fn flag(&self) -> Option<bool>;
    /// An array's items, or a lone object as the only item.
    fn items(&self) -> &[Value];
    fn texts(&self) -> Vec<String>;
    fn link(&self) -> Option<String>;
    fn links(&self) -> Vec<String>;
    /// Whether this is that word, in any case.
    fn is(&self, word: &str) -> bool;
    /// Whether this is an array with that word in it.
    fn lists(&self, word: &str) -> bool;
}

impl Lenient for Value {
    fn text(&self) -> Option<&str> {
        self.as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    fn amount(&self) -> Option<f64> {
        self.as_f64().or_else(|| self.text()?.parse().ok()).filter(|number| number.is_finite() && *number > 0.0)
    }

    fn flag(&self) -> Option<bool> {
        self.as_bool().or_else(|| self.text()?.to_ascii_lowercase().parse().ok())
    }

    fn items(&self) -> &[Value] {
        match self {
            Value::Array(items) => items,
            Value::Object(_) => std::slice::from_ref(self),
            _ => &[],
        }
    }

    fn texts(&self) -> Vec<String> {
        self.items().iter().filter_map(Lenient::text).map(str::to_owned).collect()
    }

    fn link(&self) -> Option<String> {
        self["@odata.id"].text().map(str::to_owned)
    }

    fn links(&self) -> Vec<String> {
        self.items().iter().filter_map(Lenient::link).collect()
    }

    fn is(&self, word: &str) -> bool {
        self.text().is_some_and(|text| text.eq_ignore_ascii_case(word))
    }

    fn lists(&self, word: &str) -> bool {
        self.items().iter().any(|item| item.is(word))
    }
}

/// Where to POST the action with this name, such as `#ComputerSystem.Reset`.
pub fn action_target(document: &Value, name: &str) -> Option<String> {
    document["Actions"][name]["target"].text().map(str::to_owned)
}

/// The same for a vendor's action, under `Actions.Oem` or `Oem.*.Actions`, whose name has this ending.
pub fn oem_action_target(document: &Value, ending: &str) -> Option<String> {
    let own = &document["Actions"]["Oem"];
    let places = [own].into_iter().chain(values(own)).chain(oem_parts(document).map(|oem| &oem["Actions"]));
    let mut actions = places.filter_map(Value::as_object).flatten();
    actions.find(|(name, _)| name.ends_with(ending))?.1["target"].text().map(str::to_owned)
}

/// What each vendor has put under `Oem`.
pub fn oem_parts(document: &Value) -> impl Iterator<Item = &Value> {
    values(&document["Oem"])
}

pub fn values(object: &Value) -> impl Iterator<Item = &Value> {
    object.as_object().into_iter().flat_map(|object| object.values())
}

/// Where a resource takes the changes that apply later.
pub fn settings_link(document: &Value) -> Option<String> {
    document["@Redfish.Settings"]["SettingsObject"].link()
}

/// A field's text, fit to show.
pub fn words(field: &Value) -> String {
    field.text().map(text::quoted).unwrap_or_default()
}

/// Puts `CD2` before `CD10`.
pub fn name_order(link: &str) -> (String, usize, String) {
    let link = canonical(link);
    (link.trim_end_matches(|character: char| character.is_ascii_digit()).to_owned(), link.len(), link)
}

/// A link in a form that can be compared: BMCs vary the case and the trailing slash, and some add their own origin.
pub fn canonical(link: &str) -> String {
    let path = link.split_once("://").map_or(link, |(_, rest)| rest.find('/').map_or("", |at| &rest[at..]));
    path.trim_end_matches('/').to_lowercase()
}

pub fn last_segment(link: &str) -> &str {
    link.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn odd_numbers_read_as_absent() {
        for odd in [json!(""), json!("N/A"), json!("NaN"), json!("inf"), json!(null), json!(0), json!(-1), json!([1])] {
            assert_eq!(odd.amount(), None, "{odd}");
        }
        assert_eq!(json!(" 64 ").amount(), Some(64.0));
    }

    #[test]
    fn links_compare_without_case_origin_or_trailing_slash() {
        assert_eq!(canonical("https://bmc:443/redfish/v1/Systems/1/"), canonical("/redfish/v1/systems/1"));
    }
}
