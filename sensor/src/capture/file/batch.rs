//! Stores the calls to a sink, so that another thread can replay them. Moving a cache line between
//! CPUs is slow, so a typical packet is packed into one.

use sensor_core::observation::{LOOKAHEAD, Note, Observation, Sink};
use sensor_core::prefetch;
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;
use sensor_ebpf::{Kind, Record};

/// A batch is large because waking a thread costs as much as a thousand frames.
const MAX_FRAMES: usize = 1 << 13;
const MAX_BYTES: usize = 1 << 20;

/// Its frame number is not stored: it is one more than that of the frame before.
#[repr(C, align(64))]
struct PackedObservation {
    at: Time,
    record: Record,
    /// If this differs from the length of `short_body`, the body is in `bodies`.
    captured: u16,
    body_len: u16,
    short_body: [u8; Slot::BODY],
}

enum SinkCall {
    NextFrame(u64),
    OtherFrames(Time, u64),
    Note(Time, Note),
    Advance(Time),
}

#[derive(Default)]
pub struct ObservationBatch {
    packets: Vec<PackedObservation>,
    bodies: Vec<u8>,
    /// The other calls, each with the number of packets that came before it.
    calls: Vec<(usize, SinkCall)>,
    /// The frame number that the next packet has, unless a call says otherwise.
    next_frame: u64,
}

impl Sink for ObservationBatch {
    #[inline(always)]
    fn observe(&mut self, observation: &Observation<'_>) {
        let Observation { at, frame, record, body, body_len } = *observation;
        if frame != self.next_frame {
            self.call(SinkCall::NextFrame(frame));
        }
        self.next_frame = frame + 1;
        prefetch::line_to_write(self.packets.as_ptr_range().end.wrapping_add(2 * LOOKAHEAD));
        let (captured, short_body) = match body.first_chunk() {
            Some(start)
                if body.len() == Slot::BODY || has_single_message(record, start, body_len) =>
            {
                (Slot::BODY, *start)
            }
            _ => {
                self.bodies.extend_from_slice(body);
                (body.len(), [0; _])
            }
        };
        // No body is longer than an IP packet.
        let (captured, body_len) = (captured as u16, body_len as u16);
        self.packets.push(PackedObservation {
            at,
            record: *record,
            captured,
            body_len,
            short_body,
        });
    }

    fn other_frames(&mut self, at: Time, count: u64) {
        self.next_frame += count;
        self.call(SinkCall::OtherFrames(at, count));
    }

    fn note(&mut self, at: Time, note: Note) {
        self.call(SinkCall::Note(at, note));
    }

    fn advance(&mut self, now: Time) {
        self.call(SinkCall::Advance(now));
    }
}

/// Whether an original holds one message with no optional header. Its first word then equals the
/// body's length, and the engine reads only the message header.
#[inline(always)]
fn has_single_message(record: &Record, start: &[u8; Slot::BODY], body_len: usize) -> bool {
    record.kind() == Kind::Original && start.starts_with(&(body_len as u32).to_be_bytes())
}

impl ObservationBatch {
    #[inline(never)]
    fn call(&mut self, call: SinkCall) {
        self.calls.push((self.packets.len(), call));
    }

    pub fn is_full(&self) -> bool {
        self.packets.len() + self.calls.len() >= MAX_FRAMES || self.bodies.len() >= MAX_BYTES
    }

    /// Repeats the stored calls on `sink`, and empties the batch.
    pub fn replay(&mut self, sink: &mut impl Sink) {
        let (mut replayed, mut frame, mut bodies) = (0, 0, &self.bodies[..]);
        let calls = self.calls.drain(..).map(|(before, call)| (before, Some(call)));
        for (before, call) in calls.chain([(self.packets.len(), None)]) {
            for nth in replayed..before {
                prefetch::line_for_once(self.packets.as_ptr().wrapping_add(nth + 3 * LOOKAHEAD));
                if let Some(upcoming) = self.packets.get(nth + LOOKAHEAD) {
                    sink.expect(&upcoming.record);
                }
                let PackedObservation { at, ref record, captured, body_len, ref short_body } =
                    self.packets[nth];
                let mut body = &short_body[..];
                if usize::from(captured) != body.len() {
                    (body, bodies) = bodies.split_at(captured.into());
                    prefetch::start(bodies.as_ptr(), 256);
                }
                sink.observe(&Observation { at, frame, record, body, body_len: body_len.into() });
                frame += 1;
            }
            replayed = before;
            match call {
                Some(SinkCall::NextFrame(next)) => frame = next,
                Some(SinkCall::OtherFrames(at, count)) => {
                    frame += count;
                    sink.other_frames(at, count);
                }
                Some(SinkCall::Note(at, note)) => sink.note(at, note),
                Some(SinkCall::Advance(now)) => sink.advance(now),
                None => {}
            }
        }
        self.packets.clear();
        self.bodies.clear();
        self.next_frame = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The frame number, the body and its whole length; or no body for other frames.
    #[derive(Debug, Default, PartialEq)]
    struct Received(Vec<(u64, Option<Vec<u8>>, usize)>);

    impl Sink for Received {
        fn observe(&mut self, it: &Observation<'_>) {
            self.0.push((it.frame, Some(it.body.to_vec()), it.body_len));
        }

        fn other_frames(&mut self, _: Time, count: u64) {
            self.0.push((count, None, 0));
        }

        fn note(&mut self, _: Time, _: Note) {}

        fn advance(&mut self, _: Time) {}
    }

    fn observe(sink: &mut impl Sink, kind: Kind, frame: u64, body: &[u8]) {
        let mut record = Record::default();
        record.set_kind(kind);
        sink.observe(&Observation { at: Time(0), frame, record: &record, body, body_len: 40 });
    }

    #[test]
    fn frame_numbers_and_bodies_come_out_as_they_went_in() {
        let (mut random, mut batch) = (fastrand::Rng::with_seed(4), ObservationBatch::default());
        let mut frame = 0;
        for _ in 0..3 {
            let (mut direct, mut replayed) = (Received::default(), Received::default());
            for _ in 0..500 {
                frame = if random.u8(..5) == 0 { random.u64(..9_000) } else { frame + 1 };
                if random.u8(..4) == 0 {
                    direct.other_frames(Time(0), 1);
                    batch.other_frames(Time(0), 1);
                } else {
                    let body: Vec<_> = (0..random.u8(..=40)).map(|_| random.u8(1..)).collect();
                    observe(&mut direct, Kind::Original, frame, &body);
                    observe(&mut batch, Kind::Original, frame, &body);
                }
            }
            batch.replay(&mut replayed);
            assert_eq!(replayed, direct);
        }
    }

    #[test]
    fn only_an_originals_lone_message_is_cut_to_its_header() {
        let (mut batch, mut replayed) = (ObservationBatch::default(), Received::default());
        for (kind, first_len) in [(Kind::Original, 40), (Kind::Original, 20), (Kind::Nak, 40)] {
            let mut body = [0; 40];
            body[3] = first_len;
            observe(&mut batch, kind, 1, &body);
        }
        batch.replay(&mut replayed);
        let kept: Vec<_> = replayed.0.into_iter().map(|(_, body, _)| body.unwrap().len()).collect();
        assert_eq!(kept, [12, 40, 40]);
    }
}
