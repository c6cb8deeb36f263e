//! Makes one stream in time order of all the rings and AF_XDP queues, with the holes in it marked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::time::Duration;

use sensor_core::observation::{DropStage, Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::Link;

use super::af_xdp::Queue;
use super::ring::Ring;

/// The most packets in one batch, so that the caller gets its turn under any load.
const BATCH: usize = 8192;
/// While the stream crosses a hole, the sink is reminded of it this often.
const REMINDER: Duration = Duration::from_millis(1);

pub struct Merge {
    rings: Vec<Ring>,
    /// Numbered after the rings.
    pub queues: Vec<Queue>,
    /// The time of the kernel's stamp 0.
    origin: Time,
    /// The next stamp of each ring that has a packet, oldest first.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    holes: Holes,
    /// Every packet older than this has gone to the sink.
    pub reached: Time,
    /// Holds a body that spans several slots.
    joined: Vec<u8>,
}

pub struct Batch {
    /// Everything older has been handed on.
    pub reached: Time,
    /// Whether the batch ended before the horizon.
    pub backlog: bool,
    /// The share of the fullest ring that was in use.
    fill: f64,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.fill == 0.0
    }

    /// The time in which a quarter of a ring would fill, if this batch gathered in `elapsed`.
    pub fn affordable_sleep(&self, elapsed: Duration) -> Duration {
        if self.backlog {
            return Duration::ZERO;
        }
        Duration::try_from_secs_f64(elapsed.as_secs_f64() * 0.25 / self.fill)
            .unwrap_or(Duration::MAX)
    }
}

impl Merge {
    /// No packet is older than `start`.
    pub fn new(rings: Vec<Ring>, origin: Time, start: Time) -> Merge {
        let (queues, heads, holes, joined) = Default::default();
        Merge { rings, queues, origin, heads, holes, reached: start, joined }
    }

    /// `frames` were lost somewhere between the stream's present position and `until`.
    pub fn add_drops(&mut self, stage: DropStage, frames: u64, until: Time) {
        if frames > 0 {
            self.holes.open(stage, frames, until);
        }
    }

    /// Hands on the packets up to `horizon`, or a full batch of them.
    pub fn drain(&mut self, horizon: Time, sink: &mut impl Sink) -> Batch {
        let mut fill = 0.0_f64;
        self.heads.clear();
        for (number, ring) in self.rings.iter_mut().enumerate() {
            fill = fill.max(ring.refresh());
            self.heads.extend(ring.next_stamp().map(|stamp| Reverse((stamp, number))));
        }
        let latest = horizon.0.saturating_sub(self.origin.0);
        for (queue, number) in self.queues.iter_mut().zip(self.rings.len()..) {
            fill = fill.max(queue.refresh(latest));
            self.heads.extend(queue.next_stamp().map(|stamp| Reverse((stamp, number))));
        }
        let backlog = self.hand_on(latest, sink);
        self.rings.iter_mut().for_each(Ring::release);
        self.queues.iter_mut().for_each(Queue::release);
        if !backlog {
            self.reached = self.reached.max(horizon);
        }
        self.holes.note(self.reached, sink);
        Batch { reached: self.reached, backlog, fill }
    }

    /// Gives whether the batch is full.
    fn hand_on(&mut self, latest: u64, sink: &mut impl Sink) -> bool {
        for _ in 0..BATCH {
            let Some(mut head) = self.heads.peek_mut() else { return false };
            let Reverse((stamp, number)) = *head;
            if stamp > latest {
                return false;
            }
            let at = Time(self.origin.0 + stamp);
            self.reached = self.reached.max(at);
            if at >= self.holes.due {
                self.holes.note(self.reached, sink);
            }
            let next = if let Some(ring) = self.rings.get_mut(number) {
                if let Some(coming) = ring.look_ahead() {
                    sink.expect(coming);
                }
                let (slot, body) = ring.peek(&mut self.joined);
                let body_len = slot.body_len.into();
                sink.observe(&Observation { at, frame: 0, record: &slot.record, body, body_len });
                ring.advance();
                ring.next_stamp()
            } else {
                let queue = &mut self.queues[number - self.rings.len()];
                let bytes = queue.take();
                sink.frame(at, Link::Ethernet, bytes, bytes.len());
                queue.next_stamp()
            };
            match next {
                Some(stamp) => *head = Reverse((stamp, number)),
                None => drop(PeekMut::pop(head)),
            }
        }
        true
    }
}

/// A hole may end far ahead of the stream, as after a stall, and a note cannot be dated ahead.
/// So the first note has the count, and notes of no frames follow until the stream is past it.
struct Holes {
    open: Vec<Hole>,
    /// When the next note is due.
    due: Time,
}

struct Hole {
    stage: DropStage,
    unreported: u64,
    until: Time,
}

impl Default for Holes {
    fn default() -> Self {
        Self { open: Vec::new(), due: Time::NEVER }
    }
}

impl Holes {
    fn open(&mut self, stage: DropStage, frames: u64, until: Time) {
        match self.open.iter_mut().find(|hole| hole.stage == stage) {
            Some(hole) => *hole = Hole { stage, unreported: hole.unreported + frames, until },
            None => self.open.push(Hole { stage, unreported: frames, until }),
        }
        self.due = Time::default();
    }

    /// The stream is about to reach `at`.
    #[cold]
    fn note(&mut self, at: Time, sink: &mut impl Sink) {
        self.open.retain_mut(|hole| {
            let frames = std::mem::take(&mut hole.unreported);
            sink.note(at, Note::Dropped { stage: hole.stage, frames });
            at < hole.until
        });
        self.due = if self.open.is_empty() { Time::NEVER } else { at + REMINDER };
    }
}

#[cfg(test)]
mod tests;
