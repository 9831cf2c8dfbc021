//! Says why an exchange brought no answer, and what to change.
//!
//! The words are ours rather than a library's: they are stored, so they must be equal each time.

use std::error::Error;
use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError};

use super::request::Request;
use crate::net::guard::Forbidden;
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fault::{Fault, FaultKind};

const OR_SKIP_CHECK: &str = "or set spec.bmc.disableCertificateVerification";

#[derive(Clone, Debug, PartialEq)]
pub enum Breakdown {
    Forbidden(Forbidden),
    UnknownName,
    ConnectionRefused,
    Unreachable(ErrorKind),
    ConnectTimeout,
    HandshakeCut,
    UntrustedCertificate,
    CertificateForAnotherName,
    CertificateOutOfDate,
    OldTls,
    /// HTTPS to an HTTP port, or the reverse.
    WrongScheme,
    /// Other requests to this BMC took all the turns.
    Crowded,
    /// The write was not sent.
    NoPermit,
    Timeout,
    Cut,
    TooLarge {
        limit_mib: usize,
    },
    Redirected,
}

impl From<reqwest::Error> for Breakdown {
    fn from(error: reqwest::Error) -> Self {
        if let Some(forbidden) = cause::<Forbidden>(&error) {
            return Self::Forbidden(forbidden.clone());
        }
        if !error.is_connect() {
            return if error.is_timeout() { Self::Timeout } else { Self::Cut };
        }
        if let Some(tls) = cause::<rustls::Error>(&error) {
            return Self::of_handshake(tls);
        }
        match cause::<io::Error>(&error).map(io::Error::kind) {
            _ if error.is_dns() => Self::UnknownName,
            _ if error.is_timeout() => Self::ConnectTimeout,
            Some(ErrorKind::ConnectionRefused) => Self::ConnectionRefused,
            Some(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe) => Self::HandshakeCut,
            kind => Self::Unreachable(kind.unwrap_or(ErrorKind::Other)),
        }
    }
}

/// The innermost cause of this type.
fn cause<'a, T: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a T> {
    let chain = std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // `io::Error::source` skips the error that it wraps.
        Some(io) => io.get_ref().map(|inner| inner as &(dyn Error + 'static)),
        None => error.source(),
    });
    chain.filter_map(|error| error.downcast_ref()).last()
}

impl Breakdown {
    fn of_handshake(error: &rustls::Error) -> Self {
        use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
        use CertificateError::*;
        match error {
            rustls::Error::InvalidCertificate(problem) => match problem {
                NotValidForName | NotValidForNameContext { .. } => Self::CertificateForAnotherName,
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => Self::CertificateOutOfDate,
                _ => Self::UntrustedCertificate,
            },
            rustls::Error::PeerIncompatible(_)
            | rustls::Error::AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) => Self::OldTls,
            _ => Self::HandshakeCut,
        }
    }

    /// Whether a port that speaks the other of HTTP and HTTPS could cause this.
    pub fn may_be_wrong_scheme(&self, tls: bool) -> bool {
        if tls { matches!(self, Self::HandshakeCut | Self::ConnectTimeout) } else { *self == Self::Cut }
    }

    pub fn fault(&self, bmc: &BmcAddress, request: &Request) -> Fault {
        use FaultKind::{Access, Refused, Transient, Unanswered};
        let purpose = request.purpose;
        let once_sent = |otherwise| if request.is_write() { Unanswered } else { otherwise };
        let (kind, what): (_, String) = match self {
            Self::Forbidden(why) => (Access, format!("is not allowed: {why}")),
            Self::UnknownName => {
                (Transient, "has a name that does not resolve; correct spec.bmc.address or the DNS record".into())
            }
            Self::ConnectionRefused => (
                Transient,
                "refused the connection; check the host and port in spec.bmc.address, and that Redfish is on".into(),
            ),
            Self::Unreachable(why) => (
                Transient,
                format!("cannot be reached ({why}); check spec.bmc.address and the route from metald to the BMC"),
            ),
            Self::ConnectTimeout => (
                Transient,
                "did not accept a connection in time; check spec.bmc.address, the BMC's cable and any firewall".into(),
            ),
            Self::HandshakeCut => (
                Transient,
                "broke off the TLS handshake; if this lasts, check the port in spec.bmc.address \
                 and that the BMC offers TLS 1.2 or later"
                    .into(),
            ),
            Self::UntrustedCertificate => (
                Access,
                format!("has a certificate that is not trusted; add it or its CA to --bmc-ca-file, {OR_SKIP_CHECK}"),
            ),
            Self::CertificateForAnotherName => (
                Access,
                format!(
                    "has a certificate that does not name {}; use one of its subject alternative names \
                     in spec.bmc.address, reissue it, {OR_SKIP_CHECK}",
                    bmc.host
                ),
            ),
            Self::CertificateOutOfDate => (
                Access,
                format!(
                    "has a certificate that is expired or not yet valid; check the clocks, renew it, {OR_SKIP_CHECK}"
                ),
            ),
            Self::OldTls => (
                Access,
                "offers only TLS versions or ciphers that are too old; metald needs TLS 1.2 or later with ECDHE and \
                 AES-GCM or ChaCha20, so update the BMC's firmware or its TLS settings"
                    .into(),
            ),
            Self::WrongScheme if bmc.tls => (
                Access,
                "speaks plain HTTP on this port, not HTTPS; in spec.bmc.address use its HTTPS port, \
                 or end the scheme in +http"
                    .into(),
            ),
            Self::WrongScheme => (
                Access,
                "wants HTTPS, not plain HTTP; in spec.bmc.address remove +http from the scheme, \
                 and use the HTTPS port"
                    .into(),
            ),
            Self::Crowded => {
                (Transient, format!("is too slow with other requests to {purpose}; restart the BMC if this lasts"))
            }
            Self::NoPermit => (Transient, format!("was not asked to {purpose}, since this metald no longer leads")),
            Self::Timeout => (
                once_sent(Transient),
                format!(
                    "did not answer within {} s when asked to {purpose}; restart the BMC if this lasts",
                    request.timeout().as_secs()
                ),
            ),
            Self::Cut => (
                once_sent(Transient),
                format!(
                    "gave no complete HTTP answer when asked to {purpose}; \
                     if this lasts, check the port in spec.bmc.address or restart the BMC"
                ),
            ),
            Self::TooLarge { limit_mib } => (
                once_sent(Refused),
                format!("sent more than the limit of {limit_mib} MiB when asked to {purpose}; check spec.bmc.address"),
            ),
            Self::Redirected => (
                Access,
                format!(
                    "redirects elsewhere or in a loop when asked to {purpose}; \
                     put the BMC's own address in spec.bmc.address"
                ),
            ),
        };
        Fault::new(kind, format!("BMC {bmc} {what}"))
    }
}
