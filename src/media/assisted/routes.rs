//! Reads what a request's path, query and credential ask for. No I/O.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Refusal, S390X};
use crate::media::iso::Artifact;

const DEFAULT_ARCH: &str = "x86_64";

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Health,
    Live,
    Metrics,
    BootArtifact(&'a str),
    Short { by: By, key: &'a str, version: &'a str, arch: &'a str, file: &'a str },
    Long { id: &'a str },
    Initrd { id: &'a str },
    Addrsize { id: &'a str },
}

#[derive(Clone, Copy, PartialEq)]
pub enum By {
    Id,
    ApiKey,
    Token,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IsoType {
    Full,
    Minimal,
    Disconnected,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    Iso(IsoType),
    Initrd,
    Addrsize,
}

/// Passed on unchecked: assisted-service is the judge.
pub enum Credential {
    None,
    ApiKey(String),
    ImageToken(String),
    Authorization(HeaderValue),
}

/// A request for something that is made from an InfraEnv.
pub struct Order {
    pub(super) id: Uuid,
    pub(super) credential: Credential,
    pub(super) product: Product,
    pub(super) version: String,
    pub(super) arch: String,
}

pub struct ArtifactOrder {
    pub artifact: Artifact,
    pub file_name: &'static str,
    pub version: String,
    pub arch: String,
}

impl<'a> Route<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        Some(match path.strip_prefix('/')?.splitn(6, '/').collect::<Vec<_>>()[..] {
            ["health"] => Self::Health,
            ["live"] => Self::Live,
            ["metrics"] => Self::Metrics,
            ["boot-artifacts", name] => Self::BootArtifact(name),
            ["images", id] => Self::Long { id },
            ["images", id, "pxe-initrd"] => Self::Initrd { id },
            ["images", id, "s390x-initrd-addrsize"] => Self::Addrsize { id },
            ["byid", key, version, arch, file] => Self::Short { by: By::Id, key, version, arch, file },
            ["byapikey", key, version, arch, file] => Self::Short { by: By::ApiKey, key, version, arch, file },
            ["bytoken", key, version, arch, file] => Self::Short { by: By::Token, key, version, arch, file },
            _ => return None,
        })
    }

    pub fn is_iso(&self) -> bool {
        match self {
            Self::Short { .. } => true,
            // An ordinary file server may well have a folder called images.
            Self::Long { id } => infra_env_id(id).is_some(),
            _ => false,
        }
    }

    /// iPXE and the initramfs often cannot use HTTPS, so their routes never need it.
    pub fn wants_tls(&self) -> bool {
        matches!(self, Self::Short { .. } | Self::Long { .. } | Self::Addrsize { .. })
    }

    /// For metrics, so it holds nothing of the request.
    pub fn pattern(&self) -> &'static str {
        match self {
            Self::Health => "/health",
            Self::Live => "/live",
            Self::Metrics => "/metrics",
            Self::BootArtifact(_) => "/boot-artifacts/:artifact",
            Self::Short { by: By::Id, .. } => "/byid/:token",
            Self::Short { by: By::ApiKey, .. } => "/byapikey/:token",
            Self::Short { by: By::Token, .. } => "/bytoken/:token",
            Self::Long { .. } => "/images/:imageID",
            Self::Initrd { .. } => "/images/:imageID/pxe-initrd",
            Self::Addrsize { .. } => "/images/:imageID/s390x-initrd-addrsize",
        }
    }

    pub fn order(&self, query: &str, authorization: Option<&HeaderValue>) -> Result<Order, Refusal> {
        let known_id =
            |id| infra_env_id(id).ok_or_else(|| not_found("the URL has no InfraEnv's ID, a lower-case UUID"));
        let (id, product, version, arch) = match *self {
            Self::Short { by, key, version, arch, file } => {
                let id = if by == By::Id { known_id(key)? } else { id_in_jwt(key)? };
                let iso_type = file.strip_suffix(".iso").and_then(IsoType::named);
                let unknown = || not_found("the URL must end in full.iso, minimal.iso or disconnected.iso");
                (id, Product::Iso(iso_type.ok_or_else(unknown)?), decoded(version), decoded(arch))
            }
            Self::Long { id } => {
                let (id, version) = (known_id(id)?, version_in(query)?);
                let iso_type = parameter(query, "type").and_then(|name| IsoType::named(name.strip_suffix("-iso")?));
                let unknown = || bad_request("the query needs type=full-iso, minimal-iso or disconnected-iso");
                (id, Product::Iso(iso_type.ok_or_else(unknown)?), version, arch_in(query))
            }
            Self::Initrd { id } => (known_id(id)?, Product::Initrd, version_in(query)?, arch_in(query)),
            Self::Addrsize { id } => (known_id(id)?, Product::Addrsize, version_in(query)?, S390X.to_owned()),
            _ => return Err(not_found("there is no image at this URL")),
        };
        Ok(Order { id, credential: self.credential(query, authorization), product, version, arch })
    }

    fn credential(&self, query: &str, authorization: Option<&HeaderValue>) -> Credential {
        let given = |wanted: By, name| match *self {
            Self::Short { by, key, .. } if by == wanted => Some(decoded(key)),
            _ => parameter(query, name),
        };
        (given(By::ApiKey, "api_key").map(Credential::ApiKey))
            .or_else(|| given(By::Token, "image_token").map(Credential::ImageToken))
            .or_else(|| authorization.cloned().map(Credential::Authorization))
            .unwrap_or(Credential::None)
    }
}

