//! Detects loss at the mirror. If the sensor misses an original and no receiver NAKs it, then the
//! network delivered it and only the mirror lost it.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::intervals::Intervals;
use crate::time::{Nanos, Time};

/// Gaps are added up over this period before the mirror is held responsible.
const TOTALS_PERIOD: Duration = Duration::from_secs(60);

/// The originals that were found missing between two sweeps.
struct Gap {
    found: Time,
    /// The lead at the previous sweep and at this one. The missing originals lie between them.
    leads: (u64, u64),
    missing: u64,
    /// Of those, the ones that were NAKed, were resent or came late.
    explained: u64,
    /// Some had left the source's window before the gap showed, so nobody could NAK them.
    outgrew_window: bool,
}

/// The sums over the gaps that were judged since `began`.
#[derive(Clone, Copy, Default)]
struct GapTotals {
    began: Time,
    missing: u64,
    unexplained: u64,
    reported: u64,
}

impl GapTotals {
    fn with(self, gap: &Gap) -> Self {
        let new = Self { began: gap.found, ..Self::default() };
        let totals = if self.began + TOTALS_PERIOD < gap.found { new } else { self };
        let unexplained = totals.unexplained + gap.missing.saturating_sub(gap.explained);
        Self { missing: totals.missing + gap.missing, unexplained, ..totals }
    }

    /// A few NAKs may be late or lost, so up to a tenth of the missing originals may go
    /// unexplained.
    fn new_mirror_losses(self) -> u64 {
        if self.unexplained > self.missing / 10 { self.unexplained - self.reported } else { 0 }
    }
}

#[derive(Default)]
pub struct MirrorGaps {
    /// The lead and the count of unseen originals at the last sweep.
    lead: u64,
    unseen: u64,
    /// Since the last sweep: originals that came late, and new missing ones that were explained.
    came_late: u64,
    explained: u64,
    /// Gaps that a NAK may still explain, oldest first.
    waiting: VecDeque<Gap>,
    totals: GapTotals,
    mirror_losses: Intervals<16>,
}

impl MirrorGaps {
    /// An unseen original was NAKed or resent.
    pub fn explain(&mut self, sqn: u64) {
        let place = self.waiting.partition_point(|gap| gap.leads.1 < sqn);
        match self.waiting.get_mut(place) {
            Some(gap) => gap.explained += u64::from(sqn > gap.leads.0),
            None => self.explained += u64::from(sqn > self.lead),
        }
    }

    /// An unseen original has come after all.
    pub fn came_late(&mut self, sqn: u64) {
        self.came_late += 1;
        self.explain(sqn);
    }

    /// Judges each gap that is `nak_timeout` old. Calls `report` with the time and size of each
    /// loss, and with whether its gap was longer than `window`.
    pub fn sweep(
        &mut self,
        now: Time,
        (lead, unseen): (u64, u64),
        window: Option<u64>,
        nak_timeout: Nanos,
        mut report: impl FnMut(Time, u64, bool),
    ) {
        let missing = (unseen + std::mem::take(&mut self.came_late)).saturating_sub(self.unseen);
        let explained = std::mem::take(&mut self.explained);
        if missing > 0 {
            let leads = (self.lead, lead);
            let outgrew_window = window.is_some_and(|window| missing > window);
            self.waiting.push_back(Gap { found: now, leads, missing, explained, outgrew_window });
        }
        (self.lead, self.unseen) = (lead, unseen);
        while let Some(gap) = self.waiting.pop_front_if(|gap| gap.found + nak_timeout <= now) {
            self.totals = self.totals.with(&gap);
            let lost = self.totals.new_mirror_losses();
            if lost > 0 {
                self.totals.reported += lost;
                self.mirror_losses.add(gap.found, gap.found);
                report(gap.found, lost, gap.outgrew_window);
            }
        }
    }

    /// Whether receivers have NAKed the gap of that sweep. None once it has been judged.
    pub fn was_naked(&self, found: Time) -> Option<bool> {
        let gap = self.waiting.iter().find(|gap| gap.found == found)?;
        Some(gap.explained > if gap.outgrew_window { 0 } else { gap.missing / 2 })
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The count of all unseen originals, and of those whose time for a NAK has passed.
    pub fn unseen(&self) -> (u64, u64) {
        let waiting: u64 = self.waiting.iter().map(|gap| gap.missing).sum();
        (self.unseen, self.unseen.saturating_sub(waiting))
    }

    /// Whether the mirror lost originals of this session in `span`. A gap that is not yet judged
    /// counts if it was found before `due`, since its first NAKs would then have come.
    pub fn mirror_lost_in(&self, span: &RangeInclusive<Time>, due: Time) -> bool {
        let waiting =
            self.waiting.iter().filter(|gap| gap.found <= due && span.contains(&gap.found));
        self.mirror_losses.overlap(span)
            || waiting.fold(GapTotals::default(), GapTotals::with).new_mirror_losses() > 0
    }
}
