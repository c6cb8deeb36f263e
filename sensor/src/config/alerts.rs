//! `[alerts]`: when alerts fire, and for how long.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertConfig {
    /// An alert goes on firing this long after its cause.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
    /// A resolved alert stays listed this long.
    #[serde(with = "humantime_serde")]
    pub keep_resolved: Duration,
    pub ncf_ratio: f64,
    /// With fewer sequence numbers NAKed in the window, the ratio says little.
    pub ncf_min_naks: u64,
    /// A recovery that takes longer is slow.
    #[serde(with = "humantime_serde")]
    pub slow_recovery: Duration,
    /// The share of slow recoveries in the window that raises the alert.
    pub slow_recovery_ratio: f64,
    pub slow_recovery_min_count: u64,
    /// The mirror is quiet after this long without a frame of any kind.
    #[serde(with = "humantime_serde")]
    pub mirror_quiet: Duration,
}

impl Default for AlertConfig {
    fn default() -> Self {
        Self {
            hold: Duration::from_secs(300),
            keep_resolved: Duration::from_secs(900),
            ncf_ratio: 0.05,
            ncf_min_naks: 100,
            slow_recovery: Duration::from_secs(1),
            slow_recovery_ratio: 0.05,
            slow_recovery_min_count: 5,
            mirror_quiet: Duration::from_secs(30),
        }
    }
}

impl AlertConfig {
    pub(super) fn check(&self) -> Result<()> {
        for (key, ratio) in
            [("ncf_ratio", self.ncf_ratio), ("slow_recovery_ratio", self.slow_recovery_ratio)]
        {
            ensure!(
                (0.0..=1.0).contains(&ratio),
                "alerts.{key} must be from 0 to 1: write 5% as 0.05"
            );
        }
        ensure!(!self.mirror_quiet.is_zero(), "alerts.mirror_quiet must be above zero");
        Ok(())
    }
}
