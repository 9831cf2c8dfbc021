//! The task that keeps one LiveImage's status: it downloads the base ahead of any host, and tries a build.
//!
//! Each shard writes only its own check. The condition follows from the checks alone, so all shards agree on it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::build::{build, has_ended};
use super::config::warnings;
use super::{Hint, Ingredients};
use crate::controller::Shared;
use crate::controller::workers::Bell;
use crate::lifecycle::download_amount;
use crate::media::FetchState;
use crate::resources::fault::Fault;
use crate::resources::live_image::{self, Check, CheckState, LiveImage, LiveImageStatus};
use crate::resources::meta::{Condition, Truth};
use crate::store::{Part, StoreError};

const READY: &str = "Ready";
const PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// For what no watch tells of: a new Secret, and a shard that has gone.
const LOOK_PAUSE: Duration = Duration::from_secs(10);
const IDLE_PAUSE: Duration = Duration::from_mins(1);
/// The first pause before a failure is tried again, and how often it doubles.
const TRANSIENT_RETRY: (Duration, u32) = (Duration::from_secs(2), 6);
const REFUSED_RETRY: (Duration, u32) = (Duration::from_mins(1), 9);
const MAX_MESSAGE_CHARS: usize = 4096;

struct Task {
    shared: Arc<Shared>,
    bell: Bell,
    hints: broadcast::Receiver<Hint>,
    trial: Option<Trial>,
}

/// The attempts at one revision.
struct Trial {
    revision: Result<String, String>,
    verdict: Option<(CheckState, String)>,
    running: Option<watch::Receiver<FetchState>>,
    due: Option<Instant>,
    failures: u32,
}

pub async fn run(shared: Arc<Shared>, bell: Bell) {
    let (stop, hints) = (shared.stop.clone(), shared.live_images.hints.subscribe());
    let mut task = Task { shared, bell, hints, trial: None };
    let work = async {
        loop {
            task.bell.silence();
            match task.turn().await {
                Ok(false) if task.bell.retire() => return,
                Ok(_) => {}
                Err(error) if error.is_race() => tokio::task::yield_now().await,
                Err(error) => {
                    tracing::debug!(image = %task.bell.key(), %error, "cannot report on the LiveImage");
                    let _ = timeout(LOOK_PAUSE, task.bell.rung()).await;
                }
            }
        }
    };
    stop.run_until_cancelled(work).await;
}

impl Task {
    /// Returns whether there is still a LiveImage to report on.
    async fn turn(&mut self) -> Result<bool, StoreError> {
        let (shared, key) = (self.shared.clone(), self.bell.key().clone());
        let images = &shared.live_images;
        let ingredients = images.gather(&key, &live_image::url_of(&key.name), None).await?;
        let Some(image) = ingredients.image.clone() else {
            images.index.forget(&key);
            self.trial = None;
            return Ok(false);
        };
        images.index.keep_only(&key, |used| ingredients.uses(used));
        if images.label_secrets(&ingredients).await? {
            return Ok(true);
        }
        let subject = Check {
            shard: shared.shard.as_ref().map(|shard| format!("{}/{}", shard.namespace, shard.name)).unwrap_or_default(),
            observed_generation: image.metadata.generation.unwrap_or_default(),
            secret_versions: ingredients.secrets().map(|secret| secret.metadata.resource_version.clone()).collect(),
            ..Check::default()
        };
        let trial = match self.trial.take().filter(|trial| trial.revision == ingredients.recipe.revision) {
            Some(trial) => trial,
            None => Trial::resume(&ingredients, &subject, &image.parse::<LiveImage>()?.status),
        };
        let trial = self.trial.insert(trial);
        trial.advance(&shared, &ingredients).await;
        if let Some((state, message)) = trial.verdict.clone() {
            publish(&shared, &key.namespace, &key.name, Check { state, message, ..subject }).await?;
        }

        let look = if ingredients.lacks_a_secret() { LOOK_PAUSE } else { IDLE_PAUSE };
        let look = Instant::now() + if trial.running.is_some() { PROGRESS_PAUSE } else { look };
        let is_ready = matches!(trial.verdict, Some((CheckState::Ready, _)));
        let hinted = async {
            loop {
                match self.hints.recv().await {
                    Ok(hint) if hint.image == key && !(is_ready && hint.was_built_at_once) => return,
                    Err(broadcast::error::RecvError::Closed) => pending::<()>().await,
                    _ => {}
                }
            }
        };
        let is_hinted = tokio::select! {
            () = self.bell.rung() => false,
            () = sleep_until(trial.due.map_or(look, |due| due.min(look))) => false,
            () = hinted => true,
        };
        if is_hinted && trial.running.is_none() {
            trial.due = Some(Instant::now());
            // A fleet's hosts come all at once.
            sleep(PROGRESS_PAUSE).await;
            self.hints = self.hints.resubscribe();
        }
        Ok(true)
    }
}

impl Trial {
    /// What passed before a restart is not downloaded again until a host needs it.
    fn resume(ingredients: &Ingredients, subject: &Check, status: &LiveImageStatus) -> Self {
        let passed = status.checks.iter().find(|check| {
            **check == Check { state: CheckState::Ready, message: check.message.clone(), ..subject.clone() }
        });
        let verdict = passed.filter(|_| ingredients.recipe.revision.is_ok()).map(|it| (it.state, it.message.clone()));
        let due = verdict.is_none().then(Instant::now);
        Self { revision: ingredients.recipe.revision.clone(), verdict, running: None, due, failures: 0 }
    }

