use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use sensor_ebpf::maps::{ChunkEnd, Cursors, PoolCounters};

use super::*;
use crate::capture::xdp::pool::{Pool, PoolSize};

const MS: u64 = 1_000_000;

/// A pool of 8 MiB in files, written as the XDP program would.
struct Kernel {
    pool: Arc<Pool>,
    slots: File,
    free: Vec<u32>,
}

impl Kernel {
    fn new(cpus: usize) -> (Kernel, Merge) {
        let size = PoolSize::new(8 << 20, cpus, 1);
        let lens = [cpus * size_of::<Cursors>(), size_of::<PoolCounters>(), size.slots() * 64];
        let files = lens.map(|len| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(len as u64).unwrap();
            file
        });
        let pool = Arc::new(Pool::map(size, files.each_ref().map(File::as_fd)).unwrap());
        let rings = size.rings_of(0).map(|it| RingReader::new(pool.clone(), it)).collect();
        let ([_, _, slots], free) = (files, size.free_chunks().collect());
        (Kernel { pool, slots, free }, Merge::new(rings, Time(0), Time(0)))
    }

    /// Returns false if there is no room.
    fn push(&mut self, ring: usize, at: u64, body: &[u8]) -> bool {
        let write = |slot: u64, bytes: &[u8]| self.slots.write_all_at(bytes, slot * 64).unwrap();
        let mut written = self.pool.written(ring).load(Ordering::Relaxed);
        let (span, last) = (Slot::span(body.len()) as u64, ChunkEnd::position(written));
        if written + span > last {
            let full = u64::from(self.pool.size.limits.total) - self.free.len() as u64;
            if !self.pool.size.limits.allows(full, full) {
                return false;
            }
            let next = self.free.pop().unwrap().into();
            write(last, bytemuck::bytes_of(&[written, next]));
            written = next;
        }
        let slot = Slot { at, captured: body.len() as u16, ..Slot::default() };
        write(written, &[&bytemuck::bytes_of(&slot)[..offset_of!(Slot, body)], body].concat());
        self.pool.written(ring).store(written + span, Ordering::Release);
        true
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
    let batch = merge.drain(Time(horizon), Time(horizon), &mut events);
    (events.0, batch)
}

fn packet(at: u64) -> Event {
    Event::Packet(at, Vec::new())
}

#[test]
fn a_packet_past_the_horizon_waits_for_older_ones_from_other_rings() {
    let (mut kernel, mut merge) = Kernel::new(2);
    for (ring, at) in [(0, 2), (0, 3), (0, 9), (1, 1), (1, 4)] {
        kernel.push(ring, at, &[]);
    }
    let (events, batch) = drain(&mut merge, 6);
    assert_eq!((events, batch.reached), ([1, 2, 3, 4].map(packet).into(), Time(6)));
    kernel.push(1, 8, &[]);
    assert_eq!(drain(&mut merge, 20).0, [8, 9].map(packet));
}

#[test]
fn one_busy_cpu_of_64_gets_the_whole_budget_again_and_again() {
    let (mut kernel, mut merge) = Kernel::new(64);
    let mut next = 1;
    // The ring's own chunk is empty only the first time.
    for (ring, chunks) in [(17, 257), (17, 256), (40, 257)] {
        let (first, mut events) = (next, Vec::new());
        while kernel.push(ring, next, &[]) {
            next += 1;
        }
        assert_eq!(next - first, chunks * 511);
        while let (batch, drained) = drain(&mut merge, next - 1)
            && !batch.is_empty()
        {
            events.extend(batch);
            // A full batch holds the clock back.
            assert_eq!(drained.reached, Time(first + events.len() as u64 - 1));
            assert_eq!(drained.backlog, drained.reached < Time(next - 1));
            assert!(!drained.backlog || events.len() % MAX_BATCH == 0);
        }
        assert!(events.into_iter().eq((first..next).map(packet)));
        kernel.free.extend(merge.finished_chunks());
    }
}

#[test]
fn packets_of_any_length_come_out_whole_and_in_order() {
    let (mut kernel, mut merge) = Kernel::new(5);
    let (mut random, mut ring) = (fastrand::Rng::with_seed(7), 0);
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    for at in 1..=6_000 {
        ring = if random.u8(..4) == 0 { random.usize(..5) } else { ring };
        let longest = [Slot::BODY, 200, Slot::MAX_CAPTURED][random.usize(..3)];
        let mut body = vec![0; random.usize(..=longest)];
        random.fill(&mut body);
        assert!(kernel.push(ring, at, &body));
        sent.push(Event::Packet(at, body));
        if random.u8(..40) == 0 {
            received.extend(drain(&mut merge, at.saturating_sub(random.u64(..30))).0);
            kernel.free.extend(merge.finished_chunks());
        }
    }
    received.extend(drain(&mut merge, MS).0);
    assert!(received == sent);
}

#[test]
fn a_hole_is_noted_before_each_step_across_it_and_counted_once() {
    let (mut kernel, mut merge) = Kernel::new(2);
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
