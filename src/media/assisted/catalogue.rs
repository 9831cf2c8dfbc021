//! The list of base ISOs, in the form of `OS_IMAGES`.

use http::StatusCode;
use serde::Deserialize;

use super::Refusal;
use crate::resources::text::quoted;

const MAX_ENTRIES: usize = 1000;
const FIRST_WITH_NMSTATE: (u64, u64) = (4, 18);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ImageType {
    #[default]
    #[serde(rename = "full-iso", alias = "")]
    Full,
    #[serde(rename = "disconnected-iso")]
    Disconnected,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with openshift_version, cpu_architecture, url and version")]
struct Entry {
    openshift_version: String,
    cpu_architecture: String,
    url: String,
    version: String,
    #[serde(default, rename = "type")]
    image_type: ImageType,
}

pub struct Catalogue(Vec<Entry>);

pub struct Choice<'a> {
    pub url: &'a str,
    /// The operating system's.
    pub version: &'a str,
    pub has_nmstate: bool,
}

impl Catalogue {
    /// A URL is not judged here, since a bad one must harm no other entry.
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut entries: Vec<Entry> = serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|error| {
            // A string in the wrong place may be a whole list, escaped, with the secrets in its URLs.
            let problem = match error.to_string() {
                text if text.starts_with("invalid type: string") => {
                    format!("there is a string at line {}, where a list or an object belongs", error.line())
                }
                text => quoted(&text),
            };
            format!("it must be a JSON list of base ISOs: {problem}")
        })?;
        if !(1..=MAX_ENTRIES).contains(&entries.len()) {
            return Err(format!("it lists {} base ISOs, and must list from 1 to {MAX_ENTRIES}", entries.len()));
        }
        for index in 0..entries.len() {
            let entry = &entries[index];
            if [&entry.openshift_version, &entry.cpu_architecture, &entry.version].iter().any(|text| text.is_empty()) {
                return Err(format!("entry {} has an empty openshift_version, cpu_architecture or version", index + 1));
            }
            // A minimal ISO names its rootfs by version and architecture alone, so those must mean one file.
            let first = entries.iter().find(|first| {
                (&first.version, &first.cpu_architecture, first.image_type)
                    == (&entry.version, &entry.cpu_architecture, entry.image_type)
            });
            let url = first.unwrap_or(entry).url.clone();
            entries[index].url = url;
        }
        Ok(Self(entries))
    }

    /// Each entry's URL, with a name for it that is fit for a log. URLs may repeat.
    pub fn bases(&self) -> impl Iterator<Item = (&str, String)> {
        self.0
            .iter()
            .map(|entry| (entry.url.as_str(), quoted(&format!("{} {}", entry.version, entry.cpu_architecture))))
    }

    pub(super) fn choose(
        &self,
        version: &str,
        arch: &str,
        image_type: ImageType,
        status_if_unknown: StatusCode,
    ) -> Result<Choice<'_>, Refusal> {
        let for_arch = || self.0.iter().filter(|entry| entry.cpu_architecture == arch);
        let known: Vec<_> = for_arch()
            .filter(|entry| entry.version == version)
            .chain(for_arch().filter(|entry| entry.openshift_version == version))
            .collect();
        let typed = || known.iter().copied().filter(|entry| entry.image_type == image_type);
        let Some(entry) = typed().next() else {
            // The request's own words are left out: in a mistyped URL they may be its token.
            return Err(if known.is_empty() {
                let why = "no base ISO is listed for this version and architecture; add one to --os-images";
                Refusal::new(status_if_unknown, why)
            } else {
                let why = "no base ISO of this type is listed for this version; add one to --os-images";
                Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, why)
            });
        };
        let has_nmstate = typed().any(|other| other.version == entry.version && other.has_nmstate());
        Ok(Choice { url: &entry.url, version: &entry.version, has_nmstate })
    }
}

impl Entry {
    fn has_nmstate(&self) -> bool {
        let mut numbers = self.openshift_version.split(['.', '-']).map(|number| number.parse::<u64>().ok());
        numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|release| release >= FIRST_WITH_NMSTATE)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn catalogue(entries: &[[&str; 3]]) -> Catalogue {
        let entries = entries.iter().map(|[release, version, url]| {
            json!({"openshift_version": release, "version": version, "url": url, "cpu_architecture": "x86_64", "x": ""})
        });
        Catalogue::parse(&format!("\u{feff}{}\r\n", json!(entries.collect::<Vec<_>>()))).unwrap()
    }

    fn chosen<'a>(catalogue: &'a Catalogue, version: &str) -> (&'a str, bool) {
        let choice = catalogue.choose(version, "x86_64", ImageType::Full, StatusCode::NOT_FOUND).unwrap();
        (choice.url, choice.has_nmstate)
    }

    #[test]
    fn the_systems_version_is_matched_first_and_entries_that_share_it_share_a_file() {
        let listed = catalogue(&[["4.9", "a", "first"], ["4.10", "4.9", "second"], ["4.18", "a", "third"]]);
        assert_eq!(chosen(&listed, "4.9"), ("second", false));
        assert_eq!(chosen(&listed, "4.18"), ("first", true));
        assert_eq!(chosen(&listed, "a"), ("first", true));
    }

    #[test]
    fn nmstate_comes_with_every_release_from_4_18() {
        let cases = [("4.17.99", false), ("4.2", false), ("4.18.0-ec.0", true), ("4.100", true), ("5.0", true)];
        for (release, expected) in cases {
            assert_eq!(chosen(&catalogue(&[[release, "a", "u"]]), release).1, expected, "{release}");
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_fault_and_without_its_urls() {
        let cases = [
            ("[]", "from 1 to"),
            (r#"[{"openshift_version": "4.18", "url": "http://a/SECRET"}]"#, "missing field `cpu_architecture`"),
            (r#"[{"openshift_version": 4.18}]"#, "expected a string at line 1"),
            (r#""[{\"url\": \"a/SECRET\"}]""#, "a string at line 1"),
            (r#"[{"type": "minimal-iso"}]"#, "disconnected-iso"),
            ("- url: a/SECRET", "JSON list"),
        ];
        for (text, expected) in cases {
            let error = Catalogue::parse(text).err().unwrap();
            assert!(error.contains(expected) && !error.contains("SECRET"), "{error}");
        }
    }
}
