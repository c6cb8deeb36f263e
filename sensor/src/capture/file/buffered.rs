//! Reads the frames that are already in a file's buffer, without a copy. Nearly all frames come
//! this way.

use std::time::Duration;

use sensor_core::observation::Sink;
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;

use super::link_type::LinkType;
use super::output::{FileFrame, MergedOutput};
use super::record::{FileRecord, FrameHeader};
use crate::capture::Decoder;

/// One interface's timestamps may go back by this much, because a card has several queues.
pub const REORDER_TOLERANCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct BufferedFrames<'a> {
    pub file: &'a str,
    pub rest: &'a [u8],
    /// The latest timestamp, and the number of the last frame that was taken.
    pub reached: Time,
    pub frames: u64,
    /// It stops at a frame that is not older than this, and after this frame number.
    pub before: Time,
    pub last_frame: u64,
}

impl BufferedFrames<'_> {
    #[inline(always)]
    pub fn deliver(
        &mut self,
        parse: impl Fn(&[u8]) -> FileRecord + Copy,
        output: &mut MergedOutput,
        sink: &mut impl Sink,
    ) {
        let takes_slots = sink.takes_slots();
        while self.frames < self.last_frame {
            if takes_slots && let Some(room) = output.room_for_slots(self.reached) {
                let first_frame = self.frames + 1;
                let filled = self.fill(parse, room.until, room.decoder, room.slots);
                if filled > 0 && output.deliver_slots(filled, first_frame, self.reached, sink) {
                    continue;
                }
            }
            let next = self.next(parse).filter(|_| self.frames < self.last_frame);
            let Some(frame) = next else { return };
            let (file, number, bytes) = (self.file, self.frames + 1, frame.bytes(self.rest));
            output.deliver(
                FileFrame { file, number, frame, bytes, tolerance: REORDER_TOLERANCE },
                sink,
            );
            self.skip(&frame);
        }
    }

    /// Packs the next frames into `slots`, as long as each fits. Returns how many.
    #[inline(never)]
    fn fill(
        &mut self,
        parse: impl Fn(&[u8]) -> FileRecord + Copy,
        until: Time,
        decoder: &Decoder,
        slots: &mut [Slot],
    ) -> usize {
        let mut run = Self { before: self.before.min(until), ..*self };
        let max = usize::try_from(self.last_frame - self.frames).unwrap_or(usize::MAX);
        let mut pack = |slot: &mut Slot| {
            let frame = run.next(parse)?;
            let is_whole = frame.link == LinkType::Ethernet && frame.captured_len >= frame.wire_len;
            (is_whole && decoder.pack(frame.bytes(run.rest), slot)).then(|| {
                slot.at = frame.at.0;
                run.skip(&frame);
            })
        };
        let room = slots.len().min(max);
        let filled = slots[..room].iter_mut().map_while(&mut pack).count();
        (self.rest, self.reached) = (run.rest, run.reached);
        self.frames += filled as u64;
        filled
    }

    #[inline(always)]
    fn next(&self, parse: impl Fn(&[u8]) -> FileRecord) -> Option<FrameHeader> {
        let FileRecord::Frame(frame) = parse(self.rest) else { return None };
        let is_usual = frame.at < self.before
            && frame.dropped == 0
            && is_near(frame.at, self.reached, REORDER_TOLERANCE);
        is_usual.then_some(frame)
    }

    #[inline(always)]
    fn skip(&mut self, frame: &FrameHeader) {
        self.reached = self.reached.max(frame.at);
        self.frames += 1;
        self.rest = &self.rest[frame.record_len..];
    }
}

#[inline(always)]
pub fn is_near(a: Time, b: Time, tolerance: Duration) -> bool {
    a.0.abs_diff(b.0) <= tolerance.as_nanos() as u64
}
