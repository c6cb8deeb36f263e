//! The history as the daemon uses it: the sensing adds to a bounded queue, a thread writes it out,
//! and the API reads what that thread has committed.

mod queue;
mod writer;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use queue::Queue;
use sensor_core::diagnosis::alerts::Alert;
use sensor_core::report::{Event, Session};
pub use writer::Writer;

use super::board::Snapshot;
use crate::history::Reader;
use crate::sync::lock;

#[derive(Default)]
pub struct Archive {
    /// Whether it outlives the process.
    pub durable: bool,
    /// Never held across I/O.
    state: Mutex<State>,
    changed: Condvar,
    dropped: AtomicU64,
    bytes: AtomicU64,
}

#[derive(Default)]
struct State {
    queue: Queue,
    /// The writer has taken a batch, and not yet committed it.
    writing: bool,
    failure: Option<String>,
    reader: Option<Reader>,
    closing: bool,
    closed: bool,
}

impl Archive {
    pub fn new(durable: bool) -> Archive {
        Archive { durable, ..Archive::default() }
    }

    /// Never waits for the disk. What finds no room is counted.
    pub fn record(
        &self,
        snapshot: &Arc<Snapshot>,
        events: Vec<Event>,
        alert_changes: Vec<Alert>,
        ended: Vec<Arc<Session>>,
    ) {
        let mut state = lock(&self.state);
        self.dropped.fetch_add(state.queue.add(snapshot, events, alert_changes, ended), Relaxed);
        if state.queue.has_records() {
            self.changed.notify_all();
        }
    }

    /// Waits until the queue is far from full.
    pub fn make_room(&self, patience: Duration) {
        self.wait_while(patience, |state| state.failure.is_none() && state.queue.is_crowded());
    }

    /// Waits until all that was recorded is committed, unless writing fails.
    pub fn flush(&self, patience: Duration) {
        self.wait_while(patience, |state| {
            state.failure.is_none() && (state.writing || state.queue.has_records())
        });
    }

    pub fn close(&self, patience: Duration) {
        lock(&self.state).closing = true;
        self.changed.notify_all();
        self.wait_while(patience, |state| !state.closed);
    }

    /// Why nothing can be written just now.
    pub fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    /// The error says why there is no database to read.
    pub fn reader(&self) -> Result<Reader, String> {
        let state = lock(&self.state);
        let why = || state.failure.clone().unwrap_or_else(|| "the daemon is stopping".to_owned());
        state.reader.clone().ok_or_else(why)
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    pub fn bytes_on_disk(&self) -> Option<u64> {
        self.durable.then(|| self.bytes.load(Relaxed))
    }

    fn wait_while(&self, patience: Duration, condition: impl FnMut(&mut State) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), patience, condition));
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify_all();
        outcome
    }
}
