//! Keeps metald's hands off while baremetal-operator runs, and finds what it has left behind.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::describe;
use super::election::{WRITE_WINDOW, duration, holder, within_patience};
use crate::store::cluster::Scope;

const NAME: &str = "baremetal-operator";
const LOOK_PAUSE: Duration = Duration::from_secs(2);
/// A Lease that ran out longer ago than clocks may differ need not be watched to be known as dead.
const CLOCK_ERROR: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Operator {
    #[default]
    Unknown,
    /// Not running at the last look, which may be relied on until then.
    Absent { until: Instant },
    /// With the namespace of its Lease.
    Running(String),
}

/// Runs until dropped. `renewal` only rises, and does so before the verdict that follows from it.
pub async fn watch_operator(
    client: Client,
    scope: Scope,
    verdict: watch::Sender<Operator>,
    renewal: watch::Sender<Option<Timestamp>>,
) {
    let (mut vigil, mut reach, mut is_failing) = (Vigil::default(), None, false);
    loop {
        let began = Instant::now();
        let look = async { look(&client, &scope, &mut reach).await.map_err(|error| describe(&error)) };
        let leases = within_patience(look).await;
        let was_failing = std::mem::replace(&mut is_failing, leases.is_err());
        match leases {
            Ok(leases) => {
                let latest = leases.iter().filter_map(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)).max();
                renewal.send_modify(|known| *known = latest.max(*known));
                let running = vigil.live_among(&leases, began, Timestamp::now());
                verdict
                    .send_replace(running.map_or(Operator::Absent { until: began + WRITE_WINDOW }, Operator::Running));
            }
            Err(_) if was_failing => {}
            Err(error) => {
                tracing::warn!(error, "cannot look for baremetal-operator's Lease; no host is driven meanwhile")
            }
        }
        sleep(LOOK_PAUSE).await;
    }
}

#[derive(PartialEq)]
enum Reach {
    Cluster,
    Namespaces,
}

/// An API server that is starting forbids everything for a moment, so a wide look that has once worked is never given up.
async fn look(client: &Client, scope: &Scope, reach: &mut Option<Reach>) -> kube::Result<Vec<Lease>> {
    let named = ListParams::default().fields(&format!("metadata.name={NAME}"));
    let may_narrow = !scope.namespaces.is_empty() && *reach != Some(Reach::Cluster);
    match Api::<Lease>::all(client.clone()).list(&named).await {
        Err(kube::Error::Api(status)) if status.is_forbidden() && may_narrow => {}
        everywhere => return everywhere.map(|list| list.items).inspect(|_| *reach = Some(Reach::Cluster)),
    }
    let namespaces = scope.namespaces.iter().chain([&scope.own_namespace]);
    let places: Vec<_> = namespaces.map(|namespace| Api::<Lease>::namespaced(client.clone(), namespace)).collect();
    let lists = try_join_all(places.iter().map(|place| place.list(&named))).await?;
    if reach.replace(Reach::Namespaces).is_none() {
        tracing::warn!("metald may not list Leases in other namespaces, so it cannot see a baremetal-operator there");
    }
    Ok(lists.into_iter().flatten().collect())
}

/// Each Lease's version, by namespace, and when it runs out if it stays at that.
#[derive(Default)]
struct Vigil(HashMap<String, (Option<String>, Instant)>);

impl Vigil {
    /// The namespace of a live one. The leases were read after `asked`.
    fn live_among(&mut self, leases: &[Lease], asked: Instant, now: Timestamp) -> Option<String> {
        for lease in leases {
            let (namespace, version) = (lease.metadata.namespace.clone(), lease.metadata.resource_version.clone());
            let namespace = namespace.unwrap_or_default();
            let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
            let is_long_dead = renewed.is_some_and(|renewed| {
                (now.duration_since(renewed.0) - CLOCK_ERROR)
                    .try_into()
                    .is_ok_and(|age: Duration| age > duration(lease))
            });
            let expires = match self.0.get(&namespace) {
                Some((known, _)) if *known == version => continue,
                _ if holder(lease).is_none() => asked,
                None if is_long_dead => asked,
                _ => Instant::now() + duration(lease),
            };
            self.0.insert(namespace, (version, expires));
        }
        // Deleting a live Lease does not stop its holder, so it counts until it would have run out.
        self.0.iter().filter(|(_, (_, expires))| asked < *expires).map(|(namespace, _)| namespace).min().cloned()
    }
}

/// With nothing behind it, such a webhook refuses every write to a host.
pub async fn name_leftover_webhooks(client: Client) {
    let configurations = Api::<ValidatingWebhookConfiguration>::all(client);
    match configurations.list_metadata(&ListParams::default()).await {
        Ok(list) => {
            for name in list.into_iter().filter_map(|it| it.metadata.name).filter(|name| name.contains(NAME)) {
                tracing::warn!(
                    "baremetal-operator is not running, but has left its webhook, which then refuses every write to a \
                     host; remove it: kubectl delete validatingwebhookconfiguration {name}"
                );
            }
        }
        Err(error) => tracing::debug!(error = describe(&error), "cannot look for baremetal-operator's webhook"),
    }
}

#[cfg(test)]
mod tests {
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    fn lease(version: u32, holder: &str, seconds_ago: i64) -> Lease {
        let renewed = Timestamp::now() - SignedDuration::from_secs(seconds_ago);
        let lease = json!({
            "metadata": {"namespace": "metal3", "resourceVersion": version.to_string()},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": 137, "renewTime": renewed},
        });
        serde_json::from_value(lease).unwrap()
    }

    async fn is_live_after(seconds: u64, vigil: &mut Vigil, leases: &[Lease]) -> bool {
        sleep(Duration::from_secs(seconds)).await;
        vigil.live_among(leases, Instant::now(), Timestamp::now()).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_is_live_until_it_has_stood_still_for_its_duration_even_if_deleted() {
        for later in [vec![lease(1, "pod", 0)], vec![]] {
            let vigil = &mut Vigil::default();
            assert!(is_live_after(0, vigil, &[lease(1, "pod", 200)]).await);
            assert!(is_live_after(136, vigil, &later).await);
            assert!(!is_live_after(2, vigil, &later).await);
        }
    }

    #[tokio::test]
    async fn the_look_narrows_to_the_watched_namespaces_only_if_a_wide_one_has_never_worked() {
        let namespaced_only = tower::service_fn(async |request: http::Request<Body>| {
            let (code, body) = match request.uri().path().contains("/namespaces/") {
                true => (200, json!({"metadata": {}, "items": []})),
                false => (403, json!({"status": "Failure", "reason": "Forbidden", "code": 403})),
            };
            http::Response::builder().status(code).body(Body::from(body.to_string().into_bytes()))
        });
        let client = Client::new(namespaced_only, "default");
        let scope = Scope { namespaces: vec!["rack".into()], own_namespace: "own".into() };
        assert!(look(&client, &scope, &mut None).await.is_ok());
        assert!(look(&client, &scope, &mut Some(Reach::Cluster)).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_or_released_lease_is_dead_until_it_is_renewed_whatever_the_holders_clock_says() {
        let vigil = &mut Vigil::default();
        assert!(!is_live_after(0, vigil, &[lease(1, "pod", 3600)]).await);
        assert!(is_live_after(2, vigil, &[lease(2, "pod", 3600)]).await);
        assert!(!is_live_after(2, vigil, &[lease(3, "", 0)]).await);
    }
}
