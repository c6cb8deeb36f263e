use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use sensor_ebpf::maps::{Cursors, Slot};

use super::*;

const SLOTS: usize = 16_384;
const MS: u64 = 1_000_000;

/// Two rings in files, written as the XDP program would.
struct Kernel {
    cursors: File,
    slots: File,
    written: [usize; 2],
}

impl Kernel {
    fn new() -> (Kernel, Merge) {
        let [cursors, slots] = [size_of::<Cursors>(), SLOTS * Slot::SIZE].map(|len| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(2 * len as u64).unwrap();
            file
        });
        let rings = RingReader::map(cursors.as_fd(), slots.as_fd(), 2, SLOTS).unwrap();
        (Kernel { cursors, slots, written: [0; 2] }, Merge::new(rings, Time(0), Time(0)))
    }

    fn push(&mut self, ring: usize, at: u64, body: &[u8]) {
        let slot = Slot { at, captured: body.len() as u16, ..Slot::default() };
        let bytes = [&bytemuck::bytes_of(&slot)[..Slot::SIZE - Slot::BODY], body].concat();
        for chunk in bytes.chunks(Slot::SIZE) {
            let index = ring * SLOTS + self.written[ring] % SLOTS;
            self.slots.write_all_at(chunk, (index * Slot::SIZE) as u64).unwrap();
            self.written[ring] += 1;
        }
        let written = (self.written[ring] as u64).to_ne_bytes();
        self.cursors.write_all_at(&written, (ring * size_of::<Cursors>()) as u64).unwrap();
    }
}

#[derive(Debug, PartialEq)]
enum Event {
    Packet(u64, Vec<u8>),
    Dropped(u64, u64),
}

struct Events(Vec<Event>);

impl Sink for Events {
    fn observe(&mut self, observation: &Observation<'_>) {
        self.0.push(Event::Packet(observation.at.0, observation.body.to_vec()));
    }

    fn note(&mut self, at: Time, note: Note) {
        let Note::Dropped { frames, .. } = note else { panic!("{note:?}") };
        self.0.push(Event::Dropped(at.0, frames));
    }

    fn other_frames(&mut self, _: Time, _: u64) {
        panic!("the merge has only records");
    }

    fn advance(&mut self, _: Time) {
        panic!("the caller advances the clock");
    }
}

fn drain(merge: &mut Merge, horizon: u64) -> (Vec<Event>, Drained) {
    let mut events = Events(Vec::new());
    let batch = merge.drain(Time(horizon), &mut events);
    (events.0, batch)
}

fn packet(at: u64) -> Event {
    Event::Packet(at, Vec::new())
}

#[test]
fn a_packet_past_the_horizon_waits_for_older_ones_from_other_rings() {
    let (mut kernel, mut merge) = Kernel::new();
    for (ring, at) in [(0, 2), (0, 3), (0, 9), (1, 1), (1, 4)] {
        kernel.push(ring, at, &[]);
    }
    let (events, batch) = drain(&mut merge, 6);
    assert_eq!((events, batch.reached), ([1, 2, 3, 4].map(packet).into(), Time(6)));
    kernel.push(1, 8, &[]);
    assert_eq!(drain(&mut merge, 20).0, [8, 9].map(packet));
}

#[test]
fn a_full_batch_holds_the_clock_back_and_a_body_may_wrap() {
    let (mut kernel, mut merge) = Kernel::new();
    let last = SLOTS as u64 - 2;
    (1..=last).for_each(|at| kernel.push(1, at, &[]));
    let (events, batch) = drain(&mut merge, MS);
    assert_eq!((events.len(), batch.reached), (MAX_BATCH, Time(MAX_BATCH as u64)));
    assert_eq!(batch.max_sleep(Duration::from_secs(1)), Duration::ZERO);

    let body: Vec<u8> = (0..=255).collect();
    kernel.push(1, last + 1, &body);
    let (events, batch) = drain(&mut merge, MS);
    assert_eq!(events[events.len() - 2..], [packet(last), Event::Packet(last + 1, body)]);
    assert_eq!(batch.reached, Time(MS));
}

#[test]
fn a_hole_is_noted_before_each_step_across_it_and_counted_once() {
    let (mut kernel, mut merge) = Kernel::new();
    for (ring, at) in [(0, MS), (1, MS + 1), (1, 500 * MS)] {
        kernel.push(ring, at, &[]);
    }
    merge.add_drops(DropStage::Ring, 7, Time(900 * MS));
    let expected = [
        Event::Dropped(MS, 7),
        packet(MS),
        packet(MS + 1),
        Event::Dropped(500 * MS, 0),
        packet(500 * MS),
        Event::Dropped(899 * MS, 0),
    ];
    assert_eq!(drain(&mut merge, 899 * MS).0, expected);
    assert_eq!(drain(&mut merge, 904 * MS).0, [Event::Dropped(904 * MS, 0)]);
    assert_eq!(drain(&mut merge, 909 * MS).0, []);
}
