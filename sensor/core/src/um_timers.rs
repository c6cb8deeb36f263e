//! `[timers]`: the timers of Ultra Messaging (UM), which no packet carries. The defaults are UM's.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// A year: as good as never, and safe to multiply.
pub(crate) const MAX_TIMER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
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
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            nak_initial_backoff_interval: Duration::from_millis(50),
            ignore_interval: Duration::from_millis(500),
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
    /// How long the sensor must watch to know every source. An idle one shows only with its next SM.
    pub fn time_to_see_all_sources(&self) -> Duration {
        self.sm_maximum_interval.saturating_mul(2)
    }

    pub fn check_um(&self) -> Result<()> {
        ensure!(
            self.sm_minimum_interval <= self.sm_maximum_interval,
            "transport_lbtrm_sm_minimum_interval ({} ms) is above \
             transport_lbtrm_sm_maximum_interval ({} ms); lower the one or raise the other",
            self.sm_minimum_interval.as_millis(),
            self.sm_maximum_interval.as_millis(),
        );
        Ok(())
    }

    pub(crate) fn by_key(&mut self) -> [(&'static str, &mut Duration); 8] {
        [
            ("nak_initial_backoff_interval", &mut self.nak_initial_backoff_interval),
            ("nak_backoff_interval", &mut self.nak_backoff_interval),
            ("nak_suppress_interval", &mut self.nak_suppress_interval),
            ("nak_generation_interval", &mut self.nak_generation_interval),
            ("activity_timeout", &mut self.activity_timeout),
            ("ignore_interval", &mut self.ignore_interval),
            ("sm_minimum_interval", &mut self.sm_minimum_interval),
            ("sm_maximum_interval", &mut self.sm_maximum_interval),
        ]
    }

    pub fn check(&self) -> Result<()> {
        for (key, value) in [
            ("nak_backoff_interval", self.nak_backoff_interval),
            ("nak_generation_interval", self.nak_generation_interval),
            ("activity_timeout", self.activity_timeout),
            ("sm_minimum_interval", self.sm_minimum_interval),
        ] {
            ensure!(!value.is_zero(), "timers.{key} must be above zero");
        }
        for (key, timer) in self.clone().by_key() {
            ensure!(*timer <= MAX_TIMER, "timers.{key} must be at most 365d");
        }
        ensure!(
            self.sm_minimum_interval <= self.sm_maximum_interval,
            "timers.sm_minimum_interval must not exceed timers.sm_maximum_interval"
        );
        Ok(())
    }
}
