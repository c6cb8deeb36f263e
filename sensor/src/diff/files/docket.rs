//! One session's gaps, NAKs and retransmissions, kept until it is clear where each loss happened.

use std::collections::{BTreeMap, VecDeque};

use crate::diff::Side;
use crate::diff::outcome::{Presence, Repair, Tally};

const PAGE_LEN: u64 = 64;

/// A range of sequence numbers that at least one side did not see.
struct Gap {
    first: u64,
    last: u64,
    presence: [Presence; 2],
    step: u64,
}

/// For each side, one bit for each of 64 sequence numbers.
#[derive(Clone, Copy, Default)]
struct Page {
    naked: [u64; 2],
    resent: [u64; 2],
    /// The reading step at which a bit was last set.
    step: u64,
}

#[derive(Default)]
pub struct Docket {
    gaps: VecDeque<Gap>,
    pages: BTreeMap<u64, Page>,
    placed_below: u64,
}

impl Docket {
    pub fn gap(&mut self, first: u64, last: u64, presence: [Presence; 2], step: u64) {
        match self.gaps.back_mut() {
            Some(gap) if gap.last + 1 == first && gap.presence == presence => {
                (gap.last, gap.step) = (last, step)
            }
            _ => self.gaps.push_back(Gap { first, last, presence, step }),
        }
    }

    /// Notes a NAK or a retransmission. False if the loss has already been located and counted.
    pub fn mark(&mut self, side: Side, sqn: u64, is_nak: bool, step: u64) -> bool {
        if sqn < self.placed_below {
            return false;
        }
        let page = self.pages.entry(sqn / PAGE_LEN).or_default();
        page.step = step;
        (if is_nak { &mut page.naked } else { &mut page.resent })[side] |= 1 << (sqn % PAGE_LEN);
        true
    }

    pub fn len(&self) -> usize {
        self.gaps.len() + self.pages.len()
    }

    pub fn steps(&self) -> impl Iterator<Item = u64> {
        let pages = self.pages.values().map(|page| page.step);
        self.gaps.iter().map(|gap| gap.step).chain(pages)
    }

    /// Locates and counts the losses that have not changed since `step`, and then forgets them.
    pub fn close(&mut self, step: u64, compared: std::ops::Range<u64>, tally: &mut Tally) {
        let gaps = self.gaps.iter().take_while(|gap| gap.step <= step).map(|gap| gap.last + 1);
        let pages = self.pages.iter().filter(|(_, page)| page.step <= step);
        let ends = gaps.chain(pages.map(|(number, _)| (number + 1) * PAGE_LEN));
        let Some(end) = ends.max() else { return };
        let mut next = self.placed_below.max(compared.start);
        self.placed_below = self.placed_below.max(end.min(compared.end));
        while next < self.placed_below {
            let (presence, same_until) = match self.gaps.front() {
                Some(gap) if gap.first <= next => (gap.presence, gap.last),
                gap => ([Presence::Seen; 2], gap.map_or(u64::MAX, |gap| gap.first - 1)),
            };
            let (repair, repair_until) = self.repair(next);
            let last = same_until.min(repair_until).min(self.placed_below - 1);
            tally.place(next, last, presence, repair);
            next = last + 1;
            self.gaps.pop_front_if(|gap| gap.last < next);
        }
        self.pages = self.pages.split_off(&(end / PAGE_LEN));
    }

    /// The NAKs and retransmissions seen for `sqn`, and the last number with the same answer.
    fn repair(&self, sqn: u64) -> (Repair, u64) {
        let (number, bit) = (sqn / PAGE_LEN, sqn % PAGE_LEN);
        let page = match self.pages.range(number..).next() {
            Some((&found, page)) if found == number => page,
            Some((later, _)) => return (Repair::default(), later * PAGE_LEN - 1),
            None => return (Repair::default(), u64::MAX),
        };
        let marked = page.naked[0] | page.naked[1] | page.resent[0] | page.resent[1];
        let unmarked = u64::from((marked >> bit).trailing_zeros()).min(PAGE_LEN - bit);
        let is_set = |bits: u64| bits >> bit & 1 == 1;
        let repair = Repair { naked: page.naked.map(is_set), resent: page.resent.map(is_set) };
        (repair, sqn + unmarked.saturating_sub(1))
    }
}
