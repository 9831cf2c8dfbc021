//! Who uses which LiveImage and Secret, with a summary of each, so that a host's pass need not read what they hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::resources::core::Secret;
use crate::resources::kind::Kind;
use crate::resources::live_image::{LiveImage, SecretKey};
use crate::store::{Key, Object, StoreError};

/// A user is a host, or a LiveImage on behalf of its own status.
#[derive(Default)]
pub struct Index(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    used_by: HashMap<Key, BTreeSet<Key>>,
    usages: HashMap<Key, Usage>,
}

#[derive(Default)]
struct Usage {
    users: BTreeSet<Key>,
    /// The version that the users were last woken for.
    announced: Option<Version>,
    summary: Option<(Version, Arc<Summary>)>,
}

/// A LiveImage's status is no part of it.
type Version = (String, Option<i64>, Option<String>);

#[derive(Default)]
pub(super) struct Summary {
    /// Of a LiveImage's spec, or of each of a Secret's values.
    pub digests: BTreeMap<String, [u8; 32]>,
    pub secrets: Vec<SecretKey>,
    pub is_installer: bool,
}

impl Index {
    /// Call it before reading `used`, so that no change falls between the two.
    pub(super) fn add(&self, user: &Key, used: &Key) {
        let mut tables = self.0.lock();
        if !tables.used_by.get(user).is_some_and(|all| all.contains(used)) {
            tables.used_by.entry(user.clone()).or_default().insert(used.clone());
            tables.usages.entry(used.clone()).or_default().users.insert(user.clone());
        }
    }

    pub fn keep_only(&self, user: &Key, is_used: impl Fn(&Key) -> bool) {
        let Tables { used_by, usages } = &mut *self.0.lock();
        let Some(all) = used_by.get_mut(user) else { return };
        all.retain(|used| {
            let stays = is_used(used);
            if !stays
                && let Some(usage) = usages.get_mut(used)
                && usage.users.remove(user)
                && usage.users.is_empty()
            {
                usages.remove(used);
            }
            stays
        });
        if all.is_empty() {
            used_by.remove(user);
        }
    }

    pub fn forget(&self, user: &Key) {
        self.keep_only(user, |_| false);
    }

    pub fn users_to_wake(&self, object: &Object, deleted: bool) -> Vec<Key> {
        let mut tables = self.0.lock();
        let Some(usage) = tables.usages.get_mut(&object.key()) else { return Vec::new() };
        let version = (!deleted).then(|| version_of(object));
        if version.is_some() && usage.announced == version {
            return Vec::new();
        }
        usage.announced = version;
        usage.users.iter().cloned().collect()
    }

    pub(super) fn summary(&self, object: &Object) -> Result<Arc<Summary>, StoreError> {
        let (key, version) = (object.key(), version_of(object));
        if let Some((known, summary)) = self.0.lock().usages.get(&key).and_then(|usage| usage.summary.as_ref())
            && *known == version
        {
            return Ok(summary.clone());
        }
        let summary = Arc::new(summarise(object)?);
        if let Some(usage) = self.0.lock().usages.get_mut(&key) {
            usage.summary = Some((version, summary.clone()));
        }
        Ok(summary)
    }
}

fn version_of(Object { kind, metadata, .. }: &Object) -> Version {
    (metadata.uid.clone(), metadata.generation, (*kind == Kind::Secret).then(|| metadata.resource_version.clone()))
}

fn summarise(object: &Object) -> Result<Summary, StoreError> {
    let digest = |bytes: Vec<u8>| <[u8; 32]>::from(Sha256::digest(bytes));
    if object.kind == Kind::Secret {
        let secret = object.parse::<Secret>()?;
        let digests = secret.data.keys().map(|key| (key.clone(), digest(secret.bytes(key).unwrap_or_default())));
        return Ok(Summary { digests: digests.collect(), ..Summary::default() });
    }
    let image = object.parse::<LiveImage>()?;
    Ok(Summary {
        digests: [("spec".to_owned(), digest(serde_json::to_vec(&image.spec)?))].into(),
        secrets: image.spec.secrets().cloned().collect(),
        is_installer: image.spec.is_installer(),
    })
}
