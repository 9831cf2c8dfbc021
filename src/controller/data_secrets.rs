//! Reads the Secrets that go to the agent: its own network settings, and the files of the config drive.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::ignition;
use crate::resources::core::{FALLBACK_KEY, Secret, WATCHED_SECRET_LABEL as LABEL};
use crate::resources::host::BareMetalHost;
use crate::resources::meta::SecretReference;
use crate::resources::text::quoted;
use crate::store::{Part, Store, StoreError, Stored};

const AGENT_NETWORK: &str = "preprovisioningNetworkDataName";

/// The inner error says what is wrong and what to do. It quotes nothing that a Secret holds.
pub(super) type Reading<T> = Result<Result<T, String>, StoreError>;

pub(super) struct DataSecrets<'a> {
    pub store: &'a (dyn Store + 'static),
    pub host: &'a BareMetalHost,
}

enum Obstacle {
    Store(StoreError),
    Unusable(String),
}

struct Named<'a> {
    secret: Stored<Secret>,
    field: &'a str,
}

impl DataSecrets<'_> {
    /// OpenStack's `network_data.json`, or nothing.
    pub async fn agent_network(&self) -> Reading<Vec<u8>> {
        split(self.read_agent_network().await)
    }

    /// By path.
    pub async fn config_drive(&self) -> Reading<BTreeMap<String, Vec<u8>>> {
        split(self.read_config_drive().await)
    }

    async fn read_agent_network(&self) -> Result<Vec<u8>, Obstacle> {
        let Some(named) = self.read(AGENT_NETWORK, &self.host.spec.preprovisioning_network_data_name).await? else {
            return Ok(Vec::new());
        };
        let data = named.value("networkData").map(|bytes| named.mapping(&bytes)).transpose()?.unwrap_or_default();
        // An agent that falls back to DHCP on a network without it is never heard from.
        if data.contains_key("interfaces") || (data.is_empty() && named.secret.data.contains_key("nmstate")) {
            return Err(named.unusable(
                "holds NMState, which the agent does not read; put OpenStack's network_data.json in the key networkData",
            ));
        }
        Ok(if data.is_empty() { Vec::new() } else { Value::Object(data).to_string().into_bytes() })
    }

    async fn read_config_drive(&self) -> Result<BTreeMap<String, Vec<u8>>, Obstacle> {
        let (metadata, spec) = (&self.host.metadata, &self.host.spec);
        let mut files = BTreeMap::new();
        let mut add = |name: &str, content| files.insert(format!("openstack/latest/{name}"), content);
        if let Some(named) = self.read("userData", name_in(&spec.user_data)).await? {
            add("user_data", named.required("userData")?);
        }
        let network = match name_in(&spec.network_data) {
            "" => self.read(AGENT_NETWORK, &spec.preprovisioning_network_data_name).await?,
            name => self.read("networkData", name).await?,
        };
        // As in Metal3, a missing key means that there is none.
        if let Some((named, bytes)) = network.as_ref().and_then(|named| Some((named, named.value("networkData")?))) {
            let data = named.mapping(&bytes)?;
            if !data.is_empty() {
                add("network_data.json", Value::Object(data).to_string().into_bytes());
            }
        }
        let mut meta_data = json!({"uuid": metadata.uid, "metal3-namespace": metadata.namespace});
        for key in ["metal3-name", "name", "local-hostname", "local_hostname"] {
            meta_data[key] = metadata.name.as_str().into();
        }
        if let Some(named) = self.read("metaData", name_in(&spec.meta_data)).await? {
            for (key, value) in named.mapping(&named.required("metaData")?)? {
                meta_data[key] = value;
            }
        }
        add("meta_data.json", meta_data.to_string().into_bytes());
        Ok(files)
    }

    async fn read<'f>(&self, field: &'f str, name: &str) -> Result<Option<Named<'f>>, Obstacle> {
        if name.is_empty() {
            return Ok(None);
        }
        let namespace = &self.host.metadata.namespace;
        let Some(secret) = self.store.read::<Secret>(namespace, name).await.map_err(Obstacle::Store)? else {
            let name = quoted(name);
            let remedy = "create it, or correct the name";
            return Err(Obstacle::Unusable(format!(
                "Secret {namespace}/{name}, which spec.{field} names, does not exist; {remedy}"
            )));
        };
        if !secret.metadata.labels.contains_key(LABEL.0) {
            let mut next = secret.to_edit();
            next.metadata.labels.insert(LABEL.0.to_owned(), LABEL.1.to_owned());
            // In a cluster the label gets it cached. It is read without one all the same.
            let _ = self.store.save(&secret, &next, Part::Main).await;
        }
        Ok(Some(Named { secret, field }))
    }
}

impl Named<'_> {
    fn value(&self, key: &str) -> Option<Vec<u8>> {
        self.secret.bytes(key).or_else(|| self.secret.bytes(FALLBACK_KEY))
    }

    fn required(&self, key: &str) -> Result<Vec<u8>, Obstacle> {
        self.value(key).ok_or_else(|| self.unusable(&format!("has neither the key {key} nor {FALLBACK_KEY}; add one")))
    }

    fn mapping(&self, bytes: &[u8]) -> Result<Map<String, Value>, Obstacle> {
        if bytes.trim_ascii().is_empty() {
            return Ok(Map::new());
        }
        match ignition::read_json_or_yaml(bytes) {
            Ok(Value::Object(mapping)) => Ok(mapping),
            Ok(Value::Null) => Ok(Map::new()),
            _ => Err(self.unusable("does not hold one mapping in JSON or YAML, of at most 1 MiB; correct it")),
        }
    }

    fn unusable(&self, problem: &str) -> Obstacle {
        let metadata = &self.secret.metadata;
        Obstacle::Unusable(format!(
            "Secret {}/{}, which spec.{} names, {problem}",
            metadata.namespace, metadata.name, self.field
        ))
    }
}

fn name_in(reference: &Option<SecretReference>) -> &str {
    reference.as_ref().map_or("", |reference| &reference.name)
}

fn split<T>(result: Result<T, Obstacle>) -> Reading<T> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Obstacle::Unusable(why)) => Ok(Err(why)),
        Err(Obstacle::Store(error)) => Err(error),
    }
}
