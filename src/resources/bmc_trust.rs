//! Which certificate a host asks its BMC to have.

use super::annotations::{BMC_CA_SECRET, BMC_FINGERPRINT};
use super::bmc_address::BmcAddress;
use super::fingerprint::Fingerprint;
use super::host::BareMetalHost;
use super::validation::names::dns_subdomain;

/// The key of the PEM text in a CA Secret.
pub const CA_KEY: &str = "ca.crt";

#[derive(Debug, PartialEq)]
pub enum AskedTrust<'a> {
    Usual,
    Unchecked,
    CaSecret(&'a str),
    Pinned(Fingerprint),
}

pub fn ca_secret_name(host: &BareMetalHost) -> Option<&str> {
    host.metadata.annotation(BMC_CA_SECRET).map(str::trim).filter(|name| dns_subdomain(name).is_ok())
}

pub fn asked_by(host: &BareMetalHost) -> Result<AskedTrust<'_>, String> {
    let is_unchecked = host.spec.bmc.as_ref().is_some_and(|bmc| bmc.disable_certificate_verification);
    let (key, asked) = match [BMC_CA_SECRET, BMC_FINGERPRINT].map(|key| host.metadata.annotation(key)) {
        [None, None] => return Ok(if is_unchecked { AskedTrust::Unchecked } else { AskedTrust::Usual }),
        [Some(_), Some(_)] => {
            return Err(format!("annotations {BMC_CA_SECRET} and {BMC_FINGERPRINT} are both set; keep one"));
        }
        [Some(_), None] => {
            let name = ca_secret_name(host).ok_or("expected the name of a Secret in the host's namespace");
            (BMC_CA_SECRET, name.map(AskedTrust::CaSecret))
        }
        [None, Some(text)] => (BMC_FINGERPRINT, text.parse().map(AskedTrust::Pinned)),
    };
    if is_unchecked {
        return Err(format!("annotation {key} contradicts spec.bmc.disableCertificateVerification; remove one"));
    }
    if host.spec.bmc_address().parse::<BmcAddress>().is_ok_and(|address| !address.tls) {
        return Err(format!("annotation {key} needs TLS, which spec.bmc.address does not use; change one"));
    }
    asked.map_err(|why| format!("annotation {key}: {why}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wish_that_cannot_be_followed_is_an_error() {
        let pin = "ab".repeat(32);
        for (annotations, address, unchecked, words) in [
            (json!({BMC_FINGERPRINT: ""}), "redfish://a", false, "64 hex digits"),
            (json!({BMC_CA_SECRET: ""}), "redfish://a", false, "name of a Secret"),
            (json!({BMC_CA_SECRET: "other/ca"}), "redfish://a", false, "host's namespace"),
            (json!({BMC_CA_SECRET: "ca", BMC_FINGERPRINT: pin}), "redfish://a", false, "keep one"),
            (json!({BMC_CA_SECRET: "ca"}), "redfish://a", true, "contradicts"),
            (json!({BMC_FINGERPRINT: pin}), "redfish+http://a", false, "needs TLS"),
            (json!({BMC_FINGERPRINT: pin}), "ipmi://a", false, "needs TLS"),
        ] {
            let bmc = json!({"address": address, "credentialsName": "a", "disableCertificateVerification": unchecked});
            let host = json!({"metadata": {"annotations": annotations}, "spec": {"online": true, "bmc": bmc}});
            let error = asked_by(&serde_json::from_value(host).unwrap()).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
