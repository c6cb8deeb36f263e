//! Limits the CPU time and the memory that answers take. Each kind of route has a queue of its own,
//! so a slow disk or a large report never delays a scrape.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::ApiError;
use super::answer::{Answer, AnswerWriter};
use crate::daemon::affinity;
use crate::sync::lock;

/// While a request waits for memory, an answer that nobody has read for this long is discarded.
const MAX_UNREAD_TIME: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

type Job = Box<dyn FnOnce() + Send>;

pub struct RenderQueue {
    /// The queue has one thread of its own. The allocator keeps what a thread has freed for that
    /// thread, so in a pool each thread would grow to the largest rendering.
    jobs: mpsc::Sender<Job>,
    /// One answer is rendered at a time.
    turn: Arc<Semaphore>,
    /// The next answer is rendered only when those that wait for their clients fit in this.
    max_unread_bytes: usize,
    /// While a request waits for memory, an answer this old is discarded even if it is being read.
    max_age: Duration,
    unread: Mutex<Vec<Weak<Answer>>>,
}

impl RenderQueue {
    /// The thread ends when the queue is dropped.
    pub fn start(max_unread_bytes: usize, max_age: Duration) -> io::Result<Arc<RenderQueue>> {
        let (jobs, waiting) = mpsc::channel::<Job>();
        std::thread::Builder::new().name("render".to_owned()).spawn(move || {
            affinity::lower_priority();
            // A panic drops the job's reply, so its request gets status 500.
            waiting.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(job)));
        })?;
        let (turn, unread) = (Arc::new(Semaphore::new(1)), Mutex::default());
        Ok(Arc::new(RenderQueue { jobs, turn, max_unread_bytes, max_age, unread }))
    }

    /// Waits up to `max_wait` for its turn, and runs `work` on the queue's thread. On an async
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
        let (queue, (reply, result)) = (self.clone(), oneshot::channel());
        let job = move || {
            let _turn = turn;
            _ = reply.send(work(&queue));
        };
        self.jobs.send(Box::new(job)).map_err(ApiError::internal)?;
        result.await.map_err(|_| ApiError::internal("its rendering panicked"))
    }

    /// The answer counts against the queue's memory until it is read, or its clients are gone.
    pub fn hold(
        &self,
        write: impl FnOnce(&mut AnswerWriter) -> Result<(), ApiError>,
    ) -> Result<Arc<Answer>, ApiError> {
        let answer = Arc::new(Answer::render(write)?);
        lock(&self.unread).push(Arc::downgrade(&answer));
        Ok(answer)
    }

    pub fn hold_bytes(&self, bytes: &[u8]) -> Result<Arc<Answer>, ApiError> {
        self.hold(|out| Ok(out.write_all(bytes)?))
    }

    /// Discards overdue answers, the oldest first, until the rest fit. Returns whether they do.
    fn make_room(&self) -> bool {
        let mut unread = lock(&self.unread);
        let mut bytes: usize = unread.iter().filter_map(Weak::upgrade).map(|it| it.memory).sum();
        unread.retain(|answer| {
            let Some(answer) = answer.upgrade() else { return false };
            let is_overdue = answer.last_read().elapsed() >= MAX_UNREAD_TIME
                || answer.rendered.elapsed() >= self.max_age;
            let must_go = is_overdue && bytes > self.max_unread_bytes;
            if must_go {
                answer.discard();
                bytes -= answer.memory;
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

    /// Bytes that do not compress.
    fn noise(len: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..len).map(|_| random.u8(..)).collect()
    }

    async fn render(queue: &Arc<RenderQueue>, len: usize) -> Arc<Answer> {
        queue.run(LONG, move |queue| queue.hold_bytes(&noise(len))).await.flatten().ok().unwrap()
    }

    async fn read(answer: Arc<Answer>) -> Option<Vec<u8>> {
        to_bytes(answer.body(), usize::MAX).await.ok().map(Vec::from)
    }

    #[tokio::test]
    async fn only_the_answers_that_do_not_fit_are_discarded() {
        // The first queue discards for lack of reading, and the second for age.
        for max_age in [LONG, Duration::ZERO] {
            let queue = RenderQueue::start(250_000, max_age).unwrap();
            let mut answers = Vec::new();
            for _ in 0..5 {
                answers.push(render(&queue, 100_000).await);
            }
            for (answer, is_kept) in answers.into_iter().zip([false, false, true, true, true]) {
                assert!(read(answer).await == is_kept.then(|| noise(100_000)));
            }
        }
    }

    #[tokio::test]
    async fn an_answer_that_was_read_takes_no_room() {
        let queue = RenderQueue::start(10, LONG).unwrap();
        assert_eq!(read(render(&queue, 100).await).await, Some(noise(100)));
        assert!(queue.make_room());
    }

    #[tokio::test]
    async fn a_panic_fails_only_its_own_request() {
        let queue = RenderQueue::start(10, LONG).unwrap();
        let failure = queue.run::<()>(LONG, |_| panic!("on purpose")).await.unwrap_err();
        assert_eq!(failure.status, StatusCode::INTERNAL_SERVER_ERROR);
        assert_eq!(read(render(&queue, 5).await).await, Some(noise(5)));
    }

    #[tokio::test]
    async fn a_request_that_gets_no_turn_is_told_so() {
        let queue = RenderQueue::start(10, LONG).unwrap();
        let _other = queue.turn.acquire().await;
        let refusal = queue.run(Duration::from_millis(1), |_| ()).await.unwrap_err();
        assert_eq!(refusal.status, StatusCode::SERVICE_UNAVAILABLE);
    }
}
