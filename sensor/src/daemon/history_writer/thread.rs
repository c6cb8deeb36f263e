//! The thread that writes the history. If a write fails, the thread keeps the batch and tries
//! again.

use std::fs::File;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tracing::{error, info};

use super::HistoryWriter;
use super::queue::WriteBatch;
use crate::config::HistoryConfig;
use crate::daemon::{DaemonState, affinity};
use crate::history::{self, History, RestoredState};

/// The thread deletes old records this often, even if it has nothing to write.
const TICK: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct WriterThread {
    /// The side of the writer that the other threads use.
    pub handle: Arc<HistoryWriter>,
    state_dir: Option<PathBuf>,
    /// The lock on `state_dir`, which keeps other daemons out.
    folder_lock: Option<File>,
    database: Option<History>,
    reconciled: Option<Instant>,
}

impl WriterThread {
    /// Fails if the folder is not writable, or another daemon uses it. A full disk or a damaged
    /// database is only logged, so that the daemon still starts.
    pub fn open(state_dir: Option<&Path>) -> Result<(WriterThread, RestoredState)> {
        let handle = Arc::new(HistoryWriter { durable: state_dir.is_some(), ..Default::default() });
        let state_dir = state_dir.map(Path::to_owned);
        let mut thread = WriterThread { handle, state_dir, ..Default::default() };
        let restored = match thread.lock_folder() {
            Err(error) if !is_full_disk(&error) => return Err(error),
            _ => thread.database().and_then(|database| database.restored()),
        };
        let restored = restored.unwrap_or_else(|error| {
            thread.fail(&error);
            RestoredState::default()
        });
        Ok((thread, restored))
    }

    pub(in crate::daemon) fn start(self, shared: Arc<DaemonState>) -> Result<()> {
        let thread = std::thread::Builder::new().name("history".to_owned());
        thread.spawn(move || self.run(&shared)).context("cannot start the history's thread")?;
        Ok(())
    }

    fn run(mut self, shared: &DaemonState) {
        affinity::lower_priority();
        let writer = &shared.history;
        let (mut unwritten, mut retry) = (None, TICK);
        let mut closing = false;
        while !closing {
            if unwritten.is_some() {
                writer.wait_while(retry, |state| !state.closing);
                retry = MAX_RETRY_DELAY.min(retry * 2);
            } else {
                writer.wait_while(TICK, |state| !state.closing && !state.queue.has_records());
                retry = TICK;
            }
            let batch = writer.change(|state| {
                (state.writing, closing) = (true, state.closing);
                unwritten.take().unwrap_or_else(|| state.queue.take())
            });
            let settings = shared.published.settings();
            let write = || self.write(&batch, &settings.config.history);
            match catch_unwind(AssertUnwindSafe(write)) {
                Ok(Ok(())) => {
                    if writer.change(|state| state.failure.take()).is_some() {
                        info!("the history is being written again");
                    }
                }
                Ok(Err(error)) => {
                    self.fail(&error);
                    unwritten = Some(batch);
                }
                // Drop the batch, because it would cause the same panic again.
                Err(_) => self.fail(&anyhow!("its thread panicked; please report this")),
            }
            writer.change(|state| state.writing = false);
        }
        // Close the reader first. The last connection to close must be the writer, which then
        // merges the write-ahead log into the database.
        drop(writer.change(|state| state.reader.take()));
        drop(self);
        writer.change(|state| state.closed = true);
    }

    fn write(&mut self, batch: &WriteBatch, config: &HistoryConfig) -> Result<()> {
        let interval = RECONCILE_INTERVAL.min(config.retention / 2);
        let due = self.reconciled.is_none_or(|at| at.elapsed() >= interval);
        let reconcile_with = batch.latest.as_ref().filter(|_| due);
        let database = self.database()?;
        let bytes = database.write(config, |records| {
            batch.records.events.iter().try_for_each(|event| records.event(event))?;
            batch.records.alert_changes.iter().try_for_each(|alert| records.alert(alert))?;
            batch.records.sessions.iter().try_for_each(|session| records.session(session))?;
            for job in &batch.evidence_jobs {
                records.evidence(job.snapshot.diagnosed(), job.alerts.values())?;
            }
            reconcile_with.map_or(Ok(()), |now| records.reconcile(&now.report, now.firing()))
        })?;
        self.handle.bytes.store(bytes, Relaxed);
        if reconcile_with.is_some() {
            self.reconciled = Some(Instant::now());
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
