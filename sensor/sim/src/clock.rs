//! Simulated time, and things that wait for it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::time::Duration;

/// Microseconds from the start of the capture, or between two moments.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;
pub const NEVER: Micros = Micros::MAX;

/// Caps at some 35 years, so that sums of durations cannot overflow.
pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().min(1 << 50) as Micros
}

/// Items by time. Those of the same microsecond keep the order in which they were added.
pub struct Agenda<T> {
    heap: BinaryHeap<Entry<T>>,
    added: u64,
}

impl<T> Agenda<T> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), added: 0 }
    }

    pub fn add(&mut self, at: Micros, item: T) {
        self.added += 1;
        self.heap.push(Entry { rank: (at, self.added), item });
    }

    /// The earliest item, unless it is later than `until`.
    pub fn take_due(&mut self, until: Micros) -> Option<(Micros, T)> {
        if self.heap.peek()?.rank.0 > until {
            return None;
        }
        self.heap.pop().map(|entry| (entry.rank.0, entry.item))
    }
}

struct Entry<T> {
    rank: (Micros, u64),
    item: T,
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<T> Eq for Entry<T> {}

/// A deadline that moves often. It needs a new event only when it moves earlier; its owner sets it
/// again when it rings too soon.
#[derive(Default)]
pub struct Alarm(Option<Micros>);

impl Alarm {
    /// Whether the caller has to add an event for `at`.
    pub fn set(&mut self, at: Micros) -> bool {
        let earlier = at < self.0.unwrap_or(NEVER);
        if earlier {
            self.0 = Some(at);
        }
        earlier
    }

    /// False for an event that an earlier one has replaced. An event is late after a pause.
    pub fn rings(&mut self, now: Micros) -> bool {
        self.0.take_if(|at| *at <= now).is_some()
    }
}
