//! One sequence number that one receiver has NAKed.

use smallvec::SmallVec;

use super::context::Stamp;
use super::receiver_model::ReceiverModel;
use super::receivers::ReceiverId;
use super::repairs::Repair;
use super::store::RepairId;
use super::unanswered::Neighbours;
use crate::report::Certainty;
use crate::time::{MaybeTime, Time};

const MAX_REPEATS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Stage {
    /// Its first NAK is being handled.
    #[default]
    New,
    Unanswered,
    /// A retransmission passed at that time. The receiver may have missed that too.
    Answered(Time),
    /// Unrecovered because the source exited. It is pending again if the exit proves false.
    LeftByExit(Certainty),
    /// Kept for a while, so that a late NAK is not counted as a new loss. `proven`: surely
    /// recovered.
    Settled {
        proven: bool,
    },
}

#[derive(Default)]
pub struct Loss {
    pub sqn: u64,
    pub stage: Stage,
    pub receiver: ReceiverId,
    /// None only in a free place of the store.
    pub repair: Option<RepairId>,
    pub neighbours: Neighbours,
    /// When the receiver could first notice the gap, if the sensor saw that.
    pub noticeable: MaybeTime,
    /// An NCF may have delayed the first NAK.
    pub maybe_suppressed: bool,
    pub first_nak: Stamp,
    pub last_nak: Stamp,
    /// The earliest NAKs between the first and the last.
    pub middle_naks: Option<Box<SmallVec<[Stamp; 3]>>>,
    pub naks: u32,
    /// NAKs in a row that got no answer at all.
    pub unanswered_naks: u8,
    /// How many retransmissions the receiver missed, as its NAKs show, and the time of the latest.
    pub misses: u8,
    pub last_missed: Time,
    /// The NAK before the last was answered at once, and the receiver missed that answer.
    pub missed_own_answer: bool,
    /// The last NAK came later than any backoff, so the receiver must have heard an NCF.
    pub heard_ncf: bool,
    /// Whether one of its own NAKs got an NCF.
    pub was_refused: bool,
    /// The receiver surely lacked the datagram, whatever the mirror dropped: its last NAK repeated
    /// an unanswered one, or was refused because of a retransmission that the sensor saw.
    pub proves_loss: bool,
}

impl Loss {
    pub fn is_pending(&self) -> bool {
        matches!(self.stage, Stage::Unanswered | Stage::Answered(_))
    }

    #[inline]
    pub fn nak_again(&mut self, nak: Stamp, repair: Option<&Repair>, model: &ReceiverModel) {
        let (previous, known_by) = (self.last_nak.at, nak.at - model.longest_round_trip);
        let resent = repair.and_then(|repair| repair.resent.get());
        let missed = repair.and_then(|repair| repair.resends().rfind(|&at| at <= known_by));
        if let Some(missed) = missed.filter(|&at| at >= self.first_nak.at && at > self.last_missed)
        {
            (self.misses, self.last_missed) = (self.misses.saturating_add(1), missed);
        }
        self.missed_own_answer = matches!(self.stage, Stage::Answered(at)
            if at <= known_by && at <= previous + model.answer_grace && resent == Some(at));
        let refused = repair.and_then(|repair| repair.refused.get());
        self.heard_ncf = refused.is_some() && nak.at.after(previous) > model.longest_backoff;
        let last_answer = resent.max(refused);
        let was_answered = last_answer >= Some(previous - model.shortest_round_trip);
        self.unanswered_naks =
            if was_answered { 0 } else { self.unanswered_naks.saturating_add(1) };
        self.proves_loss =
            nak.at.after(previous) * self.unanswered_naks.into() > model.longest_round_trip;

        if self.naks > 1 && !matches!(self.stage, Stage::Settled { .. }) {
            let middle = self.middle_naks.get_or_insert_default();
            if middle.len() < MAX_REPEATS {
                middle.push(self.last_nak);
            }
        }
        self.naks = self.naks.saturating_add(1);
        self.last_nak = nak;
    }

    /// The retransmission that may have repaired this loss: the first one that the last NAK does
    /// not show as missed. If there is none, the latest one that may have crossed that NAK.
    #[inline]
    pub fn answer(&self, repair: &Repair, model: &ReceiverModel) -> Option<Time> {
        let nak = self.last_nak.at;
        let noted = if let Stage::Answered(at) = self.stage { Some(at) } else { None };
        let in_time = |at: &Time| *at + model.shortest_round_trip >= nak;
        let first = noted.into_iter().chain(repair.resends()).filter(in_time).min();
        first.or(repair.resent.get().filter(|&at| at + model.longest_round_trip >= nak))
    }
}
