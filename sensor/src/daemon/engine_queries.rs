//! Queries that need the engine itself and not a snapshot. The sensing thread owns the engine, so
//! it runs them between packets.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use sensor_core::engine::Engine;
use tokio::sync::oneshot;

use crate::sync::lock;

const MAX_WAITING: usize = 32;
/// The sensing thread starts no further query after this long, and returns to the packets.
const TIME_BUDGET: Duration = Duration::from_millis(5);

type EngineQuery = Box<dyn FnOnce(&Engine) + Send>;

pub struct EngineQueries {
    sender: SyncSender<EngineQuery>,
    waiting: Mutex<Receiver<EngineQuery>>,
}

impl Default for EngineQueries {
    fn default() -> Self {
        let (sender, waiting) = mpsc::sync_channel(MAX_WAITING);
        Self { sender, waiting: Mutex::new(waiting) }
    }
}

impl EngineQueries {
    /// Returns None if too many queries are waiting. A query must take a few milliseconds at most.
    pub async fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Engine) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.sender.try_send(Box::new(|engine| _ = reply.send(query(engine)))).ok()?;
        answer.await.ok()
    }

    /// Runs the waiting queries. If there is none, waits up to `timeout` for one.
    pub fn run(&self, engine: &Engine, timeout: Duration) {
        let waiting = lock(&self.waiting);
        let first = waiting.recv_timeout(timeout);
        let start = Instant::now();
        for query in first.into_iter().chain(waiting.try_iter()) {
            query(engine);
            if start.elapsed() >= TIME_BUDGET {
                break;
            }
        }
    }
}
