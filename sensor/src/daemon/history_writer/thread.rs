//! The thread that writes the history. If a write fails, the thread keeps the batch and tries
//! again.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use sensor_core::diagnosis::alerts::Alert;
use tracing::{error, info, warn};

use super::queue::WriteBatch;
use super::{HistoryWriter, parts};
use crate::config::HistoryConfig;
use crate::daemon::{DaemonState, affinity};
use crate::history::{self, Deafness, History, RestoredState};

/// The thread deletes old records this often, even if it has nothing to write.
const TICK: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(600);
/// The longest time for which an alert waits for the notifier's queues to be saved first.
const QUEUES_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct WriterThread {
    /// The side of the writer that the other threads use.
    pub handle: Arc<HistoryWriter>,
    state_dir: Option<PathBuf>,
    /// The lock on `state_dir`, which keeps other daemons out.
    folder_lock: Option<File>,
    database: Option<History>,
    reconciled: Option<Instant>,
    /// Alerts that the last run could not store. They go into the next transaction.
    unstored: Vec<Alert>,
    /// The database was deleted, and the new one lacks the evidence of the firing alerts.
    lacks_evidence: bool,
    /// The largest size of the history in this run.
    largest_bytes: u64,
}

impl WriterThread {
    /// Fails if the folder is not writable, or another daemon uses it.
    pub fn new(state_dir: Option<&Path>) -> Result<WriterThread> {
        let handle = Arc::new(HistoryWriter { durable: state_dir.is_some(), ..Default::default() });
        let state_dir = state_dir.map(Path::to_owned);
        let mut thread = WriterThread { handle, state_dir, ..Default::default() };
        match thread.lock_folder() {
            Err(error) if !is_full_disk(&error) => Err(error),
            _ => Ok(thread),
        }
    }

    /// Opens the database. A full disk or a damaged database is only logged, so that the daemon
    /// still starts. `queued` are the alerts from the notifier's queues, the oldest first.
    pub fn restore(&mut self, queued: &[Alert]) -> RestoredState {
        let restored = self.with_room(|thread| thread.database()?.restored(queued));
        let mut restored = restored.unwrap_or_else(|error| {
            self.fail(&error);
            let read = self.state_dir.as_ref().map(|it| History::restored_read_only(it, queued));
            read.and_then(Result::ok).unwrap_or_else(|| RestoredState::without_history(queued))
        });
        self.unstored = std::mem::take(&mut restored.unstored);
        restored
    }

    pub(in crate::daemon) fn start(self, shared: Arc<DaemonState>) -> Result<()> {
        let thread = std::thread::Builder::new().name("history".to_owned());
        thread.spawn(move || self.run(&shared)).context("cannot start the history's thread")?;
        Ok(())
    }

    fn run(mut self, shared: &DaemonState) {
        affinity::lower_priority();
        let writer = &shared.history;
        let (mut unwritten, mut retry) = (VecDeque::new(), TICK);
        loop {
            let is_retry = !unwritten.is_empty();
            if is_retry {
                writer.wait_while(retry, |state| !state.closing);
                retry = MAX_RETRY_DELAY.min(retry * 2);
            } else {
                writer.wait_while(TICK, |state| !state.closing && !state.queue.has_records());
                retry = TICK;
            }
            let closing = writer.change(|state| {
                state.writing = true;
                unwritten.extend((!is_retry).then(|| state.queue.take()));
                state.closing
            });
            self.try_to_write(&mut unwritten, shared);
            writer.change(|state| state.writing = false);
            // After a retry, the queue still has the records that came during the failure.
            if closing && (!is_retry || !unwritten.is_empty()) {
                break;
            }
        }
        // Close the reader first. The last connection to close must be the writer, which then
        // merges the write-ahead log into the database.
        drop(writer.change(|state| state.reader.take()));
        drop(self);
        writer.change(|state| state.closed = true);
    }

