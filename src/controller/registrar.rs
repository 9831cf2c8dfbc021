//! Decides from the store who may speak as a host's agent.

use std::sync::Arc;

use async_trait::async_trait;
use tonic::Status;

use super::Shared;
use super::attachments::{Binding, Ticket};
use crate::agents::{Registrar, Session, not_leading};
use crate::identity;
use crate::proto::Report;
use crate::resources::progress::HostProgress;
use crate::store::StoreError;

const MAX_BOOT_ID: usize = 128;

#[async_trait]
impl Registrar for Shared {
    async fn admit(&self, token: &str, report: &Report) -> Result<Arc<Session>, Status> {
        if self.stop.is_cancelled() {
            return Err(not_leading());
        }
        let unavailable = |_: StoreError| Status::unavailable("metald's store is busy or away");
        let stale = || Status::unauthenticated("the token is unknown, or its boot is over");
        let ticket = self.attachments.ticket_with(token).await.map_err(unavailable)?.ok_or_else(stale)?;
        if ticket.binding.has_restarted || !self.is_current(&ticket).await.map_err(unavailable)? {
            return Err(stale());
        }
        if !(1..=MAX_BOOT_ID).contains(&report.boot_id.len()) {
            return Err(Status::invalid_argument("boot_id is empty or too long"));
        }
        let session = self.sessions.find(token).ok_or_else(not_leading)?;
        let (meant, found) = (ticket.settings.machine.clone(), report.identity.clone());
        if let Err(mismatch) = identity::check(&meant.unwrap_or_default(), &found.unwrap_or_default()) {
            // A stranger must not end the work of the host's own agent.
            if ticket.binding.boot_id.is_none() {
                session.note_stranger(&mismatch.to_string());
            }
            return Err(Status::permission_denied("the token is for another machine"));
        }
        let binding = match &ticket.binding.boot_id {
            Some(first) if *first == report.boot_id => return Ok(session),
            Some(_) => Binding { has_restarted: true, ..ticket.binding.clone() },
            None => Binding { boot_id: Some(report.boot_id.clone()), has_restarted: false },
        };
        let has_restarted = binding.has_restarted;
        // The agent hangs up whenever it has news, which must not part the write from the ring.
        let _ring = RingOnDrop(&session);
        self.attachments.bind(&ticket, binding).await.map_err(unavailable)?;
        if has_restarted { Err(stale()) } else { Ok(session.clone()) }
    }
}

struct RingOnDrop<'a>(&'a Session);

impl Drop for RingOnDrop<'_> {
    fn drop(&mut self) {
        self.0.ring();
    }
}

impl Shared {
    /// The planner ends a token by what it stores, well before the Secret goes.
    async fn is_current(&self, ticket: &Ticket) -> Result<bool, StoreError> {
        let host = self.store.get(&ticket.host).await?.filter(|host| host.metadata.uid == ticket.host_uid);
        let record = self.store.read::<HostProgress>(&ticket.host.namespace, &ticket.host.name).await?;
        let Some((host, record)) = host.zip(record) else { return Ok(false) };
        let is_live =
            record.spec.host_uid == ticket.host_uid && record.spec.agent.as_ref().is_some_and(|it| !it.has_ended());
        // After a move to another shard, the progress is about that shard's token.
        let own = self.attachments.ticket_of(&host.metadata).await?;
        Ok(is_live && own.is_some_and(|own| own.settings.token == ticket.settings.token))
    }
}
