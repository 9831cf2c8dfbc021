//! Finds the objects that an ISO is built from, or says which is missing.

use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::LiveImages;
use super::index::Summary;
use crate::lifecycle::Recipe;
use crate::resources::core::{FALLBACK_KEY, Secret, WATCHED_SECRET_LABEL as LABEL};
use crate::resources::host::BareMetalHost;
use crate::resources::kind::Kind;
use crate::resources::live_image::{self, SecretKey};
use crate::resources::text::quoted;
use crate::store::{Key, Lack, Object, Part, StoreError, Stored};

/// It shares the stored objects, and copies nothing from them.
#[derive(Clone)]
pub struct Ingredients {
    pub recipe: Recipe,
    pub(super) image: Option<Arc<Object>>,
    /// All that were looked for, up to the first that is missing.
    pub(super) objects: BTreeMap<Key, Option<Arc<Object>>>,
    pub(super) values: Vec<(SecretKey, SecretValue)>,
    pub(super) user_data: Option<SecretValue>,
    pub(super) network_data: Option<SecretValue>,
    pub(super) hostname: Option<String>,
}

#[derive(Clone)]
pub(super) struct SecretValue {
    secret: Arc<Object>,
    key: String,
}

enum Obstacle {
    Store(StoreError),
    Missing(String),
}

struct Search<'a> {
    images: &'a LiveImages,
    user: &'a Key,
    found: Ingredients,
    revision: Sha256,
}

impl LiveImages {
    /// For a `liveimage://` URL. From now on, `user` is woken when one of the ingredients changes.
    pub async fn gather(&self, user: &Key, url: &str, host: Option<&BareMetalHost>) -> Result<Ingredients, StoreError> {
        let found = Ingredients {
            recipe: Recipe { url: url.to_owned(), revision: Ok(String::new()), is_installer: false },
            image: None,
            objects: BTreeMap::new(),
            values: Vec::new(),
            user_data: None,
            network_data: None,
            hostname: host.map(|host| host.metadata.name.clone()),
        };
        let mut search = Search { images: self, user, found, revision: Sha256::new() };
        let revision = match search.run(live_image::name_in(url).unwrap_or_default(), host).await {
            Ok(()) => Ok(hex::encode(search.revision.finalize())),
            Err(Obstacle::Missing(what)) => Err(what),
            Err(Obstacle::Store(error)) => return Err(error),
        };
        search.found.recipe.revision = revision;
        Ok(search.found)
    }

    /// In a cluster only labelled Secrets are watched. Returns whether any was written.
    pub async fn label_secrets(&self, ingredients: &Ingredients) -> Result<bool, StoreError> {
        let mut has_written = false;
        for secret in ingredients.secrets().filter(|secret| !secret.metadata.labels.contains_key(LABEL.0)) {
            let secret = Stored::<Secret>::parse(secret.clone())?;
            let mut next = secret.to_edit();
            next.metadata.labels.insert(LABEL.0.to_owned(), LABEL.1.to_owned());
            match self.store.save(&secret, &next, Part::Main).await {
                Ok(_) => has_written = true,
                Err(error) if error.is_race() => return Err(error),
                // It is read at each pass all the same.
                Err(error) => tracing::debug!(%error, "a Secret was not labelled"),
            }
        }
        Ok(has_written)
    }
}

impl Ingredients {
    pub fn uses(&self, key: &Key) -> bool {
        self.objects.contains_key(key)
    }

    /// A new Secret has no label yet, so in a cluster no watch tells of it.
    pub fn lacks_a_secret(&self) -> bool {
        self.objects.iter().any(|(key, object)| key.kind == Kind::Secret && object.is_none())
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.objects.values().flatten().filter(|object| object.kind == Kind::Secret)
    }
}

impl SecretValue {
    pub fn bytes(&self) -> Vec<u8> {
        // It has been parsed before.
        self.secret.parse::<Secret>().ok().and_then(|secret| secret.bytes(&self.key)).unwrap_or_default()
    }

    pub fn place(&self) -> String {
        format!("key {} of {}", self.key, self.secret.key())
    }
}

