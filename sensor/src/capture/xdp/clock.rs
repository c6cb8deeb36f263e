//! Converts `CLOCK_MONOTONIC` to the capture's time, and detects steps of the wall clock.

use std::time::Duration;

use nix::time::ClockId;
use sensor_core::time::{Time, WallOffset};

/// Slewing moves both clocks alike, so any change above the noise of sampling is a step.
const MIN_STEP: Duration = Duration::from_millis(1);
/// A sample that took longer was interrupted.
const MAX_SAMPLE_TIME: Duration = Duration::from_micros(50);

#[derive(Clone)]
pub struct Clock {
    /// The wall time at which `CLOCK_MONOTONIC` was zero. The XDP program reads that clock.
    pub origin: Time,
    stepped: WallOffset,
}

impl Clock {
    pub fn start() -> Clock {
        Clock { origin: sample_origin(), stepped: WallOffset::default() }
    }

    pub fn now(&self) -> Time {
        self.origin + read(ClockId::CLOCK_MONOTONIC)
    }

    /// The wall clock's whole offset from the timeline, if it has stepped since the last call.
    pub fn step(&mut self) -> Option<WallOffset> {
        self.step_to(sample_origin())
    }

    fn step_to(&mut self, origin: Time) -> Option<WallOffset> {
        let offset = origin.0.wrapping_sub(self.origin.0) as i64;
        (Duration::from_nanos(offset.abs_diff(self.stepped.0)) >= MIN_STEP).then(|| {
            self.stepped = WallOffset(offset);
            self.stepped
        })
    }
}

fn sample_origin() -> Time {
    let sample = || {
        let before = read(ClockId::CLOCK_MONOTONIC);
        let wall = read(ClockId::CLOCK_REALTIME);
        let after = read(ClockId::CLOCK_MONOTONIC);
        (after - before, Time::default() + wall - after)
    };
    let mut best = sample();
    for _ in 0..8 {
        if best.0 > MAX_SAMPLE_TIME {
            best = best.min(sample());
        }
    }
    best.1
}

fn read(clock: ClockId) -> Duration {
    clock.now().expect("every Linux has this clock").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_is_reported_once_and_noise_never() {
        let origin = Time(1_000_000_000_000);
        let mut clock = Clock { origin, stepped: WallOffset::default() };
        let back = origin - Duration::from_secs(2);
        assert_eq!(clock.step_to(origin + Duration::from_micros(40)), None);
        assert_eq!(clock.step_to(back), Some(WallOffset(-2_000_000_000)));
        assert_eq!(clock.step_to(back), None);
        assert_eq!(clock.step_to(origin), Some(WallOffset(0)));
    }
}
