//! Questions for the engine, which the sensing thread answers when it has time to spare.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use sensor_core::engine::Engine;
use tokio::sync::oneshot;

use crate::sync::lock;

const MAX_WAITING: usize = 32;
/// The sensing takes on no further errand after this long.
const TIME_TO_SPARE: Duration = Duration::from_millis(5);

type Errand = Box<dyn FnOnce(&Engine) + Send>;

pub struct Errands {
    sender: SyncSender<Errand>,
    waiting: Mutex<Receiver<Errand>>,
}

impl Default for Errands {
    fn default() -> Self {
        let (sender, waiting) = mpsc::sync_channel(MAX_WAITING);
        Self { sender, waiting: Mutex::new(waiting) }
    }
}

impl Errands {
    /// None if too many are waiting. The question must take a few milliseconds at most.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Engine) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.sender.try_send(Box::new(|engine| _ = reply.send(question(engine)))).ok()?;
        answer.await.ok()
    }

    /// Waits up to `patience` for the first.
    pub fn run(&self, engine: &Engine, patience: Duration) {
        let waiting = lock(&self.waiting);
        let first = waiting.recv_timeout(patience);
        let start = Instant::now();
        for errand in first.into_iter().chain(waiting.try_iter()) {
            errand(engine);
            if start.elapsed() >= TIME_TO_SPARE {
                break;
            }
        }
    }
}
