//! Compares a CRD's schema with ours.

use serde_json::Value;

use crate::resources::kind::Kind;

/// The schema of a kind in the OpenAPI document of its group and version.
pub(super) fn find(document: &Value, kind: Kind) -> Option<&Value> {
    let mut schemas = document["components"]["schemas"].as_object()?.values();
    schemas.find(|schema| schema["x-kubernetes-group-version-kind"][0]["kind"] == kind.name())
}

/// The fields and enum values that we know and `theirs` has no room for.
pub(super) fn lacking(ours: &Value, theirs: &Value) -> Vec<String> {
    let mut found = Vec::new();
    compare(ours, theirs, "", &mut found);
    found
}

fn compare(ours: &Value, theirs: &Value, path: &str, found: &mut Vec<String>) {
    if let Some((ours, theirs)) = ours["enum"].as_array().zip(theirs["enum"].as_array()) {
        found.extend(ours.iter().filter(|value| !theirs.contains(value)).map(|value| format!("{path}={value}")));
    }
    let takes_anything = theirs["x-kubernetes-preserve-unknown-fields"] == true;
    for (name, ours) in ours["properties"].as_object().into_iter().flatten() {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match theirs["properties"].get(name) {
            Some(theirs) => compare(ours, theirs, &path, found),
            None if takes_anything => {}
            None => found.push(path),
        }
    }
    if let Some((ours, theirs)) = ours.get("items").zip(theirs.get("items")) {
        compare(ours, theirs, &format!("{path}[]"), found);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_older_schema_lacks_fields_and_values_and_a_newer_one_nothing() {
        let ours = Kind::BareMetalHost.schema();
        let mut older = ours.clone();
        let status = &mut older["properties"]["status"]["properties"];
        status.as_object_mut().unwrap().remove("conditions");
        status["errorType"]["enum"].as_array_mut().unwrap().pop();
        status["hardware"]["properties"]["nics"]["items"]["properties"].as_object_mut().unwrap().remove("lldp");
        let expected = ["status.conditions", r#"status.errorType="servicing error""#, "status.hardware.nics[].lldp"];
        assert_eq!(lacking(ours, &older), expected);
        assert_eq!(lacking(&older, ours), [""; 0]);
        assert_eq!(lacking(ours, &json!({"x-kubernetes-preserve-unknown-fields": true})), [""; 0]);
    }
}
