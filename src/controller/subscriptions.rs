//! Keeps one Redfish event subscription on a host's BMC for each BMCEventSubscription.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use super::bmc_settings::{BmcSettings, ca_secret_of};
use super::shard::Standing;
use super::workers::Bell;
use super::{STORE_RETRY, Shared, credentials};
use crate::bmc::{Access, Bmc};
use crate::resources::annotations::{DETACHED, HOLD, PAUSED};
use crate::resources::companions::{BmcEventSubscription, SUBSCRIPTION_FINALIZER};
use crate::resources::core::Secret;
use crate::resources::host::BareMetalHost;
use crate::resources::kind::Kind;
use crate::resources::meta::Time;
use crate::resources::progress::HostProgress;
use crate::store::{Key, Part, StoreError, Stored};

/// An ID means nothing on another BMC, and a host's name can come to stand for another machine.
const SUBSCRIBED_AT: &str = "metald.io/subscribed-at";
const HOST_RECHECK: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_mins(30);
const DELETION_PATIENCE: Duration = Duration::from_mins(2);

enum Setback {
    Store(StoreError),
    /// The BMC was not contacted.
    NotReady(String),
    Bmc(String),
}

impl From<StoreError> for Setback {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(super) async fn run(shared: Arc<Shared>, mut bell: Bell) {
    let mut backoff = Duration::from_secs(30);
    while !shared.stop.is_cancelled() {
        bell.silence();
        let key = bell.key().clone();
        let read = || shared.store.read::<BmcEventSubscription>(&key.namespace, &key.name);
        let Ok(found) = read().await else {
            tokio::time::sleep(STORE_RETRY).await;
            continue;
        };
        if let Some(subscription) = &found
            && !is_ours(&shared, subscription).await.unwrap_or(false)
        {
            shared.stop.run_until_cancelled(tokio::time::sleep(HOST_RECHECK)).await;
            continue;
        }
        let result = match &found {
            Some(subscription) if subscription.metadata.is_deleting() => withdraw(&shared, subscription).await,
            Some(subscription) => subscribe(&shared, subscription).await,
            None => Ok(()),
        };
        let (mut pause, error) = match result {
            Ok(()) if bell.retire() => return,
            Ok(()) => continue,
            Err(Setback::Store(error)) if error.is_race() => continue,
            Err(Setback::Store(error)) => (STORE_RETRY, error.to_string()),
            Err(Setback::NotReady(why)) => (HOST_RECHECK, why),
            Err(Setback::Bmc(why)) => {
                backoff = (backoff * 2).min(LONGEST_RETRY);
                (backoff, why)
            }
        };
        let Some(tried) = found.map(|subscription| subscription.metadata.clone()) else { continue };
        if tried.is_deleting() {
            pause = pause.min(DELETION_PATIENCE / 4);
        }
        if let Ok(Some(subscription)) = read().await {
            let mut next = subscription.to_edit();
            next.status.error = error;
            // The next failure stores it if this does not.
            let _ = shared.store.save(&subscription, &next, Part::Status).await;
        }
        // Our own writes ring the bell too, and must not cut the pause short.
        let edited = async {
            while let Ok(Some(now)) = read().await
                && (&now.metadata.uid, now.metadata.generation, &now.metadata.annotations)
                    == (&tried.uid, tried.generation, &tried.annotations)
            {
                bell.rung().await;
            }
        };
        shared.stop.run_until_cancelled(tokio::time::timeout(pause, edited)).await;
    }
}

/// It goes with its host. Without one, all shards do the same with it, and none contacts a BMC.
async fn is_ours(shared: &Shared, subscription: &BmcEventSubscription) -> Result<bool, StoreError> {
    let Some(shard) = &shared.shard else { return Ok(true) };
    let key = Key::new(Kind::BareMetalHost, &subscription.metadata.namespace, &subscription.spec.host_name);
    let Some(host) = host_of(shared, subscription).await? else {
        let would_be_dropped = subscription.metadata.is_deleting() && !subscription.status.subscription_id.is_empty();
        return Ok(!would_be_dropped || shared.store.get_latest(&key).await?.is_none());
    };
    let record = shared.store.read::<HostProgress>(&key.namespace, &key.name).await?;
    Ok(matches!(shard.standing(&host, record.as_deref()), Standing::Drive(_)))
}

async fn subscribe(shared: &Shared, stored: &Stored<BmcEventSubscription>) -> Result<(), Setback> {
    let mut next = stored.to_edit();
    next.metadata.add_finalizer(SUBSCRIPTION_FINALIZER);
    let stored = shared.store.save(stored, &next, Part::Main).await?;
    if !stored.status.subscription_id.is_empty() {
        return Ok(());
    }
    let host = host_of(shared, &stored).await?.ok_or_else(|| not_ready(&stored, "does not exist"))?;
    let headers = headers_of(shared, &stored).await?;
    let mut bmc = connect(shared, &stored, &host).await?;
    let result = bmc.subscribe(&stored.spec.destination, &stored.spec.context, &headers).await;
    bmc.close().await;
    let id = result.map_err(|fault| Setback::Bmc(fault.message))?;

    // The ID must be stored even if the object changed meanwhile, or a deletion would leave the subscription behind.
    while let Some(latest) =
        shared.store.read::<BmcEventSubscription>(&stored.metadata.namespace, &stored.metadata.name).await?
    {
        let mut next = latest.to_edit();
        let part = match next.metadata.annotations.insert(SUBSCRIBED_AT.to_owned(), host.spec.bmc_address().to_owned())
        {
            Some(earlier) if earlier == host.spec.bmc_address() => Part::Status,
            _ => Part::Main,
        };
        (next.status.subscription_id, next.status.error) = (id.clone(), String::new());
        match shared.store.save(&latest, &next, part).await {
            Ok(_) if part == Part::Status => break,
            Err(error) if !error.is_race() => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

async fn withdraw(shared: &Shared, stored: &Stored<BmcEventSubscription>) -> Result<(), Setback> {
    let id = &stored.status.subscription_id;
    let host = host_of(shared, stored).await?.filter(|host| {
        stored.metadata.annotation(SUBSCRIBED_AT).is_none_or(|address| address == host.spec.bmc_address())
            && host.metadata.annotation(DETACHED).is_none()
    });
    if let Some(host) = host.filter(|_| !id.is_empty()) {
        let unsubscribed = async {
            let mut bmc = connect(shared, stored, &host).await?;
            let result = bmc.unsubscribe(id).await;
            bmc.close().await;
            result.map_err(|fault| Setback::Bmc(fault.message))
        };
        let give_up_at = stored.metadata.deletion_timestamp.unwrap_or_default().timestamp() + DELETION_PATIENCE;
        match unsubscribed.await {
            Err(Setback::Bmc(why) | Setback::NotReady(why)) if jiff::Timestamp::now() < give_up_at => {
                return Err(Setback::Bmc(format!("{why}; the deletion goes ahead at {}", Time::from(give_up_at))));
            }
            Err(Setback::Bmc(why) | Setback::NotReady(why)) => {
                tracing::warn!(subscription = %stored.object.key(), why, "a deleted subscription is left on its BMC");
            }
            result => result?,
        }
    }
    let mut next = stored.to_edit();
    next.metadata.remove_finalizer(SUBSCRIPTION_FINALIZER);
    shared.store.save(stored, &next, Part::Main).await?;
    Ok(())
}

async fn host_of(
    shared: &Shared,
    subscription: &BmcEventSubscription,
) -> Result<Option<Stored<BareMetalHost>>, StoreError> {
    shared.store.read(&subscription.metadata.namespace, &subscription.spec.host_name).await
}

async fn connect(
    shared: &Shared,
    subscription: &BmcEventSubscription,
    host: &Stored<BareMetalHost>,
) -> Result<Bmc, Setback> {
    if let Some(order) = [PAUSED, DETACHED, HOLD].into_iter().find(|key| host.metadata.annotation(key).is_some()) {
        return Err(not_ready(subscription, &format!("has annotation {order}")));
    }
    let secret = shared.store.read::<Secret>(&host.metadata.namespace, host.spec.credentials_name()).await?;
    let settings = BmcSettings::of(shared, host, ca_secret_of(shared, host).await?.as_deref()).ok();
    let access = secret.zip(settings).and_then(|(secret, settings)| credentials::access_of(host, &secret, settings));
    let access = access.filter(|_| shared.claims.is_owner(&host.object.key()));
    let access = access.ok_or_else(|| not_ready(subscription, "is not registered"))?;
    let access = Access { exchanges: shared.logs.of(&host.object.key()), ..access };
    shared.bmcs.connect(access).map_err(|fault| Setback::Bmc(fault.message))
}

async fn headers_of(
    shared: &Shared,
    subscription: &BmcEventSubscription,
) -> Result<Vec<(String, SecretString)>, Setback> {
    let Some(reference) = &subscription.spec.http_headers_ref else { return Ok(Vec::new()) };
    let (namespace, name) = (&subscription.metadata.namespace, &reference.name);
    let unusable = |why: &str| Setback::NotReady(format!("Secret {namespace}/{name} {why}"));
    let secret = shared.store.read::<Secret>(namespace, name).await?.ok_or_else(|| unusable("does not exist"))?;
    let header = |key: &String| Some((key.clone(), secret.text(key)?.trim().into()));
    secret.data.keys().map(header).collect::<Option<_>>().ok_or_else(|| unusable("holds a value that is not text"))
}

fn not_ready(subscription: &BmcEventSubscription, why: &str) -> Setback {
    Setback::NotReady(format!("host {} {why}; the subscription waits until that changes", subscription.spec.host_name))
}
