//! The rules that give a loss its outcome. `docs/figures.md` draws them as a diagram.
//!
//! A receiver never says that a retransmission arrived. Its silence proves a repair only if another
//! NAK was due. All times are those at the mirror.

use super::loss::Loss;
use super::receiver_model::ReceiverModel;
use crate::report::{LossCause, LossReason};
use crate::time::{Nanos, Time};

/// A receiver that stops after this many unanswered NAKs has reached its generation interval.
pub const MANY_UNANSWERED_NAKS: u8 = 4;
/// A receiver that missed this many retransmissions of one datagram may have given up.
const MANY_MISSES: u8 = 4;
/// A receiver that missed this many, and more than its miss rate explains, hears nothing at all.
const MISSES_OF_A_DEAF_RECEIVER: u8 = 8;
/// A receiver that goes on asking keeps a loss pending for this long at most.
const MAX_PENDING_TIME: Nanos = Nanos::from_secs(120);

/// What the wire has shown of one loss.
#[derive(Clone, Copy)]
pub struct LossFacts<'a> {
    pub loss: &'a Loss,
    pub now: Time,
    /// The capture has ended, so no further packet will come.
    pub at_end: bool,
    pub first_nak: Time,
    pub last_nak: Time,
    /// The first retransmission that the receiver has not shown it missed.
    pub answer: Option<Time>,
    /// The last NCF for this datagram that could delay the next NAK.
    pub refused: Option<Time>,
    pub last_ncf: Option<Time>,
    pub left_window: Option<Time>,
    pub source_heard: Option<Time>,
    pub source_exited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Judge the loss again at that time.
    Wait(Time),
    Settle(Verdict),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// `at` is the time of the retransmission that repaired it.
    Recovered {
        at: Time,
        unproven: bool,
    },
    Unrecovered {
        reason: LossReason,
        cause: LossCause,
        in_doubt: bool,
    },
    /// The sensor has never heard the source, so the loss stays pending in the counts.
    Unknown,
}

#[inline]
pub fn judge(facts: &LossFacts<'_>, model: &ReceiverModel) -> Decision {
    let loss = Deadlines::new(facts, model);
    match facts.answer {
        Some(answer) => loss.answered(answer),
        None => loss.unanswered(),
    }
}

/// An unrecovered loss is certain only if the sensor and the mirror dropped nothing in this span.
pub fn span_to_watch(facts: &LossFacts<'_>, model: &ReceiverModel) -> (Time, Time) {
    let gives_up = Deadlines::new(facts, model).gives_up_by.max(facts.last_nak);
    (facts.first_nak, facts.now.min(gives_up + model.settle_time))
}

/// The deadlines of one loss, worked out from its receiver's timers.
struct Deadlines<'a> {
    facts: &'a LossFacts<'a>,
    model: &'a ReceiverModel,
    /// The receiver gives up between these two times.
    gives_up_from: Time,
    gives_up_by: Time,
    /// The latest time for another NAK, if the receiver still lacks the datagram and has not given
    /// up.
    next_nak: Time,
}

impl<'a> Deadlines<'a> {
    #[inline]
    fn new(facts: &'a LossFacts<'a>, model: &'a ReceiverModel) -> Self {
        // After an outage a receiver notices a gap long after it could have. Its first NAK says when.
        let held = if facts.loss.maybe_suppressed { model.suppress } else { Nanos::ZERO };
        let slowest_nak = model.longest_round_trip + model.longest_initial_backoff + held;
        let noticed_from =
            (facts.first_nak - slowest_nak).max(facts.loss.noticeable.get().unwrap_or_default());
        let noticed_by = (facts.first_nak - model.shortest_round_trip).max(noticed_from);
        // Any NCF for the datagram puts off the NAKs of every receiver that lacks it.
        let suppressed = facts.refused.map(|at| at + model.longest_round_trip + model.suppress);
        Self {
            facts,
            model,
            gives_up_from: noticed_from + model.shortest_generation,
            gives_up_by: noticed_by + model.longest_generation,
            next_nak: (facts.last_nak + model.longest_backoff).max(suppressed.unwrap_or_default()),
        }
    }

