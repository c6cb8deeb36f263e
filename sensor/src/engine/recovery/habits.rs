//! What NAKs and their answers reveal of the timers at both ends.

use std::sync::Arc;
use std::time::Duration;

use super::loss::{Loss, Repeat, Stage};
use super::repairs::{Answer, Repair};
use crate::config::EngineConfig;
use crate::report::{NakSpacings, NcfReason, RefusedRepeat, RefusedRepeats};
use crate::time::Time;

/// After this many NAKs with no answer, only its generation interval stops a receiver.
const NAKS_IN_VAIN: u8 = 4;

#[derive(Default)]
pub struct Habits {
    /// Shared with the snapshots.
    pub spacings: Arc<NakSpacings>,
    pub refused_repeats: RefusedRepeats,
    pub observed_suppress: Duration,
}

impl Habits {
    fn spacings(&mut self) -> &mut NakSpacings {
        Arc::make_mut(&mut self.spacings)
    }

    pub fn first_nak(&mut self, wait: Duration) {
        if self.spacings.first_naks.is_plausible_draw(wait) {
            self.spacings().first_naks.add(wait);
        }
    }

    /// Tells the loss of an NCF for its last NAK. An NCF itself touches no loss, or it would cost
    /// as much as there are receivers waiting.
    pub fn catch_up(&mut self, sqn: u64, loss: &mut Loss, repair: &Repair, config: &EngineConfig) {
        let nak = loss.last_nak;
        if repair.refused.is_none_or(|at| at + config.crossing_window < nak.at) {
            return;
        }
        loss.shown_unanswered = true;
        let is_prompt =
            |at: Time| nak.at <= at + config.crossing_window && at <= nak.at + config.answer_grace;
        let ignoring = repair
            .answers
            .iter()
            .find(|it| it.refusal == Some(NcfReason::Ignored) && is_prompt(it.mark.at));
        if let Some(ncf) = ignoring.filter(|_| loss.repeat == Repeat::MissedAnswer) {
            loss.repeat = Repeat::TooSoon;
            self.refused_repeats.refused += 1;
            let resent =
                repair.answers.iter().rfind(|it| it.refusal.is_none() && it.mark.at < nak.at);
            self.refused_repeats.example =
                self.refused_repeats.example.or(resent.map(|resent| RefusedRepeat {
                    sqn: sqn as u32,
                    after: nak.at.since(resent.mark.at),
                    nak_frame: nak.frame,
                    ncf_frame: ncf.mark.frame,
                }));
        }
    }

    /// Another NAK for the loss, before the loss itself takes it.
    pub fn repeated_nak(
        &mut self,
        now: Time,
        loss: &mut Loss,
        repair: Option<&Repair>,
        config: &EngineConfig,
    ) {
        let previous = loss.last_nak.at;
        let since_previous = |at: &Time| {
            *at + config.crossing_window >= previous && *at < now - config.crossing_window
        };
        let refused = repair.and_then(|repair| repair.refused).filter(since_previous);
        let resent = repair.and_then(|repair| repair.resent).filter(since_previous);
        let wait = now.since(previous);
        if let Some(refused) = refused {
            let spacings = self.spacings();
            spacings.after_ncfs.add(now.since(refused));
            self.observed_suppress =
                spacings.typical_suppression().map_or(Duration::ZERO, |(low, _)| low);
        } else if self.spacings.repeats.is_plausible_draw(wait) {
            self.spacings().repeats.add(wait);
        }
        if now.since(loss.first_nak.at) > self.spacings.longest_asking {
            self.spacings().longest_asking = now.since(loss.first_nak.at);
        }

        let missed =
            matches!(loss.stage, Stage::Answered(at) if at <= previous + config.answer_grace);
        self.refused_repeats.repeats += u64::from(missed);
        loss.repeat = if missed { Repeat::MissedAnswer } else { Repeat::Plain };
        loss.naks_in_vain =
            if refused.or(resent).is_some() { 0 } else { loss.naks_in_vain.saturating_add(1) };
    }

    /// A retransmission or an NCF, before the repair takes it.
    pub fn answer(&mut self, answer: Answer, repair: &Repair) {
        let Some(wait) = repair.resent.map(|at| answer.mark.at.since(at)) else { return };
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

    /// The receiver has not NAKed this loss for a long time, though it never got an answer.
    pub fn stopped_asking(&mut self, loss: &Loss) {
        let age = loss.noticeable.map(|noticeable| loss.last_nak.at.since(noticeable));
        if loss.naks_in_vain >= NAKS_IN_VAIN && age > self.spacings.longest_before_giving_up {
            self.spacings().longest_before_giving_up = age;
        }
    }
}
