//! Keeps each attached image in a Secret, since its URL must outlast a restart and may lead to secrets.
//!
//! The Secret does not belong to its host: a machine can go on reading its ISO after the host is detached or gone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use super::ControllerSettings;
use super::shard::{SHARD_LABEL, tenure_of};
use crate::lifecycle::{Attachment, ImageSource, PerDrive};
use crate::media::{Media, Reads, Source};
use crate::resources::annotations::DETACHED;
use crate::resources::core::{ATTACHMENT_SECRET_TYPE, BOOT_IMAGE_PREFIX, DATA_IMAGE_PREFIX, Secret};
use crate::resources::kind::Kind;
use crate::resources::machine::Drive;
use crate::resources::meta::ObjectMeta;
use crate::resources::progress::HostProgress;
use crate::store::{Key, Object, Part, Store, StoreError, Stored};

const DATA_KEY: &str = "attachment";
/// The first read is reported at once. Later ones ever less often, since a live system reads for as long as it runs.
pub(super) const FIRST_READS_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_mins(10);
/// While the daemon was down nobody could read, so machines get this long to show that they still do.
const LONGEST_START_GRACE: Duration = Duration::from_hours(24);

pub(super) struct Attachments {
    store: Arc<dyn Store>,
    media: Media,
    namespace: String,
    orphan_lifetime: Duration,
    /// Each shard serves and sweeps only its own.
    shard: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    host_namespace: String,
    host_name: String,
    host_uid: String,
    #[serde(flatten)]
    attachment: Attachment,
    served: Option<Served>,
    orphaned_at: Option<Timestamp>,
}

/// Absent when the BMC reads from the image's own URL.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Served {
    pub token: String,
    pub digest: String,
}

pub(super) fn media_source(source: &ImageSource) -> Source {
    Source {
        url: source.url.clone(),
        checksum: source.checksum.clone(),
        checksum_type: source.checksum_type,
        bootable: source.drive == Drive::Boot,
    }
}

impl Attachments {
    pub fn new(store: Arc<dyn Store>, media: Media, settings: &ControllerSettings, shard: Option<String>) -> Self {
        Self {
            store,
            media,
            namespace: settings.own_namespace.clone(),
            orphan_lifetime: settings.orphan_lifetime,
            shard,
        }
    }

    pub async fn serve_stored(&self) -> Result<(), StoreError> {
        for secret in self.store.list(Kind::Secret, Some(&self.namespace)).await? {
            self.follow(&secret, false);
        }
        Ok(())
    }

    /// Keeps the media server in step with a Secret. Returns false if it is not an attachment.
    pub fn follow(&self, secret: &Object, deleted: bool) -> bool {
        let Some(record) = self.own_record(secret) else { return false };
        match &record.served {
            Some(served) if deleted => self.media.detach(&served.token),
            _ => self.serve(&record),
        }
        true
    }

    /// The token of an image that this shard serves, and how much of it is known to have been read.
    pub fn stored_reads(&self, secret: &Object) -> Option<(String, u64)> {
        let record = self.own_record(secret)?;
        Some((record.served?.token, record.attachment.bytes_read))
    }

    pub async fn store_reads_in(&self, key: &Key) -> Result<(), StoreError> {
        let Some(secret) = self.store.read::<Secret>(&key.namespace, &key.name).await? else { return Ok(()) };
        let Some(mut record) = record_of(&secret) else { return Ok(()) };
        self.count_reads(&mut record);
        self.write(&secret, &record).await
    }

    pub async fn refresh(&self, host: &ObjectMeta) -> Result<(), StoreError> {
        for drive in [Drive::Boot, Drive::Data] {
            let name = self.secret_name(host, drive).await?;
            self.store.get_latest(&Key::new(Kind::Secret, &self.namespace, &name)).await?;
        }
        Ok(())
    }

    pub async fn of(&self, host: &ObjectMeta) -> Result<PerDrive<Option<Attachment>>, StoreError> {
        let mut attachments = PerDrive::default();
        for drive in [Drive::Boot, Drive::Data] {
            attachments[drive] = self.read(host, drive).await?.map(|(_, record)| record.attachment);
        }
        Ok(attachments)
    }

    pub async fn create(
        &self,
        host: &ObjectMeta,
        attachment: Attachment,
        served: Option<Served>,
    ) -> Result<(), StoreError> {
        let mut secret = Secret {
            metadata: ObjectMeta::named(&self.namespace, &self.secret_name(host, attachment.source.drive).await?),
            r#type: Some(ATTACHMENT_SECRET_TYPE.to_owned()),
            ..Secret::default()
        };
        let (host_namespace, host_name, host_uid) = (host.namespace.clone(), host.name.clone(), host.uid.clone());
        secret.metadata.annotations.insert("metald.io/host".to_owned(), format!("{host_namespace}/{host_name}"));
        secret.metadata.labels.extend(self.shard.clone().map(|shard| (SHARD_LABEL.to_owned(), shard)));
        let record = Record { host_namespace, host_name, host_uid, attachment, served, orphaned_at: None };
        secret.set_text(DATA_KEY, &serde_json::to_string(&record)?);
        self.store.insert(&secret).await?;
        self.serve(&record);
        Ok(())
    }

    pub async fn release(&self, host: &ObjectMeta, drive: Drive) -> Result<(), StoreError> {
        if let Some((secret, _)) = self.read(host, drive).await? {
            self.store.delete(&secret.object).await?;
            self.follow(&secret.object, true);
        }
        Ok(())
    }

