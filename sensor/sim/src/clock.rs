//! Simulated time, a queue in order of time, and timers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Microseconds from the start of the capture, or between two moments.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const NEVER: Micros = Micros::MAX;

/// A duration in a scenario, which is written like "200ms".
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Interval(#[serde(with = "humantime_serde")] pub Duration);

pub const fn secs(seconds: u64) -> Interval {
    Interval(Duration::from_secs(seconds))
}

pub const fn millis(milliseconds: u64) -> Interval {
    Interval(Duration::from_millis(milliseconds))
}

/// The result is at most about 35 years, so that sums of intervals cannot overflow.
pub fn micros(interval: Interval) -> Micros {
    interval.0.as_micros().min(1 << 50) as Micros
}

/// A queue in order of time. Items of the same microsecond keep the order in which they were added.
pub struct TimeQueue<T> {
    items: BTreeMap<(Micros, u64), T>,
    added: u64,
}

impl<T> TimeQueue<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), added: 0 }
    }

    pub fn add(&mut self, at: Micros, item: T) {
        self.added += 1;
        self.items.insert((at, self.added), item);
    }

    /// Removes the earliest item, unless it is later than `until`.
    pub fn take_due(&mut self, until: Micros) -> Option<(Micros, T)> {
        let first = self.items.first_entry().filter(|first| first.key().0 <= until)?;
        Some((first.key().0, first.remove()))
    }
}

/// A deadline that moves often. To keep the queue small, only a move to an earlier time adds an
/// event. If the event comes before the real deadline, the owner sets the timer again.
#[derive(Default)]
pub struct Timer(Option<Micros>);

impl Timer {
    /// True if the caller must add an event for `at` to the queue.
    pub fn set(&mut self, at: Micros) -> bool {
        let earlier = at < self.0.unwrap_or(NEVER);
        if earlier {
            self.0 = Some(at);
        }
        earlier
    }

    /// Call this on the timer's event. False if the event is stale, because the timer has moved.
    pub fn fires(&mut self, now: Micros) -> bool {
        self.0.take_if(|at| *at <= now).is_some()
    }
}
