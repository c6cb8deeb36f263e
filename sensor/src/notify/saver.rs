//! The thread that saves the queues. Other threads only ask it to, so a disk that hangs stops
//! none of them.

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use tracing::{error, info, warn};

use super::NotifierState;
use super::store::{self, Store, StoredQueues};
use crate::sync::lock;

/// The thread looks this often whether the file is still there, and tries a failed save again.
const TICK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SaveRequests {
    /// No thread takes another lock while it holds this one.
    state: Mutex<SaveState>,
    changed: Condvar,
}

#[derive(Default)]
struct SaveState {
    requested: u64,
    /// How many of the requests the thread has tried to meet.
    tried: u64,
    failure: Option<String>,
}

impl SaveRequests {
    pub fn request(&self) {
        lock(&self.state).requested += 1;
        self.changed.notify_all();
    }

    /// Waits until all that was requested so far is saved, or saving it has failed.
    pub fn wait(&self, timeout: Duration) {
        let state = lock(&self.state);
        let requested = state.requested;
        drop(self.changed.wait_timeout_while(state, timeout, |state| state.tried < requested));
    }

    /// The error of the last save, if it failed.
    pub fn failure(&self) -> Option<String> {
        lock(&self.state).failure.clone()
    }

    fn set_outcome(&self, outcome: Result<()>) {
        let failure = outcome.err().map(|error| format!("{error:#}"));
        let earlier = std::mem::replace(&mut lock(&self.state).failure, failure.clone());
        match failure {
            _ if failure == earlier => {}
            Some(why) => error!("alerts are sent, but a restart loses the unsent ones: {why}"),
            None => info!("the queues of alerts are being saved again"),
        }
    }
}

pub struct Saver {
    folder: PathBuf,
    store: Option<Store>,
    requests: Arc<SaveRequests>,
}

impl Saver {
    /// Also returns what the last run left. A sensor that never had a target gets no file.
    pub fn open(
        folder: PathBuf,
        has_targets: bool,
        requests: Arc<SaveRequests>,
    ) -> (Saver, StoredQueues) {
        let mut saver = Saver { folder, store: None, requests };
        let mut queues = StoredQueues::new();
        if has_targets || saver.folder.join(store::NAME).exists() {
            let outcome = saver.store().map(|store| queues.clone_from(&store.queues));
            saver.requests.set_outcome(outcome);
        }
        (saver, queues)
    }

    /// Runs until the notifier is dropped.
    pub fn run(mut self, notifier: &Weak<Mutex<NotifierState>>) {
        let requests = self.requests.clone();
        while let Some(notifier) = notifier.upgrade() {
            let state = lock(&requests.state);
            let (requested, is_due) =
                (state.requested, state.tried < state.requested || state.failure.is_some());
            drop(state);
            if self.close_if_gone() || is_due {
                self.save(&notifier);
            }
            drop(notifier);
            let mut state = lock(&requests.state);
            state.tried = requested;
            requests.changed.notify_all();
            drop(requests.changed.wait_timeout_while(state, TICK, |it| it.tried == it.requested));
        }
    }

    fn close_if_gone(&mut self) -> bool {
        let is_gone = self.store.take_if(|store| store.is_gone()).is_some();
        if is_gone {
            let path = self.folder.join(store::NAME);
            warn!("{} was deleted or replaced, so the queues are saved again", path.display());
        }
        is_gone
    }

    fn save(&mut self, notifier: &Mutex<NotifierState>) {
        let state = lock(notifier);
        let is_needed = self.store.is_some() || !state.targets.is_empty();
        let (snapshot, queues) = (state.firings.snapshot, is_needed.then(|| state.queues()));
        drop(state);
        let outcome = queues.map_or(Ok(()), |queues| self.store()?.save(queues));
        self.requests.set_outcome(outcome);
        // Also after a failure, because a failing disk must not hold an alert back.
        let mut state = lock(notifier);
        state.saved_snapshot = Some(snapshot);
        state.release_stored();
    }

    fn store(&mut self) -> Result<&mut Store> {
        let store = self.store.take().map_or_else(|| Store::open(&self.folder), Ok)?;
        Ok(self.store.insert(store))
    }
}
