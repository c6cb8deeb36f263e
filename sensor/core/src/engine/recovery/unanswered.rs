//! The losses that wait for a retransmission. Each repair has a list of its own, and bitmaps give
//! the oldest of the session and of each receiver.

use super::loss::Stage;
use super::store::{LossId, LossStore, RepairId};
use super::{Recovery, SessionContext};
use crate::time::Time;

/// A loss's neighbours in its repair's list.
#[derive(Clone, Copy, Default)]
pub struct Neighbours {
    previous: Option<LossId>,
    next: Option<LossId>,
}

impl LossStore {
    pub(super) fn unanswered(&self, repair: RepairId) -> impl Iterator<Item = LossId> {
        let first = self.repairs[repair].first_unanswered;
        std::iter::successors(first, |&id| self.losses[id].neighbours.next)
    }
}

impl Recovery {
    pub fn oldest_unanswered(&self) -> u64 {
        self.unanswered.lowest().unwrap_or(u64::MAX)
    }

    /// Makes an open loss unanswered. No other code may set that stage.
    #[inline(always)]
    pub(super) fn await_answer(&mut self, store: &mut LossStore, id: LossId) {
        let loss = &mut store.losses[id];
        let Some(repair) = loss.repair.filter(|_| loss.stage != Stage::Unanswered) else { return };
        let next = store.repairs[repair].first_unanswered.replace(id);
        (loss.stage, loss.neighbours) = (Stage::Unanswered, Neighbours { previous: None, next });
        self.receivers[loss.receiver].unanswered.add(loss.sqn);
        match next {
            Some(next) => store.losses[next].neighbours.previous = Some(id),
            None => self.unanswered.add(loss.sqn),
        }
    }

    /// Gives a loss another stage than unanswered.
    #[inline(always)]
    pub(super) fn stop_waiting(&mut self, ctx: &mut SessionContext<'_>, id: LossId, stage: Stage) {
        let store = &mut ctx.shared.losses;
        let loss = &mut store.losses[id];
        let (sqn, repair, Neighbours { previous, next }) = (loss.sqn, loss.repair, loss.neighbours);
        let receiver = &mut self.receivers[loss.receiver];
        receiver.note_lag(ctx.sequence);
        if std::mem::replace(&mut loss.stage, stage) != Stage::Unanswered {
            return;
        }
        receiver.unanswered.remove(sqn);
        next.into_iter().for_each(|next| store.losses[next].neighbours.previous = previous);
        match (previous, repair) {
            (Some(previous), _) => store.losses[previous].neighbours.next = next,
            (None, Some(repair)) => store.repairs[repair].first_unanswered = next,
            (None, None) => {}
        }
        if previous.is_none() && next.is_none() {
            self.unanswered.remove(sqn);
        }
    }

    #[inline(always)]
    pub(super) fn answer(&mut self, ctx: &mut SessionContext<'_>, id: LossId, at: Time) {
        self.stop_waiting(ctx, id, Stage::Answered(at));
    }
}
