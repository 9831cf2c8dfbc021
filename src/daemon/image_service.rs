//! The image service's settings, and assisted-image-service's own variables, which rank below all of metald's.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::ports::anywhere;
use super::{LogLevel, Settings, read_bundle};
use crate::media::{BaseAccess, Catalogue, ImageServiceSettings};

const DEFAULT_MAX_REQUESTS: usize = 400;
const DEFAULT_LISTEN_PORT: u16 = 8080;
const MAX_LIST_BYTES: u64 = 1 << 20;
const A_URL: &str = "an http or https URL without a login or query";
const A_PORT: &str = "a port number";

/// What only the original's variables can set. Some of it is secret, and so has no place on a command line.
#[derive(Clone, Default, PartialEq)]
pub struct Inherited {
    /// The variable's name, and the list.
    os_images: Option<(&'static str, String)>,
    headers: HeaderMap,
    query: Vec<(String, String)>,
    skips_verification: bool,
    temp_dir: Option<PathBuf>,
}

impl fmt::Debug for Inherited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inherited").finish_non_exhaustive()
    }
}

/// No error quotes a value.
struct Variables<F>(F);

impl<F: Fn(&str) -> Option<String>> Variables<F> {
    /// An empty one counts as unset.
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    /// The variable is not judged if `own` overrides it.
    fn below<T: FromStr>(&self, own: Option<T>, name: &str, expected: &str) -> Result<Option<T>> {
        let Some(text) = self.text(name).filter(|_| own.is_none()) else { return Ok(own) };
        text.parse().map(Some).map_err(|_| anyhow!("{name} must be {expected}"))
    }

    fn map(&self, name: &str) -> Result<BTreeMap<String, String>> {
        let parsed = self.text(name).map_or(Ok(None), |text| serde_json::from_str(&text));
        parsed.map(Option::unwrap_or_default).map_err(|_| anyhow!("{name} must be a JSON object of strings"))
    }

    fn headers(&self, name: &str) -> Result<HeaderMap> {
        let header =
            |(key, value): (String, String)| HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
        let headers: Option<HeaderMap> = self.map(name)?.into_iter().map(header).collect();
        headers.with_context(|| format!("{name} holds a name or a value that HTTP forbids"))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        match self.text(name).map(|text| text.to_ascii_lowercase()).as_deref() {
            None | Some("false" | "f" | "0") => Ok(false),
            Some("true" | "t" | "1") => Ok(true),
            _ => bail!("{name} must be true or false"),
        }
    }

    fn log_level(&self) -> Result<Option<LogLevel>> {
        Ok(Some(match self.text("LOGLEVEL").map(|text| text.to_ascii_lowercase()).as_deref() {
            None => return Ok(None),
            Some("panic" | "fatal" | "error") => LogLevel::Error,
            Some("warn" | "warning") => LogLevel::Warn,
            Some("info") => LogLevel::Info,
            Some("debug" | "trace") => LogLevel::Debug,
            _ => bail!("LOGLEVEL must be error, warn, info or debug"),
        }))
    }
}

