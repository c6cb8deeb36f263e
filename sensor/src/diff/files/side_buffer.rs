//! Holds one side's originals of one session, in order, until the other side's are read.
//!
//! Age is counted in batches read, not in time, so wrong timestamps cannot make the buffer grow.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use sensor_core::time::Time;

use super::reader::PacketEvent;
use crate::diff::result::Presence;

/// A longer jump in sequence numbers may be a corrupt packet, so a second packet must confirm it.
const MAX_TRUSTED_JUMP: u64 = 1 << 10;
const MAX_LAG: u64 = 1 << 16;
/// After this many batches, an original's time, length and digest are dropped to save memory.
const KEEP_BATCHES: u16 = 64;
const MAX_RUNS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Original {
    pub sqn: u64,
    pub at: Time,
    pub digest: u32,
    pub len: u16,
    pub batch: u16,
}

#[derive(Clone, Copy)]
struct PresenceRun {
    first: u64,
    last: u64,
    presence: Presence,
}

#[derive(Default)]
pub struct SideBuffer {
    /// The first sequence number that this side could have seen, and the time of the first packet.
    pub start: Option<(u64, Time)>,
    pub lead: u64,
    /// When the source was last heard.
    pub last_seen: Time,
    pub originals: VecDeque<Original>,
    /// Ranges of older originals, for which only their presence is kept.
    runs: VecDeque<PresenceRun>,
    /// The capture has dropped frames since `lead`, the highest sequence number, last moved.
    follows_drop: bool,
    /// Sequence numbers that were skipped right after such a drop. The capture may have lost them.
    drop_ranges: VecDeque<RangeInclusive<u64>>,
    /// A packet far ahead that no second packet has confirmed yet, and the lead when it came.
    unconfirmed: Option<(Original, u64)>,
    /// Packets that were too far behind to be compared.
    pub far_behind: u64,
}

impl SideBuffer {
    /// Adds an original. A `len` of 0 stands for a session message (SM), which only moves the lead.
    #[inline]
    pub fn take(&mut self, sqn: u64, event: &PacketEvent, len: u16, batch: u16) {
        let original = Original { sqn, at: event.at, digest: event.digest, len, batch };
        self.last_seen = event.at;
        if sqn == self.lead + 1 && len > 0 {
            (self.lead, self.follows_drop) = (sqn, false);
            self.originals.push_back(original);
        } else {
            self.follows_drop |= event.follows_drop;
            self.take_out_of_order(original);
        }
    }

    #[cold]
    fn take_out_of_order(&mut self, original: Original) {
        if self.start.is_none() {
            self.start = Some((original.sqn + u64::from(original.len == 0), original.at));
        } else if original.sqn + MAX_LAG < self.lead {
            return self.far_behind += 1;
        } else if original.sqn > self.lead + MAX_TRUSTED_JUMP {
            let confirms = |&(earlier, lead): &(Original, u64)| {
                let is_copy = earlier.sqn == original.sqn && earlier.len > 0 && original.len > 0;
                lead == self.lead && !is_copy && earlier.sqn.abs_diff(original.sqn) <= MAX_LAG
            };
            let Some((earlier, _)) =
                self.unconfirmed.replace((original, self.lead)).filter(confirms)
            else {
                return;
            };
            self.insert(earlier);
        }
        self.insert(original);
    }

    fn insert(&mut self, original: Original) {
        if original.sqn >= self.lead && std::mem::take(&mut self.follows_drop) && self.lead > 0 {
            // A full list extends its last range, which can only turn "missing" into "unknown".
            let is_full = self.drop_ranges.len() >= MAX_RUNS;
            let first =
                self.drop_ranges.pop_back_if(|_| is_full).map_or(self.lead + 1, |it| *it.start());
            self.drop_ranges.push_back(first..=original.sqn);
        }
        self.lead = self.lead.max(original.sqn);
        if original.len == 0 || self.runs.back().is_some_and(|run| original.sqn <= run.last) {
            return;
        }
        if let Some((first, _)) = &mut self.start {
            *first = original.sqn.min(*first);
        }
        if self.originals.back().is_none_or(|last| last.sqn < original.sqn) {
            self.originals.push_back(original);
        } else if let Err(index) = self.originals.binary_search_by_key(&original.sqn, |it| it.sqn) {
            self.originals.insert(index, original);
        }
    }

    /// Forgets all below `sqn`. Gives the presence of `sqn`, and the last number with the same one.
    pub fn seek(&mut self, sqn: u64) -> (Presence, u64) {
        while self.runs.pop_front_if(|run| run.last < sqn).is_some() {}
        while self.originals.pop_front_if(|original| original.sqn < sqn).is_some() {}
        match (self.runs.front(), self.originals.front()) {
            (Some(run), _) if run.first <= sqn => (run.presence, run.last),
            (Some(run), _) => (Presence::Unseen, run.first - 1),
            (None, Some(original)) if original.sqn == sqn => (Presence::Seen, sqn),
            (None, Some(original)) => (Presence::Unseen, original.sqn - 1),
            (None, None) => (Presence::Unseen, self.lead),
        }
    }

    /// Whether the capture itself may have dropped `sqn`, and the last number with the same answer.
    pub fn maybe_dropped(&mut self, sqn: u64) -> (bool, u64) {
        while self.drop_ranges.pop_front_if(|range| *range.end() < sqn).is_some() {}
        match self.drop_ranges.front() {
            Some(range) if range.contains(&sqn) => (true, *range.end()),
            later => (false, later.map_or(u64::MAX, |range| range.start() - 1)),
        }
    }

    /// How many batches the oldest original has waited.
    pub fn wait(&self, batch: u16) -> u16 {
        match self.runs.is_empty() {
            true => self.originals.front().map_or(0, |original| batch.wrapping_sub(original.batch)),
            false => KEEP_BATCHES,
        }
    }

    pub fn age(&mut self, batch: u16) {
        let is_old = |original: &mut Original| batch.wrapping_sub(original.batch) > KEEP_BATCHES;
        while let Some(Original { sqn, .. }) = self.originals.pop_front_if(is_old) {
            match self.runs.back_mut() {
                Some(run) if run.last + 1 == sqn => run.last = sqn,
                _ => self.runs.push_back(PresenceRun {
                    first: sqn,
                    last: sqn,
                    presence: Presence::Seen,
                }),
            }
            if self.runs.len() > MAX_RUNS
                && let Some(oldest) = self.runs.pop_front()
            {
                self.runs[0] =
                    PresenceRun { last: self.runs[0].last, presence: Presence::Unknown, ..oldest };
            }
        }
    }
}
