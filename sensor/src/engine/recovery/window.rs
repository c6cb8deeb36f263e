//! A sliding window of whole seconds, which takes room only for those in which something happened.

use std::collections::VecDeque;
use std::time::Duration;

use crate::prefetch;
use crate::report::Recent;
use crate::time::Time;

const SECOND: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Window {
    seconds: VecDeque<(u64, Recent)>,
    sum: Recent,
}

impl Window {
    pub fn prefetch(&self) {
        prefetch::ends(&self.seconds);
    }

    pub fn add(&mut self, at: Time, counts: Recent) {
        let second = at.0 / SECOND;
        match self.seconds.back_mut() {
            Some((newest, sum)) if *newest >= second => sum.combine(counts, u64::saturating_add),
            _ => self.seconds.push_back((second, counts)),
        }
        self.sum.combine(counts, u64::saturating_add);
    }

    /// Whether anything has left the window.
    pub fn slide(&mut self, now: Time, length: Duration) -> bool {
        let before = self.seconds.len();
        while let Some((_, counts)) =
            self.seconds.pop_front_if(|(second, _)| *second < (now - length).0 / SECOND)
        {
            self.sum.combine(counts, u64::saturating_sub);
        }
        self.seconds.len() < before
    }

    pub fn sum(&self) -> Recent {
        self.sum
    }

    pub fn is_empty(&self) -> bool {
        self.seconds.is_empty()
    }
}
