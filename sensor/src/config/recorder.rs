//! `[recorder]`: the flight recorder.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use sensor_core::report::Severity;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RecorderConfig {
    pub enabled: bool,
    /// By default `recordings` under `--state-dir`.
    pub directory: Option<PathBuf>,
    /// Leaves the messages out of every frame, in memory too.
    pub headers_only: bool,
    #[serde(with = "humantime_serde")]
    pub before: Duration,
    #[serde(with = "humantime_serde")]
    pub after: Duration,
    /// The mildest alert that makes a recording.
    pub min_severity: Severity,
    /// Memory for the frames of the last `before`. One recording holds at most twice this.
    pub max_memory_bytes: usize,
    pub max_disk_bytes: u64,
    pub max_per_hour: usize,
}

impl Default for RecorderConfig {
    fn default() -> Self {
        Self {
            enabled: false,
            directory: None,
            headers_only: false,
            // This must cover the 60 s of silence that it takes to detect an exit with no ICMP.
            before: Duration::from_secs(90),
            after: Duration::from_secs(10),
            min_severity: Severity::Warning,
            max_memory_bytes: 64 << 20,
            max_disk_bytes: 2 << 30,
            max_per_hour: 12,
        }
    }
}

impl RecorderConfig {
    pub(super) fn check(&self) -> Result<()> {
        const HOUR: Duration = Duration::from_secs(3600);
        super::within("recorder.before", self.before, Duration::from_secs(1)..=HOUR)?;
        ensure!(self.after <= HOUR, "recorder.after must be at most 1h");
        ensure!(
            self.max_memory_bytes >= 1 << 20,
            "recorder.max_memory_bytes must be at least 1048576 (1 MiB)"
        );
        ensure!(
            self.max_disk_bytes / 2 >= self.max_memory_bytes as u64,
            "recorder.max_disk_bytes must be at least twice recorder.max_memory_bytes, to hold one recording"
        );
        super::within("recorder.max_per_hour", self.max_per_hour, 1..=3600)
    }
}
