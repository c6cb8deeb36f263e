//! Merges a reader's rings, sockets and forwarded packets in time order, and marks the
//! periods with drops.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem::offset_of;
use std::time::Duration;

use sensor_core::observation::{DropStage, Note, Observation, SLOTS_AT_ONCE, Sink, SlotBatch};
use sensor_core::prefetch;
use sensor_core::time::Time;
use sensor_ebpf::Link;
use sensor_ebpf::maps::Slot;

use super::forward::Inbox;
use super::frame_queue::FrameQueue;
use super::ring::RingReader;

/// Limits one drain, so that the caller can do its other work under any load.
const MAX_BATCH: usize = 4096;
/// How many slots ahead to prefetch. Another CPU has written them, so they take long to load.
const LOOKAHEAD: usize = 48;
/// How often the sink gets a note during a period with drops.
const NOTE_INTERVAL: Duration = Duration::from_millis(1);

pub struct Merge {
    /// The sources are numbered in this order: the rings, the queues and the inbox.
    rings: Vec<RingReader>,
    pub queues: Vec<Box<dyn FrameQueue>>,
    pub inbox: Option<Inbox>,
    /// The time at which the kernel's timestamps were 0.
    origin: Time,
    /// The next timestamp and the number of each source that has a packet, oldest first.
    heads: BinaryHeap<Reverse<(u64, usize)>>,
    drops: DropPeriods,
    /// Every packet older than this has gone to the sink.
    pub reached: Time,
}

pub struct Drained {
    /// Every packet older than this has gone to the sink.
    pub reached: Time,
    /// Whether the drain stopped at `MAX_BATCH`, so that packets are still waiting.
    pub backlog: bool,
    pub had_packets: bool,
    /// Whether the stream waits for frames that a socket has not handed over yet.
    pub is_waiting: bool,
    /// The share of the fullest socket's queue that was in use.
    pub queue_fill: f64,
}

/// Packets that follow one another in one source, with no older packet in any other source.
struct Run<'a> {
    origin: Time,
    /// The latest timestamp that belongs to the run.
    until: u64,
    /// How many more packets the batch may have.
    room: usize,
    /// The timestamp of the last packet that was sent.
    last: u64,
    /// Packets of one slot each wait here, also from earlier runs, and go to the sink together.
    batch: &'a mut SlotBatch,
    filled: usize,
}

impl Merge {
    /// No packet is older than `start`.
    pub fn new(rings: Vec<RingReader>, origin: Time, start: Time) -> Merge {
        let (queues, inbox, heads, drops) = Default::default();
        Merge { rings, queues, inbox, origin, heads, drops, reached: start }
    }

    /// Packets were lost somewhere between the stream's present position and `until`. `frames` is 0
    /// if another reader counts them.
    pub fn add_drops(&mut self, stage: DropStage, frames: u64, until: Time) {
        self.drops.open(stage, frames, until);
    }

    /// The chunks that have been read since the last call.
    pub fn finished_chunks(&mut self) -> impl Iterator<Item = u32> {
        self.rings.iter_mut().flat_map(|ring| ring.finished.drain(..))
    }

    /// Sends the packets up to `horizon` to `sink`, but no more than `MAX_BATCH`. A frame that has
    /// no timestamp gets the time `present`.
    pub fn drain(&mut self, horizon: Time, present: Time, sink: &mut impl Sink) -> Drained {
        let [latest, present] = [horizon, present].map(|it| it.0.saturating_sub(self.origin.0));
        self.rings.iter_mut().for_each(RingReader::refresh);
        self.inbox.iter_mut().for_each(Inbox::refresh);
        let queue_fill = self.queues.iter_mut().map(|it| it.refresh(present)).fold(0.0, f64::max);
        let complete_until =
            self.queues.iter().map(|it| it.complete_until()).fold(latest, u64::min);
        let is_waiting = complete_until < latest;
        let horizon = if is_waiting { Time(self.origin.0 + complete_until) } else { horizon };
        self.heads.clear();
        for number in 0..=self.rings.len() + self.queues.len() {
            let head = self.next_timestamp(number).map(|timestamp| Reverse((timestamp, number)));
            self.heads.extend(head);
        }
        let had_packets = !self.heads.is_empty();
        let backlog = self.deliver(complete_until, sink);
        self.queues.iter_mut().for_each(|queue| queue.release());
        if !backlog {
            self.reached = self.reached.max(horizon);
        }
        self.drops.note(self.reached, sink);
        Drained { reached: self.reached, backlog, had_packets, is_waiting, queue_fill }
    }

