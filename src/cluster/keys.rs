//! The CA that all replicas and shards share, in a Secret that the first of them makes.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

use super::describe;
use crate::net::pki::Pki;

const NAME: &str = "metald-keys";
const CERTIFICATE: &str = "ca.crt";
const KEY: &str = "ca.key";

pub async fn load_or_create(client: &Client, namespace: &str) -> anyhow::Result<Pki> {
    let secrets = Api::namespaced(client.clone(), namespace);
    load(&secrets).await.with_context(|| format!("cannot use Secret {namespace}/{NAME}"))
}

async fn load(secrets: &Api<Secret>) -> anyhow::Result<Pki> {
    let failed = |error| anyhow!(describe(&error));
    let secret = match secrets.get_opt(NAME).await.map_err(failed)? {
        Some(secret) => secret,
        None => match secrets.create(&PostParams::default(), &generate()?).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => secrets.get(NAME).await,
            created => created,
        }
        .map_err(failed)?,
    };
    let text = |key| {
        let value = secret.data.as_ref().and_then(|data| data.get(key));
        let value = value.with_context(|| format!("it has no {key}; delete it to get a new CA"))?;
        anyhow::Ok(String::from_utf8_lossy(&value.0).into_owned())
    };
    Pki::from_pem(text(CERTIFICATE)?, text(KEY)?).map_err(anyhow::Error::msg)
}

fn generate() -> anyhow::Result<Secret> {
    let (certificate, key) = Pki::generate()?;
    Ok(Secret {
        metadata: ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() },
        string_data: Some(BTreeMap::from([(CERTIFICATE.to_owned(), certificate), (KEY.to_owned(), key)])),
        ..Secret::default()
    })
}
