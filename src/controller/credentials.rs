//! Marks the Secrets that hosts log in with: a label, a finalizer, and the hosts as owners.
//!
//! A whole fleet may share one Secret, so it is written for all of its hosts at once, and names only some as owners.
//! A Secret with a CA gets no owners, since it must outlive its hosts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use secrecy::SecretString;
use sha2::{Digest, Sha256};

use super::bmc_settings::BmcSettings;
use crate::bmc::{Access, ExchangeLog};
use crate::resources::annotations::PAUSED;
use crate::resources::bmc_trust::ca_secret_name;
use crate::resources::core::{Secret, WATCHED_SECRET_LABEL as LABEL};
use crate::resources::host::{BareMetalHost, State};
use crate::resources::kind::Kind;
use crate::resources::meta::{ObjectMeta, OwnerReference};
use crate::store::{Key, Object, Part, Store, StoreError};

const FINALIZER: &str = "baremetalhost.metal3.io/secret";
/// Enough to keep the Secret alive and to move it with its hosts. Others take the place of those that leave.
const MAX_OWNERS: usize = 100;

pub(super) struct SecretKeeper {
    store: Arc<dyn Store>,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    secret_of: HashMap<Key, Key>,
    ca_of: HashMap<Key, Key>,
    uses: HashMap<Key, Uses>,
}

#[derive(Default)]
struct Uses {
    hosts: BTreeMap<Key, User>,
    /// The hosts that take their CA from it, and whether each is paused.
    trusting: BTreeMap<Key, bool>,
    content: Option<[u8; 32]>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
struct User {
    owner: OwnerReference,
    paused: bool,
}

/// Tells an edit by a user from our own changes to a Secret's owners.
pub(super) fn content_hash(secret: &Secret) -> [u8; 32] {
    let content = (&secret.data, &secret.metadata.labels, &secret.metadata.annotations);
    Sha256::digest(serde_json::to_vec(&content).unwrap_or_default()).into()
}

/// The username and password, or the key that is empty.
pub(super) fn login_of(secret: &Secret) -> Result<(String, SecretString), &'static str> {
    let value = |key| secret.text(key).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or(key);
    Ok((value("username")?, value("password")?.into()))
}

pub(super) fn access_of(host: &BareMetalHost, secret: &Secret, settings: BmcSettings) -> Option<Access> {
    let (bmc, (username, password)) = (host.spec.bmc.as_ref()?, login_of(secret).ok()?);
    Some(Access {
        address: bmc.address.parse().ok()?,
        username,
        password,
        trust: settings.trust,
        profile: settings.profile,
        exchanges: ExchangeLog::default(),
        secret_name: format!("{}/{}", secret.metadata.namespace, secret.metadata.name),
    })
}

/// Whether the Secret already carries all that it gets for this host.
pub(super) fn is_marked_for(secret: &ObjectMeta, host: &ObjectMeta) -> bool {
    let is_owned = secret.is_owned_by(&host.uid) || secret.owner_references.len() >= MAX_OWNERS;
    secret.is_deleting() || (is_owned && is_kept(secret))
}

/// Whether the Secret is watched, and cannot go before its hosts.
pub(super) fn is_kept(secret: &ObjectMeta) -> bool {
    secret.is_deleting() || (secret.has_finalizer(FINALIZER) && secret.labels.contains_key(LABEL.0))
}

fn is_leaving(host: &BareMetalHost) -> bool {
    host.metadata.is_deleting() && host.status.provisioning.state == State::Deleting
}