    /// Leaves in `batches` what has to be written again.
    fn try_to_write(&mut self, batches: &mut VecDeque<WriteBatch>, shared: &DaemonState) {
        // An alert that only the history had would never be sent, if it resolved before a kill.
        if batches.iter().any(|batch| !batch.records.alert_changes.is_empty()) {
            shared.notifier.wait_until_saved(QUEUES_TIMEOUT);
        }
        let snapshot = batches.back().and_then(|it| it.latest.as_ref()).map_or(0, |it| it.number);
        let settings = shared.published.settings();
        let write = || self.write_all(batches, &settings.config.history);
        let outcome = catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| {
            // Drop the batch, because it would cause the same panic again.
            batches.pop_front();
            Err(anyhow!("its thread panicked; please report this"))
        });
        match outcome {
            Ok(()) => {
                shared.notifier.history_stored(snapshot);
                if self.handle.change(|state| state.failure.take()).is_some() {
                    info!("the history is being written again");
                }
            }
            Err(error) => {
                self.fail(&error);
                shared.notifier.history_failed();
            }
        }
    }

    fn write_all(
        &mut self,
        batches: &mut VecDeque<WriteBatch>,
        config: &HistoryConfig,
    ) -> Result<()> {
        self.close_if_deleted();
        let mut is_split = false;
        while let Some(batch) = batches.front() {
            match self.with_room(|thread| thread.write(batch, config)) {
                Ok(()) => drop(batches.pop_front()),
                Err(error) if !is_split && self.is_full(&error) => {
                    *batches = batches.drain(..).flat_map(parts::split).collect();
                    // A batch without a record or a snapshot has no parts.
                    if batches.is_empty() {
                        return Err(error);
                    }
                    is_split = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn is_full(&self, error: &anyhow::Error) -> bool {
        self.state_dir.as_ref().is_some_and(|folder| history::is_full(error, folder))
    }

    fn close_if_deleted(&mut self) {
        let Some(missing) = self.database.as_ref().and_then(History::missing_file) else { return };
        drop(self.handle.change(|state| state.reader.take()));
        self.database.take().into_iter().for_each(History::close_incomplete);
        warn!(
            "{} was deleted or replaced; the history is opened anew, and stores the firing alerts again",
            missing.display()
        );
        // The folder may be gone too, and its lock with it.
        (self.folder_lock, self.reconciled) = (None, None);
        (self.lacks_evidence, self.largest_bytes) = (true, 0);
    }

    /// If `work` finds the disk full, deletes old records and tries once more.
    fn with_room<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        match (work(self), &self.state_dir) {
            (Err(error), Some(folder)) if self.is_full(&error) => {
                history::release_reserve(folder);
                self.make_room().and_then(|()| work(self)).context("the disk is full")
            }
            (outcome, _) => outcome,
        }
    }

    fn make_room(&mut self) -> Result<()> {
        let largest_bytes = self.database()?.bytes()?.max(self.largest_bytes);
        self.largest_bytes = largest_bytes;
        let freed = self.database()?.make_room(largest_bytes)?;
        if freed > 0 {
            warn!(
                "the disk is full, so the oldest {} KiB of the history were deleted",
                freed >> 10
            );
        }
        Ok(())
    }

    fn write(&mut self, batch: &WriteBatch, config: &HistoryConfig) -> Result<()> {
        let interval = RECONCILE_INTERVAL.min(config.retention / 2);
        let due = self.reconciled.is_none_or(|at| at.elapsed() >= interval);
        let reconcile_with = batch.latest.as_ref().filter(|_| due);
        let (unstored, lacks_evidence) = (self.unstored.clone(), self.lacks_evidence);
        let database = self.database()?;
        let bytes = database.write(config, |records| {
            for alert in &unstored {
                records.event(&alert.event())?;
                records.alert(alert)?;
            }
            batch.records.events.iter().try_for_each(|event| records.event(event))?;
            batch.records.alert_changes.iter().try_for_each(|alert| records.alert(alert))?;
            batch.records.sessions.iter().try_for_each(|session| records.session(session))?;
            records.past(&batch.records.past)?;
            for job in &batch.evidence_jobs {
                records.evidence(job.snapshot.diagnosed(), job.alerts.values())?;
            }
            // A file is read so fast that a fault may be cured before the latest snapshot.
            let snapshots = batch.evidence_jobs.iter().map(|it| &it.snapshot).chain(&batch.latest);
            for now in snapshots.filter(|it| Deafness::is_in(&it.report)) {
                records.deafness(&now.report, &now.settings.config.core().inventory)?;
            }
            if let Some(now) = reconcile_with {
                records.reconcile(&now.report, now.firing())?;
                if lacks_evidence {
                    records.evidence(now.diagnosed(), now.firing())?;
                }
            }
            Ok(())
        })?;
        self.handle.bytes.store(bytes, Relaxed);
        (self.unstored, self.largest_bytes) = (Vec::new(), self.largest_bytes.max(bytes));
        if reconcile_with.is_some() {
            (self.reconciled, self.lacks_evidence) = (Some(Instant::now()), false);
        }
        Ok(())
    }

    fn lock_folder(&mut self) -> Result<()> {
        if let (Some(folder), None) = (&self.state_dir, &self.folder_lock) {
            self.folder_lock = Some(history::lock_folder(folder)?);
        }
        Ok(())
    }

    fn database(&mut self) -> Result<&History> {
        self.lock_folder()?;
        let database = match (self.database.take(), &self.state_dir) {
            (Some(database), _) => database,
            (None, Some(folder)) => History::open(folder)?,
            (None, None) => History::in_memory()?,
        };
        self.handle.change(|state| state.reader = Some(database.reader()));
        Ok(self.database.insert(database))
    }

    fn fail(&mut self, error: &anyhow::Error) {
        if let Some(database) = self.database.take_if(|_| history::is_damage(error)) {
            database.abandon();
            self.handle.change(|state| state.reader = None);
        }
        let message = format!("{error:#}");
        let earlier = self.handle.change(|state| state.failure.replace(message.clone()));
        if earlier.as_ref() != Some(&message) {
            error!("no history is kept, but the sensing goes on: {message}");
        }
    }
}

fn is_full_disk(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