impl IsoType {
    fn named(name: &str) -> Option<Self> {
        [Self::Full, Self::Minimal, Self::Disconnected].into_iter().find(|iso_type| iso_type.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Minimal => "minimal",
            Self::Disconnected => "disconnected",
        }
    }
}

impl Product {
    /// For a version or architecture that is not listed.
    pub fn status_if_unknown(self) -> StatusCode {
        if matches!(self, Self::Iso(_)) { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST }
    }
}

impl Order {
    /// Equal only for the same thing, asked for with the same credential in the same form.
    pub(super) fn key(&self) -> [u8; 32] {
        let (form, secret): (&str, &[u8]) = match &self.credential {
            Credential::None => ("", &[]),
            Credential::ApiKey(key) => ("key", key.as_bytes()),
            Credential::ImageToken(token) => ("token", token.as_bytes()),
            Credential::Authorization(value) => ("header", value.as_bytes()),
        };
        let asked = format!("{:?}", (self.id, self.product, &self.version, &self.arch, form));
        Sha256::new().chain_update(asked).chain_update(secret).finalize().into()
    }

    pub(super) fn file_name(&self) -> String {
        match self.product {
            Product::Iso(IsoType::Disconnected) => format!("agent-ove.{}.iso", self.arch),
            Product::Iso(_) => format!("{}-discovery.iso", self.id),
            Product::Initrd => format!("{}-initrd.img", self.id),
            Product::Addrsize => format!("{}-initrd.addrsize", self.id),
        }
    }
}

impl ArtifactOrder {
    pub fn parse(name: &str, query: &str) -> Result<Self, Refusal> {
        let (version, arch) = (version_in(query)?, arch_in(query));
        let (artifact, file_name) = match name {
            "kernel" => (Artifact::Kernel, "vmlinuz"),
            "rootfs" => (Artifact::Rootfs, "rootfs.img"),
            "ins-file" if arch == S390X => (Artifact::InsFile, "generic.ins"),
            _ => return Err(not_found("the boot artifacts are kernel, rootfs and, for s390x, ins-file")),
        };
        Ok(Self { artifact, file_name, version, arch })
    }
}

/// Nothing else may become part of a path at assisted-service.
fn infra_env_id(text: &str) -> Option<Uuid> {
    Uuid::try_parse(text).ok().filter(|id| id.to_string() == text)
}

fn id_in_jwt(jwt: &str) -> Result<Uuid, Refusal> {
    #[derive(Deserialize)]
    struct Claims {
        sub: Option<String>,
        infra_env_id: Option<String>,
    }
    let read = || {
        let [_, payload, _] = jwt.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
        let payload = BASE64_URL_SAFE_NO_PAD.decode(payload.trim_end_matches('=')).ok()?;
        let claims: Claims = serde_json::from_slice(&payload).ok()?;
        infra_env_id(&claims.sub.filter(|sub| !sub.is_empty()).or(claims.infra_env_id)?)
    };
    read().ok_or_else(|| not_found("the token in the URL names no InfraEnv; copy the InfraEnv's isoDownloadURL again"))
}

/// An empty one counts as absent.
fn parameter(query: &str, name: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?;
    (!value.is_empty()).then(|| value.into_owned())
}

fn version_in(query: &str) -> Result<String, Refusal> {
    parameter(query, "version").ok_or_else(|| bad_request("the query needs a version"))
}

fn arch_in(query: &str) -> String {
    parameter(query, "arch").unwrap_or_else(|| DEFAULT_ARCH.to_owned())
}

fn decoded(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}

fn not_found(why: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, why)
}

fn bad_request(why: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, why)
}
