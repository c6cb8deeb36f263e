//! How long a reader sleeps. Each wake-up costs CPU time, and each sleep needs room in the rings.

use std::time::Duration;

use sensor_core::time::Time;

const USUAL: Duration = Duration::from_millis(20);
const WHEN_QUIET: Duration = Duration::from_millis(100);
/// The rings must have been empty this long for more than the usual sleep.
const QUIET: Duration = Duration::from_secs(1);
/// A wake-up from the kernel disturbs every sleeping reader. So under steady traffic, a reader
/// wakes by itself when its rings have this share of what makes the kernel wake it.
const SHARE_OF_WAKE_LEVEL: f64 = 0.75;

pub struct Pace {
    /// The full chunks at which the kernel wakes the reader.
    wake_at: u32,
    last_packet: Time,
    /// The time of the last sleep, and the chunks that had ever been filled by then.
    last_sleep: (Time, u64),
}

impl Pace {
    pub fn new(wake_at: u32, now: Time) -> Pace {
        Pace { wake_at, last_packet: now, last_sleep: (now, 0) }
    }

    pub fn saw_packets(&mut self, now: Time) {
        self.last_packet = now;
    }

    /// The length of a sleep that begins `now`, when `filled` chunks have ever been filled.
    pub fn next_sleep(&mut self, now: Time, filled: u64) -> Duration {
        let (since, before) = std::mem::replace(&mut self.last_sleep, (now, filled));
        let fill = filled.saturating_sub(before) as f64 / f64::from(self.wake_at);
        let limit = if now.since(self.last_packet) >= QUIET { WHEN_QUIET } else { USUAL };
        time_to_fill(SHARE_OF_WAKE_LEVEL, fill, now.since(since)).min(limit)
    }
}

/// How long it takes to fill `share` of a buffer, if `fill` of it took `elapsed`.
pub fn time_to_fill(share: f64, fill: f64, elapsed: Duration) -> Duration {
    Duration::try_from_secs_f64(elapsed.as_secs_f64() * share / fill).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sleep_follows_how_fast_chunks_fill() {
        let mut pace = Pace::new(32, Time(0));
        let steps = [(20, 1), (40, 97), (41, 193), (42, 193), (999, 193), (1_000, 193)];
        let sleeps = steps
            .map(|(millis, filled)| pace.next_sleep(Time(millis * 1_000_000), filled).as_micros());
        assert_eq!(sleeps, [20_000, 5_000, 250, 20_000, 20_000, 100_000]);
        pace.saw_packets(Time(1_000_000_000));
        assert_eq!(pace.next_sleep(Time(1_050_000_000), 193), USUAL);
    }
}