impl Search<'_> {
    async fn run(&mut self, name: &str, host: Option<&BareMetalHost>) -> Result<(), Obstacle> {
        let (image, summary) = self.read(Kind::LiveImage, name, "spec.image.url").await?;
        (self.found.image, self.found.recipe.is_installer) = (Some(image), summary.is_installer);
        summary.digests.values().for_each(|digest| self.revision.update(digest));
        let named_by = format!("LiveImage {name}");
        for wanted in &summary.secrets {
            let (secret, content) = self.read(Kind::Secret, &wanted.name, &named_by).await?;
            let only = content.digests.keys().next().filter(|_| content.digests.len() == 1 && wanted.key.is_empty());
            let value =
                self.take("file", &secret, &content, &[only.unwrap_or(&wanted.key).as_str()]).ok_or_else(|| {
                    let problem = match wanted.key.as_str() {
                        "" => "does not have exactly one key; set secretRef.key".to_owned(),
                        key => format!("has no key {}; add it, or correct secretRef.key", quoted(key)),
                    };
                    Obstacle::Missing(format!("{}, which {named_by} names, {problem}", secret.key()))
                })?;
            self.found.values.push((wanted.clone(), value));
        }
        let Some(host) = host else { return Ok(()) };
        if let Some(name) = live_image::user_data_secret(&host.spec) {
            let (secret, content) = self.read(Kind::Secret, name, "spec.userData").await?;
            let value = self.take("userData", &secret, &content, &["userData", FALLBACK_KEY]).ok_or_else(|| {
                let remedy = "put the Ignition config in one of them";
                Obstacle::Missing(format!("{} has neither the key userData nor {FALLBACK_KEY}; {remedy}", secret.key()))
            })?;
            self.found.user_data = Some(value);
        }
        if let Some(name) = live_image::network_data_secret(&host.spec) {
            let field =
                host.spec.network_data.as_ref().map_or("spec.preprovisioningNetworkDataName", |_| "spec.networkData");
            let (secret, content) = self.read(Kind::Secret, name, field).await?;
            // As in Metal3, a missing key means that there is none.
            self.found.network_data = self.take("networkData", &secret, &content, &["networkData", FALLBACK_KEY]);
        }
        Ok(())
    }

    async fn read(&mut self, kind: Kind, name: &str, named_by: &str) -> Result<(Arc<Object>, Arc<Summary>), Obstacle> {
        let LiveImages { store, index, .. } = self.images;
        let key = Key::new(kind, &self.user.namespace, name);
        index.add(self.user, &key);
        // In a cluster, each read of an unlabelled Secret is a request and a copy.
        let object = match self.found.objects.get(&key) {
            Some(known) => known.clone(),
            None => store.get(&key).await.map_err(Obstacle::Store)?,
        };
        self.found.objects.insert(key.clone(), object.clone());
        let problem = match object.map(|object| (index.summary(&object), object)) {
            Some((Ok(summary), object)) => return Ok((object, summary)),
            Some((Err(_), _)) => "has a value that this metald does not know; correct it, or upgrade metald",
            None => match store.lack(kind, &key.namespace) {
                None => "does not exist; create it, or correct the name",
                Some(Lack::Definition) => {
                    "cannot exist: the cluster lacks the CRD liveimages.metald.io; apply the output of `metald manifests`"
                }
                Some(Lack::Permission) => {
                    "cannot be read: metald has no permission to list liveimages; apply the output of `metald manifests`"
                }
            },
        };
        Err(Obstacle::Missing(format!("{}, which {named_by} names, {problem}", quoted(&key.to_string()))))
    }

    /// The first of `keys` that the Secret has.
    fn take(&mut self, role: &str, secret: &Arc<Object>, content: &Summary, keys: &[&str]) -> Option<SecretValue> {
        let (key, digest) = keys.iter().find_map(|key| content.digests.get_key_value(*key))?;
        self.revision.update(role);
        self.revision.update(digest);
        Some(SecretValue { secret: secret.clone(), key: key.clone() })
    }
}
