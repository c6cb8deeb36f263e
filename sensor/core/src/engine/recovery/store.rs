//! The losses and repairs of all of a shard's sessions, and their timers.

use super::loss::Loss;
use super::repairs::Repair;
use crate::engine::containers::{Handle, Keyed, Slab, Wheel};

pub type LossId = Handle<Keyed<Loss>>;
pub type RepairId = Handle<Keyed<Repair>>;

/// Each loss and each repair has exactly one timer. A timer has the slot of its session.
#[derive(Default)]
pub struct LossStore {
    pub losses: Slab<Keyed<Loss>>,
    pub repairs: Slab<Keyed<Repair>>,
    /// When to look at each loss again.
    pub checks: Wheel<(u32, LossId)>,
    /// When each repair may be forgotten.
    pub expiries: Wheel<(u32, RepairId)>,
}

impl LossStore {
    /// The repair of a loss that is pending, or that an exit left.
    #[inline(always)]
    pub fn repair_of(&self, loss: &Loss) -> Option<&Repair> {
        loss.repair.map(|id| &*self.repairs[id])
    }
}
