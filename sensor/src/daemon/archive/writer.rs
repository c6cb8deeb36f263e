//! The thread that writes the history. While it cannot, it keeps its batch and tries again.

use std::fs::File;
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tracing::{error, info};

use super::Archive;
use super::queue::Batch;
use crate::config::HistoryConfig;
use crate::daemon::{Shared, affinity};
use crate::history::{self, Remembered, Store};

/// Old records are looked for this often, even if nothing is written.
const TICK: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(600);

pub struct Writer {
    state_dir: Option<PathBuf>,
    /// The lock on it.
    claim: Option<File>,
    store: Option<Store>,
    reconciled: Option<Instant>,
}

impl Writer {
    /// Fails for a folder that is wrongly chosen. Trouble with the disk or the database is a
    /// failure of the history alone, and the daemon starts.
    pub fn open(state_dir: Option<&Path>, archive: &Archive) -> Result<(Writer, Remembered)> {
        let state_dir = state_dir.map(Path::to_owned);
        let mut writer = Writer { state_dir, claim: None, store: None, reconciled: None };
        let remembered = match writer.claim() {
            Err(error) if !is_full_disk(&error) => return Err(error),
            _ => writer.store(archive).and_then(|store| store.remembered()),
        };
        let remembered = remembered.unwrap_or_else(|error| {
            writer.fail(archive, &error);
            Remembered::default()
        });
        Ok((writer, remembered))
    }

    pub(in crate::daemon) fn start(self, shared: Arc<Shared>) -> Result<()> {
        let thread = std::thread::Builder::new().name("history".to_owned());
        thread.spawn(move || self.run(&shared)).context("cannot start the history's thread")?;
        Ok(())
    }

    fn run(mut self, shared: &Shared) {
        affinity::lower_priority();
        let archive = &shared.archive;
        let (mut unwritten, mut retry) = (None, TICK);
        let mut closing = false;
        while !closing {
            if unwritten.is_some() {
                archive.wait_while(retry, |state| !state.closing);
                retry = LONGEST_RETRY.min(retry * 2);
            } else {
                archive.wait_while(TICK, |state| !state.closing && !state.queue.has_records());
                retry = TICK;
            }
            let batch = archive.change(|state| {
                (state.writing, closing) = (true, state.closing);
                unwritten.take().unwrap_or_else(|| state.queue.take())
            });
            let settings = shared.board.settings();
            let write = || self.write(archive, &batch, &settings.config.history);
            match catch_unwind(AssertUnwindSafe(write)) {
                Ok(Ok(())) => {
                    if archive.change(|state| state.failure.take()).is_some() {
                        info!("the history is being written again");
                    }
                }
                Ok(Err(error)) => {
                    self.fail(archive, &error);
                    unwritten = Some(batch);
                }
                // The same batch would only panic again.
                Err(_) => self.fail(archive, &anyhow!("its thread panicked; please report this")),
            }
            archive.change(|state| state.writing = false);
        }
        // The last connection to close folds the write-ahead log into the database.
        drop(archive.change(|state| state.reader.take()));
        drop(self);
        archive.change(|state| state.closed = true);
    }

    fn write(&mut self, archive: &Archive, batch: &Batch, config: &HistoryConfig) -> Result<()> {
        let interval = RECONCILE_INTERVAL.min(config.retention / 2);
        let due = self.reconciled.is_none_or(|at| at.elapsed() >= interval);
        let reconcile_with = batch.latest.as_ref().filter(|_| due);
        let store = self.store(archive)?;
        let bytes = store.write(config, |records| {
            batch.events.iter().try_for_each(|event| records.event(event))?;
            batch.alert_changes.iter().try_for_each(|alert| records.alert(alert))?;
            batch.sessions.iter().try_for_each(|session| records.session(session))?;
            for scene in &batch.scenes {
                records.evidence(scene.snapshot.diagnosed(), scene.alerts.values())?;
            }
            reconcile_with.map_or(Ok(()), |now| records.reconcile(&now.report, now.firing()))
        })?;
        archive.bytes.store(bytes, Relaxed);
        if reconcile_with.is_some() {
            self.reconciled = Some(Instant::now());
        }
        Ok(())
    }

    fn claim(&mut self) -> Result<()> {
        if let (Some(folder), None) = (&self.state_dir, &self.claim) {
            self.claim = Some(history::claim(folder)?);
        }
        Ok(())
    }

    fn store(&mut self, archive: &Archive) -> Result<&Store> {
        self.claim()?;
        let store = match (self.store.take(), &self.state_dir) {
            (Some(store), _) => store,
            (None, Some(folder)) => Store::open(folder)?,
            (None, None) => Store::in_memory()?,
        };
        archive.change(|state| state.reader = Some(store.reader()));
        Ok(self.store.insert(store))
    }

    fn fail(&mut self, archive: &Archive, error: &anyhow::Error) {
        if let Some(store) = self.store.take_if(|_| history::is_damage(error)) {
            store.abandon();
            archive.change(|state| state.reader = None);
        }
        let message = format!("{error:#}");
        if archive.change(|state| state.failure.replace(message.clone())).as_ref() != Some(&message)
        {
            error!("no history is kept, but the sensing goes on: {message}");
        }
    }
}

fn is_full_disk(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
