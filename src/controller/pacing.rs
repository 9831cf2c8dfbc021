//! Spreads out a fleet's readings, since each one in flight costs connections and their buffers.
//!
//! A reading gives its place up after a moment even if it is still unanswered, so hung BMCs cannot fill the places.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;

const PLACES: usize = 128;
const LONGEST_STAY: Duration = Duration::from_millis(500);

pub(super) struct Pacing(Semaphore);

impl Pacing {
    pub fn new() -> Self {
        Self(Semaphore::new(PLACES))
    }

    pub async fn run<T>(&self, reading: impl Future<Output = T>) -> T {
        let mut reading = pin!(reading);
        let place = self.0.acquire().await;
        if let Ok(answer) = tokio::time::timeout(LONGEST_STAY, &mut reading).await {
            return answer;
        }
        drop(place);
        reading.await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn readings_that_hang_do_not_keep_their_places() {
        let pacing = Pacing::new();
        let started = tokio::time::Instant::now();
        let hung = join_all((0..PLACES).map(|_| pacing.run(std::future::pending::<()>())));
        tokio::select! {
            biased;
            _ = hung => panic!("a hung reading ended"),
            () = async { tokio::task::yield_now().await; pacing.run(async {}).await } => {}
        }
        assert_eq!(started.elapsed(), LONGEST_STAY);
    }
}
