//! Tells a NAK storm, which is loss that feeds itself, from a burst and from steady loss.

use std::collections::VecDeque;

use crate::config::AlertConfig;

/// The usual rate is the lowest of this many seconds.
const BASELINE_SECONDS: usize = 10;
/// A burst may precede the trouble that it starts by this many seconds.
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
pub struct StormWatch {
    rates: VecDeque<u64>,
    /// Calm seconds since the last burst, if there was one.
    since_burst: Option<u64>,
    was_calm: bool,
    seconds: u64,
    sum: Load,
}

impl StormWatch {
    /// If this second is part of a storm: the storm's seconds so far, and their load.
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
        let is_burst = self.is_burst(load.originals);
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
        // Loss that was always there, or that is one receiver's own, does not feed itself.
        let feeds_itself = self.since_burst.is_some_and(|seconds| seconds <= BURST_LEAD)
            || receivers > 1 && (self.was_calm || self.sum.retransmissions >= self.sum.originals);
        (feeds_itself && self.seconds >= config.storm_for.as_secs())
            .then_some((self.seconds, self.sum))
    }

    fn is_burst(&mut self, originals: u64) -> bool {
        let usual = self.rates.iter().copied().min();
        if originals > 0 {
            if self.rates.len() == BASELINE_SECONDS {
                self.rates.pop_front();
            }
            self.rates.push_back(originals);
        }
        usual.is_some_and(|usual| originals * 2 >= usual * 3)
    }
}
