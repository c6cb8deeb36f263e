//! Detects a NAK storm: recovery traffic that causes more loss. A burst or steady loss is not one.

use std::collections::VecDeque;

use crate::config::AlertConfig;
use crate::report::Storm;
use crate::words::{count, list, percent, time_of_day};

/// The usual rate is the median of this many seconds.
const BASELINE_SECONDS: usize = 10;
/// A second with this many times the usual rate is a burst. During a storm, the second value
/// applies.
const BURST: f64 = 1.5;
const BURST_IN_A_STORM: f64 = 3.0;
/// A burst can be the cause of a storm that starts up to this many seconds later.
const BURST_LEAD: u64 = 3;

/// What passed on a session in one second, or in several.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub originals: u64,
    pub retransmissions: u64,
    pub naks: u64,
    /// New losses of originals that had just been sent.
    pub fresh_losses: u64,
}

#[derive(Default)]
pub struct StormDetector {
    rates: VecDeque<u64>,
    /// Calm seconds since the last burst, if there was one.
    since_burst: Option<u64>,
    /// Originals a second; 0 until a second with some has passed.
    pub usual_rate: u64,
    was_calm: bool,
    seconds: u64,
    sum: Load,
}

impl StormDetector {
    /// Takes one second's counts. During a storm, returns its length in seconds and its summed
    /// counts.
    pub fn second(
        &mut self,
        load: Load,
        receivers: usize,
        config: &AlertConfig,
    ) -> Option<(u64, Load)> {
        let share = |count: u64| count as f64 / load.originals.max(1) as f64;
        let is_high = load.naks >= config.storm_min_naks
            && share(load.retransmissions) >= config.storm_ratio
            && share(load.fresh_losses) >= config.storm_ratio / 4.0;
        let is_burst = self.rate_ratio(load.originals)
            >= if self.seconds > 0 { BURST_IN_A_STORM } else { BURST };
        if is_burst || !is_high {
            self.since_burst =
                if is_burst { Some(0) } else { self.since_burst.map(|seconds| seconds + 1) };
            self.was_calm |=
                load.originals > 0 && share(load.retransmissions) < config.storm_ratio / 4.0;
            (self.seconds, self.sum) = (0, Load::default());
            return None;
        }
        self.seconds += 1;
        self.sum.originals += load.originals;
        self.sum.retransmissions += load.retransmissions;
        self.sum.naks += load.naks;
        // Report a storm if it followed a burst on a session that had been calm. With several
        // receivers, also report it if the session had been calm, or if retransmissions outnumber
        // originals.
        let is_self_sustaining = self.was_calm
            && self.since_burst.is_some_and(|seconds| seconds <= BURST_LEAD)
            || receivers > 1 && (self.was_calm || self.sum.retransmissions >= self.sum.originals);
        (is_self_sustaining && self.seconds >= config.storm_for.as_secs())
            .then_some((self.seconds, self.sum))
    }

    /// Updates the usual rate. Returns this second's rate divided by the usual one.
    fn rate_ratio(&mut self, originals: u64) -> f64 {
        let mut rates = [u64::MAX; BASELINE_SECONDS];
        rates.iter_mut().zip(&self.rates).for_each(|(copy, &rate)| *copy = rate);
        let usual = *rates.select_nth_unstable(self.rates.len().saturating_sub(1) / 2).1;
        if originals > 0 {
            self.usual_rate = if self.rates.is_empty() { originals } else { usual };
            if self.rates.len() == BASELINE_SECONDS {
                self.rates.pop_front();
            }
            self.rates.push_back(originals);
        }
        originals as f64 / usual as f64
    }
}

impl Storm {
    /// A sentence without its full stop.
    pub fn describe(&self) -> String {
        let drivers =
            self.drivers.iter().map(|(driver, share)| format!("{driver} ({})", percent(*share)));
        format!(
            "From {}, with no burst going on, {} originals were followed by {} NAKs and {} retransmissions. Most NAKs came from {}",
            time_of_day(self.began),
            count(self.originals),
            count(self.naks),
            count(self.retransmissions),
            list(drivers, self.drivers.len(), self.drivers.len())
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each second is its originals, and the percentage of them that one receiver loses.
    fn storms(seconds: impl IntoIterator<Item = (u64, u64)>) -> bool {
        let mut detector = StormDetector::default();
        seconds.into_iter().any(|(originals, percent)| {
            let lost = originals * percent / 100;
            let load = Load { originals, retransmissions: lost, naks: lost, fresh_losses: lost };
            detector.second(load, 1, &AlertConfig::default()).is_some()
        })
    }

    fn after_a_burst(pattern: &[(u64, u64)]) -> impl Iterator<Item = (u64, u64)> {
        [(400, 0); 5]
            .into_iter()
            .chain([(2_000, 50)])
            .chain(pattern.iter().copied().cycle().take(20))
    }

    #[test]
    fn a_storm_is_seen_through_an_uneven_rate_but_not_in_recurring_bursts() {
        assert!(storms(after_a_burst(&[(400, 50), (400, 50), (400, 50), (620, 50)])));
        assert!(!storms(after_a_burst(&[(400, 50), (2_000, 50)])));
    }

    #[test]
    fn one_slow_second_makes_no_storm_of_steady_loss() {
        assert!(!storms((0..30).map(|second| (if second == 3 { 200 } else { 400 }, 32))));
    }
}
