//! `spec.bmc.address`: which protocol, which BMC and which of its systems.

use std::fmt;
use std::str::FromStr;

use url::{Host, Url};

const IPMI_PORT: u16 = 623;
const MAX_LENGTH: usize = 2048;

/// How a BMC is spoken to, and how its machine boots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Driver {
    Ipmi,
    Libvirt,
    RedfishPxe,
    RedfishVirtualMedia,
    IdracVirtualMedia,
    RedfishUefiHttp,
}

impl Driver {
    pub fn is_redfish(self) -> bool {
        !matches!(self, Self::Ipmi | Self::Libvirt)
    }

    pub fn has_virtual_media(self) -> bool {
        matches!(self, Self::RedfishVirtualMedia | Self::IdracVirtualMedia)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BmcAddress {
    pub driver: Driver,
    pub host: Host,
    pub port: u16,
    /// Whether Redfish is spoken over HTTPS.
    pub tls: bool,
    /// The system's path, without a trailing slash. `None` means the BMC's only system.
    pub system: Option<String>,
    /// An IPMI address's `?privilegelevel=`. Metal3 admits any value, so it is checked only when it is used.
    pub privilege_level: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error("Unknown BMC type '{scheme}' for address {address}")]
    UnknownScheme { scheme: String, address: String },
    #[error("failed to parse BMC address information: {0}")]
    Malformed(String),
}

impl BmcAddress {
    /// Where Redfish requests go, such as `https://192.0.2.10:443`.
    pub fn origin(&self) -> String {
        format!("{}://{self}", if self.tls { "https" } else { "http" })
    }
}

/// Host and port, for messages.
impl fmt::Display for BmcAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl FromStr for BmcAddress {
    type Err = AddressError;

