//! A timer wheel: a circular array of lists, one for each tick of time.

use crate::engine::SWEEP_INTERVAL;
use crate::time::Time;

/// Sweeps come at multiples of this, so a timer is never later than with an exact queue.
const TICK: u64 = SWEEP_INTERVAL.as_nanos() as u64;
/// A timer that is due further ahead stays in its list for more than one round.
const TICKS: u64 = 256;

pub struct Wheel<T> {
    /// Each timer has the tick at which it is due.
    lists: Vec<Vec<(u64, T)>>,
    /// The first tick that has not been taken.
    next: u64,
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Self { lists: (0..TICKS).map(|_| Vec::new()).collect(), next: 0 }
    }
}

impl<T: Copy> Wheel<T> {
    /// A time that has passed counts as the next tick.
    #[inline(always)]
    pub fn add(&mut self, due: Time, timer: T) {
        let tick = due.0.div_ceil(TICK).max(self.next);
        self.lists[(tick % TICKS) as usize].push((tick, timer));
    }

    /// Moves the timers that are due by the last tick before `now` to `due`.
    pub fn take_due(&mut self, now: Time, due: &mut Vec<T>) {
        let end = now.0 / TICK + 1;
        for tick in self.next.max(end.saturating_sub(TICKS))..end {
            let list = &mut self.lists[(tick % TICKS) as usize];
            due.extend(list.extract_if(.., |timer| timer.0 < end).map(|timer| timer.1));
            list.shrink_to(2 * list.len());
        }
        self.next = self.next.max(end);
    }

    /// The earliest first, within one round.
    pub fn all(&self) -> impl Iterator<Item = T> {
        let (later, sooner) = self.lists.split_at((self.next % TICKS) as usize);
        sooner.iter().chain(later).flatten().map(|timer| timer.1)
    }
}
