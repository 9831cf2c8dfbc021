//! Talks to BMCs.
//!
//! A write that succeeds means only that the BMC said yes: callers confirm it by reading. Any future here may be
//! dropped at any await.

mod permit;
mod redfish;
#[cfg(test)]
mod tests;
mod weak_map;

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

pub use self::permit::Permit;
use crate::net::guard::NetworkGuard;
use crate::net::trust::{self, TrustError};
use crate::resources::bmc_address::BmcAddress;
use crate::resources::fault::{Fault, FaultKind};
use crate::resources::hardware::HardwareDetails;
use crate::resources::machine::{BootOverride, Drive, DriveReading, FirmwareMode, Reset, SystemReading};

/// All that is needed to reach one system.
#[derive(Clone, Debug)]
pub struct Access {
    pub address: BmcAddress,
    pub username: String,
    pub password: SecretString,
    pub verify_tls: bool,
    /// The Secret that holds the login, for messages.
    pub secret_name: String,
}

impl PartialEq for Access {
    fn eq(&self, other: &Self) -> bool {
        let Self { address, username, password, verify_tls, secret_name } = self;
        (address, username, verify_tls, secret_name)
            == (&other.address, &other.username, &other.verify_tls, &other.secret_name)
            && password.expose_secret() == other.password.expose_secret()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum BmcSetupError {
    #[error("cannot use --bmc-ca-file: {0}")]
    Trust(TrustError),
    #[error("cannot set up HTTP for BMCs: {0}")]
    Http(reqwest::Error),
}

/// What all hosts share: HTTP clients, sessions, and the limits on each BMC.
#[derive(Clone)]
pub struct Bmcs {
    sessions: Arc<redfish::Sessions>,
}

impl Bmcs {
    /// Trusts the system's roots and the certificates in the bundle.
    pub fn new(guard: NetworkGuard, ca_bundle_pem: Option<&[u8]>) -> Result<Self, BmcSetupError> {
        let verifying = trust::verifying(ca_bundle_pem).map_err(BmcSetupError::Trust)?;
        let trusting = trust::trusting().map_err(BmcSetupError::Trust)?;
        let http = redfish::Http::new(guard, verifying, trusting).map_err(BmcSetupError::Http)?;
        Ok(Self { sessions: Arc::new(redfish::Sessions::new(http)) })
    }

    /// A fresh set of sessions, which changes machines only while the permit is valid.
    pub fn under(&self, permit: Permit) -> Self {
        Self { sessions: Arc::new(self.sessions.under(permit)) }
    }

    /// Sends nothing: the first call that needs a login makes it.
    pub fn connect(&self, access: Access) -> Result<Bmc, Fault> {
        if !access.address.driver.is_redfish() {
            let message = format!(
                "BMC {} has an IPMI address, and this version of metald speaks only Redfish; \
                 use a redfish-virtualmedia:// address in spec.bmc.address",
                access.address
            );
            return Err(Fault::new(FaultKind::Access, message));
        }
        Ok(Bmc { machine: redfish::Machine::new(&self.sessions, access)? })
    }

    /// Ends every session, and allows no new one. Gives up on BMCs that take more than a few seconds.
    pub async fn log_out_all(&self) {
        self.sessions.end_all().await;
    }
}

/// One host's way to its machine. Dropping it has the effect of `close`, in the background.
pub struct Bmc {
    machine: redfish::Machine,
}

impl Bmc {
    pub async fn read_system(&mut self) -> Result<SystemReading, Fault> {
        self.machine.read_system().await
    }

    pub async fn read_drive(&mut self, drive: Drive) -> Result<DriveReading, Fault> {
        self.machine.read_drive(drive).await
    }

    /// Whether the next boot is a secure one. `None` if the BMC does not say.
    pub async fn read_secure_boot(&mut self) -> Result<Option<bool>, Fault> {
        self.machine.read_secure_boot().await
    }

    /// Leaves out the parts that the BMC cannot show, but fails if the BMC is busy or out of reach.
    pub async fn inspect(&mut self) -> Result<HardwareDetails, Fault> {
        Box::pin(self.machine.inspect()).await
    }

    pub async fn reset(&mut self, reset: Reset) -> Result<(), Fault> {
        self.machine.reset(reset).await
    }

    /// The drive must be empty.
    pub async fn insert(&mut self, drive: Drive, url: &str) -> Result<(), Fault> {
        self.machine.insert(drive, url).await
    }

    /// An empty or missing drive is success.
    pub async fn eject(&mut self, drive: Drive) -> Result<(), Fault> {
        self.machine.eject(drive).await
    }

    /// `CdAlways` becomes `CdOnce` on a BMC that cannot keep an override. Give a mode only when it must change.
    pub async fn set_boot(&mut self, wanted: BootOverride, mode: Option<FirmwareMode>) -> Result<(), Fault> {
        self.machine.set_boot(wanted, mode).await
    }

    pub async fn set_secure_boot(&mut self, enabled: bool) -> Result<(), Fault> {
        self.machine.set_secure_boot(enabled).await
    }

    /// Returns the subscription's id. An equal subscription is reused, so a repeat is harmless.
    pub async fn subscribe(
        &mut self,
        destination: &str,
        context: &str,
        headers: &[(String, SecretString)],
    ) -> Result<String, Fault> {
        self.machine.subscribe(destination, context, headers).await
    }

    /// One that is already gone is success.
    pub async fn unsubscribe(&mut self, id: &str) -> Result<(), Fault> {
        self.machine.unsubscribe(id).await
    }

    /// Lets the next call try a refused login again. A burst of these, from hosts that share the login, earns one try.
    pub fn forget_refusal(&self) {
        self.machine.forget_refusal();
    }

    /// Logs out if no other host uses the session.
    pub async fn close(self) {
        self.machine.close().await;
    }
}
