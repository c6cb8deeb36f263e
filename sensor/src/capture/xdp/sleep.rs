//! How long the reader may sleep. Each wake-up costs CPU time, and each sleep needs room in the rings.

use std::time::Duration;

use sensor_core::time::Time;

pub const USUAL: Duration = Duration::from_millis(10);
const MAX: Duration = Duration::from_millis(20);
/// The rings must have been empty this long for more than the usual sleep.
const QUIET: Duration = Duration::from_secs(1);
/// A ring must hold a burst at this many packets a second that lasts for the whole sleep.
const BURST_RATE: f64 = 3e6;

pub struct SleepLimit {
    when_quiet: Duration,
    last_packet: Time,
}

impl SleepLimit {
    pub fn new(slots_per_ring: usize, now: Time) -> Self {
        let time_to_fill = Duration::from_secs_f64(slots_per_ring as f64 / BURST_RATE);
        Self { when_quiet: time_to_fill.clamp(USUAL, MAX), last_packet: now }
    }

    pub fn after_batch(&mut self, now: Time, was_empty: bool) -> Duration {
        if !was_empty {
            self.last_packet = now;
        }
        if now.since(self.last_packet) >= QUIET { self.when_quiet } else { USUAL }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_rings_that_have_been_quiet_allow_a_longer_sleep() {
        for (slots, when_quiet) in [(16_384, 10), (65_536, 20), (1 << 20, 20)] {
            let mut limit = SleepLimit::new(slots, Time(0));
            let batches = [(990, true), (1_000, true), (1_020, false), (2_000, true)];
            let sleeps = batches.map(|(millis, was_empty)| {
                limit.after_batch(Time(millis * 1_000_000), was_empty).as_millis()
            });
            assert_eq!(sleeps, [10, when_quiet, 10, 10]);
        }
    }
}
