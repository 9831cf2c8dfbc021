//! What a host's annotations say about its BMC: whom to trust, and which profile to use.

use super::Shared;
use crate::bmc::{CaBundle, Trust};
use crate::resources::annotations::{BMC_CA_SECRET, BMC_PROFILE};
use crate::resources::bmc_trust::{self, AskedTrust, CA_KEY};
use crate::resources::core::Secret;
use crate::resources::host::BareMetalHost;
use crate::resources::text::quoted;
use crate::store::{StoreError, Stored};

#[derive(Clone)]
pub(super) struct BmcSettings {
    pub trust: Trust,
    pub profile: Option<String>,
}

pub(super) async fn ca_secret_of(shared: &Shared, host: &BareMetalHost) -> Result<Option<Stored<Secret>>, StoreError> {
    match bmc_trust::ca_secret_name(host) {
        Some(name) => shared.store.read(&host.metadata.namespace, name).await,
        None => Ok(None),
    }
}

impl BmcSettings {
    /// A setting that cannot be followed is an error, never a reason to trust more.
    pub fn of(shared: &Shared, host: &BareMetalHost, ca_secret: Option<&Secret>) -> Result<Self, String> {
        let trust = match bmc_trust::asked_by(host)? {
            AskedTrust::Usual => Trust::Usual,
            AskedTrust::Unchecked => Trust::Unchecked,
            AskedTrust::Pinned(fingerprint) => Trust::Pinned(fingerprint),
            AskedTrust::CaSecret(name) => Trust::Ca(bundle_in(ca_secret).map_err(|why| {
                format!("Secret {}/{name}, which annotation {BMC_CA_SECRET} names, {why}", host.metadata.namespace)
            })?),
        };
        let profiles = shared.bmcs.profiles();
        let profile = host.metadata.annotation(BMC_PROFILE).map(|name| {
            profiles.named(name).map(|profile| profile.name.clone()).ok_or_else(|| {
                let (name, names) = (quoted(name), profiles.names().join(", "));
                format!("annotation {BMC_PROFILE} names the unknown profile \"{name}\"; use one of {names}")
            })
        });
        Ok(Self { trust, profile: profile.transpose()? })
    }
}

fn bundle_in(secret: Option<&Secret>) -> Result<CaBundle, String> {
    let secret = secret.ok_or_else(|| format!("does not exist; create it with the CA's certificate in {CA_KEY}"))?;
    let pem = secret.text(CA_KEY).ok_or_else(|| format!("has no text in {CA_KEY}; put the CA's PEM there"))?;
    CaBundle::parse(pem.as_bytes()).map_err(|why| format!("has an unusable {CA_KEY}: {why}"))
}