impl SecretKeeper {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, index: Mutex::default() }
    }

    /// Records which Secrets a host names, if it still exists. Returns those that it has stopped using.
    pub fn note_host(&self, key: &Key, host: Option<&BareMetalHost>) -> Vec<Key> {
        let host = host.filter(|host| !is_leaving(host));
        let named = |name: &str| (!name.is_empty()).then(|| Key::new(Kind::Secret, &key.namespace, name));
        let secret = host.and_then(|host| named(host.spec.credentials_name()));
        let ca = host.and_then(ca_secret_name).and_then(named);
        let paused = host.is_some_and(|host| host.metadata.annotation(PAUSED).is_some());

        let Index { secret_of, ca_of, uses } = &mut *self.index.lock();
        let earlier_secret = secret_of.remove(key).filter(|earlier| Some(earlier) != secret.as_ref());
        let earlier_ca = ca_of.remove(key).filter(|earlier| Some(earlier) != ca.as_ref());
        if let Some(uses) = earlier_secret.as_ref().and_then(|earlier| uses.get_mut(earlier)) {
            uses.hosts.remove(key);
        }
        if let Some(uses) = earlier_ca.as_ref().and_then(|earlier| uses.get_mut(earlier)) {
            uses.trusting.remove(key);
        }
        if let Some((host, secret)) = host.zip(secret) {
            uses.entry(secret.clone()).or_default().hosts.insert(key.clone(), User { owner: host.as_owner(), paused });
            secret_of.insert(key.clone(), secret);
        }
        if let Some(ca) = ca {
            uses.entry(ca.clone()).or_default().trusting.insert(key.clone(), paused);
            ca_of.insert(key.clone(), ca);
        }
        let left: Vec<_> = earlier_secret.into_iter().chain(earlier_ca).collect();
        for secret in &left {
            if uses.get(secret).is_some_and(|uses| uses.hosts.is_empty() && uses.trusting.is_empty()) {
                uses.remove(secret);
            }
        }
        left
    }

    /// The hosts that use this Secret, unless only its owners or finalizers have changed.
    pub fn hosts_to_wake(&self, secret: &Object, deleted: bool) -> Vec<Key> {
        let mut index = self.index.lock();
        let Some(uses) = index.uses.get_mut(&secret.key()) else { return Vec::new() };
        let content = secret.parse::<Secret>().ok().filter(|_| !deleted).map(|secret| content_hash(&secret));
        if std::mem::replace(&mut uses.content, content) == content && content.is_some() {
            return Vec::new();
        }
        uses.hosts.keys().chain(uses.trusting.keys()).cloned().collect()
    }

    pub fn is_abandoned(&self, secret: &Object) -> bool {
        secret.metadata.has_finalizer(FINALIZER) && !self.index.lock().uses.contains_key(&secret.key())
    }

    pub async fn reconcile(&self, key: &Key) -> Result<(), StoreError> {
        let writing = self.index.lock().uses.get(key).map(|uses| uses.writing.clone()).unwrap_or_default();
        let _turn = writing.lock().await;
        loop {
            let Some(secret) = self.store.read::<Secret>(&key.namespace, &key.name).await? else { return Ok(()) };
            let mut next = secret.to_edit();
            self.mark(key, &mut next.metadata);
            self.keep_unseen_owners(&secret.metadata, &mut next.metadata).await?;
            match self.store.save(&secret, &next, Part::Main).await {
                Err(error) if error.is_race() => {}
                result => return result.map(drop),
            }
        }
    }

    /// Another shard may have marked the Secret for a host that this one has not heard of yet.
    async fn keep_unseen_owners(&self, stored: &ObjectMeta, next: &mut ObjectMeta) -> Result<(), StoreError> {
        let is_released = stored.has_finalizer(FINALIZER) && !next.has_finalizer(FINALIZER);
        for owner in stored.owner_references.iter().filter(|owner| owner.kind == Kind::BareMetalHost.name()) {
            if (is_released || !next.is_owned_by(&owner.uid))
                && let Some(host) =
                    self.store.get_latest(&Key::new(Kind::BareMetalHost, &stored.namespace, &owner.name)).await?
                && let Ok(host) = host.parse::<BareMetalHost>()
                && (&host.metadata.uid, host.spec.credentials_name()) == (&owner.uid, stored.name.as_str())
                && !is_leaving(&host)
            {
                next.finalizers.clone_from(&stored.finalizers);
                if !next.is_owned_by(&owner.uid) {
                    next.owner_references.push(owner.clone());
                }
            }
        }
        Ok(())
    }

    fn mark(&self, key: &Key, secret: &mut ObjectMeta) {
        let index = self.index.lock();
        index.drop_former_owners(key, secret);
        let Some(uses) = index.uses.get(key) else { return secret.remove_finalizer(FINALIZER) };
        let mut active = uses.hosts.values().filter(|user| !user.paused).peekable();
        if active.peek().is_some() || uses.trusting.values().any(|paused| !paused) {
            secret.add_finalizer(FINALIZER);
            secret.labels.entry(LABEL.0.to_owned()).or_insert_with(|| LABEL.1.to_owned());
        }
        for user in active {
            if secret.owner_references.len() >= MAX_OWNERS {
                break;
            }
            if !secret.is_owned_by(&user.owner.uid) {
                secret.owner_references.push(user.owner.clone());
            }
        }
    }
}

impl Index {
    fn drop_former_owners(&self, key: &Key, secret: &mut ObjectMeta) {
        let users = self.uses.get(key).map(|uses| &uses.hosts).filter(|users| !users.is_empty());
        // The last host stays an owner as it is deleted, which is what has the Secret collected after it.
        secret.owner_references.retain(|owner| {
            let host = Key::new(Kind::BareMetalHost, &key.namespace, &owner.name);
            owner.kind != Kind::BareMetalHost.name()
                || match users {
                    Some(users) => users.get(&host).is_some_and(|user| user.paused || user.owner.uid == owner.uid),
                    None => !self.secret_of.contains_key(&host),
                }
        });
    }
}
