//! A host that our types cannot read, or whose CRD refuses what we write. Trying again soon mends neither.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::HostTask;
use crate::controller::{STORE_RETRY, events};
use crate::lifecycle::HostEvent;
use crate::resources::host::{BareMetalHost, BmcDetails};
use crate::resources::text::quoted;
use crate::store::Object;

/// A change to the status or to the CRD rings no bell.
const RECHECK: Duration = Duration::from_secs(30);

/// Enough of an unreadable host to name it, and to keep its Secret for it. Never plan from it.
pub(in crate::controller) fn outline(object: &Object) -> BareMetalHost {
    let mut host = BareMetalHost { metadata: object.metadata.clone(), ..BareMetalHost::default() };
    let value = object.to_value().unwrap_or_default();
    let credentials_name = value["spec"]["bmc"]["credentialsName"].as_str().unwrap_or_default().to_owned();
    host.spec.bmc = Some(BmcDetails { credentials_name, ..BmcDetails::default() });
    host
}

impl HostTask {
    /// Says why, unless that is what was said last, and waits for an edit.
    pub(super) async fn stand_still(&mut self, why: &str, said: &mut Option<String>) {
        let shared = self.shared.clone();
        // The position in the text moves with every edit.
        let why = quoted(why.split(" at line ").next().unwrap_or(why));
        if said.as_ref() != Some(&why)
            && let Ok(Some(host)) = shared.store.get(&self.key).await
            && shared.shard.as_ref().is_none_or(|shard| shard.share.selects(&host.metadata))
        {
            let hint =
                shared.shard.as_ref().map_or("", |_| ". The cluster's CRDs may be of another release than metald");
            let message = format!("metald leaves the host as it is, since it cannot read or store it: {why}{hint}");
            events::publish(
                &*shared.store,
                &outline(&host),
                HostEvent { reason: "Unreadable", message, warning: true },
            )
            .await;
            *said = Some(why);
        }
        let edited = async {
            sleep(STORE_RETRY).await;
            self.bell.rung().await;
        };
        shared.stop.run_until_cancelled(timeout(RECHECK, edited)).await;
    }
}
