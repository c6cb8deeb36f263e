//! What the daemon's threads publish to each other: the latest snapshot, and the current settings.

use std::sync::{Arc, Mutex, OnceLock};

use sensor_core::diagnosis::alerts::Alert;
use sensor_core::diagnosis::diagnose;
use sensor_core::report::Report;

use super::health::Health;
use super::settings::DaemonSettings;
use crate::sync::lock;

/// A report, and the alerts as they stood at its time.
#[derive(Default)]
pub struct Snapshot {
    /// Rises by one with each snapshot. It shows that the sensing thread runs.
    pub number: u64,
    /// The capture has ended, or the daemon is stopping.
    pub is_last: bool,
    /// This report has no findings. `diagnosed` adds them.
    pub report: Report,
    pub alerts: Arc<[Alert]>,
    /// How many more alerts would fire if `limits.alerts` were higher.
    pub alerts_omitted: usize,
    pub settings: Arc<DaemonSettings>,
    pub(super) diagnosed: OnceLock<Report>,
}

impl Snapshot {
    /// The report with its findings. The first caller computes them, so they cost the sensing
    /// thread no time.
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
pub enum Readiness {
    /// A live capture has no snapshot yet, or a file is still being read.
    #[default]
    Starting,
    Ready,
    Failed,
}

/// A thread holds these locks only to copy or swap a pointer, so none waits long.
#[derive(Default)]
pub struct Published {
    latest: Mutex<(Arc<Snapshot>, Readiness)>,
    settings: Mutex<Arc<DaemonSettings>>,
    pub health: Arc<Health>,
}

impl Published {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.latest).0.clone()
    }

    pub fn status(&self) -> Readiness {
        lock(&self.latest).1
    }

    pub fn publish(&self, snapshot: Arc<Snapshot>, status: Readiness) {
        // The name keeps the old snapshot alive until the lock is released, since freeing it is
        // slow.
        let _previous = std::mem::replace(&mut *lock(&self.latest), (snapshot, status));
    }

    pub fn fail(&self) {
        lock(&self.latest).1 = Readiness::Failed;
    }

    pub fn settings(&self) -> Arc<DaemonSettings> {
        lock(&self.settings).clone()
    }

    pub fn replace_settings(&self, settings: DaemonSettings) {
        let _previous = std::mem::replace(&mut *lock(&self.settings), Arc::new(settings));
    }
}
