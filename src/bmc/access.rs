//! All that is needed to reach one system.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use rustls::ClientConfig;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::ExchangeLog;
use super::profiles::{Profile, Profiles};
use super::weak_map::WeakMap;
use crate::net::trust::{self, TrustError};
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::fingerprint::Fingerprint;
use crate::resources::text::quoted;

#[derive(Clone, Debug)]
pub struct Access {
    pub address: BmcAddress,
    pub username: String,
    pub password: SecretString,
    pub trust: Trust,
    /// The profile that the operator has pinned.
    pub profile: Option<String>,
    /// The Secret that holds the login, for messages. Empty for a login from the command line.
    pub secret_name: String,
    pub exchanges: ExchangeLog,
}

impl Access {
    pub(super) fn pinned_profile(&self, profiles: &Profiles) -> Result<Option<Arc<Profile>>, Fault> {
        let Some(name) = &self.profile else { return Ok(None) };
        profiles.named(name).map(Some).ok_or_else(|| {
            let (name, known) = (quoted(name), profiles.names().join(", "));
            let message =
                format!("there is no BMC profile \"{name}\"; pin one of {known}, or add it to --bmc-profiles");
            Fault::new(FaultKind::Access, message)
        })
    }
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        let Self { address, username, password, trust, profile, secret_name, exchanges: _ } = self;
        (address, username, trust, profile, secret_name)
            == (&other.address, &other.username, &other.trust, &other.profile, &other.secret_name)
            && password.expose_secret() == other.password.expose_secret()
    }
}

/// Which certificates a BMC may present.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    /// The system's roots and `--bmc-ca-file`.
    Usual,
    /// This bundle alone.
    Ca(CaBundle),
    Pinned(Fingerprint),
    Unchecked,
}

/// Equal bundles are parsed and held once, however many hosts name them.
#[derive(Clone, Debug)]
pub struct CaBundle(Arc<ClientConfig>);

impl CaBundle {
    pub fn parse(pem: &[u8]) -> Result<Self, TrustError> {
        static IN_USE: LazyLock<WeakMap<[u8; 32], ClientConfig>> = LazyLock::new(WeakMap::default);
        IN_USE.get_or_try_insert_with(Sha256::digest(pem).into(), || trust::verifying_only(pem)).map(Self)
    }

    pub(super) fn tls(&self) -> ClientConfig {
        ClientConfig::clone(&self.0)
    }
}

impl PartialEq for CaBundle {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CaBundle {}

impl Hash for CaBundle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
