//! What a request's method, path and query ask for.

use std::fmt;
use std::str::FromStr;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::error::{ApiError, ApiResult};
use crate::resources::kind::Kind;
use crate::store::{Key, Part};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A request about objects.
#[derive(Clone, Debug)]
pub struct Action {
    pub verb: Verb,
    /// The name is empty for a collection, and the namespace too for a collection across namespaces.
    pub key: Key,
    pub part: Part,
    pub query: Query,
}

impl Action {
    /// `None` if the path is not that of an object or a collection.
    pub fn parse(method: &Method, uri: &Uri) -> ApiResult<Option<Self>> {
        let Some((key, part)) = target(uri.path()) else { return Ok(None) };
        let query = Query::parse(uri.query().unwrap_or_default());
        let is_scoped = key.namespace.is_empty() != key.kind.info().namespaced;
        let verb = match (method.as_str(), key.name.is_empty()) {
            ("GET", true) if query.flag("watch") => Verb::Watch,
            ("GET", true) => Verb::List,
            ("GET", false) => Verb::Get,
            ("POST", true) if is_scoped => Verb::Create,
            ("PUT", false) => Verb::Update,
            ("PATCH", false) => Verb::Patch,
            ("DELETE", false) if part == Part::Main => Verb::Delete,
            ("DELETE", true) if !key.namespace.is_empty() => Verb::DeleteCollection,
            _ if key.kind.is_custom() && !is_scoped => return Ok(None),
            _ => return Err(ApiError::method_not_allowed()),
        };
        Ok(Some(Self { verb, key, part, query }))
    }

    /// The one namespace that is asked about, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.key.namespace.as_str()).filter(|namespace| !namespace.is_empty())
    }
}

/// Such as `/api/v1` or `/apis/metal3.io/v1alpha1`.
pub fn group_version_path(kind: Kind) -> String {
    format!("/{}/{}", if kind.is_custom() { "apis" } else { "api" }, kind.api_version())
}

fn target(path: &str) -> Option<(Key, Part)> {
    let segments = path.strip_suffix('/').unwrap_or(path).split('/').skip(1).map(percent_decode_str);
    let segments = segments.map(|segment| segment.decode_utf8().ok()).collect::<Option<Vec<_>>>()?;
    let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
    let (group, version, rest) = match segments.as_slice() {
        all if all.contains(&"") => return None,
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => return None,
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status"]) => (*namespace, rest),
        _ => ("", rest),
    };
    let (plural, name, part) = match rest {
        [plural] => (*plural, "", Part::Main),
        [plural, name] => (*plural, *name, Part::Main),
        [plural, name, "status"] => (*plural, *name, Part::Status),
        _ => return None,
    };
    let is_named =
        |kind: &&Kind| (kind.info().group, kind.info().version, kind.info().plural) == (group, version, plural);
    let kind = *Kind::ALL.iter().find(is_named)?;
    let fits_scope =
        if kind.info().namespaced { !namespace.is_empty() || name.is_empty() } else { namespace.is_empty() };
    (fits_scope && (part == Part::Main || kind.info().has_status)).then(|| (Key::new(kind, namespace, name), part))
}

#[derive(Clone, Debug)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// An empty value counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    /// As in Kubernetes, any value but `false` and `0` is true.
    pub fn flag(&self, name: &str) -> bool {
        self.all(name).next().is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> ApiResult<Option<T>> {
        let parsed = self.text(name).map(str::parse).transpose();
        parsed.map_err(|_| ApiError::bad_request(format!("{name} must be a whole number")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_name_a_collection_an_object_or_its_status() {
        let cases = [
            ("/api/v1/namespaces", Some((Kind::Namespace, "", "", Part::Main))),
            ("/api/v1/namespaces/a/status", Some((Kind::Namespace, "", "a", Part::Status))),
            ("/api/v1/secrets/", Some((Kind::Secret, "", "", Part::Main))),
            ("/api/v1/namespaces/a/events/b%3Ac", Some((Kind::Event, "a", "b:c", Part::Main))),
            (
                "/apis/metal3.io/v1alpha1/namespaces/a/dataimages/b/status",
                Some((Kind::DataImage, "a", "b", Part::Status)),
            ),
            ("/api/v1/secrets/a", None),
            ("/api/v1/namespaces//secrets", None),
            ("/api/v1/namespaces/a/secrets//", None),
            ("/api/v1/namespaces/a/secrets/b/status", None),
            ("/api/v1/namespaces/a/namespaces", None),
            ("/apis/metal3.io/v1/baremetalhosts", None),
        ];
        for (path, expected) in cases {
            let expected = expected.map(|(kind, namespace, name, part)| (Key::new(kind, namespace, name), part));
            assert_eq!(target(path), expected, "{path}");
        }
    }
}
