//! Passes an input's packets on, and its whole frames to the recorder.

use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::time::{Time, WallOffset};
use sensor_ebpf::Link;
use sensor_ebpf::maps::Slot;

use crate::recorder::FrameWriter;

pub struct RecordingSink<S> {
    pub next: S,
    frame_writer: Option<FrameWriter>,
    clock: WallOffset,
}

impl<S> RecordingSink<S> {
    pub fn new(next: S, frame_writer: Option<FrameWriter>) -> Self {
        Self { next, frame_writer, clock: WallOffset::default() }
    }

    /// Call this before each snapshot, so that a recording for its alerts has the latest frames.
    pub fn flush_frames(&mut self, now: Time) {
        self.frame_writer.iter_mut().for_each(|writer| writer.advance(now, self.clock));
    }
}

impl<S: Sink> Sink for RecordingSink<S> {
    #[inline]
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        if let Some(frame_writer) = &mut self.frame_writer {
            frame_writer.record(at, link, bytes, wire_len);
        }
    }

    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        self.next.observe(observation);
    }

    #[inline]
    fn observe_slots(&mut self, slots: &[Slot], first_frame: u64) {
        self.next.observe_slots(slots, first_frame);
    }

    #[inline]
    fn other_frames(&mut self, at: Time, count: u64) {
        self.next.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        match (&note, &mut self.frame_writer) {
            (Note::Dropped { frames, .. }, Some(frame_writer)) => frame_writer.dropped(*frames),
            (Note::WallClock(clock), _) => self.clock = *clock,
            _ => {}
        }
        self.next.note(at, note);
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        self.next.advance(now);
    }
}
