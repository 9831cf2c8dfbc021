//! A host's copy of the agent image is an attachment too. Its Secret is the only place that holds the agent's token.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::{Attachments, Record, Served};
use crate::lifecycle::Attachment;
use crate::media::{Media, Reads};
use crate::proto::BootSettings;
use crate::resources::core::AGENT_BOOT_PREFIX;
use crate::resources::kind::Kind;
use crate::resources::meta::ObjectMeta;
use crate::store::{Key, Object, StoreError};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredTicket {
    /// A `BootSettings`, in base64.
    settings: String,
    #[serde(flatten)]
    binding: Binding,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Binding {
    /// The first boot that used the token.
    pub boot_id: Option<String>,
    /// Whether another has tried to.
    pub has_restarted: bool,
}

pub struct Ticket {
    pub host: Key,
    pub host_uid: String,
    pub iso: Attachment,
    pub settings: BootSettings,
    pub binding: Binding,
    secret: Arc<Object>,
}

impl StoredTicket {
    fn settings(&self) -> Option<BootSettings> {
        BootSettings::decode(&*BASE64_STANDARD.decode(&self.settings).ok()?).ok()
    }
}

impl Attachments {
    /// It starts with its Secret's name, so that any replica finds that without an index.
    pub async fn new_agent_token(&self, host: &ObjectMeta) -> Result<String, StoreError> {
        Ok(format!("{}.{}", self.secret_name(host, AGENT_BOOT_PREFIX).await?, Media::new_token()))
    }

    pub async fn create_ticket(
        &self,
        host: &ObjectMeta,
        iso: Attachment,
        served: Served,
        settings: &BootSettings,
    ) -> Result<(), StoreError> {
        let settings = BASE64_STANDARD.encode(settings.encode_to_vec());
        let agent = Some(StoredTicket { settings, binding: Binding::default() });
        self.insert(host, Record { agent, ..Record::new(host, iso, Some(served)) }, None).await
    }

    pub async fn ticket_of(&self, host: &ObjectMeta) -> Result<Option<Box<Ticket>>, StoreError> {
        let Some((secret, record)) = self.read(host, AGENT_BOOT_PREFIX).await? else { return Ok(None) };
        let damaged = StoreError::Malformed(format!("{} is damaged; delete it", secret.key()));
        self.ticket_in(secret, record).map(Some).ok_or(damaged)
    }

    pub async fn ticket_with(&self, token: &str) -> Result<Option<Box<Ticket>>, StoreError> {
        // In a cluster, any other name would let a stranger cause requests to the API server.
        let has_uid = |name: &&str| {
            let uid = name.strip_prefix(AGENT_BOOT_PREFIX).and_then(|rest| rest.get(..Hyphenated::LENGTH));
            uid.is_some_and(|uid| Uuid::try_parse(uid).is_ok())
        };
        let Some(name) = token.split('.').next().filter(has_uid) else { return Ok(None) };
        let Some(secret) = self.store.get(&Key::new(Kind::Secret, &self.namespace, name)).await? else {
            return Ok(None);
        };
        let ticket = self.own_record(&secret).and_then(|record| self.ticket_in(secret, record));
        // Comparing digests takes a time that says nothing of the token.
        Ok(ticket.filter(|ticket| Sha256::digest(&ticket.settings.token) == Sha256::digest(token)))
    }

    /// Fails if the Secret has changed since the ticket was read.
    pub async fn bind(&self, ticket: &Ticket, binding: Binding) -> Result<(), StoreError> {
        let Some(mut record) = self.record_of(&ticket.secret) else { return Ok(()) };
        record.agent = record.agent.map(|stored| StoredTicket { binding, ..stored });
        self.write(&ticket.secret, &record).await
    }

    pub async fn revoke_ticket(&self, host: &ObjectMeta) -> Result<(), StoreError> {
        self.remove(host, AGENT_BOOT_PREFIX).await
    }

    /// Another agent image would give other bytes under the same URL, so it is not served.
    pub(super) fn serve_agent_image(&self, ticket: &StoredTicket, served: &Served, reads: Reads) {
        let image = self.agents.as_ref().map(|agents| &agents.image).filter(|image| image.digest() == served.digest);
        if let Some(Ok(iso)) = image.zip(ticket.settings()).map(|(image, settings)| image.iso(&settings)) {
            self.media.attach_built(&served.token, &served.digest, iso, reads);
        }
    }

    fn ticket_in(&self, secret: Arc<Object>, mut record: Record) -> Option<Box<Ticket>> {
        self.count_reads(&mut record);
        let Record { host_namespace, host_name, host_uid, attachment, served, agent, .. } = record;
        let (stored, served) = (agent?, served?);
        let is_lost = self.agents.as_ref().is_none_or(|agents| agents.image.digest() != served.digest);
        Some(Box::new(Ticket {
            host: Key::new(Kind::BareMetalHost, &host_namespace, &host_name),
            host_uid,
            iso: Attachment { is_lost, ..attachment },
            settings: stored.settings()?,
            binding: stored.binding,
            secret,
        }))
    }
}
