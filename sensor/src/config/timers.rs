//! `[timers]`: Ultra Messaging's own timers, which do not show on the wire. The defaults are UM's.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timers {
    #[serde(with = "humantime_serde")]
    pub nak_initial_backoff_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub ignore_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub nak_backoff_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub nak_suppress_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub nak_generation_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub activity_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub sm_minimum_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub sm_maximum_interval: Duration,
    /// With `--um-config`: for each timer above and `transmission_window_size`, every value that the
    /// file gives an application (UM's default if none), in milliseconds or bytes.
    #[serde(skip)]
    pub um_values: BTreeMap<&'static str, Vec<u64>>,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            nak_initial_backoff_interval: Duration::from_millis(50),
            ignore_interval: Duration::from_millis(500),
            um_values: BTreeMap::new(),
            nak_backoff_interval: Duration::from_millis(200),
            nak_suppress_interval: Duration::from_secs(1),
            nak_generation_interval: Duration::from_secs(10),
            activity_timeout: Duration::from_secs(60),
            sm_minimum_interval: Duration::from_millis(200),
            sm_maximum_interval: Duration::from_secs(10),
        }
    }
}

impl Timers {
    pub(super) fn check(&self) -> Result<()> {
        for (key, value) in [
            ("nak_backoff_interval", self.nak_backoff_interval),
            ("nak_generation_interval", self.nak_generation_interval),
            ("activity_timeout", self.activity_timeout),
            ("sm_minimum_interval", self.sm_minimum_interval),
        ] {
            ensure!(!value.is_zero(), "timers.{key} must be above zero");
        }
        ensure!(
            self.sm_minimum_interval <= self.sm_maximum_interval,
            "timers.sm_minimum_interval must not exceed timers.sm_maximum_interval"
        );
        Ok(())
    }
}
