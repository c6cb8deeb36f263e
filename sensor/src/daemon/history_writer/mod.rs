//! Connects the daemon to the history. The sensing thread adds records to a bounded queue, and the
//! writer thread commits them. So a slow disk never delays the sensing.

mod parts;
mod queue;
mod thread;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

pub use queue::NewRecords;
use queue::WriteQueue;
pub use thread::WriterThread;

use super::published::Snapshot;
use crate::history::HistoryReader;
use crate::sync::lock;

#[derive(Default)]
pub struct HistoryWriter {
    /// Whether the history is on disk, and so survives a restart.
    pub durable: bool,
    /// No thread holds this lock during I/O.
    state: Mutex<WriterState>,
    changed: Condvar,
    pub dropped: AtomicU64,
    bytes: AtomicU64,
}

#[derive(Default)]
struct WriterState {
    queue: WriteQueue,
    /// The writer has taken a batch, and not yet committed it.
    writing: bool,
    failure: Option<String>,
    reader: Option<HistoryReader>,
    closing: bool,
    closed: bool,
}

impl HistoryWriter {
    /// Never waits for the disk. Records that do not fit in the queue are dropped and counted.
    pub fn record(&self, snapshot: &Arc<Snapshot>, records: NewRecords) {
        let mut state = lock(&self.state);
        self.dropped.fetch_add(state.queue.add(snapshot, records), Relaxed);
        if state.queue.has_records() {
            self.changed.notify_all();
        }
    }

    /// Waits until the queue is mostly empty, or writing fails.
    pub fn wait_for_room(&self, timeout: Duration) {
        self.wait_while(timeout, |state| state.failure.is_none() && state.queue.is_filling_up());
    }

    /// Waits until all that was recorded is committed, unless writing fails.
    pub fn flush(&self, timeout: Duration) {
        self.wait_while(timeout, |state| {
            state.failure.is_none() && (state.writing || state.queue.has_records())
        });
    }

    pub fn close(&self, timeout: Duration) {
        lock(&self.state).closing = true;
        self.changed.notify_all();
        self.wait_while(timeout, |state| !state.closed);
    }

    /// The error of the last write, if it failed.
    pub fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    /// The error says why there is no database to read.
    pub fn reader(&self) -> Result<HistoryReader, String> {
        let state = lock(&self.state);
        let why = || state.failure.clone().unwrap_or_else(|| "it is being closed".to_owned());
        state.reader.clone().ok_or_else(why)
    }

    pub fn bytes_on_disk(&self) -> Option<u64> {
        self.durable.then(|| self.bytes.load(Relaxed))
    }

    fn wait_while(&self, timeout: Duration, condition: impl FnMut(&mut WriterState) -> bool) {
        drop(self.changed.wait_timeout_while(lock(&self.state), timeout, condition));
    }

    fn change<T>(&self, change: impl FnOnce(&mut WriterState) -> T) -> T {
        let outcome = change(&mut lock(&self.state));
        self.changed.notify_all();
        outcome
    }
}