impl Settings {
    /// Fills what is unset from assisted-image-service's variables, but only if that service is turned on.
    ///
    /// That takes both its address and its list: Kubernetes sets `ASSISTED_SERVICE_HOST` beside any Service `assisted`.
    pub fn or_image_service_variables(mut self, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let given = Variables(variable);
        let list = ["OS_IMAGES", "RHCOS_VERSIONS"].into_iter().find_map(|name| Some((name, given.text(name)?)));
        let host = given.text("ASSISTED_SERVICE_HOST").filter(|_| self.assisted_service_url.is_none());
        if (host.is_none() && self.assisted_service_url.is_none()) || (list.is_none() && self.os_images.is_none()) {
            return Ok(self);
        }
        if let Some(host) = &host {
            let scheme = given.text("ASSISTED_SERVICE_SCHEME").unwrap_or_else(|| "https".to_owned());
            let unusable =
                |_| anyhow!("ASSISTED_SERVICE_SCHEME must be http or https, and ASSISTED_SERVICE_HOST a host");
            let url = if host.contains("://") { String::new() } else { format!("{scheme}://{host}") };
            self.assisted_service_url = Some(url.parse().map_err(unusable)?);
        }
        self.listen_as_the_original(&given, host.is_some())?;
        let origins = given.text("ALLOWED_DOMAINS").map(|list| list.split(',').map(str::to_owned).collect());
        let service_ca = given.path("ASSISTED_SERVICE_API_TRUSTED_CA_FILE").or_else(|| given.path("HTTPS_CA_FILE"));
        Ok(Self {
            data_dir: self.data_dir.or_else(|| given.path("DATA_DIR")),
            log_level: if self.log_level.is_some() { self.log_level } else { given.log_level()? },
            host_url: given.below(self.host_url, "IMAGE_SERVICE_BASE_URL", A_URL)?,
            image_ca_file: self.image_ca_file.or_else(|| given.path("OS_IMAGE_DOWNLOAD_TRUSTED_CA_FILE")),
            assisted_service_ca_file: self.assisted_service_ca_file.or(service_ca),
            assisted_max_requests: given.below(
                self.assisted_max_requests,
                "MAX_CONCURRENT_REQUESTS",
                "from 1 to 65535",
            )?,
            assisted_allow_origin: self.assisted_allow_origin.or(origins),
            inherited: Inherited {
                os_images: list,
                headers: given.headers("OS_IMAGES_REQUEST_HEADERS")?,
                query: given.map("OS_IMAGES_REQUEST_QUERY_PARAMS")?.into_iter().collect(),
                skips_verification: given.flag("INSECURE_SKIP_VERIFY")?,
                temp_dir: given.path("DATA_TEMP_DIR"),
            },
            ..self
        })
    }

    /// The original's defaults apply only `in_its_place`, where its own variable names assisted-service.
    fn listen_as_the_original(
        &mut self,
        given: &Variables<impl Fn(&str) -> Option<String>>,
        in_its_place: bool,
    ) -> Result<()> {
        let main: Option<u16> =
            given.below(None, "LISTEN_PORT", A_PORT)?.or(in_its_place.then_some(DEFAULT_LISTEN_PORT));
        let plain: Option<u16> = given.below(None, "HTTP_LISTEN_PORT", A_PORT)?;
        if self.media_tls_cert_file.is_none()
            && self.media_tls_key_file.is_none()
            && let Some((certificate, key)) = given.path("HTTPS_CERT_FILE").zip(given.path("HTTPS_KEY_FILE"))
        {
            (self.media_tls_cert_file, self.media_tls_key_file) = (Some(certificate), Some(key));
        }
        if self.media_tls_cert_file.is_some() {
            self.media_tls_listen = self.media_tls_listen.or(main.map(anywhere));
            self.media_listen = self.media_listen.or(plain.map(anywhere));
        } else {
            self.media_listen = self.media_listen.or(plain.or(main).map(anywhere));
            self.assisted_plain_http = self.assisted_plain_http.or(in_its_place.then_some(true));
        }
        Ok(())
    }
}

/// `None` if the service is off. Also chooses the process's folder for scratch files.
pub(super) fn prepare(settings: &Settings) -> Result<Option<ImageServiceSettings>> {
    let Inherited { os_images, headers, query, skips_verification, temp_dir } = settings.inherited.clone();
    let list = match &settings.os_images {
        Some(file) => Some((file.display().to_string(), read_list(file))),
        None => os_images.map(|(name, list)| (name.to_owned(), Ok(list))),
    };
    let (url, (place, list)) = match (&settings.assisted_service_url, list) {
        (Some(url), Some(list)) => (url, list),
        (None, None) => return Ok(None),
        _ => bail!("--assisted-service-url and --os-images must be given together"),
    };
    let catalogue =
        list.and_then(|list| Catalogue::parse(&list)).map_err(|cause| anyhow!("cannot use {place}: {cause}"))?;
    if let Some(folder) = temp_dir {
        // Only a second daemon in one process could find it set already.
        let _ = tempfile::env::override_temp_dir(&folder);
    }
    if skips_verification {
        tracing::warn!("INSECURE_SKIP_VERIFY is set, so the certificates of the base ISOs' servers are not checked");
    }
    Ok(Some(ImageServiceSettings {
        assisted_service: url.0.clone(),
        ca_bundle_pem: read_bundle(settings.assisted_service_ca_file.as_deref())?,
        catalogue,
        base_access: BaseAccess { headers, query, skips_verification },
        on_demand: settings.os_images_on_demand.unwrap_or_default(),
        plain_http: settings.assisted_plain_http.unwrap_or_default(),
        max_requests: settings.assisted_max_requests.map(NonZeroU16::get).map_or(DEFAULT_MAX_REQUESTS, usize::from),
        allowed_origins: settings.assisted_allow_origin.clone().unwrap_or_default(),
    }))
}

