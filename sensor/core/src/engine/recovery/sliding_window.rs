//! Counts over a sliding window of whole seconds. A second with no counts takes no memory.

use std::collections::VecDeque;
use std::time::Duration;

use crate::prefetch;
use crate::report::Recent;
use crate::time::Time;

const SECOND: u64 = 1_000_000_000;

/// The queue grows in small steps, since doubling would leave it half empty.
const GROWTH_STEP: usize = 8;

/// One second's [`Recent`], with 32-bit counts to save memory.
struct Second {
    number: u64,
    counts: [u32; 4],
}

impl Second {
    fn recent(&self) -> Recent {
        let [naks, ncfs, recoveries, slow_recoveries] = self.counts.map(u64::from);
        Recent { naks, ncfs, recoveries, slow_recoveries }
    }

    fn add(&mut self, Recent { naks, ncfs, recoveries, slow_recoveries }: Recent) {
        for (count, more) in self.counts.iter_mut().zip([naks, ncfs, recoveries, slow_recoveries]) {
            *count = count.saturating_add(more.try_into().unwrap_or(u32::MAX));
        }
    }
}

#[derive(Default)]
pub struct SlidingWindow {
    seconds: VecDeque<Second>,
    pub sum: Recent,
    pub last_ncf: Time,
    pub last_slow_recovery: Time,
}

impl SlidingWindow {
    pub fn prefetch(&self) {
        prefetch::ends(&self.seconds);
    }

    #[inline(always)]
    pub fn add(&mut self, at: Time, counts: Recent) {
        if counts.ncfs > 0 {
            self.last_ncf = at;
        }
        if counts.slow_recoveries > 0 {
            self.last_slow_recovery = at;
        }
        let number = at.0 / SECOND;
        let second = match self.seconds.back_mut() {
            Some(newest) if newest.number >= number => newest,
            _ => {
                if self.seconds.len() == self.seconds.capacity() {
                    self.seconds.reserve_exact(GROWTH_STEP.max(self.seconds.len() / GROWTH_STEP));
                }
                self.seconds.push_back_mut(Second { number, counts: [0; _] })
            }
        };
        // A second's counts can saturate, so add to the sum only what `slide` will later subtract.
        self.sum.combine(second.recent(), u64::saturating_sub);
        second.add(counts);
        self.sum.combine(second.recent(), u64::saturating_add);
    }

    /// Returns whether anything has left the window.
    pub fn slide(&mut self, now: Time, length: Duration) -> bool {
        let before = self.seconds.len();
        while let Some(second) =
            self.seconds.pop_front_if(|second| second.number < (now - length).0 / SECOND)
        {
            self.sum.combine(second.recent(), u64::saturating_sub);
        }
        self.seconds.len() < before
    }

    pub fn is_empty(&self) -> bool {
        self.seconds.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_that_overflows_leaves_nothing_behind() {
        let mut window = SlidingWindow::default();
        for (second, naks) in [(100, 3_000_000_000), (100, 3_000_000_000), (101, 5), (100, 2)] {
            window.add(Time(second * SECOND), Recent { naks, ..Recent::default() });
        }
        assert_eq!(window.sum.naks, u64::from(u32::MAX) + 7);
        window.slide(Time(161 * SECOND), Duration::from_secs(60));
        assert_eq!(window.sum.naks, 7);
    }
}
