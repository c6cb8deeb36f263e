//! One shard, and the thread that gives it its batches and orders.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use sensor_core::engine::{Order, Reply, Shard};

use super::batch::Batch;
use crate::sync::lock;

const MAX_JOBS_AHEAD: usize = 6;
/// A job with fewer packets, sessions and losses than this takes less time than waking a thread.
/// A long capture with little traffic has millions of such jobs.
const SMALL_JOB: usize = 512;

type Job = (Batch, Option<Order>);
type Outcome = (Batch, Option<Reply>);

pub struct Worker {
    /// The packets for the next job.
    pub batch: Batch,
    /// The lock is never waited for: the thread takes it only while it has a job.
    shard: Arc<Mutex<Shard>>,
    /// None if the caller's thread does every job.
    thread: Option<(Sender<Job>, Receiver<Outcome>)>,
    jobs_ahead: usize,
    empty: Vec<Batch>,
    reply: Option<Reply>,
}

fn work(shard: &mut Shard, (mut batch, order): Job) -> Outcome {
    batch.replay(shard);
    (batch, order.map(|order| shard.carry_out(order)))
}

impl Worker {
    /// The thread has that number in its name. It ends when the worker is dropped.
    pub fn start(shard: Shard, thread_number: Option<usize>) -> Result<Worker> {
        let shard = Arc::new(Mutex::new(shard));
        let start = |number| {
            let ((jobs, to_do), (done, outcomes)) = (mpsc::channel(), mpsc::channel());
            let shard = Arc::clone(&shard);
            let run = move || {
                to_do.iter().try_for_each(|job| {
                    let outcome = work(&mut lock(&shard), job);
                    done.send(outcome).ok()
                })
            };
            let started = std::thread::Builder::new().name(format!("packets-{number}")).spawn(run);
            started.map(|_| (jobs, outcomes)).context("cannot start a thread: lower --threads")
        };
        let (thread, batch) = (thread_number.map(start).transpose()?, Batch::default());
        Ok(Worker { batch, shard, thread, jobs_ahead: 0, empty: Vec::new(), reply: None })
    }

    #[inline(always)]
    pub fn send_if_full(&mut self) {
        if self.batch.is_full() {
            self.send(None);
        }
    }

    /// Sends the batch, and then the order.
    pub fn send(&mut self, order: Option<Order>) {
        while self.take_outcome(self.jobs_ahead == MAX_JOBS_AHEAD) {}
        let job = (std::mem::replace(&mut self.batch, self.empty.pop().unwrap_or_default()), order);
        let is_small = self.jobs_ahead == 0 && job.0.len() + lock(&self.shard).size() < SMALL_JOB;
        match &self.thread {
            Some((jobs, _)) if !is_small => {
                // If the thread has panicked, the next wait for it says so.
                let _ = jobs.send(job);
                self.jobs_ahead += 1;
            }
            _ => {
                let outcome = work(&mut lock(&self.shard), job);
                self.keep(outcome);
            }
        }
    }

    /// Returns whether there was one.
    fn take_outcome(&mut self, waits: bool) -> bool {
        let Some((_, outcomes)) = self.thread.as_ref().filter(|_| self.jobs_ahead > 0) else {
            return false;
        };
        let wait = || outcomes.recv().expect("a shard's thread has panicked");
        let Some(outcome) = outcomes.try_recv().ok().or_else(|| waits.then(wait)) else {
            return false;
        };
        self.jobs_ahead -= 1;
        self.keep(outcome);
        true
    }

    fn keep(&mut self, (batch, reply): Outcome) {
        self.empty.push(batch);
        self.reply = reply.or(self.reply.take());
    }

    /// Waits for the reply to the last order.
    pub fn reply(&mut self) -> Reply {
        while self.reply.is_none() && self.take_outcome(true) {}
        self.reply.take().expect("an order was sent")
    }

    pub fn idle_shard(&mut self) -> MutexGuard<'_, Shard> {
        while self.take_outcome(true) {}
        lock(&self.shard)
    }
}
