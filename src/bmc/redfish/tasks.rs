//! Follows the task that a BMC starts for a write.

use std::time::Duration;

use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::answer::{Answer, Failure};
use super::client::Client;
use super::json::Lenient;
use super::request::{Effect, Request};
use crate::resources::fault::FaultKind;

const FIRST_TASK_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_TASK_PAUSE: Duration = Duration::from_secs(2);
/// How long a new job may be missing from the BMC's list of tasks.
const JOB_DELAY: Duration = Duration::from_secs(30);

impl Client {
    pub(super) async fn follow_task(&self, task: &str, write: &Request<'_>) -> Result<Answer, Failure> {
        let purpose = write.purpose;
        let poll = Request::get(task, purpose).remedy(write.remedy).hiding(write.secrets);
        let mut pause = FIRST_TASK_PAUSE;
        let mut expected_by = (write.effect == Effect::Job).then(|| Instant::now() + JOB_DELAY);
        loop {
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_TASK_PAUSE);
            let answer = match self.send(&poll).await {
                Ok(answer) => answer,
                // The monitor's last answer is the write's own, unless it is about the poll. So a power command, once
                // accepted, stays in doubt, and keeps no status that could have it sent again.
                Err(failure) if failure.fault.kind == FaultKind::Refused && failure.has_status(&[400, 409, 422]) => {
                    if write.effect != Effect::Power {
                        return Err(failure);
                    }
                    let (said, remedy) = (failure.complaint.quotation(), write.remedy);
                    let what = format!("accepted the request to {purpose}, but its task gave an error{said}; {remedy}");
                    return Err(self.fault(FaultKind::Unanswered, what).into());
                }
                Err(failure) if failure.is_absent() && expected_by.is_some_and(|by| Instant::now() < by) => continue,
                Err(failure) if failure.has_status(&[429, 503]) && write.effect == Effect::Job => continue,
                Err(failure) if failure.has_status(&[500]) => return Err(failure.with_kind(FaultKind::Unanswered)),
                Err(_) => {
                    let what =
                        format!("accepted the request to {purpose}, but its task was lost; check the BMC's job queue");
                    return Err(self.fault(FaultKind::Unanswered, what).into());
                }
            };
            expected_by = None;
            match task_succeeded(&answer) {
                Some(true) => return Ok(answer),
                Some(false) => {
                    return Err(
                        answer.failed_task(self.bmc(), &Request { quirks: Some(self.quirks()), ..write.clone() })
                    );
                }
                None => pause = answer.retry_after().map_or(pause, |asked| asked.clamp(pause, LONGEST_TASK_PAUSE)),
            }
        }
    }
}

/// `None` while the task runs. The answer is a task monitor's or a Task's.
fn task_succeeded(answer: &Answer) -> Option<bool> {
    let task: &Value = &answer.body;
    match task["TaskState"].text() {
        Some("Completed") => Some(!task["TaskStatus"].is("Critical")),
        Some("Exception" | "Killed" | "Cancelled") => Some(false),
        Some(_) => None,
        None => (answer.status != StatusCode::ACCEPTED).then_some(true),
    }
}
