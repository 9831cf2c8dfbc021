//! A session from login to logout, run by a task of its own, so that no caller can leave one open by going away.
//!
//! BMCs have few sessions and drop idle ones after about a minute, so each poll opens its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::channel::{Channel, NoReply};
use super::codec::message::{Effect, Reply, Request};
use super::diagnosis::Denial;
use super::login::Account;
use super::sockets::Sockets;
use crate::bmc::{Exchange, LOGOUT_PATIENCE, Permit};
use crate::net::guard::NetworkGuard;
use crate::resources::fault::Fault;

/// Long enough for a reading, a command and the readings that confirm it to share one login.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// Each lookup of a name takes a thread.
const CONCURRENT_LOOKUPS: usize = 16;

/// What all IPMI hosts share.
pub struct Sessions {
    pub(super) guard: NetworkGuard,
    pub(super) sockets: Sockets,
    pub(super) lookups: Semaphore,
    pub(super) tasks: TaskTracker,
    permit: Option<Permit>,
    stop: CancellationToken,
}

/// Dropping it ends the session.
pub(super) struct Session {
    orders: mpsc::UnboundedSender<Order>,
    task: JoinHandle<()>,
    wanted: DropGuard,
}

struct Order {
    request: Request,
    outcome: oneshot::Sender<Outcome>,
}

pub(super) enum Outcome {
    Replied(Reply),
    Failed(Fault),
    /// The session had ended, and nothing was sent.
    TooLate,
}

impl Sessions {
    pub fn new(guard: NetworkGuard) -> Self {
        Self {
            guard,
            sockets: Sockets::default(),
            lookups: Semaphore::new(CONCURRENT_LOOKUPS),
            tasks: TaskTracker::new(),
            permit: None,
            stop: CancellationToken::new(),
        }
    }

    pub fn under(&self, permit: Permit) -> Self {
        Self { permit: Some(permit), ..Self::new(self.guard.clone()) }
    }

    pub async fn end_all(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl Session {
    /// Logs in and sends the request. The receiver fails only if the runtime is going down.
    pub fn start(account: &Arc<Account>, request: &Request) -> (Self, oneshot::Receiver<Outcome>) {
        let (orders, inbox) = mpsc::unbounded_channel();
        let outcome = place(&orders, request);
        let unwanted = account.sessions.stop.child_token();
        let task = account.sessions.tasks.spawn(run(account.clone(), inbox, unwanted.clone()));
        (Self { orders, task, wanted: unwanted.drop_guard() }, outcome)
    }

    /// Dropping the receiver withdraws the request, if it has not gone out.
    pub fn ask(&self, request: &Request) -> oneshot::Receiver<Outcome> {
        place(&self.orders, request)
    }

    /// Like dropping it, but waits a little for the logout.
    pub async fn close(self) {
        drop(self.wanted);
        drop(timeout(LOGOUT_PATIENCE, self.task).await);
    }
}

fn place(orders: &mpsc::UnboundedSender<Order>, request: &Request) -> oneshot::Receiver<Outcome> {
    let (outcome, receiver) = oneshot::channel();
    if let Err(refused) = orders.send(Order { request: request.clone(), outcome }) {
        drop(refused.0.outcome.send(Outcome::TooLate));
    }
    receiver
}

async fn run(account: Arc<Account>, mut orders: mpsc::UnboundedReceiver<Order>, unwanted: CancellationToken) {
    let mut channel = match Box::pin(open(&account, &unwanted)).await {
        Ok(channel) => channel,
        Err(fault) => return turn_away(orders, || Outcome::Failed(fault.clone())).await,
    };
    while let Some(Ok(Some(order))) = unwanted.run_until_cancelled(timeout(IDLE_LIMIT, orders.recv())).await {
        // After silence the session may be gone. If it is not, closing it keeps a delayed packet from landing later.
        if !serve(&account, &mut channel, order).await {
            break;
        }
    }
    turn_away(orders, || Outcome::TooLate).await;
    let started = Instant::now();
    let reply = channel.close().await;
    let status = reply.map_or("no answer".to_owned(), |reply| format!("{:#04x}", reply.code));
    let exchange =
        Exchange { request: "Close Session", status: &status, took: started.elapsed(), ..Exchange::default() };
    account.access.exchanges.record(exchange);
}

async fn open(account: &Account, unwanted: &CancellationToken) -> Result<Channel, Fault> {
    if let Some(denial) = account.standing_refusal().or(unwanted.is_cancelled().then_some(Denial::Stopping)) {
        return Err(account.denied(&denial));
    }
    let started = Instant::now();
    let outcome = account.log_in(unwanted).await.map_err(|denial| account.denied(&denial));
    let (status, said) = match &outcome {
        Ok(channel) => ("0x00", format!("cipher suite {}", channel.keys.suite() as u8)),
        Err(fault) => ("failed", fault.message.clone()),
    };
    let (took, failed) = (started.elapsed(), outcome.is_err());
    let exchange = Exchange { request: "Open Session", status, said: &said, took, failed, ..Exchange::default() };
    account.access.exchanges.record(exchange);
    outcome
}

/// Returns whether the session is still fit for use.
async fn serve(account: &Account, channel: &mut Channel, Order { request, mut outcome }: Order) -> bool {
    if outcome.is_closed() {
        return true;
    }
    let started = Instant::now();
    let may_write = || account.sessions.permit.as_ref().is_none_or(Permit::is_valid);
    let result = tokio::select! {
        biased;
        () = outcome.closed() => Err(NoReply::Silence(None)),
        result = channel.ask(&request, may_write) => result,
    };
    let (status, said) = match &result {
        Ok(reply) => (format!("{:#04x}", reply.code), reply.meaning().to_owned()),
        Err(NoReply::Silence(flaw)) => {
            ("no answer".to_owned(), flaw.map(|flaw| format!("a packet {flaw}")).unwrap_or_default())
        }
        Err(why) => ("not sent".to_owned(), account.unanswered(&request, why).message),
    };
    let is_write = request.effect != Effect::None;
    account.access.exchanges.record(Exchange {
        request: request.name,
        body: if is_write { request.purpose } else { "" },
        status: &status,
        said: &said,
        took: started.elapsed(),
        is_write,
        failed: !result.as_ref().is_ok_and(|reply| reply.code == 0),
    });
    let is_fit = !matches!(result, Err(NoReply::Silence(_)));
    drop(outcome.send(result.map_or_else(|why| Outcome::Failed(account.unanswered(&request, &why)), Outcome::Replied)));
    is_fit
}

async fn turn_away(mut orders: mpsc::UnboundedReceiver<Order>, outcome: impl Fn() -> Outcome) {
    orders.close();
    while let Some(order) = orders.recv().await {
        drop(order.outcome.send(outcome()));
    }
}
