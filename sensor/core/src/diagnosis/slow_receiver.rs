//! Decides when a receiver is slow: its lag stays far above that of the session's other receivers.

use std::time::Duration;

use crate::config::AlertConfig;
use crate::report::SlowPeriod;
use crate::time::{Time, WallOffset};
use crate::words::{count, counted, duration, time_of_day};

/// The thresholds for one session. Lags are in datagrams.
pub struct LagRule {
    /// A receiver is behind when its lag is this far above the others'.
    pub min_lag: u64,
    half_window: u64,
    min_duration: Duration,
}

impl LagRule {
    /// `window` is the size of the source's window, once that is full.
    pub fn new(config: &AlertConfig, window: Option<u64>) -> Self {
        let half_window = window.map_or(u64::MAX, |window| window.div_ceil(2));
        let min_lag = config.slow_receiver_packets.min(half_window).max(1);
        Self { min_lag, half_window, min_duration: config.slow_receiver_for }
    }
}

/// The lag to compare a receiver with. For one above it, this is the lower median of the others.
pub fn others_lag(mut lags: Vec<u64>) -> u64 {
    lags.sort_unstable();
    lags.len().checked_sub(2).map_or(0, |last| lags[last / 2])
}

/// Follows one receiver. While it is behind, this holds since when, and its worst figures.
#[derive(Default)]
pub struct LagDetector(Option<(Time, SlowPeriod)>);

impl LagDetector {
    /// Takes the figures of one sweep. Returns the period if it is long enough to report.
    pub fn update(
        &mut self,
        rule: &LagRule,
        (now, clock): (Time, WallOffset),
        (lag, others_lag): (u64, u64),
        headroom: Option<u64>,
    ) -> Option<SlowPeriod> {
        if lag < others_lag.saturating_add(rule.min_lag) {
            self.0 = None;
            return None;
        }
        let new = SlowPeriod { began: clock.wall(now), others_lag, ..SlowPeriod::default() };
        let (since, period) = self.0.get_or_insert((now, new));
        (period.last_seen, period.lasted) = (now, now.since(*since));
        (period.worst_lag, period.others_lag) =
            (lag, others_lag).max((period.worst_lag, period.others_lag));
        period.least_headroom = period.least_headroom.into_iter().chain(headroom).min();
        // A receiver that is half a window behind will soon lose data, so report it sooner.
        let min_duration = rule.min_duration / if lag >= rule.half_window { 10 } else { 1 };
        (period.lasted >= min_duration).then_some(*period)
    }
}

impl SlowPeriod {
    pub fn describe(&self) -> String {
        let headroom = match self.least_headroom {
            Some(left) => format!(
                "Its oldest loss came within {} of leaving the source's window.",
                counted(left, "datagram")
            ),
            None => "The source's window is not yet full.".to_owned(),
        };
        format!(
            "For {} from {} it lagged by up to {}, and the other receivers by {}. {headroom}",
            duration(self.lasted),
            time_of_day(self.began),
            counted(self.worst_lag, "datagram"),
            count(self.others_lag)
        )
    }
}
