//! The source's trail at the latest sweeps, which tells when a datagram left the window.

use std::collections::VecDeque;

use crate::time::Time;

/// Enough to reach back past the settle time.
const MAX_SAMPLES: usize = 64;

#[derive(Default)]
pub struct TrailSamples(VecDeque<(Time, u64)>);

impl TrailSamples {
    pub fn add(&mut self, now: Time, trail: u64) {
        // While the trail does not move, its first and its latest sample are enough.
        let mut latest = self.0.iter().rev().map(|&(_, trail)| trail);
        if latest.next() == Some(trail) && latest.next() == Some(trail) {
            self.0.pop_back();
        } else if self.0.len() == MAX_SAMPLES {
            self.0.pop_front();
        }
        self.0.push_back((now, trail));
    }

    /// When `sqn` left the window, interpolated between two samples. None if it has not left.
    #[inline]
    pub fn passed(&self, sqn: u64, now: Time, trail: u64) -> Option<Time> {
        if sqn >= trail {
            return None;
        }
        let next = self.0.partition_point(|&(_, trail)| trail <= sqn);
        let (end, past) = self.0.get(next).copied().unwrap_or((now, trail));
        let before = next.checked_sub(1).map(|last| self.0[last]);
        Some(match before.filter(|&(_, from)| from <= sqn && sqn < past) {
            Some((start, from)) => {
                start + end.since(start).mul_f64((sqn + 1 - from) as f64 / (past - from) as f64)
            }
            None => end,
        })
    }
}
