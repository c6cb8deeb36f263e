//! Follows every loss on one session from its first NAK to its outcome.
//!
//! `packets` handles NAKs and their answers. `schedule` picks when to judge a loss, `verdicts`
//! judges it with a `receiver_model`, and `outcomes` counts the result.

mod burst_loss;
mod context;
mod events;
mod latency;
mod loss;
mod outcomes;
mod packets;
mod periods;
mod receiver;
mod receiver_model;
mod receivers;
mod repairs;
mod schedule;
mod sliding_window;
mod timer_estimates;
mod traces;
mod trail_samples;
mod verdicts;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use context::LossKey;
pub use context::{ReportContext, SessionContext};
use events::LossEvents;
use periods::Periods;
use receivers::Receivers;
use repairs::Repairs;
use sliding_window::SlidingWindow;
use timer_estimates::TimerEstimates;
use traces::Traces;
use trail_samples::TrailSamples;

use super::Shared;
use crate::config::CoreConfig;
use crate::prefetch;
use crate::profile::Profile;
use crate::report::{Histogram, LossRecord};
use crate::time::Time;

#[derive(Default)]
pub struct Recovery {
    pub receivers: Receivers,
    unanswered: BTreeSet<LossKey>,
    /// One entry for each loss, pending or remembered: when to look at it again.
    checks: BinaryHeap<Reverse<(Time, LossKey)>>,
    repairs: Repairs,
    events: LossEvents,
    trails: TrailSamples,
    /// The records of losses that an exit left, until it is known that the exit stands.
    exit_records: Vec<LossRecord>,
    last_nak: Time,
    last_ncf: Option<Time>,
    /// The capture has ended.
    at_end: bool,
    pub periods: Periods,
    pub window: SlidingWindow,
    pub fresh_losses: u64,
    pub last_nak_frame: u64,
    pub timers: TimerEstimates,
    pub traces: Traces,
    pub histogram: Histogram,
    /// Shared with the snapshots.
    pub histogram_after_ncf: Arc<Histogram>,
}

impl Recovery {
    /// Prefetches what a NAK, an answer or a verdict will read, so that the cache misses overlap.
    pub fn prefetch(&self) {
        self.window.prefetch();
        self.repairs.prefetch();
        prefetch::whole(&*self.timers.spacings);
        let checks = self.checks.as_slice().as_ptr_range();
        [checks.start, checks.end].into_iter().for_each(prefetch::line);
        self.receivers.prefetch();
    }

    pub fn oldest_unanswered(&self) -> u64 {
        self.unanswered.first().map_or(u64::MAX, |&(sqn, _)| sqn)
    }

    pub fn is_idle(&self) -> bool {
        self.checks.is_empty() && self.repairs.len() == 0 && self.window.is_empty()
    }

    fn suppress(&self, profile: &Profile) -> Duration {
        profile.timers.nak_suppress_interval.max(self.timers.observed_suppress)
    }

    /// How long a receiver that lacks a packet may stay quiet about it.
    pub fn settle_time(&self, profile: &Profile, config: &CoreConfig) -> Duration {
        self.suppress(profile).saturating_add(config.engine.settle_margin)
    }

    /// Releases the quotas of a session that is retired.
    pub fn release(&mut self, shared: &mut Shared) {
        self.write_exit_records(shared);
        shared.receivers_have_gone |= self.receivers.len() > 0;
        let (quotas, [receivers, pending, remembered]) = (&mut shared.quotas, self.quota_use());
        quotas.receivers.release(receivers);
        quotas.pending_losses.release(pending);
        quotas.remembered.release(remembered);
    }

    /// How many receivers, pending losses and remembered entries it holds.
    pub fn quota_use(&mut self) -> [usize; 3] {
        let (mut pending, mut remembered) = (0, self.repairs.len());
        for receiver in self.receivers.all_mut() {
            let open = receiver.losses.values().filter(|loss| loss.is_pending()).count();
            debug_assert_eq!(receiver.counts.pending(), open as u64 + receiver.undecided);
            pending += open;
            remembered += receiver.losses.len() - open;
        }
        [self.receivers.len(), pending, remembered]
    }
}
