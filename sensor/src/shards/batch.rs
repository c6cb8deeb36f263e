//! Stores a shard's packets and notes, so that another thread can deliver them. Moving a cache line
//! between CPUs is slow, so a typical packet is packed into one.

use sensor_core::engine::Shard;
use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::prefetch;
use sensor_core::time::Time;
use sensor_ebpf::maps::Slot;

/// A batch is large because waking a thread costs as much as a thousand frames.
const MAX_PACKETS: usize = 1 << 12;
const MAX_BYTES: usize = 1 << 20;
/// How many slots are prefetched at a time. Another CPU has them in its cache.
const SLOTS_AHEAD: usize = 64;

#[derive(Default)]
pub struct Batch {
    slots: Vec<Slot>,
    frames: Vec<u64>,
    bodies: Vec<u8>,
    /// Each with the number of slots that came before it.
    others: Vec<(usize, Other)>,
}

enum Other {
    /// The next slot's body does not fit in it, and is the next in `bodies`.
    LongBody,
    Note(Time, Note),
}

/// What a batch is replayed to.
pub trait Target {
    fn slots(&mut self, slots: &[Slot], frames: &[u64]);
    fn packet(&mut self, observation: &Observation<'_>);
    fn note(&mut self, at: Time, note: Note);
}

impl Target for Shard {
    fn slots(&mut self, slots: &[Slot], frames: &[u64]) {
        self.deliver_slots(slots, |nth| frames[nth]);
    }

    fn packet(&mut self, observation: &Observation<'_>) {
        self.deliver(observation);
    }

    fn note(&mut self, at: Time, note: Note) {
        Sink::note(self, at, note);
    }
}

impl Batch {
    #[inline(always)]
    pub fn add_slot(&mut self, slot: &Slot, frame: u64) {
        prefetch::line_to_write(self.slots.as_ptr_range().end.wrapping_add(SLOTS_AHEAD / 4));
        self.slots.push(*slot);
        self.frames.push(frame);
    }

    /// Without `keeps_payloads`, a lone message is cut to its header, which is all that is read.
    #[inline]
    pub fn add(&mut self, observation: &Observation<'_>, keeps_payloads: bool) {
        let Observation { frame, mut body, .. } = *observation;
        if !keeps_payloads && observation.has_lone_message() {
            body = &body[..Slot::BODY];
        }
        let mut slot = Observation { body, ..*observation }.slot_without_body();
        if let Some(start) = slot.body.get_mut(..body.len()) {
            start.copy_from_slice(body);
        } else {
            self.others.push((self.slots.len(), Other::LongBody));
            self.bodies.extend_from_slice(body);
        }
        self.add_slot(&slot, frame);
    }

    pub fn add_note(&mut self, at: Time, note: Note) {
        self.others.push((self.slots.len(), Other::Note(at, note)));
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.slots.len().max(self.others.len())
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.len() >= MAX_PACKETS || self.bodies.len() >= MAX_BYTES
    }

    /// Empties the batch.
    pub fn replay(&mut self, target: &mut impl Target) {
        let (mut replayed, mut bodies) = (0, &self.bodies[..]);
        let others = self.others.drain(..).map(|(before, other)| (before, Some(other)));
        for (before, other) in others.chain([(self.slots.len(), None)]) {
            while replayed < before {
                let end = before.min(replayed + SLOTS_AHEAD);
                let ahead = self.slots.as_ptr().wrapping_add(replayed + SLOTS_AHEAD);
                prefetch::start(ahead, (end - replayed) * Slot::SIZE);
                target.slots(&self.slots[replayed..end], &self.frames[replayed..end]);
                replayed = end;
            }
            match other {
                Some(Other::LongBody) => {
                    let slot = &self.slots[replayed];
                    let body = bodies.split_off(..slot.captured.into()).unwrap_or_default();
                    target.packet(&Observation {
                        body,
                        ..Observation::of_slot(slot, self.frames[replayed])
                    });
                    replayed += 1;
                }
                Some(Other::Note(at, note)) => target.note(at, note),
                None => {}
            }
        }
        self.slots.clear();
        self.frames.clear();
        self.bodies.clear();
    }
}

#[cfg(test)]
mod tests {
    use sensor_core::time::WallOffset;
    use sensor_ebpf::{Kind, Record};

    use super::*;

    /// A packet's frame number and its body; or a note's time and no body.
    #[derive(Debug, Default, PartialEq)]
    struct Received(Vec<(u64, Option<Vec<u8>>)>);

    impl Target for Received {
        fn slots(&mut self, slots: &[Slot], frames: &[u64]) {
            let packets = slots.iter().zip(frames);
            packets.for_each(|(slot, &frame)| self.packet(&Observation::of_slot(slot, frame)));
        }

        fn packet(&mut self, it: &Observation<'_>) {
            self.0.push((it.frame, Some(it.body.to_vec())));
        }

        fn note(&mut self, at: Time, _: Note) {
            self.0.push((at.0, None));
        }
    }

    fn add(batch: &mut Batch, kind: Kind, frame: u64, body: &[u8], keeps_payloads: bool) {
        let mut record = Record::default();
        record.set_kind(kind);
        let observation = Observation { at: Time(0), frame, record: &record, body, body_len: 40 };
        batch.add(&observation, keeps_payloads);
    }

    #[test]
    fn packets_and_notes_come_out_as_they_went_in() {
        let (mut random, mut batch) = (fastrand::Rng::with_seed(4), Batch::default());
        for _ in 0..3 {
            let (mut added, mut replayed) = (Vec::new(), Received::default());
            for _ in 0..500 {
                let number = random.u64(..9_000);
                let body = Vec::from_iter((0..random.u8(..=40)).map(|_| random.u8(1..)));
                let body = Some(body).filter(|_| random.u8(..4) > 0);
                match &body {
                    Some(body) => add(&mut batch, Kind::Original, number, body, false),
                    None => batch.add_note(Time(number), Note::WallClock(WallOffset(0))),
                }
                added.push((number, body));
            }
            batch.replay(&mut replayed);
            assert_eq!(replayed.0, added);
        }
    }

    #[test]
    fn only_a_lone_message_is_cut_to_its_header() {
        let (mut batch, mut replayed) = (Batch::default(), Received::default());
        for (kind, first_len, keeps_payloads) in [
            (Kind::Original, 40, false),
            (Kind::Original, 20, false),
            (Kind::Nak, 40, false),
            (Kind::Original, 40, true),
        ] {
            let mut body = [0; 40];
            body[3] = first_len;
            add(&mut batch, kind, 1, &body, keeps_payloads);
        }
        batch.replay(&mut replayed);
        let kept: Vec<_> = replayed.0.into_iter().map(|(_, body)| body.unwrap().len()).collect();
        assert_eq!(kept, [12, 40, 40, 40]);
    }
}