    /// Returns true if it stopped at `MAX_BATCH`.
    fn deliver(&mut self, latest: u64, sink: &mut impl Sink) -> bool {
        let (origin, batch) = (self.origin, &mut SlotBatch::default());
        let mut run = Run { origin, until: 0, room: MAX_BATCH, last: 0, batch, filled: 0 };
        // The oldest source stays out of the heap, so the heap's top is where its run ends.
        let mut oldest = self.heads.pop();
        while let Some(Reverse((timestamp, number))) = oldest.filter(|it| it.0.0 <= latest) {
            if run.room == 0 {
                run.flush(sink);
                return true;
            }
            let at = Time(self.origin.0 + timestamp);
            if at >= self.drops.due {
                run.flush(sink);
                self.drops.note(self.reached.max(at), sink);
            }
            let next_source = self.heads.peek().map_or(latest, |it| it.0.0.min(latest));
            let next_note = self.drops.due.0.saturating_sub(self.origin.0 + 1);
            run.until = next_source.min(next_note).max(timestamp);
            self.send_run(number, &mut run, sink);
            self.reached = self.reached.max(Time(self.origin.0 + run.last));
            oldest = match self.next_timestamp(number).map(|next| Reverse((next, number))) {
                Some(next) => match self.heads.peek_mut() {
                    Some(mut top) if *top > next => Some(std::mem::replace(&mut *top, next)),
                    _ => Some(next),
                },
                None => self.heads.pop(),
            };
        }
        run.flush(sink);
        false
    }

    #[inline]
    fn next_timestamp(&self, number: usize) -> Option<u64> {
        if let Some(ring) = self.rings.get(number) {
            ring.unread().first().map(|slot| slot.at)
        } else if let Some(queue) = self.queues.get(number - self.rings.len()) {
            queue.next_timestamp()
        } else {
            self.inbox.as_ref()?.unread().first().map(|slot| slot.at)
        }
    }

    #[inline]
    fn send_run(&mut self, number: usize, run: &mut Run, sink: &mut impl Sink) {
        let queue = number.checked_sub(self.rings.len()).and_then(|it| self.queues.get_mut(it));
        if let Some(queue) = queue {
            return run.send_frames(&mut **queue, sink);
        }
        let (ring, inbox) = (self.rings.get_mut(number), self.inbox.as_mut());
        let slots = ring.as_deref().map(RingReader::unread);
        let slots = slots.or_else(|| inbox.as_deref().map(Inbox::unread));
        let sent = run.send_slots(slots.unwrap_or_default(), sink);
        match (ring, inbox) {
            (Some(ring), _) => ring.consume(sent),
            (None, inbox) => inbox.into_iter().for_each(|inbox| inbox.consume(sent)),
        }
    }
}

impl Run<'_> {
    #[inline]
    fn flush(&mut self, sink: &mut impl Sink) {
        if self.filled > 0 {
            sink.observe_slots(&self.batch.0[..std::mem::take(&mut self.filled)], 0);
        }
    }

    /// Returns the number of slots that were sent.
    #[inline(always)]
    fn send_slots(&mut self, slots: &[Slot], sink: &mut impl Sink) -> usize {
        let Run { origin, until, mut room, mut last, .. } = *self;
        let mut rest = slots;
        while let Some(slot) = rest.first()
            && slot.at <= until
            && room > 0
        {
            prefetch::line_for_once(rest.as_ptr().wrapping_add(LOOKAHEAD));
            let (captured, at) = (usize::from(slot.captured), Time(origin.0 + slot.at));
            let (packet, following) = rest.split_at(Slot::span(captured));
            if packet.len() > 1 || self.filled == SLOTS_AT_ONCE {
                self.flush(sink);
            }
            if packet.len() > 1 {
                let body = &bytemuck::cast_slice(packet)[offset_of!(Slot, body)..][..captured];
                let body_len = slot.body_len.into();
                sink.observe(&Observation { at, frame: 0, record: &slot.record, body, body_len });
            } else {
                self.batch.0[self.filled] = Slot { at: at.0, ..*slot };
                self.filled += 1;
            }
            (rest, room, last) = (following, room - 1, slot.at);
        }
        (self.room, self.last) = (room, last);
        slots.len() - rest.len()
    }

    fn send_frames(&mut self, queue: &mut dyn FrameQueue, sink: &mut impl Sink) {
        self.flush(sink);
        while let Some(timestamp) = queue.next_timestamp()
            && timestamp <= self.until
            && self.room > 0
        {
            let (bytes, wire_len) = queue.take();
            sink.frame(Time(self.origin.0 + timestamp), Link::Ethernet, bytes, wire_len);
            (self.room, self.last) = (self.room - 1, timestamp);
        }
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
                period.unreported += frames;
                period.until = period.until.max(until);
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
