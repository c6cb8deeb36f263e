//! Merges all rings and AF_XDP queues in time order, and marks the periods with drops.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::time::Duration;

use sensor_core::observation::{DropStage, Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::Link;

use super::af_xdp::RxQueue;
use super::ring::RingReader;

/// Limits one drain, so that the caller can do its other work under any load.
const MAX_BATCH: usize = 8192;
/// How often the sink gets a note during a period with drops.
const NOTE_INTERVAL: Duration = Duration::from_millis(1);

pub struct Merge {
    rings: Vec<RingReader>,
    /// In `heads`, the queues are numbered after the rings.
    pub queues: Vec<RxQueue>,
    /// The time at which the kernel's timestamps were 0.
    origin: Time,
    /// The next timestamp and the number of each ring or queue that has a packet, oldest first.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    drops: DropPeriods,
    /// Every packet older than this has gone to the sink.
    pub reached: Time,
    /// Holds a body that spans several slots.
    joined: Vec<u8>,
}

pub struct Drained {
    /// Every packet older than this has gone to the sink.
    pub reached: Time,
    /// Whether the drain stopped at `MAX_BATCH`, so that packets may still be waiting.
    pub backlog: bool,
    /// The share of the fullest ring that was in use.
    fill: f64,
}

impl Drained {
    pub fn is_empty(&self) -> bool {
        self.fill == 0.0
    }

    /// The time in which a quarter of a ring would fill, if this batch gathered in `elapsed`.
    pub fn max_sleep(&self, elapsed: Duration) -> Duration {
        if self.backlog {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(elapsed.as_secs_f64() * 0.25 / self.fill)
            .unwrap_or(Duration::MAX)
    }
}

impl Merge {
    /// No packet is older than `start`.
    pub fn new(rings: Vec<RingReader>, origin: Time, start: Time) -> Merge {
        let (queues, heads, drops, joined) = Default::default();
        Merge { rings, queues, origin, heads, drops, reached: start, joined }
    }

    /// `frames` were lost somewhere between the stream's present position and `until`.
    pub fn add_drops(&mut self, stage: DropStage, frames: u64, until: Time) {
        if frames > 0 {
            self.drops.open(stage, frames, until);
        }
    }

    /// Sends the packets up to `horizon` to `sink`, but no more than `MAX_BATCH`.
    pub fn drain(&mut self, horizon: Time, sink: &mut impl Sink) -> Drained {
        let mut fill = 0.0_f64;
        self.heads.clear();
        for (number, ring) in self.rings.iter_mut().enumerate() {
            fill = fill.max(ring.refresh());
            self.heads.extend(ring.next_timestamp().map(|timestamp| Reverse((timestamp, number))));
        }
        let latest = horizon.0.saturating_sub(self.origin.0);
        for (queue, number) in self.queues.iter_mut().zip(self.rings.len()..) {
            fill = fill.max(queue.refresh(latest));
            self.heads.extend(queue.next_timestamp().map(|timestamp| Reverse((timestamp, number))));
        }
        let backlog = self.deliver(latest, sink);
        self.rings.iter_mut().for_each(RingReader::release);
        self.queues.iter_mut().for_each(RxQueue::release);
        if !backlog {
            self.reached = self.reached.max(horizon);
        }
        self.drops.note(self.reached, sink);
        Drained { reached: self.reached, backlog, fill }
    }

    /// Returns true if it stopped at `MAX_BATCH`.
    fn deliver(&mut self, latest: u64, sink: &mut impl Sink) -> bool {
        for _ in 0..MAX_BATCH {
            let Some(mut head) = self.heads.peek_mut() else { return false };
            let Reverse((timestamp, number)) = *head;
            if timestamp > latest {
                return false;
            }
            let at = Time(self.origin.0 + timestamp);
            self.reached = self.reached.max(at);
            if at >= self.drops.due {
                self.drops.note(self.reached, sink);
            }
            let next = if let Some(ring) = self.rings.get_mut(number) {
                if let Some(upcoming) = ring.look_ahead() {
                    sink.expect(upcoming);
                }
                let (slot, body) = ring.peek(&mut self.joined);
                let body_len = slot.body_len.into();
                sink.observe(&Observation { at, frame: 0, record: &slot.record, body, body_len });
                ring.advance();
                ring.next_timestamp()
            } else {
                let queue = &mut self.queues[number - self.rings.len()];
                let bytes = queue.take();
                sink.frame(at, Link::Ethernet, bytes, bytes.len());
                queue.next_timestamp()
            };
            match next {
                Some(timestamp) => *head = Reverse((timestamp, number)),
                None => drop(PeekMut::pop(head)),
            }
        }
        true
    }
}

/// Periods in which frames were dropped. A period may end far ahead of the stream, and a note
/// cannot have a future time. So the first note has the count, and notes with a count of 0 follow
/// until the stream has passed the period's end.
struct DropPeriods {
    open: Vec<DropPeriod>,
    /// When the next note is due.
    due: Time,
}

struct DropPeriod {
    stage: DropStage,
    unreported: u64,
    until: Time,
}

impl Default for DropPeriods {
    fn default() -> Self {
        Self { open: Vec::new(), due: Time::NEVER }
    }
}

impl DropPeriods {
    fn open(&mut self, stage: DropStage, frames: u64, until: Time) {
        match self.open.iter_mut().find(|period| period.stage == stage) {
            Some(period) => {
                *period = DropPeriod { stage, unreported: period.unreported + frames, until }
            }
            None => self.open.push(DropPeriod { stage, unreported: frames, until }),
        }
        self.due = Time::default();
    }

    /// Sends a note at `at` for each open period, and closes those that have ended.
    #[cold]
    fn note(&mut self, at: Time, sink: &mut impl Sink) {
        self.open.retain_mut(|period| {
            let frames = std::mem::take(&mut period.unreported);
            sink.note(at, Note::Dropped { stage: period.stage, frames });
            at < period.until
        });
        self.due = if self.open.is_empty() { Time::NEVER } else { at + NOTE_INTERVAL };
    }
}

#[cfg(test)]
mod tests;
