//! Answers an agent's reports.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use jiff::Timestamp;
use tonic::{Code, Request, Response, Status};
use tower::ServiceExt;

use super::{Agents, not_leading};
use crate::net::listener::LastOnConnection;
use crate::proto::agents_server::{self, AgentsServer};
use crate::proto::{Instruction, Job, Report};

const MAX_REPORT_BYTES: usize = 1 << 20;
const LONGEST_HOLD: Duration = Duration::from_secs(10);
/// For an answer that asks for something, which an agent must not be able to turn into a busy loop.
const BRIEF_HOLD: Duration = Duration::from_millis(200);
const SETTLING_HOLD: Duration = Duration::from_secs(1);
/// For a whole call, of which the report may trickle in.
const CALL_LIMIT: Duration = Duration::from_secs(60);

struct Service(Arc<Agents>);

pub fn router(agents: Arc<Agents>) -> Router {
    let service = AgentsServer::new(Service(agents)).max_decoding_message_size(MAX_REPORT_BYTES);
    Router::new().fallback(async move |request: axum::extract::Request| {
        let mut response = match tokio::time::timeout(CALL_LIMIT, service.oneshot(request)).await {
            Ok(Ok(response)) => response,
            Err(_) => Status::deadline_exceeded("the report took too long to arrive").into_http(),
        };
        // Behind a load balancer, the next connection may reach the leader. A stranger keeps none open.
        if Status::from_header_map(response.headers()).is_some_and(|status| status.code() != Code::Ok) {
            response.extensions_mut().insert(LastOnConnection);
        }
        response
    })
}

#[async_trait]
impl agents_server::Agents for Service {
    async fn exchange(&self, request: Request<Report>) -> Result<Response<Instruction>, Status> {
        let (metadata, _, mut report) = request.into_parts();
        let header = metadata.get("authorization").and_then(|value| value.to_str().ok());
        let token = header.and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let session = self.0.admit(token, &report).await?;
        let receipt = session.note(&mut report, Timestamp::now());
        let hold = match (receipt.has_inventory && report.log.is_empty(), receipt.is_settled) {
            (false, _) => BRIEF_HOLD,
            (true, false) => SETTLING_HOLD,
            (true, true) => LONGEST_HOLD,
        };
        let job = match tokio::time::timeout(hold, session.next_offer()).await {
            Ok(Some(job)) => {
                // Time has passed, in which the token or this replica's lead may have ended.
                self.0.admit(token, &report).await?;
                if !session.is_offering(&job) {
                    return Err(not_leading());
                }
                Some(Job::clone(&job))
            }
            // Its own job, by name, keeps the agent at it. A restarted daemon may know nothing else of it yet.
            _ => report.job.map(|job| Job { id: job.id, ..Job::default() }),
        };
        Ok(Response::new(Instruction { send_inventory: !receipt.is_settled, job, log_acknowledged: receipt.last_line }))
    }
}
