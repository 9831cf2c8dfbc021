//! A Redfish client that follows links and adapts to what a BMC answers. It never asks who made the BMC.
//!
//! From the bottom: `endpoint` makes one HTTP exchange, `session` adds the login, `client` adds retries, paging, ETags
//! and tasks, and the rest are the operations of a [`Machine`].

mod answer;
mod boot;
mod client;
mod diagnosis;
mod endpoint;
mod events;
mod inventory;
mod json;
mod login;
mod media;
mod power;
mod request;
mod session;
mod system;

use std::sync::Arc;

pub use endpoint::Http;
#[cfg(test)]
pub use endpoint::guarded;
pub use session::Sessions;

use super::Access;
use crate::resources::fault::Fault;

/// One system on a BMC. It keeps links, never documents, and learns them on first use.
pub struct Machine {
    client: client::Client,
    /// The system's path as the host's address gives it.
    named_path: Option<String>,
    system: Option<Arc<system::System>>,
    slots: Option<media::Slots>,
}

impl Machine {
    pub fn new(sessions: &Arc<Sessions>, access: Access) -> Result<Self, Fault> {
        let named_path = access.address.system.clone();
        Ok(Self { client: client::Client::new(sessions, access)?, named_path, system: None, slots: None })
    }

    pub fn forget_refusal(&self) {
        self.client.forget_refusal();
    }

    pub async fn close(self) {
        self.client.close().await;
    }
}
