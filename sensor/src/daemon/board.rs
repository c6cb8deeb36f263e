//! Where the sensing thread posts what it knows, for everyone else to read, and finds its settings.

use std::sync::{Arc, Mutex, OnceLock};

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::diagnosis::diagnose;
use sensor_core::report::Report;

use super::settings::Settings;
use crate::sync::lock;

/// A report, and the alerts as they stood at its time.
#[derive(Default)]
pub struct Snapshot {
    /// Counts from 1.
    pub number: u64,
    /// The capture has ended, or the daemon is stopping.
    pub is_last: bool,
    /// Without findings.
    pub report: Report,
    pub alerts: Arc<[Alert]>,
    /// Those that would be firing if `limits.alerts` left room.
    pub alerts_omitted: usize,
    pub settings: Arc<Settings>,
    pub(super) diagnosed: OnceLock<Report>,
}

impl Snapshot {
    /// The report with its findings. The first to ask pays for them, so the sensing never does.
    pub fn diagnosed(&self) -> &Report {
        self.diagnosed.get_or_init(|| {
            let mut report = self.report.clone();
            diagnose(&mut report, &self.settings.config.core());
            report
        })
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().filter(|alert| alert.ends_at.is_none())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    /// The first snapshot of a live source, or the last of a file, is still to come.
    #[default]
    Starting,
    Ready,
    Failed,
}

/// The locks are only ever held to copy or swap a pointer.
#[derive(Default)]
pub struct Board {
    posted: Mutex<(Arc<Snapshot>, Status)>,
    settings: Mutex<Arc<Settings>>,
}

impl Board {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.posted).0.clone()
    }

    pub fn status(&self) -> Status {
        lock(&self.posted).1
    }

    pub fn post(&self, snapshot: Arc<Snapshot>, status: Status) {
        // Named, so that it is freed after the lock is released.
        let _previous = std::mem::replace(&mut *lock(&self.posted), (snapshot, status));
    }

    pub fn fail(&self) {
        lock(&self.posted).1 = Status::Failed;
    }

    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).clone()
    }

    pub fn replace_settings(&self, settings: Settings) {
        let _previous = std::mem::replace(&mut *lock(&self.settings), Arc::new(settings));
    }
}