    /// Follows the BMC's reads of the boot image, from what was last stored.
    pub async fn watch_reads(&self, host: &ObjectMeta) -> Result<Option<watch::Receiver<Reads>>, StoreError> {
        let Some((_, record)) = self.read(host, Drive::Boot).await? else { return Ok(None) };
        let mut reads = record.served.as_ref().and_then(|served| self.media.reads(&served.token));
        if let Some(reads) = &mut reads
            && reads.borrow_and_update().bytes > record.attachment.bytes_read
        {
            reads.mark_changed();
        }
        Ok(reads)
    }

    /// Stores how much of the boot image has been read, so that a restart counts on from there.
    pub async fn store_reads(&self, host: &ObjectMeta) -> Result<Option<Attachment>, StoreError> {
        let Some((secret, mut record)) = self.read(host, Drive::Boot).await? else { return Ok(None) };
        self.count_reads(&mut record);
        self.write(&secret, &record).await?;
        Ok(Some(record.attachment))
    }

    pub fn sweep_pause(&self) -> Duration {
        (self.orphan_lifetime / 4).min(LONGEST_SWEEP_PAUSE)
    }

    pub async fn expire_orphans(&self) {
        let expiry_begins = Instant::now() + self.orphan_lifetime.min(LONGEST_START_GRACE);
        loop {
            tokio::time::sleep(self.sweep_pause()).await;
            for secret in self.store.list(Kind::Secret, Some(&self.namespace)).await.unwrap_or_default() {
                if let Err(error) = self.sweep(secret, Instant::now() >= expiry_begins).await {
                    tracing::debug!(%error, "an attachment is left for the next sweep");
                }
            }
        }
    }

    async fn sweep(&self, secret: Arc<Object>, may_expire: bool) -> Result<(), StoreError> {
        let Some(mut record) = self.own_record(&secret) else { return Ok(()) };
        let secret = Stored::<Secret>::parse(secret)?;
        let key = Key::new(Kind::BareMetalHost, &record.host_namespace, &record.host_name);
        let host = self.store.get(&key).await?;
        if let Some(host) = host
            && host.metadata.uid == record.host_uid
            && host.metadata.annotation(DETACHED).is_none()
            && self.secret_name(&host.metadata, record.attachment.source.drive).await? == secret.metadata.name
        {
            record.orphaned_at = None;
            return self.write(&secret, &record).await;
        }
        let now = Timestamp::now();
        self.count_reads(&mut record);
        let orphaned_at = *record.orphaned_at.get_or_insert(now);
        let last_use = record.attachment.last_read.map_or(orphaned_at, |read| read.max(orphaned_at));
        if may_expire
            && now.duration_since(last_use).try_into().is_ok_and(|idle: Duration| idle >= self.orphan_lifetime)
        {
            tracing::info!(host = %key, "no longer serving an image that has gone unread since its host left");
            return self.store.delete(&secret.object).await;
        }
        self.write(&secret, &record).await
    }

    fn serve(&self, Record { attachment, served, .. }: &Record) {
        if let Some(served) = served {
            let reads = Reads { bytes: attachment.bytes_read, last: attachment.last_read };
            self.media.attach(&served.token, &served.digest, &media_source(&attachment.source), reads);
        }
    }

    fn count_reads(&self, record: &mut Record) {
        let reads =
            record.served.as_ref().and_then(|served| self.media.reads(&served.token)).map(|reads| *reads.borrow());
        if let Some(reads) = reads.filter(|reads| reads.bytes > record.attachment.bytes_read) {
            (record.attachment.bytes_read, record.attachment.last_read) = (reads.bytes, reads.last);
        }
    }

    async fn read(&self, host: &ObjectMeta, drive: Drive) -> Result<Option<(Stored<Secret>, Record)>, StoreError> {
        let Some(secret) = self.store.read::<Secret>(&self.namespace, &self.secret_name(host, drive).await?).await?
        else {
            return Ok(None);
        };
        let damaged = || StoreError::Malformed(format!("{} is damaged; delete it", secret.object.key()));
        let mut record = record_of(&secret).ok_or_else(damaged)?;
        record.attachment.is_lost = record.served.as_ref().is_some_and(|served| self.media.is_lost(&served.token));
        Ok(Some((secret, record)))
    }

    async fn write(&self, secret: &Stored<Secret>, record: &Record) -> Result<(), StoreError> {
        let mut next = secret.to_edit();
        next.set_text(DATA_KEY, &serde_json::to_string(record)?);
        self.store.save(secret, &next, Part::Main).await.map(drop)
    }

    fn own_record(&self, secret: &Object) -> Option<Record> {
        let ObjectMeta { namespace, labels, .. } = &secret.metadata;
        let is_own = *namespace == self.namespace && labels.get(SHARD_LABEL) == self.shard.as_ref();
        record_of(is_own.then(|| secret.parse::<Secret>().ok())??.as_ref())
    }

    /// A host that comes back to a shard may run another image by then, so each stay has its own Secrets.
    async fn secret_name(&self, host: &ObjectMeta, drive: Drive) -> Result<String, StoreError> {
        let name = match drive {
            Drive::Boot => format!("{BOOT_IMAGE_PREFIX}{}", host.uid),
            Drive::Data => format!("{DATA_IMAGE_PREFIX}{}", host.uid),
        };
        let Some(shard) = &self.shard else { return Ok(name) };
        let record = self.store.read::<HostProgress>(&host.namespace, &host.name).await?;
        let stay = record.and_then(|record| Some(tenure_of(&record, &host.uid)?.stay.clone())).unwrap_or_default();
        Ok(format!("{name}-{shard}-{stay}"))
    }
}

fn record_of(secret: &Secret) -> Option<Record> {
    let text = secret.text(DATA_KEY).filter(|_| secret.r#type.as_deref() == Some(ATTACHMENT_SECRET_TYPE))?;
    serde_json::from_str(&text).ok()
}
