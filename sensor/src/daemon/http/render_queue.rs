//! Limits the CPU time and the memory that answers take. Each kind of route has a queue of its own,
//! so a slow disk or a large report never delays a scrape.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::ApiError;
use super::answer::Answer;
use crate::sync::lock;

/// While a request waits for memory, an answer that nobody has read for this long is discarded.
const MAX_UNREAD_TIME: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

pub struct RenderQueue {
    /// One answer is rendered at a time.
    turn: Arc<Semaphore>,
    /// The next answer is rendered only when those that wait for their clients fit in this.
    max_unread_bytes: usize,
    /// While a request waits for memory, an answer this old is discarded even if it is being read.
    max_age: Duration,
    unread: Mutex<Vec<Weak<Answer>>>,
}

impl RenderQueue {
    pub fn new(max_unread_bytes: usize, max_age: Duration) -> Arc<RenderQueue> {
        let turn = Arc::new(Semaphore::new(1));
        Arc::new(RenderQueue { turn, max_unread_bytes, max_age, unread: Mutex::default() })
    }

    /// Waits up to `max_wait` for its turn, and runs `work` on a blocking thread. On an async
    /// worker, a large body would delay the health routes. `work` must pass its body to `hold`.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        max_wait: Duration,
        work: impl FnOnce(&RenderQueue) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let waiting = timeout(max_wait, async {
            let turn = self.turn.clone().acquire_owned().await;
            while !self.make_room() {
                sleep(RETRY_INTERVAL).await;
            }
            turn
        });
        let busy = |_| {
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy with other clients: try again")
        };
        let turn = waiting.await.map_err(busy)?.map_err(ApiError::internal)?;
        let queue = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&queue)
        });
        working.await.map_err(ApiError::internal)
    }

    /// Counts `bytes` against the queue's memory until they are read, or their clients are gone.
    pub fn hold(&self, bytes: Vec<u8>) -> Arc<Answer> {
        let answer = Answer::new(bytes);
        lock(&self.unread).push(Arc::downgrade(&answer));
        answer
    }

    /// Discards overdue answers, the oldest first, until the rest fit. Returns whether they do.
    fn make_room(&self) -> bool {
        let mut unread = lock(&self.unread);
        let mut bytes: usize = unread.iter().filter_map(Weak::upgrade).map(|it| it.len).sum();
        unread.retain(|answer| {
            let Some(answer) = answer.upgrade() else { return false };
            let is_overdue = answer.last_read().elapsed() >= MAX_UNREAD_TIME
                || answer.rendered.elapsed() >= self.max_age;
            let must_go = is_overdue && bytes > self.max_unread_bytes;
            if must_go {
                answer.discard();
                bytes -= answer.len;
            }
            !must_go
        });
        bytes <= self.max_unread_bytes
    }
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    async fn render(queue: &Arc<RenderQueue>, len: usize) -> Arc<Answer> {
        queue.run(LONG, move |queue| queue.hold(vec![7; len])).await.ok().unwrap()
    }

    async fn read(answer: Arc<Answer>) -> Option<usize> {
        to_bytes(answer.body(), usize::MAX).await.ok().map(|bytes| bytes.len())
    }

    #[tokio::test]
    async fn only_the_answers_that_do_not_fit_are_discarded() {
        // The first queue discards for lack of reading, and the second for age.
        for max_age in [LONG, Duration::ZERO] {
            let queue = RenderQueue::new(250_000, max_age);
            let mut answers = Vec::new();
            for _ in 0..5 {
                answers.push(render(&queue, 100_000).await);
            }
            for (answer, is_kept) in answers.into_iter().zip([false, false, true, true, true]) {
                assert_eq!(read(answer).await, is_kept.then_some(100_000));
            }
        }
    }

    #[tokio::test]
    async fn an_answer_that_was_read_takes_no_room() {
        let queue = RenderQueue::new(10, LONG);
        assert_eq!(read(render(&queue, 100).await).await, Some(100));
        assert!(queue.make_room());
    }

    #[tokio::test]
    async fn a_request_that_gets_no_turn_is_told_so() {
        let queue = RenderQueue::new(10, LONG);
        let _other = queue.turn.acquire().await;
        let refusal = queue.run(Duration::from_millis(1), |_| ()).await.unwrap_err();
        assert_eq!(refusal.status, StatusCode::SERVICE_UNAVAILABLE);
    }
}
