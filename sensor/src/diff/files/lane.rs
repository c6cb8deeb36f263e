//! Holds one side's originals of one session, in order, until the other side's are read.
//!
//! Age is counted in batches read, not in time, so wrong timestamps cannot make the buffer grow.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use sensor_core::time::Time;

use super::reader::Event;
use crate::diff::outcome::Presence;

/// A longer jump in sequence numbers may be a corrupt packet, so a second packet must confirm it.
const BELIEVABLE_JUMP: u64 = 1 << 10;
const LONGEST_DELAY: u64 = 1 << 16;
/// After this many batches, an original's time, length and digest are dropped to save memory.
const PRINT_LIFE: u16 = 64;
const MAX_RUNS: usize = 4096;

#[derive(Clone, Copy)]
pub struct Print {
    pub sqn: u64,
    pub at: Time,
    pub digest: u32,
    pub len: u16,
    pub batch: u16,
}

#[derive(Clone, Copy)]
struct Run {
    first: u64,
    last: u64,
    presence: Presence,
}

#[derive(Default)]
pub struct Lane {
    /// The first sequence number that this side could have seen, and the time of the first packet.
    pub start: Option<(u64, Time)>,
    pub lead: u64,
    /// When the source was last heard.
    pub heard: Time,
    pub prints: VecDeque<Print>,
    /// Ranges of older originals, for which only their presence is kept.
    runs: VecDeque<Run>,
    /// The capture has dropped frames since `lead`, the highest sequence number, last moved.
    follows_drop: bool,
    /// Sequence numbers that were skipped right after such a drop. The capture may have lost them.
    blind: VecDeque<RangeInclusive<u64>>,
    /// A packet far ahead that no second packet has confirmed yet, and the lead when it came.
    stray: Option<(Print, u64)>,
    /// Packets that were too far behind to be compared.
    pub far_behind: u64,
}

impl Lane {
    /// Adds an original. A `len` of 0 stands for a session message (SM), which only moves the lead.
    #[inline]
    pub fn take(&mut self, sqn: u64, event: &Event, len: u16, batch: u16) {
        let print = Print { sqn, at: event.at, digest: event.digest, len, batch };
        self.heard = event.at;
        if sqn == self.lead + 1 && len > 0 {
            (self.lead, self.follows_drop) = (sqn, false);
            self.prints.push_back(print);
        } else {
            self.follows_drop |= event.follows_drop;
            self.take_out_of_turn(print);
        }
    }

    #[cold]
    fn take_out_of_turn(&mut self, print: Print) {
        if self.start.is_none() {
            self.start = Some((print.sqn + u64::from(print.len == 0), print.at));
        } else if print.sqn + LONGEST_DELAY < self.lead {
            return self.far_behind += 1;
        } else if print.sqn > self.lead + BELIEVABLE_JUMP {
            let bears_out = |&(earlier, lead): &(Print, u64)| {
                let is_copy = earlier.sqn == print.sqn && earlier.len > 0 && print.len > 0;
                lead == self.lead && !is_copy && earlier.sqn.abs_diff(print.sqn) <= LONGEST_DELAY
            };
            let Some((earlier, _)) = self.stray.replace((print, self.lead)).filter(bears_out)
            else {
                return;
            };
            self.insert(earlier);
        }
        self.insert(print);
    }

    fn insert(&mut self, print: Print) {
        if print.sqn >= self.lead && std::mem::take(&mut self.follows_drop) && self.lead > 0 {
            // A full list extends its last range. More numbers become unknown, but none wrongly
            // missing.
            let is_full = self.blind.len() >= MAX_RUNS;
            let first = self.blind.pop_back_if(|_| is_full).map_or(self.lead + 1, |it| *it.start());
            self.blind.push_back(first..=print.sqn);
        }
        self.lead = self.lead.max(print.sqn);
        if print.len == 0 || self.runs.back().is_some_and(|run| print.sqn <= run.last) {
            return;
        }
        if let Some((first, _)) = &mut self.start {
            *first = print.sqn.min(*first);
        }
        if self.prints.back().is_none_or(|last| last.sqn < print.sqn) {
            self.prints.push_back(print);
        } else if let Err(place) = self.prints.binary_search_by_key(&print.sqn, |it| it.sqn) {
            self.prints.insert(place, print);
        }
    }

    /// Forgets all below `sqn`. Gives the presence of `sqn`, and the last number with the same one.
    pub fn seek(&mut self, sqn: u64) -> (Presence, u64) {
        while self.runs.pop_front_if(|run| run.last < sqn).is_some() {}
        while self.prints.pop_front_if(|print| print.sqn < sqn).is_some() {}
        match (self.runs.front(), self.prints.front()) {
            (Some(run), _) if run.first <= sqn => (run.presence, run.last),
            (Some(run), _) => (Presence::Unseen, run.first - 1),
            (None, Some(print)) if print.sqn == sqn => (Presence::Seen, sqn),
            (None, Some(print)) => (Presence::Unseen, print.sqn - 1),
            (None, None) => (Presence::Unseen, self.lead),
        }
    }

    /// Whether the capture itself may have dropped `sqn`, and the last number with the same answer.
    pub fn was_blind(&mut self, sqn: u64) -> (bool, u64) {
        while self.blind.pop_front_if(|range| *range.end() < sqn).is_some() {}
        match self.blind.front() {
            Some(range) if range.contains(&sqn) => (true, *range.end()),
            later => (false, later.map_or(u64::MAX, |range| range.start() - 1)),
        }
    }

    /// How many batches the oldest original has waited.
    pub fn wait(&self, batch: u16) -> u16 {
        match self.runs.is_empty() {
            true => self.prints.front().map_or(0, |print| batch.wrapping_sub(print.batch)),
            false => PRINT_LIFE,
        }
    }

    pub fn age(&mut self, batch: u16) {
        let is_old = |print: &mut Print| batch.wrapping_sub(print.batch) > PRINT_LIFE;
        while let Some(Print { sqn, .. }) = self.prints.pop_front_if(is_old) {
            match self.runs.back_mut() {
                Some(run) if run.last + 1 == sqn => run.last = sqn,
                _ => self.runs.push_back(Run { first: sqn, last: sqn, presence: Presence::Seen }),
            }
            if self.runs.len() > MAX_RUNS
                && let Some(oldest) = self.runs.pop_front()
            {
                self.runs[0] =
                    Run { last: self.runs[0].last, presence: Presence::Unknown, ..oldest };
            }
        }
    }
}
