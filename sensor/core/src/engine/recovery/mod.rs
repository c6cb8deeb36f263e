//! Follows every loss on one session from its first NAK to its outcome.
//!
//! `packets` handles NAKs and their answers. `schedule` picks when to judge a loss, `verdicts`
//! judges it with a `receiver_model`, and `outcomes` counts the result. The losses themselves are
//! in the shard's `store`.

mod burst_loss;
mod context;
mod events;
mod latency;
mod loss;
mod outcomes;
mod packets;
mod past;
mod periods;
mod receiver;
mod receiver_model;
mod receivers;
mod recent_waits;
mod repairs;
mod schedule;
mod sliding_window;
mod store;
mod timer_estimates;
mod traces;
mod trail_samples;
mod unanswered;
mod verdicts;

use std::sync::Arc;

use context::LossKey;
pub use context::{ReportContext, SessionContext};
use events::LossEvents;
pub use periods::Periods;
use receivers::Receivers;
use repairs::Repairs;
use sliding_window::SlidingWindow;
pub use store::{LossId, LossStore, RepairId};
use timer_estimates::TimerEstimates;
use traces::Traces;
use trail_samples::TrailSamples;

use super::Shared;
use super::containers::SqnSet;
use crate::config::CoreConfig;
use crate::prefetch;
use crate::profile::Profile;
use crate::report::{Histogram, LossRecord, Recent};
use crate::time::{Nanos, Time};

#[derive(Default)]
pub struct Recovery {
    pub receivers: Receivers,
    /// How many losses are pending or remembered.
    losses: usize,
    /// The sequence numbers that some receiver waits for.
    unanswered: SqnSet,
    repairs: Repairs,
    events: LossEvents,
    trails: TrailSamples,
    /// The records of losses that an exit left, until it is known that the exit stands.
    exit_records: Vec<LossRecord>,
    last_nak: Time,
    last_ncf: Option<Time>,
    /// The capture has ended.
    at_end: bool,
    /// The recoveries since the last sweep, which adds them to the window and to the period.
    new_recoveries: Recent,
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
        prefetch::whole(&*self.timers.spacings);
        self.receivers.prefetch();
    }

    #[inline(always)]
    pub fn repair(&self, sqn: u64) -> Option<RepairId> {
        self.repairs.find(sqn)
    }

    pub fn is_idle(&self) -> bool {
        self.losses == 0 && self.repairs.len() == 0 && self.window.is_empty()
    }

    pub fn has_recent_naks(&self) -> bool {
        !self.window.is_empty()
    }

    /// How long a receiver that lacks a packet may stay quiet about it.
    pub fn settle_time(&self, profile: &Profile, config: &CoreConfig) -> Nanos {
        let suppress =
            self.timers.observed_suppress.max(profile.timers.nak_suppress_interval.into());
        suppress + config.engine.settle_margin.into()
    }

    /// Releases the quotas of a session that is retired. It has ended, so it has no loss.
    pub fn release(&mut self, shared: &mut Shared) {
        self.write_exit_records(shared);
        shared.receivers_have_gone |= self.receivers.len() > 0;
        shared.quotas.receivers.release(self.receivers.len());
    }

    /// How many receivers, pending losses and remembered entries it holds.
    pub fn quota_use(&self, store: &LossStore) -> [usize; 3] {
        let pending =
            self.repairs.losses(store).filter(|&id| store.losses[id].is_pending()).count();
        let counted = self.receivers.all().map(|it| it.counts.pending() - it.undecided);
        debug_assert_eq!(counted.sum::<u64>(), pending as u64);
        [self.receivers.len(), pending, self.repairs.len() + self.losses - pending]
    }
}
