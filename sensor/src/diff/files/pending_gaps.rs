//! One session's gaps, NAKs and retransmissions, kept until it is clear where each loss happened.

use std::collections::{BTreeMap, VecDeque};

use crate::diff::Side;
use crate::diff::result::{Presence, RepairSeen, Totals};

const BITMAP_LEN: u64 = 64;

/// A range of sequence numbers that at least one side did not see.
struct PendingGap {
    first: u64,
    last: u64,
    presence: [Presence; 2],
    step: u64,
}

/// For each side, one bit for each of 64 sequence numbers.
#[derive(Clone, Copy, Default)]
struct RepairBitmap {
    naked: [u64; 2],
    resent: [u64; 2],
    /// The reading step at which a bit was last set.
    step: u64,
}

#[derive(Default)]
pub struct PendingGaps {
    gaps: VecDeque<PendingGap>,
    bitmaps: BTreeMap<u64, RepairBitmap>,
    located_below: u64,
}

impl PendingGaps {
    pub fn add_gap(&mut self, first: u64, last: u64, presence: [Presence; 2], step: u64) {
        match self.gaps.back_mut() {
            Some(gap) if gap.last + 1 == first && gap.presence == presence => {
                (gap.last, gap.step) = (last, step)
            }
            _ => self.gaps.push_back(PendingGap { first, last, presence, step }),
        }
    }

    /// Notes a NAK or a retransmission. False if the loss has already been located and counted.
    pub fn mark(&mut self, side: Side, sqn: u64, is_nak: bool, step: u64) -> bool {
        if sqn < self.located_below {
            return false;
        }
        let bitmap = self.bitmaps.entry(sqn / BITMAP_LEN).or_default();
        bitmap.step = step;
        (if is_nak { &mut bitmap.naked } else { &mut bitmap.resent })[side] |=
            1 << (sqn % BITMAP_LEN);
        true
    }

    pub fn len(&self) -> usize {
        self.gaps.len() + self.bitmaps.len()
    }

    pub fn steps(&self) -> impl Iterator<Item = u64> {
        let bitmaps = self.bitmaps.values().map(|bitmap| bitmap.step);
        self.gaps.iter().map(|gap| gap.step).chain(bitmaps)
    }

    /// Locates and counts the losses that have not changed since `step`, and then forgets them.
    pub fn close(&mut self, step: u64, compared: std::ops::Range<u64>, totals: &mut Totals) {
        let gaps = self.gaps.iter().take_while(|gap| gap.step <= step).map(|gap| gap.last + 1);
        let bitmaps = self.bitmaps.iter().filter(|(_, bitmap)| bitmap.step <= step);
        let ends = gaps.chain(bitmaps.map(|(number, _)| (number + 1) * BITMAP_LEN));
        let Some(end) = ends.max() else { return };
        let mut next = self.located_below.max(compared.start);
        self.located_below = self.located_below.max(end.min(compared.end));
        while next < self.located_below {
            let (presence, same_until) = match self.gaps.front() {
                Some(gap) if gap.first <= next => (gap.presence, gap.last),
                gap => ([Presence::Seen; 2], gap.map_or(u64::MAX, |gap| gap.first - 1)),
            };
            let (repair, repair_until) = self.repair(next);
            let last = same_until.min(repair_until).min(self.located_below - 1);
            totals.locate(next, last, presence, repair);
            next = last + 1;
            self.gaps.pop_front_if(|gap| gap.last < next);
        }
        self.bitmaps = self.bitmaps.split_off(&(end / BITMAP_LEN));
    }

    /// The NAKs and retransmissions seen for `sqn`, and the last number with the same answer.
    fn repair(&self, sqn: u64) -> (RepairSeen, u64) {
        let (number, bit) = (sqn / BITMAP_LEN, sqn % BITMAP_LEN);
        let bitmap = match self.bitmaps.range(number..).next() {
            Some((&found, bitmap)) if found == number => bitmap,
            Some((later, _)) => return (RepairSeen::default(), later * BITMAP_LEN - 1),
            None => return (RepairSeen::default(), u64::MAX),
        };
        let marked = bitmap.naked[0] | bitmap.naked[1] | bitmap.resent[0] | bitmap.resent[1];
        let unmarked = u64::from((marked >> bit).trailing_zeros()).min(BITMAP_LEN - bit);
        let is_set = |bits: u64| bits >> bit & 1 == 1;
        let repair =
            RepairSeen { naked: bitmap.naked.map(is_set), resent: bitmap.resent.map(is_set) };
        (repair, sqn + unmarked.saturating_sub(1))
    }
}
