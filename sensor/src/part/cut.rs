//! The second pass: passes on the packets of a part, and writes its frames.

use sensor_core::observation::{Note, Observation, Sink, observe_frame};
use sensor_core::time::{Time, WallOffset};
use sensor_ebpf::Link;

use super::{Part, PartWriter};
use crate::capture::pcapng_writer::EnhancedPacket;

pub struct Cut<S> {
    pub next: S,
    pub writer: Option<PartWriter>,
    part: Part,
    clock: WallOffset,
}

impl<S: Sink> Cut<S> {
    pub fn new(part: Part, next: S, writer: Option<PartWriter>) -> Self {
        Self { next, writer, part, clock: WallOffset::default() }
    }

    /// Whether the time is in the part. The advertisements from outside go before the first such.
    fn enters(&mut self, at: Time) -> bool {
        let now = self.clock.wall(at);
        if !self.part.times.contains(&now) {
            return false;
        }
        for frame in self.part.advertisements.drain(..) {
            observe_frame(&mut self.next, at, 0, &frame.bytes, frame.bytes.len());
            self.writer.iter_mut().for_each(|it| it.add_moved(now, &frame));
        }
        true
    }
}

impl<S: Sink> Sink for Cut<S> {
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        if self.enters(at)
            && let Some(writer) = &mut self.writer
        {
            writer.add(
                &self.part,
                EnhancedPacket::new(self.clock.wall(at), link, bytes, wire_len),
                link,
            );
        }
    }

    /// A packet that is left out still shows that the mirror works.
    fn observe(&mut self, packet: &Observation<'_>) {
        match self.enters(packet.at) {
            true if self.part.has(packet) => self.next.observe(packet),
            true => self.next.other_frames(packet.at, 1),
            false => {}
        }
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        if self.enters(at) {
            self.next.other_frames(at, count);
        }
    }

    fn note(&mut self, at: Time, note: Note) {
        let (times, now) = (&self.part.times, self.clock.wall(at));
        match note {
            Note::Dropped { .. } if !times.contains(&now) => return,
            Note::Dropped { frames, .. } => {
                self.writer.iter_mut().for_each(|it| it.dropped(frames))
            }
            Note::WallClock(_) if now >= times.end => return,
            Note::WallClock(clock) => self.clock = clock,
            _ => {}
        }
        // A later time would move the engine's clock past the part's end.
        self.next.note(if times.contains(&now) { at } else { Time::default() }, note);
    }

    fn advance(&mut self, now: Time) {
        if self.part.times.contains(&self.clock.wall(now)) {
            self.next.advance(now);
        }
    }
}
