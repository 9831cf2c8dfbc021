//! The controller's side of network boot, for one term. Leases are kept in a Secret, where the next leader finds them.

use std::sync::Arc;

use super::STORE_RETRY;
use crate::netboot::{DhcpMode, Netboot, Roster, Site};
use crate::resources::core::Secret;
use crate::resources::kind::Kind;
use crate::resources::meta::ObjectMeta;
use crate::store::{Key, Store, StoreError, Stored};

const SECRET_TYPE: &str = "metald.io/dhcp-leases";
const DATA_KEY: &str = "leases";

pub(super) struct Network {
    pub site: Site,
    pub roster: Arc<Roster>,
    leases: LeaseSecret,
}

impl Network {
    pub async fn begin(
        netboot: &Netboot,
        leases: LeaseSecret,
        is_leading: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self, StoreError> {
        let secret = if netboot.mode() == DhcpMode::Server { leases.read().await? } else { None };
        let stored = secret.and_then(|secret| secret.text(DATA_KEY)).unwrap_or_default();
        Ok(Self { site: netboot.site(), roster: netboot.begin_term(&stored, is_leading), leases })
    }

    /// Runs until dropped.
    pub async fn keep_leases(&self) {
        loop {
            let (version, leases) = self.roster.leases_to_store().await;
            match self.leases.write(&leases).await {
                Ok(()) => self.roster.leases_stored(version),
                Err(error) => {
                    tracing::warn!(%error, "cannot store the DHCP leases, so no new one is granted");
                    tokio::time::sleep(STORE_RETRY).await;
                }
            }
        }
    }
}

pub(super) struct LeaseSecret {
    store: Arc<dyn Store>,
    key: Key,
}

impl LeaseSecret {
    pub fn new(store: Arc<dyn Store>, namespace: &str, shard: Option<&str>) -> Self {
        let name = shard.map_or("dhcp-leases".to_owned(), |shard| format!("dhcp-leases-{shard}"));
        Self { store, key: Key::new(Kind::Secret, namespace, &name) }
    }

    async fn read(&self) -> Result<Option<Stored<Secret>>, StoreError> {
        self.store.get_latest(&self.key).await?.map(Stored::parse).transpose()
    }

    async fn write(&self, leases: &str) -> Result<(), StoreError> {
        let stored = self.read().await?;
        let mut next = stored.as_ref().map(Stored::to_edit).unwrap_or_else(|| Secret {
            metadata: ObjectMeta::named(&self.key.namespace, &self.key.name),
            r#type: Some(SECRET_TYPE.to_owned()),
            ..Secret::default()
        });
        next.set_text(DATA_KEY, leases);
        self.store.save_or_insert(stored.as_ref(), &next).await.map(drop)
    }
}