fn read_list(path: &Path) -> Result<String, String> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_LIST_BYTES + 1)));
    let text = text.map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_LIST_BYTES { Err("it may have at most 1 MiB".to_owned()) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ON: [(&str, &str); 2] = [("ASSISTED_SERVICE_HOST", "assisted.example:8090"), ("RHCOS_VERSIONS", "[]")];
    const TLS: [(&str, &str); 2] = [("HTTPS_CERT_FILE", "c"), ("HTTPS_KEY_FILE", "k")];

    fn with(own: Settings, variables: &[&[(&str, &str)]]) -> Result<Settings> {
        let variables: BTreeMap<_, _> = variables.concat().into_iter().collect();
        own.or_image_service_variables(|name| variables.get(name).map(|value| (*value).to_owned()))
    }

    #[test]
    fn the_variables_do_nothing_while_the_service_is_off() {
        let generic = [("DATA_DIR", "/data"), ("LISTEN_PORT", "none"), ("LOGLEVEL", "loud")];
        for half in [&ON[..1], &ON[1..]] {
            assert_eq!(with(Settings::default(), &[half, &generic]).unwrap(), Settings::default());
        }
    }

    #[test]
    fn the_listeners_are_the_originals_and_only_its_lack_of_a_certificate_allows_plain_http() {
        let listeners = |own, variables: &[&[(&str, &str)]]| {
            let settings = with(own, variables).unwrap();
            let ports = [settings.media_listen, settings.media_tls_listen].map(|address| Some(address?.port()));
            (ports, settings.assisted_plain_http)
        };
        let ports = [("LISTEN_PORT", "1"), ("HTTP_LISTEN_PORT", "2")];
        assert_eq!(listeners(Settings::default(), &[&ON]), ([Some(8080), None], Some(true)));
        assert_eq!(listeners(Settings::default(), &[&ON, &TLS]), ([None, Some(8080)], None));
        assert_eq!(listeners(Settings::default(), &[&ON, &TLS, &ports]), ([Some(2), Some(1)], None));
        let by_flag = Settings { assisted_service_url: "http://a".parse().ok(), ..Settings::default() };
        assert_eq!(listeners(by_flag, &[&ON]), ([None, None], None));
    }

    #[test]
    fn metalds_own_settings_come_first() {
        let own = Settings { data_dir: Some("own".into()), log_level: Some(LogLevel::Warn), ..Settings::default() };
        let variables = [("DATA_DIR", "/data"), ("LOGLEVEL", "loud"), ("HTTPS_CA_FILE", "ca"), ("DATA_TEMP_DIR", "")];
        let settings = with(own, &[&ON, &variables]).unwrap();
        assert_eq!((settings.data_dir, settings.log_level), (Some("own".into()), Some(LogLevel::Warn)));
        assert_eq!((settings.assisted_service_ca_file, settings.inherited.temp_dir), (Some("ca".into()), None));
        assert_eq!(settings.assisted_service_url.unwrap().0.as_str(), "https://assisted.example:8090/");
    }

    #[test]
    fn a_bad_variable_is_named_and_its_value_is_not() {
        let cases = [
            ("OS_IMAGES_REQUEST_HEADERS", r#""SECRET""#),
            ("OS_IMAGES_REQUEST_HEADERS", r#"{"Authorization": "SECRET\n"}"#),
            ("OS_IMAGES_REQUEST_QUERY_PARAMS", "key=SECRET"),
            ("IMAGE_SERVICE_BASE_URL", "https://user:SECRET@a"),
            ("ASSISTED_SERVICE_HOST", "https://SECRET"),
            ("MAX_CONCURRENT_REQUESTS", "0"),
            ("INSECURE_SKIP_VERIFY", "SECRET"),
        ];
        for (name, value) in cases {
            let error = format!("{:#}", with(Settings::default(), &[&ON, &[(name, value)]]).unwrap_err());
            assert!(error.contains(name) && !error.contains("SECRET"), "{error}");
        }
    }
}
