//! The run of a session's sequence numbers: its lead, its trail, and what the sensor did not see.
//!
//! Sequence numbers are widened to 64 bits on the way in, so nothing else has to know that they wrap.

use std::collections::VecDeque;

use super::history::{History, Original, Recall, Track};
use crate::time::Time;

/// Far enough from both ends of 64 bits that no run of jumps reaches one.
const ORIGIN: u64 = 1 << 62;
/// A longer jump moves the lead only once a second packet bears it out.
const BELIEVABLE_JUMP: u64 = 1 << 16;
const MOST_REVEALS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    New,
    /// Far from the rest, and not believed yet.
    Stray,
    Copy,
}

pub struct Stream {
    /// Until `started`, the first sequence number heard of.
    lead: u64,
    trail: u64,
    started: bool,
    track: Track,
    /// The first sequence number that the sensor was there for.
    first: u64,
    unseen: u64,
    stray: Option<u64>,
    /// The first SM for each lead.
    reveals: VecDeque<(u64, Time)>,
}

impl Stream {
    pub fn new() -> Self {
        Self {
            lead: ORIGIN,
            trail: 0,
            started: false,
            track: Track::default(),
            first: u64::MAX,
            unseen: 0,
            stray: None,
            reveals: VecDeque::new(),
        }
    }

    /// The 64-bit number nearest to the lead that ends in these 32 bits.
    #[inline]
    pub fn widen(&self, sqn: u32) -> u64 {
        self.lead.wrapping_add_signed(i64::from(sqn.wrapping_sub(self.lead as u32) as i32))
    }

    /// Until the source is heard, its receivers' NAKs keep the numbers on one side of a wrap.
    pub fn follow_nak(&mut self, sqn: u32) {
        if !self.started {
            self.lead = self.widen(sqn);
        }
    }

    pub fn lead(&self) -> Option<u64> {
        self.started.then_some(self.lead)
    }

    #[inline]
    pub fn trail(&self) -> u64 {
        self.trail
    }

    pub fn unseen(&self) -> u64 {
        self.unseen
    }

    #[inline]
    pub fn original(&mut self, history: &mut History, sqn: u64, original: Original) -> Arrival {
        if self.started && sqn == self.lead + 1 {
            self.lead = sqn;
        } else {
            let arrival = self.out_of_turn(history, sqn);
            if arrival != Arrival::New {
                return arrival;
            }
        }
        self.track.record(history, sqn, original);
        Arrival::New
    }

    #[cold]
    fn out_of_turn(&mut self, history: &History, sqn: u64) -> Arrival {
        if !self.started {
            self.start(sqn, sqn);
        } else if sqn.abs_diff(self.lead) > BELIEVABLE_JUMP {
            return self.jump(sqn, true);
        } else if sqn > self.lead {
            self.unseen += sqn - self.lead - 1;
            self.lead = sqn;
        } else if sqn < self.first {
            self.unseen += self.first - sqn - 1;
            self.first = sqn;
        } else if matches!(self.track.recall(history, sqn), Recall::Unseen) {
            self.unseen = self.unseen.saturating_sub(1);
        } else {
            return Arrival::Copy;
        }
        Arrival::New
    }

    fn start(&mut self, lead: u64, first: u64) {
        *self = Self { lead, first, started: true, unseen: self.unseen, ..Self::new() };
    }

    /// A far number, in an original or as the lead of an SM.
    fn jump(&mut self, sqn: u64, is_original: bool) -> Arrival {
        let earlier = self.stray.replace(sqn);
        if is_original && earlier == Some(sqn) {
            return Arrival::Copy;
        }
        if earlier.is_none_or(|earlier| earlier.abs_diff(sqn) > BELIEVABLE_JUMP) {
            return Arrival::Stray;
        }
        self.stray = None;
        if sqn > self.lead {
            // The stray one was seen, and so is this one if it is an original.
            self.unseen += (sqn - self.lead).saturating_sub(2 * u64::from(is_original));
            self.lead = sqn;
        } else {
            self.start(sqn, sqn + u64::from(!is_original));
        }
        Arrival::New
    }

    /// False if the lead is not believed.
    pub fn session_message(&mut self, lead: u64, at: Time) -> bool {
        if !self.started {
            self.start(lead, lead + 1);
        } else if lead.abs_diff(self.lead) > BELIEVABLE_JUMP {
            if self.jump(lead, false) != Arrival::New {
                return false;
            }
        } else if lead > self.lead {
            self.unseen += lead - self.lead;
            self.lead = lead;
        }
        if self.reveals.back().is_none_or(|&(revealed, _)| revealed < lead) {
            if self.reveals.len() == MOST_REVEALS {
                self.reveals.pop_front();
            }
            self.reveals.push_back((lead, at));
        }
        true
    }

    /// The trail only moves forward, and never past the lead.
    #[inline]
    pub fn move_trail(&mut self, trail: u32) {
        let trail = self.widen(trail);
        if self.started && trail <= self.lead + 1 {
            self.trail = self.trail.max(trail);
        }
    }

    /// When a receiver could first notice that `sqn` was missing, if the sensor saw that moment.
    pub fn noticeable(&self, history: &History, sqn: u64) -> Option<Time> {
        if sqn < self.first || matches!(self.track.recall(history, sqn), Recall::Forgotten) {
            return None;
        }
        let by_original = self.track.next_after(history, sqn).map(|original| original.at);
        let by_sm = self.reveals.iter().find(|&&(lead, _)| lead >= sqn).map(|&(_, at)| at);
        by_original.into_iter().chain(by_sm).min()
    }
}
