//! A packet socket stamps frames by the wall clock. This gives their times on the steady clock.

/// Frames from several CPUs can be this many nanoseconds out of order in a ring.
const MAX_DISORDER: u64 = 1_000_000;

/// All times are in nanoseconds.
pub struct SteadyTimes {
    /// The wall time at which the steady clock was 0: at present, and before the last step.
    origins: [u64; 2],
    /// The frames that wait to be read lie between these two steady times.
    last: u64,
    now: u64,
}

impl SteadyTimes {
    pub fn new(origin: u64, now: u64) -> SteadyTimes {
        SteadyTimes { origins: [origin; 2], last: now, now }
    }

    pub fn wall_clock_stepped(&mut self, origin: u64) {
        self.origins = [origin, self.origins[0]];
    }

    pub fn no_frame_after(&mut self, now: u64) {
        self.now = now.max(self.last);
    }

    pub fn no_frame_before(&mut self, time: u64) {
        self.last = self.last.max(time.min(self.now));
    }

    /// The time of a frame that waits. It may have been stamped before a step.
    #[inline]
    pub fn of(&self, wall: u64) -> u64 {
        let [present, earlier] = self.origins.map(|origin| wall.saturating_sub(origin));
        let possible = self.last.saturating_sub(MAX_DISORDER)..=self.now + MAX_DISORDER;
        let time = if possible.contains(&present) { present } else { earlier };
        let time = if possible.contains(&time) { time } else { present };
        time.clamp(self.last, self.now)
    }

    /// As [`Self::of`], for the next frame to be read. These times never go back.
    #[inline]
    pub fn next(&mut self, wall: u64) -> u64 {
        self.last = self.of(wall);
        self.last
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_step_of_the_wall_clock_moves_no_frame() {
        for stepped in [52_000 * MS, 48_000 * MS] {
            let mut times = SteadyTimes::new(50_000 * MS, 9_000 * MS);
            times.wall_clock_stepped(stepped);
            times.no_frame_after(9_030 * MS);
            let found = [59_010 * MS, stepped + 9_020 * MS].map(|wall| times.next(wall));
            assert_eq!(found, [9_010 * MS, 9_020 * MS]);
        }
    }

    #[test]
    fn times_neither_go_back_nor_pass_the_present() {
        let mut times = SteadyTimes::new(1_000, 100);
        times.no_frame_after(200);
        assert_eq!([1_150, 1_140, 1_160, 1_900].map(|it| times.next(it)), [150, 150, 160, 200]);
    }
}
