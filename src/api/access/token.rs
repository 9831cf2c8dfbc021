//! Bearer tokens. A token is `NAME.RANDOM`, and only its digest is stored, in a Secret named after it.

use std::io::ErrorKind;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::Grant;
use crate::api::{ApiSetupError, SYSTEM_NAMESPACE};
use crate::files::write_private;
use crate::resources::core::Secret;
use crate::resources::kind::Kind;
use crate::resources::meta::{ObjectMeta, Time};
use crate::store::Key;

pub const SECRET_TYPE: &str = "metald.io/api-token";
const SECRET_PREFIX: &str = "api-token-";
const RECORD_KEY: &str = "token.json";
const MIN_ADMIN_TOKEN_LENGTH: usize = 32;

/// In hex. Comparing digests leaks nothing through timing that helps to find the token.
pub type Digest = String;

#[derive(Debug, Serialize, Deserialize)]
pub struct TokenRecord {
    pub sha256: Digest,
    pub grant: Grant,
    pub expires: Option<Time>,
}

impl TokenRecord {
    pub fn from_secret(secret: &Secret) -> Option<Self> {
        if secret.r#type.as_deref() != Some(SECRET_TYPE) || secret.metadata.is_deleting() {
            return None;
        }
        serde_json::from_str(&secret.text(RECORD_KEY)?).ok()
    }

    pub fn to_secret(&self, name: &str) -> serde_json::Result<Secret> {
        let metadata = ObjectMeta::named(SYSTEM_NAMESPACE, &key_of(name).name);
        let mut secret = Secret { metadata, r#type: Some(SECRET_TYPE.to_owned()), ..Secret::default() };
        secret.set_text(RECORD_KEY, &serde_json::to_string(self)?);
        Ok(secret)
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|end| now >= end.timestamp())
    }

    pub(super) fn accepts(&self, digest: &Digest, now: Timestamp) -> bool {
        self.sha256 == *digest && !self.has_expired(now)
    }
}

pub fn generate(name: &str) -> String {
    format!("{name}.{}", hex::encode(rand::random::<[u8; 32]>()))
}

pub fn digest(token: &str) -> Digest {
    hex::encode(Sha256::digest(token))
}

/// The Secret that records the token with this name.
pub fn key_of(name: &str) -> Key {
    Key::new(Kind::Secret, SYSTEM_NAMESPACE, &format!("{SECRET_PREFIX}{name}"))
}

pub fn name_of(secret: &Secret) -> Option<&str> {
    secret.metadata.name.strip_prefix(SECRET_PREFIX)
}

pub(super) fn name_in(token: &str) -> &str {
    token.rsplit_once('.').map_or("", |(name, _)| name)
}

/// The admin's token lives outside the store, so that no request can lock the admin out.
pub(in crate::api) fn load_or_create_admin(data_dir: &Path) -> Result<String, ApiSetupError> {
    let path = data_dir.join("admin.token");
    match std::fs::read_to_string(&path) {
        Ok(text) if text.trim().len() >= MIN_ADMIN_TOKEN_LENGTH => Ok(text.trim().to_owned()),
        Ok(_) => Err(ApiSetupError::unusable(path, "it is too short for a token; delete it to get a new one")),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let token = generate("admin");
            write_private(&path, token.as_bytes()).map_err(|error| ApiSetupError::unusable(path, error))?;
            Ok(token)
        }
        Err(error) => Err(ApiSetupError::unusable(path, error)),
    }
}
