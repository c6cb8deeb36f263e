//! Tells the mirror's losses from the network's: a gap that nobody asks to have filled was there
//! for the sensor alone.

use std::collections::VecDeque;
use std::time::Duration;

use super::sight::Sight;
use crate::time::Time;

/// A session's unseen originals, and how many of them were NAKed or resent.
#[derive(Clone, Copy)]
pub struct Unseen {
    pub all: u64,
    pub asked_for: u64,
}

impl Unseen {
    /// A few NAKs may be late or lost, so where nearly all are asked for, none is unexplained.
    fn unexplained(self) -> u64 {
        Some(self.all.saturating_sub(self.asked_for))
            .filter(|&unasked| unasked > self.all / 10)
            .unwrap_or(0)
    }
}

#[derive(Default)]
pub struct Gaps {
    /// The count at the last sweep, and when it last rose.
    unseen: u64,
    last_rise: Time,
    /// Counts that receivers may yet explain.
    unripe: VecDeque<(Time, u64)>,
    blamed: u64,
}

impl Gaps {
    /// Receivers have `patience` to NAK a gap.
    pub fn sweep(&mut self, now: Time, unseen: Unseen, patience: Duration, sight: &mut Sight) {
        if unseen.all != self.unseen {
            (self.unseen, self.last_rise) = (unseen.all, now);
            self.unripe.push_back((now, unseen.all));
        }
        while let Some((opened, count)) = self.unripe.pop_front_if(|(at, _)| *at + patience <= now)
        {
            let unexplained = Unseen { all: count.min(unseen.all), ..unseen }.unexplained();
            if unexplained > self.blamed {
                sight.unexplained_gap(now, opened, unexplained - self.blamed);
                self.blamed = unexplained;
            }
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.unripe.is_empty()
    }

    /// The latest time at which the mirror may have lost a packet of this session.
    pub fn last_suspicious(&self, now: Time, unseen: Unseen) -> Option<Time> {
        (unseen.unexplained() > 0).then_some(if unseen.all > self.unseen {
            now
        } else {
            self.last_rise
        })
    }
}
