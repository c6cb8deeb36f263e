//! `[history]`: how much of the past is kept.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryConfig {
    /// Counted from a record's last write, not its packet time, so replaying an old capture works.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    /// The size limit of the database under `--state-dir`.
    pub max_bytes: u64,
    /// The size limit of the in-memory database, which is used without `--state-dir`.
    pub max_memory_bytes: u64,
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(30 * 24),
            max_bytes: 512 << 20,
            max_memory_bytes: 16 << 20,
        }
    }
}

impl HistoryConfig {
    pub(super) fn check(&self) -> Result<()> {
        const MIN_BYTES: u64 = 256 << 10;
        ensure!(self.retention.as_secs() >= 1, "history.retention must be at least 1s");
        for (key, bytes) in
            [("max_bytes", self.max_bytes), ("max_memory_bytes", self.max_memory_bytes)]
        {
            ensure!(bytes >= MIN_BYTES, "history.{key} must be at least {MIN_BYTES}");
        }
        Ok(())
    }
}
