//! The gRPC service that agents call, and what is heard through it. It decides nothing: a [`Registrar`] says who may
//! speak, and the planner says what they are to do.

mod log;
mod service;
mod session;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use parking_lot::Mutex;
use tonic::Status;

pub use self::log::AgentLog;
pub use self::service::router;
pub use self::session::{News, Session, Sessions};
use crate::agent_image::AgentImage;
use crate::proto::Report;

/// In the service's certificate, so that the certificate fits whichever address an agent is given.
pub const SERVER_NAME: &str = "agents.metald.internal";

pub struct Agents {
    pub image: AgentImage,
    /// The CA of the service's certificate.
    pub ca_pem: String,
    /// Trusted for images over HTTPS, besides that CA and the system's roots.
    pub image_ca_pem: String,
    /// The listener, as bound.
    pub address: SocketAddr,
    pub registrar: Mutex<Option<Weak<dyn Registrar>>>,
}

#[async_trait]
pub trait Registrar: Send + Sync {
    /// UNAUTHENTICATED and PERMISSION_DENIED end an agent's work, so any doubt must be UNAVAILABLE.
    async fn admit(&self, token: &str, report: &Report) -> Result<Arc<Session>, Status>;
}

pub fn not_leading() -> Status {
    Status::unavailable("this metald is not driving the host at the moment")
}

impl Agents {
    async fn admit(&self, token: &str, report: &Report) -> Result<Arc<Session>, Status> {
        let registrar = self.registrar.lock().as_ref().and_then(Weak::upgrade);
        registrar.ok_or_else(not_leading)?.admit(token, report).await
    }
}