    fn from_str(address: &str) -> Result<Self, AddressError> {
        let malformed = |why: &dyn fmt::Display| AddressError::Malformed(why.to_string());
        if address.len() > MAX_LENGTH {
            return Err(malformed(&format_args!("it is longer than {MAX_LENGTH} bytes")));
        }
        if address.contains(|c: char| c.is_whitespace() || c.is_control()) {
            return Err(malformed(&"it contains white space"));
        }
        let (scheme, rest) = split_scheme(address);
        let url = Url::parse(&format!("bmc://{rest}")).map_err(|error| malformed(&error))?;
        let scheme = scheme.to_ascii_lowercase();
        let (driver, tls) = driver_of(&scheme).ok_or_else(|| AddressError::UnknownScheme {
            // Messages must not repeat a password.
            address: if url.password().is_some() { url.host_str().unwrap_or_default() } else { address }.to_owned(),
            scheme,
        })?;
        let host = Host::parse(url.host_str().unwrap_or_default()).map_err(|error| malformed(&error))?;
        if matches!(&host, Host::Domain(name) if !is_dns_name(name)) {
            return Err(malformed(&"the host must be an IP address or a DNS name of letters, digits and dashes"));
        }
        let usual_port = match (driver.is_redfish(), tls) {
            (false, _) => IPMI_PORT,
            (true, true) => 443,
            (true, false) => 80,
        };
        let system = Some(url.path().trim_end_matches('/'))
            .filter(|path| driver.is_redfish() && !path.is_empty() && *path != "/redfish/v1")
            .map(str::to_owned);
        let privilege_level = url.query_pairs().find_map(|(key, level)| {
            let is_level = !driver.is_redfish() && key.eq_ignore_ascii_case("privilegelevel") && !level.is_empty();
            is_level.then(|| level.into_owned())
        });
        Ok(Self { driver, host, port: url.port().unwrap_or(usual_port), tls, system, privilege_level })
    }
}

fn split_scheme(address: &str) -> (&str, &str) {
    if let Some(parts) = address.split_once("://") {
        return parts;
    }
    let is_port = |rest: &str| rest.split(['/', '?']).next().is_some_and(|port| port.parse::<u16>().is_ok());
    match address.split_once(':') {
        Some((scheme, rest)) if !address.starts_with('[') && !is_port(rest) => (scheme, rest),
        _ => ("ipmi", address),
    }
}

fn driver_of(scheme: &str) -> Option<(Driver, bool)> {
    let (name, tls) = match scheme.split_once('+') {
        None | Some((_, "https")) => (scheme.trim_end_matches("+https"), true),
        Some((name, "http")) => (name, false),
        Some(_) => return None,
    };
    Some(match name {
        "ipmi" if name == scheme => (Driver::Ipmi, false),
        "libvirt" if name == scheme => (Driver::Libvirt, false),
        "redfish" | "ilo5-redfish" | "idrac-redfish" => (Driver::RedfishPxe, tls),
        "redfish-virtualmedia" | "ilo5-virtualmedia" => (Driver::RedfishVirtualMedia, tls),
        "idrac-virtualmedia" => (Driver::IdracVirtualMedia, tls),
        "redfish-uefihttp" => (Driver::RedfishUefiHttp, tls),
        _ => return None,
    })
}

fn is_dns_name(name: &str) -> bool {
    name.trim_end_matches('.').split('.').all(|label| {
        (1..=63).contains(&label.len())
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_name_a_driver_an_endpoint_and_a_system() {
        use Driver::*;
        let cases = [
            ("192.0.2.1", Ipmi, "192.0.2.1:623", None),
            ("192.0.2.1:6230", Ipmi, "192.0.2.1:6230", None),
            ("[2001:db8::1]:6230", Ipmi, "[2001:db8::1]:6230", None),
            ("bmc.example:6230", Ipmi, "bmc.example:6230", None),
            ("ipmi:bmc.example", Ipmi, "bmc.example:623", None),
            ("libvirt://192.0.2.1:6233/?privilegelevel=OPERATOR", Libvirt, "192.0.2.1:6233", None),
            ("redfish://BMC.example/redfish/v1/", RedfishPxe, "bmc.example:443", None),
            ("redfish-virtualmedia+http://192.0.2.1/a/1/?q", RedfishVirtualMedia, "192.0.2.1:80", Some("/a/1")),
            ("idrac-virtualmedia+https://[2001:db8::1]:8443", IdracVirtualMedia, "[2001:db8::1]:8443", None),
        ];
        for (text, driver, endpoint, system) in cases {
            let address: BmcAddress = text.parse().unwrap();
            assert_eq!((address.driver, &*address.to_string(), address.system.as_deref()), (driver, endpoint, system));
        }
    }

    #[test]
    fn every_scheme_of_metal3_is_accepted() {
        use Driver::*;
        let redfish = [
            ("redfish", RedfishPxe),
            ("ilo5-redfish", RedfishPxe),
            ("idrac-redfish", RedfishPxe),
            ("redfish-virtualmedia", RedfishVirtualMedia),
            ("ilo5-virtualmedia", RedfishVirtualMedia),
            ("idrac-virtualmedia", IdracVirtualMedia),
            ("redfish-uefihttp", RedfishUefiHttp),
        ];
        let mut cases = vec![("ipmi".to_owned(), Ipmi, 623), ("libvirt".to_owned(), Libvirt, 623)];
        for (suffix, port) in [("", 443), ("+https", 443), ("+http", 80)] {
            cases.extend(redfish.map(|(name, driver)| (format!("{name}{suffix}"), driver, port)));
        }
        for (scheme, driver, port) in cases {
            for text in [format!("{scheme}://bmc"), format!("{scheme}:bmc")] {
                let address: BmcAddress = text.parse().unwrap();
                assert_eq!((address.driver, address.port, address.tls), (driver, port, port == 443), "{text}");
            }
        }
    }

    #[test]
    fn only_an_ipmi_address_has_a_privilege_level() {
        for (text, level) in [
            ("ipmi://bmc?privilegelevel=OPERATOR", Some("OPERATOR")),
            ("libvirt://bmc:6230/?a=b&privilegeLevel=user", Some("user")),
            ("192.0.2.1:6230?privilegelevel=OPERATOR", Some("OPERATOR")),
            ("ipmi://bmc?privilegelevel=", None),
            ("redfish://bmc?privilegelevel=OPERATOR", None),
        ] {
            assert_eq!(text.parse::<BmcAddress>().unwrap().privilege_level.as_deref(), level, "{text}");
        }
    }

    #[test]
    fn retired_and_mistyped_schemes_are_named() {
        for scheme in ["idrac", "ilo4", "irmc", "https", "ipmi+http", "redfish+ftp"] {
            let error = format!("{scheme}://bmc").parse::<BmcAddress>().unwrap_err();
            assert_eq!(error.to_string(), format!("Unknown BMC type '{scheme}' for address {scheme}://bmc"));
        }
    }

    #[test]
    fn bad_hosts_and_ports_are_refused() {
        for text in [
            "",
            "redfish://",
            "redfish://a_b",
            "redfish://-a",
            "redfish://a:70000",
            "redfish://a b",
            "ipmi://2001:db8::1",
        ] {
            assert!(matches!(text.parse::<BmcAddress>(), Err(AddressError::Malformed(_))), "{text}");
        }
    }
}
