//! The last stage of reading files: removes backward clock steps, decodes, and warns of truncation.

use std::time::Duration;

use sensor_core::observation::{
    DropStage, Note, Observation, SLOTS_AT_ONCE, Sink, SlotBatch, Warning, WarningCode,
};
use sensor_core::time::{Time, WallOffset, WallTime};
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, Link};

use super::record::FrameHeader;
use crate::capture::{CapturedFrame, Decoder};

/// A message's header, which names its topic.
const MESSAGE_HEADER_BYTES: usize = 12;

/// The next frame of the merged files.
pub struct FileFrame<'a> {
    pub file: &'a str,
    pub number: u64,
    pub frame: FrameHeader,
    pub bytes: &'a [u8],
    /// A timestamp may go back by this much before it counts as a clock step.
    pub tolerance: Duration,
}

/// What packing frames into slots needs. Their timestamps must be before `until`.
pub struct RoomForSlots<'a> {
    pub until: Time,
    pub decoder: &'a Decoder,
    pub slots: &'a mut [Slot],
}

#[derive(Default)]
pub struct MergedOutput {
    pub decoder: Decoder,
    slots: Box<SlotBatch>,
    /// The latest timestamp since the clock last stepped back.
    reached: Time,
    /// The sum of all backward steps of the clock.
    stepped_nanos: u64,
    /// Each of these warnings is given only once.
    warned: Vec<WarningCode>,
    /// Room for a frame whose header must be rearranged.
    copy: Vec<u8>,
}

impl MergedOutput {
    /// The time that a frame with the timestamp `at` would get, if it were delivered next.
    pub fn steady_time(&self, at: Time, tolerance: Duration) -> Time {
        self.on_timeline(if at + tolerance < self.reached { self.reached } else { at })
    }

    #[inline(always)]
    fn on_timeline(&self, timestamp: Time) -> Time {
        Time(timestamp.0.saturating_add(self.stepped_nanos))
    }

