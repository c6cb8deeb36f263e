//! Where the sensing thread posts what it knows, for everyone else to read.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::diagnosis::alerts::Alert;
use crate::report::Report;

/// A report, and the alerts as they stood at its time.
#[derive(Default)]
pub struct Snapshot {
    pub report: Report,
    pub alerts: Vec<Alert>,
    /// Those that would be firing if `limits.alerts` left room.
    pub alerts_omitted: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// The first snapshot of a live source, or the last of a file, is still to come.
    #[default]
    Starting,
    Ready,
    Failed,
}

/// The lock is only ever held to copy or swap a pointer.
#[derive(Default)]
pub struct Board(Mutex<(Arc<Snapshot>, Status)>);

impl Board {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.lock().0.clone()
    }

    pub fn status(&self) -> Status {
        self.lock().1
    }

    pub fn post(&self, snapshot: Snapshot, status: Status) {
        let posted = (Arc::new(snapshot), status);
        // Named, so that it is freed after the lock is released.
        let _previous = std::mem::replace(&mut *self.lock(), posted);
    }

    pub fn fail(&self) {
        self.lock().1 = Status::Failed;
    }

    fn lock(&self) -> MutexGuard<'_, (Arc<Snapshot>, Status)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