    async fn advance(&mut self, shared: &Shared, ingredients: &Ingredients) {
        if self.due.take_if(|due| *due <= Instant::now()).is_some() {
            let mut running = build(&shared.media, ingredients.clone(), None);
            // A cached base is confirmed in a moment, which is not worth a write.
            drop(timeout(PROGRESS_PAUSE, running.wait_for(has_ended)).await);
            self.running = Some(running);
        }
        let Some(state) = self.running.as_ref().map(|running| running.borrow().clone()) else { return };
        self.running.take_if(|_| has_ended(&state));
        self.verdict = Some(match state {
            // Asking a server that is still down must not hide the error.
            FetchState::Running { done: 0, .. } if self.verdict.is_some() => return,
            FetchState::Running { done, total } => {
                (CheckState::Downloading, format!("downloading the base: {}", download_amount(done, total)))
            }
            FetchState::Ready(_) | FetchState::Assembled(_) => {
                self.failures = 0;
                (
                    CheckState::Ready,
                    format!("the base has been downloaded, and everything fits{}", warnings(ingredients)),
                )
            }
            FetchState::Failed(fault) => {
                self.due = Some(Instant::now() + retry_pause(&fault, self.failures));
                self.failures = self.failures.saturating_add(1);
                (CheckState::Failed, fault.message.chars().take(MAX_MESSAGE_CHARS).collect())
            }
        });
    }
}

fn retry_pause(fault: &Fault, earlier_failures: u32) -> Duration {
    let (first, doublings) = if fault.is_transient() { TRANSIENT_RETRY } else { REFUSED_RETRY };
    first * (1 << earlier_failures.min(doublings))
}

async fn publish(shared: &Shared, namespace: &str, name: &str, own: Check) -> Result<(), StoreError> {
    let Some(image) = shared.store.read::<LiveImage>(namespace, name).await? else { return Ok(()) };
    if image.metadata.generation.unwrap_or_default() != own.observed_generation {
        return Ok(());
    }
    // Only the shards whose Leases are beside ours can be seen to have gone.
    let is_gone = |other: &str| {
        let beside = shared.shard.as_ref().zip(other.split_once('/')).filter(|(shard, (at, _))| shard.namespace == *at);
        beside.is_some_and(|(shard, (_, name))| shard.sightings.borrow().peers.is_gone(name))
    };
    let status = with_check(&image.status, own, is_gone, Timestamp::now());
    if status != image.status {
        shared.store.save(&image, &LiveImage { status, ..image.to_edit() }, Part::Status).await?;
    }
    Ok(())
}

fn with_check(status: &LiveImageStatus, own: Check, is_gone: impl Fn(&str) -> bool, now: Timestamp) -> LiveImageStatus {
    let generation = own.observed_generation;
    let others = status.checks.iter().filter(|check| check.shard != own.shard && !is_gone(&check.shard));
    let mut checks: Vec<_> = others.cloned().chain([own.clone()]).collect();
    checks.sort_by(|a, b| a.shard.cmp(&b.shard));
    let current = checks.iter().filter(|check| check.observed_generation == generation);
    let worst = current.min_by_key(|check| check.state).unwrap_or(&own);
    let truth = Truth::from(worst.state == CheckState::Ready);
    let earlier = status.conditions.iter().find(|condition| condition.r#type == READY && condition.status == truth);
    let condition = Condition {
        last_transition_time: earlier.map_or(now.into(), |condition| condition.last_transition_time),
        message: match checks.len() > 1 && truth == Truth::False {
            true => format!("shard {}: {}", worst.shard, worst.message),
            false => worst.message.clone(),
        },
        observed_generation: Some(generation),
        reason: format!("{:?}", worst.state),
        status: truth,
        r#type: READY.to_owned(),
    };
    LiveImageStatus { conditions: vec![condition], checks }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(shard: &str, observed_generation: i64, state: CheckState) -> Check {
        Check { shard: shard.into(), observed_generation, state, message: format!("{state:?}"), ..Check::default() }
    }

    fn written(status: &LiveImageStatus, own: &Check, gone: &str, second: i64) -> LiveImageStatus {
        with_check(status, own.clone(), |shard| shard == gone, Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn shards_that_disagree_write_once_each_and_the_worst_is_shown() {
        let (west, east) = (check("own/west", 1, CheckState::Failed), check("own/east", 1, CheckState::Ready));
        let both = written(&written(&LiveImageStatus::default(), &west, "", 1), &east, "", 2);
        assert_eq!((&*both.conditions[0].message, both.conditions[0].status), ("shard own/west: Failed", Truth::False));
        assert_eq!([written(&both, &west, "", 3), written(&both, &east, "", 4)], [both.clone(), both]);
    }

    #[test]
    fn a_shard_that_is_gone_or_behind_does_not_count() {
        let failed = written(&LiveImageStatus::default(), &check("own/west", 1, CheckState::Failed), "", 1);
        let without = written(&failed, &check("own/east", 1, CheckState::Ready), "own/west", 2);
        assert_eq!((without.checks.len(), without.conditions[0].status), (1, Truth::True));
        let ahead = written(&failed, &check("own/east", 2, CheckState::Ready), "", 2);
        assert_eq!((ahead.checks.len(), ahead.conditions[0].status), (2, Truth::True));
    }
}
