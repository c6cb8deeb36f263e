//! Measures the times between NAKs and their answers. UM's timers are inferred from these.

use std::sync::Arc;
use std::time::Duration;

use super::loss::Loss;
use super::repairs::{Answer, Repair};
use crate::report::{NakSpacings, NcfReason};
use crate::time::Time;

#[derive(Default)]
pub struct TimerEstimates {
    /// Shared with the snapshots.
    pub spacings: Arc<NakSpacings>,
    pub observed_suppress: Duration,
}

impl TimerEstimates {
    fn spacings(&mut self) -> &mut NakSpacings {
        Arc::make_mut(&mut self.spacings)
    }

    pub fn first_nak(&mut self, wait: Duration) {
        if self.spacings.first_naks.is_plausible(wait) {
            self.spacings().first_naks.add(wait);
        }
    }

    pub fn backoff(&mut self, wait: Duration) {
        if self.spacings.repeats.is_plausible(wait) {
            self.spacings().repeats.add(wait);
        }
    }

    /// Call for a repeated NAK, before `Loss::nak_again`. Returns the wait if it was a plain
    /// backoff. A far receiver's wait after an NCF is not used, because it includes a long round
    /// trip.
    pub fn repeated_nak(
        &mut self,
        now: Time,
        loss: &Loss,
        repair: Option<&Repair>,
        (crossing, is_far): (Duration, bool),
    ) -> Option<Duration> {
        if now.since(loss.first_nak.at) > self.spacings.longest_asking {
            self.spacings().longest_asking = now.since(loss.first_nak.at);
        }
        let previous = loss.last_nak.at;
        let since_previous = |at: &Time| *at + crossing >= previous && *at < now - crossing;
        let refused = repair.and_then(|repair| repair.refused);
        match refused.filter(|at| is_far || since_previous(at)) {
            Some(_) if is_far => None,
            Some(refused) => {
                let spacings = self.spacings();
                spacings.after_ncfs.add(now.since(refused));
                self.observed_suppress =
                    spacings.typical_suppression().map_or(Duration::ZERO, |(low, _)| low);
                None
            }
            None => Some(now.since(previous)),
        }
    }

    /// Call for a retransmission or an NCF, before `Repair::answer`.
    pub fn answer(&mut self, answer: Answer, repair: &Repair) {
        let Some(wait) = repair.resent.map(|at| answer.stamp.at.since(at)) else { return };
        let known = &self.spacings;
        match answer.refusal {
            None if known.shortest_between_resends.is_none_or(|shortest| wait < shortest) => {
                self.spacings().shortest_between_resends = Some(wait);
            }
            Some(NcfReason::Ignored) if known.longest_ignored < Some(wait) => {
                self.spacings().longest_ignored = Some(wait)
            }
            _ => {}
        }
    }

    /// The receiver got no answer for this loss, and has stopped NAKing it.
    pub fn stopped_asking(&mut self, loss: &Loss) {
        let age = loss.noticeable.map(|noticeable| loss.last_nak.at.since(noticeable));
        if age > self.spacings.longest_before_giving_up {
            self.spacings().longest_before_giving_up = age;
        }
    }
}