    /// None unless the file whose latest timestamp is `reached` gave the last frame.
    #[inline]
    pub fn room_for_slots(&mut self, reached: Time) -> Option<RoomForSlots<'_>> {
        let until = Time(self.decoder.packs_until().0.saturating_sub(self.stepped_nanos));
        let (decoder, slots) = (&self.decoder, &mut self.slots.0[..]);
        (reached == self.reached && reached < until).then_some(RoomForSlots {
            until,
            decoder,
            slots,
        })
    }

    /// Delivers the first `filled` slots. Returns whether those were all.
    #[inline]
    pub fn deliver_slots(
        &mut self,
        filled: usize,
        first_frame: u64,
        reached: Time,
        sink: &mut impl Sink,
    ) -> bool {
        let slots = &mut self.slots.0[..filled];
        if self.stepped_nanos > 0 {
            slots.iter_mut().for_each(|slot| slot.at = slot.at.saturating_add(self.stepped_nanos));
        }
        self.reached = reached;
        sink.observe_slots(slots, first_frame);
        filled == SLOTS_AT_ONCE
    }

    #[inline(always)]
    pub fn deliver(&mut self, packet: FileFrame<'_>, sink: &mut impl Sink) {
        let FileFrame { file, number, frame, bytes, tolerance } = packet;
        if frame.at >= self.reached {
            self.reached = frame.at;
        } else if frame.at + tolerance < self.reached {
            self.step_back(frame.at, file, number, sink);
        }
        if frame.dropped > 0 {
            self.note_drops(frame.dropped, sink);
        }
        match frame.link.first_header(bytes).filter(|&(_, skip)| skip <= bytes.len()) {
            Some((link, skip)) => self.decode(packet, link, skip, sink),
            None => self.decode_copy(packet, sink),
        }
    }

    /// For a frame that the classifier cannot read in place.
    #[inline(never)]
    fn decode_copy(&mut self, packet: FileFrame<'_>, sink: &mut impl Sink) {
        let mut copy = std::mem::take(&mut self.copy);
        match packet.frame.link.copy_as_ethernet(packet.bytes, &mut copy) {
            Some(skip) => {
                self.decode(FileFrame { bytes: &copy, ..packet }, Link::Ethernet, skip, sink)
            }
            None => {
                let at = self.on_timeline(packet.frame.at);
                sink.other_frames(self.decoder.unstamped_time(at), 1);
            }
        }
        self.copy = copy;
    }

    /// Decodes a frame from its `link` header on, which comes after `skip` bytes.
    #[inline(always)]
    fn decode(&mut self, packet: FileFrame<'_>, link: Link, skip: usize, sink: &mut impl Sink) {
        let FileFrame { file, number, frame, bytes, .. } = packet;
        let (at, kept) = (self.on_timeline(frame.at), bytes.len());
        let (bytes, wire_len) = (&bytes[skip..], frame.wire_len.max(kept) - skip);
        let captured = CapturedFrame { at, number, link, bytes, wire_len };
        if kept >= frame.wire_len {
            self.decoder.observe(sink, captured);
        } else if let Some(lost) = self.decode_truncated(captured, sink) {
            self.warn_once(WarningCode::ShortSnaplen, sink, move || {
                format!(
                    "{file} keeps only {kept} bytes of frame {number}, which cuts off {lost}, so counts may be too low: capture whole frames, with `tcpdump -s 0`"
                )
            });
        }
    }

    /// Decodes a frame that the snap length cut. Returns which part that the engine needs was lost.
    #[inline(never)]
    fn decode_truncated(
        &mut self,
        frame: CapturedFrame,
        sink: &mut impl Sink,
    ) -> Option<&'static str> {
        let cut_before = self.decoder.truncated;
        let mut check = TruncationCheck { sink, lost: None };
        self.decoder.observe(&mut check, frame);
        (self.decoder.truncated > cut_before).then_some("its headers").or(check.lost)
    }

    #[cold]
    fn step_back(&mut self, to: Time, file: &str, number: u64, sink: &mut impl Sink) {
        let (from, step) = (WallTime(self.reached.0), self.reached.since(to));
        self.stepped_nanos = self.stepped_nanos.saturating_add(step.as_nanos() as u64);
        self.reached = to;
        let offset = i64::try_from(self.stepped_nanos).unwrap_or(i64::MAX);
        self.note(Note::WallClock(WallOffset(-offset)), sink);
        self.warn_once(WarningCode::TimeWentBack, sink, || {
            format!(
                "time steps back by {:.3} s from {from}, at frame {number} of {file}. Durations leave the step out, and times are shown by the clock as it ran last: let the capturing host slew its clock",
                step.as_secs_f64()
            )
        });
    }

    #[cold]
    pub fn note_drops(&mut self, frames: u64, sink: &mut impl Sink) {
        self.note(Note::Dropped { stage: DropStage::Nic, frames }, sink);
    }

    pub fn warn(&mut self, warning: Warning, sink: &mut impl Sink) {
        self.note(Note::Warning(warning), sink);
    }

    fn note(&mut self, note: Note, sink: &mut impl Sink) {
        self.decoder.note(sink, self.now(), note);
    }

    pub fn send_totals(&mut self, sink: &mut impl Sink) {
        self.decoder.send_totals(sink, self.now());
    }

    /// Warns of frames that the mirror truncated. The file's own lengths do not show that.
    pub fn warn_of_truncation(&mut self, sink: &mut impl Sink) {
        if self.decoder.truncated + self.decoder.truncated_lists > 0 {
            self.warn_once(WarningCode::ShortSnaplen, sink, || {
                "LBT-RM headers or NAK lists were cut off before they were captured, so counts may be too low: turn the mirror's truncation off".to_owned()
            });
        }
    }

    fn warn_once(&mut self, code: WarningCode, sink: &mut impl Sink, text: impl Fn() -> String) {
        if !self.warned.contains(&code) {
            self.warned.push(code);
            self.warn(Warning { code, message: text() }, sink);
        }
    }

    fn now(&self) -> Time {
        self.on_timeline(self.reached)
    }
}

/// Forwards every call, and notes if an observation lacks bytes that the engine reads.
struct TruncationCheck<'a, S> {
    sink: &'a mut S,
    lost: Option<&'static str>,
}

impl<S: Sink> Sink for TruncationCheck<'_, S> {
    fn frame(&mut self, at: Time, link: Link, bytes: &[u8], wire_len: usize) {
        self.sink.frame(at, link, bytes, wire_len);
    }

    fn observe(&mut self, observation: &Observation<'_>) {
        let kept = observation.body.len();
        if kept < observation.body_len {
            self.lost = self.lost.or(match observation.record.kind() {
                Kind::Nak | Kind::Ncf => Some("its list of sequence numbers"),
                Kind::Resolution => Some("its topic names"),
                Kind::Original if kept < MESSAGE_HEADER_BYTES => Some("its topic"),
                _ => None,
            });
        }
        self.sink.observe(observation);
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.sink.other_frames(at, count);
    }

    fn note(&mut self, at: Time, note: Note) {
        self.sink.note(at, note);
    }

    fn advance(&mut self, now: Time) {
        self.sink.advance(now);
    }
}
