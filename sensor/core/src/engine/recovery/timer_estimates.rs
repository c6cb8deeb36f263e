//! Measures the times between NAKs and their answers. UM's timers are inferred from these.

use std::sync::Arc;
use std::time::Duration;

use super::loss::Loss;
use super::receiver_model::ReceiverModel;
use super::repairs::{Answer, Repair};
use crate::report::{NakSpacings, NcfReason};
use crate::time::{Nanos, Time};

#[derive(Default)]
pub struct TimerEstimates {
    /// Shared with the snapshots.
    pub spacings: Arc<NakSpacings>,
    /// As of the last sweep. Working it out sorts the samples, which is too slow for each NAK.
    pub observed_suppress: Nanos,
    has_new_suppression: bool,
}

impl TimerEstimates {
    fn spacings(&mut self) -> &mut NakSpacings {
        Arc::make_mut(&mut self.spacings)
    }

    #[inline]
    pub fn first_nak(&mut self, wait: Nanos) {
        if self.spacings.first_naks.is_plausible(wait) {
            self.spacings().first_naks.add(wait);
        }
    }

    #[inline]
    pub fn backoff(&mut self, wait: Nanos) {
        if self.spacings.repeats.is_plausible(wait) {
            self.spacings().repeats.add(wait);
        }
    }

    /// Call for a repeated NAK, before `Loss::nak_again`. Returns the wait if it was a plain
    /// backoff. A far receiver's wait after an NCF is not used, because it includes a long round
    /// trip.
    #[inline]
    pub fn repeated_nak(
        &mut self,
        now: Time,
        loss: &Loss,
        repair: Option<&Repair>,
        &ReceiverModel { crossing_window, is_far, .. }: &ReceiverModel,
    ) -> Option<Nanos> {
        if now.after(loss.first_nak.at) > self.spacings.longest_asking.into() {
            self.spacings().longest_asking = now.since(loss.first_nak.at);
        }
        let previous = loss.last_nak.at;
        let since_previous =
            |at: &Time| *at + crossing_window >= previous && *at < now - crossing_window;
        let refused = repair.and_then(|repair| repair.refused.get());
        match refused.filter(|at| is_far || since_previous(at)) {
            Some(_) if is_far => None,
            Some(refused) => {
                self.spacings().after_ncfs.add(now.after(refused));
                self.has_new_suppression = true;
                None
            }
            None => Some(now.after(previous)),
        }
    }

    pub fn sweep(&mut self) {
        if std::mem::take(&mut self.has_new_suppression) {
            let typical = self.spacings.typical_suppression();
            self.observed_suppress = typical.map_or(Duration::ZERO, |(low, _)| low).into();
        }
    }

    /// Call for a retransmission or an NCF, before `Repair::answer`.
    #[inline]
    pub fn answer(&mut self, answer: Answer, repair: &Repair) {
        let Some(wait) = repair.resent.get().map(|at| answer.stamp.at.since(at)) else { return };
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
        let age = loss.noticeable.get().map(|noticeable| loss.last_nak.at.since(noticeable));
        if age > self.spacings.longest_before_giving_up {
            self.spacings().longest_before_giving_up = age;
        }
    }
}