    fn answered(&self, answer: Time) -> Decision {
        let Self { facts, model, .. } = *self;
        if self.had_given_up(answer) {
            return unrecovered(LossReason::NakExpired, LossCause::AnsweredTooLate, false);
        }
        let settles = answer.max(facts.last_nak) + model.settle_time;
        if facts.now < settles && !facts.at_end {
            return Decision::Wait(settles);
        }
        // A NAK leaves the receiver half a round trip before it passes the mirror, and what the
        // receiver knows then passed the mirror half a round trip earlier.
        let next_nak = match self.next_nak > answer {
            true => self.next_nak,
            false => answer + model.longest_backoff,
        };
        let decided = (next_nak - model.shortest_round_trip).max(answer);
        let misses_most = model.miss_rate.misses_most();
        let hears_again = model.last_repair > facts.loss.last_missed;
        let probably_missed =
            misses_most || !hears_again && !model.miss_rate.explains(facts.loss.misses);
        // If the last NAK probably left the receiver after the answer arrived, the answer was
        // missed.
        let was_missed =
            answer + model.likely_round_trip.max(model.shortest_round_trip) < facts.last_nak;
        let reason = if facts.left_window.is_some_and(|at| at <= decided.min(self.gives_up_from)) {
            LossReason::WindowAdvance
        } else if self.gives_up_from <= decided {
            LossReason::NakExpired
        } else if facts.now < next_nak && (!facts.at_end || misses_most || was_missed) {
            return Decision::Wait(next_nak);
        } else {
            // The silence may also mean that it gave up, if its generation interval is below the
            // default.
            let may_have_given_up =
                (probably_missed || facts.loss.misses >= MANY_MISSES) && !model.knows_generation;
            // A receiver that died is silent too.
            let unproven =
                may_have_given_up || was_missed && model.likely_round_trip == Nanos::ZERO;
            return Decision::Settle(Verdict::Recovered { at: answer, unproven });
        };
        if was_missed {
            return unrecovered(reason, LossCause::MissedAnswers, true);
        } else if !probably_missed {
            return Decision::Settle(Verdict::Recovered { at: answer, unproven: true });
        }
        let is_deaf =
            facts.loss.misses >= MISSES_OF_A_DEAF_RECEIVER && !hears_again && !facts.loss.heard_ncf;
        unrecovered(reason, LossCause::ProbablyMissedLast, !is_deaf)
    }

    fn had_given_up(&self, answer: Time) -> bool {
        let Self { facts, model, .. } = *self;
        // An NCF that came after the answer cannot explain why the receiver was silent before it.
        let was_not_put_off = facts.refused >= Some(answer) && facts.loss.unanswered_naks > 0;
        let due =
            if was_not_put_off { facts.last_nak + model.longest_backoff } else { self.next_nak };
        let had_stopped = answer > due + model.longest_backoff;
        match model.knows_generation {
            true => answer > self.gives_up_by,
            false => {
                had_stopped
                    && (answer > self.gives_up_by
                        || facts.loss.unanswered_naks >= MANY_UNANSWERED_NAKS)
            }
        }
    }

    fn unanswered(&self) -> Decision {
        let Self { facts, model, .. } = *self;
        let last_nak_due = match (facts.at_end, model.knows_generation) {
            (true, _) => facts.last_nak,
            (false, true) => facts.last_nak + model.longest_backoff,
            (false, false) => self.next_nak,
        };
        let longest = facts.first_nak + MAX_PENDING_TIME.max(model.configured_generation);
        let expires = self.gives_up_by.max(last_nak_due + model.answer_grace).min(longest);
        let heard_since = facts.source_heard > Some(facts.last_nak);
        let has_expired = heard_since && self.gives_up_by <= facts.now;

        let reason = if heard_since && expires <= facts.now {
            LossReason::NakExpired
        } else if facts.source_exited {
            if has_expired { LossReason::NakExpired } else { LossReason::SourceExit }
        } else if facts.left_window.is_some() {
            if has_expired { LossReason::NakExpired } else { LossReason::WindowAdvance }
        } else if facts.now < expires {
            return Decision::Wait(expires.min(facts.now + model.settle_time));
        } else if facts.source_heard.is_none() {
            return Decision::Settle(Verdict::Unknown);
        } else {
            // The source's next packet, or its exit, will say which it is.
            return Decision::Wait(facts.now + model.longest_backoff);
        };
        let cause = match facts.loss.misses > 0 && facts.loss.unanswered_naks < MANY_UNANSWERED_NAKS
        {
            true => LossCause::MissedAnswers,
            false => LossCause::NotAnswered,
        };
        unrecovered(reason, cause, heard_since && self.stopped_early())
    }

    /// Whether the receiver stopped asking long before it had to. It then most likely got a
    /// retransmission that the mirror dropped.
    fn stopped_early(&self) -> bool {
        let Self { facts, model, .. } = *self;
        // In UM, an NCF for any datagram can put off all of a receiver's NAKs.
        let put_off = facts.last_ncf.is_some_and(|at| at + model.suppress >= facts.last_nak);
        let overdue = match put_off {
            true => facts.last_nak + model.settle_time,
            false => self.next_nak + model.longest_backoff,
        };
        !facts.loss.proves_loss && overdue < facts.now.min(self.gives_up_from)
    }
}

fn unrecovered(reason: LossReason, cause: LossCause, in_doubt: bool) -> Decision {
    Decision::Settle(Verdict::Unrecovered { reason, cause, in_doubt })
}
