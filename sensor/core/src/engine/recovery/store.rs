//! The losses and repairs of all of a shard's sessions, and their timers.

use super::loss::Loss;
use super::repairs::Repair;
use crate::engine::containers::{Handle, Slab, Wheel};

pub type LossId = Handle<Loss>;
pub type RepairId = Handle<Repair>;

/// Each loss and each repair has exactly one timer. A timer has the slot of its session.
#[derive(Default)]
pub struct LossStore {
    pub losses: Slab<Loss>,
    pub repairs: Slab<Repair>,
    /// When to look at each loss again.
    pub checks: Wheel<(u32, LossId)>,
    /// When each repair may be forgotten.
    pub expiries: Wheel<(u32, RepairId)>,
}

impl LossStore {
    #[inline(always)]
    pub fn prefetch_losses_of(&self, repair: RepairId) {
        const MOST: usize = 4;
        self.repairs[repair].losses().take(MOST).for_each(|loss| self.losses.prefetch(loss));
    }

    #[inline(always)]
    pub fn repair_of(&self, loss: &Loss) -> Option<&Repair> {
        loss.repair.map(|id| &self.repairs[id])
    }
}
