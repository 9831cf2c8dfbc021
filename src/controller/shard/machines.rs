//! One owner per machine, across shards.
//!
//! A host stores a bid for its machine, and only then reads every other host's bids and claims from the API server.
//! Of two that bid at once, at least one sees the other.

use std::collections::HashMap;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::resources::kind::Kind;
use crate::resources::progress::HostProgress;
use crate::store::{Key, StoreError};

#[async_trait]
pub trait Records: Send + Sync {
    /// Reflects every write that anyone had acknowledged before the call.
    async fn latest(&self) -> Result<Vec<HostProgress>, StoreError>;
}

pub struct Machines {
    records: Box<dyn Records>,
    survey: Mutex<Option<Survey>>,
}

struct Survey {
    asked: Instant,
    /// Lists take at most half of the time.
    next_due: Instant,
    by_claim: HashMap<String, Vec<Contender>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::controller) struct Contender {
    pub host: Key,
    pub claim: String,
    /// Otherwise it has only made a bid.
    pub is_owner: bool,
}

impl Machines {
    pub fn new(records: impl Records + 'static) -> Self {
        Self { records: Box::new(records), survey: Mutex::default() }
    }

    /// Another host that has or wants any of the claims, as of now. All who wait share one list.
    pub(in crate::controller) async fn contender(
        &self,
        host: &Key,
        claims: &[String],
    ) -> Result<Option<Contender>, StoreError> {
        let since = Instant::now();
        let mut survey = self.survey.lock().await;
        if survey.as_ref().is_none_or(|survey| survey.asked <= since) {
            sleep_until(survey.as_ref().map_or(since, |survey| survey.next_due)).await;
            let asked = Instant::now();
            let by_claim = index(self.records.latest().await?);
            *survey = Some(Survey { asked, next_due: Instant::now() + asked.elapsed(), by_claim });
        }
        let contenders = survey.iter().flat_map(|survey| claims.iter().filter_map(|claim| survey.by_claim.get(claim)));
        Ok(contenders.flatten().filter(|other| other.host != *host).min_by_key(|other| !other.is_owner).cloned())
    }
}

fn index(records: Vec<HostProgress>) -> HashMap<String, Vec<Contender>> {
    let mut by_claim = HashMap::<_, Vec<_>>::new();
    for HostProgress { metadata, shard, .. } in records {
        let (host, tenure) =
            (Key::new(Kind::BareMetalHost, &metadata.namespace, &metadata.name), shard.unwrap_or_default());
        for (claims, is_owner) in [(tenure.claims, true), (tenure.bids, false)] {
            for claim in claims {
                by_claim.entry(claim.clone()).or_default().push(Contender { host: host.clone(), claim, is_owner });
            }
        }
    }
    by_claim
}
