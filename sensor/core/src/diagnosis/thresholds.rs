//! How much loss is too much. Alerts, findings and symptoms share these tests.

use crate::config::AlertConfig;
use crate::report::{LossPeriod, Recent};

/// Fewer losses in a minute are no warning, whatever their share.
pub(crate) const MIN_NOTABLE_LOSSES: u64 = 10;
/// A short burst of loss is compared with at least this many seconds of the session's traffic.
const MIN_SECONDS: u64 = 10;

impl AlertConfig {
    pub(crate) fn refuses_too_many(&self, counts: Recent) -> bool {
        counts.naks >= self.ncf_min_naks && counts.ncf_ratio() > Some(self.ncf_ratio)
    }

    pub(crate) fn recovers_too_slowly(
        &self,
        Recent { recoveries, slow_recoveries, .. }: Recent,
    ) -> bool {
        slow_recoveries >= self.slow_recovery_min_count
            && slow_recoveries as f64 > recoveries as f64 * self.slow_recovery_ratio
    }
}

impl LossPeriod {
    /// A session keeps its worst period by each of these measures.
    pub(crate) const MEASURES: [fn(&LossPeriod) -> u64; 7] = [
        |it| it.origins.seen,
        |it| it.origins.unseen,
        |it| it.refused_repeats.refused,
        |it| it.delayed,
        |it| it.shed,
        |it| it.counts.ncfs,
        |it| it.counts.slow_recoveries,
    ];

    /// The datagrams from the first that was asked for to the last.
    pub fn span(&self) -> u64 {
        self.sqns.map_or(1, |(lowest, highest)| highest - lowest + 1)
    }

    /// `datagrams` as a share of the period's traffic.
    pub fn share(&self, datagrams: u64) -> f64 {
        datagrams as f64 / self.span().max(self.usual_rate.saturating_mul(MIN_SECONDS)) as f64
    }

    /// A sort key for how bad it is to lose `datagrams` in this period.
    pub fn rank(&self, datagrams: u64) -> (u64, u64) {
        (datagrams.min(MIN_NOTABLE_LOSSES), (self.share(datagrams) * 1e9) as u64)
    }
}
