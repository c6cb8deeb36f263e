//! Runs the committed XDP object with `BPF_PROG_TEST_RUN`. These tests read the rings through
//! system calls, and use none of the daemon's code.

use aya::maps::{Array, PerCpuArray, PerCpuHashMap, Stack};
use aya::programs::{TestRun, TestRunOptions, Xdp};
use aya::{Ebpf, EbpfLoader};
use bytemuck::{Zeroable, cast, pod_read_unaligned};
use sensor_ebpf::maps::{ChunkEnd, CpuState, Cursors, Missed, PoolLimits, Slot, name};
use sensor_ebpf::{
    Classified, DenyList, Filter, Kind, Link, RawStamp, SessionKey, StampPlace, classify_into, flag,
};

use crate::support::frames::{SESSION_ID, SOURCE, SOURCE_PORT};
use crate::support::*;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../sensor/src/capture/xdp/program.o");
static NO_FRAGS: &[u8] =
    aya::include_bytes_aligned!("../../sensor/src/capture/xdp/program-no-frags.o");
const SESSION: SessionKey = SessionKey::new(u32::from_be_bytes(SOURCE), SOURCE_PORT, SESSION_ID);
const CHUNK: u32 = ChunkEnd::SLOTS as u32;
/// The packets of one slot each that fit in the two chunks.
const RING_SLOTS: u32 = 2 * (CHUNK - 1);
const XDP_PASS: u32 = 2;

type CpuBytes = [u8; size_of::<CpuState>()];
type CursorBytes = [u8; size_of::<Cursors>()];
type MissedBytes = [u8; size_of::<Missed>()];

#[derive(Clone, Copy, PartialEq)]
enum Variant {
    Usual,
    /// As with mlx5 above an MTU of 3,498. It is forced, since no driver here does that.
    EmptyFirstBuffer,
    NoFrags,
}

/// The program with one ring of two chunks, which every CPU writes, and with `SESSION` confirmed.
/// The number is the slot that is read next.
struct Loaded(Ebpf, u64);

impl Loaded {
    fn new() -> Loaded {
        Loaded::with(Filter::zeroed(), 1)
    }

    /// With several shards, only the cursors mean anything: all rings write to the same chunk.
    fn with(filter: Filter, shards: u32) -> Loaded {
        Loaded::of(Variant::Usual, None, filter, shards)
    }

    fn of(variant: Variant, stamps: Option<StampPlace>, filter: Filter, shards: u32) -> Loaded {
        let is_empty = u32::from(variant == Variant::EmptyFirstBuffer);
        // These tests do not count chunks as freed, so only the stack limits the ring.
        let limits = PoolLimits { total: u32::MAX, shared: u32::MAX, reserved: 0, wake_at: 1 };
        let mut object = EbpfLoader::new()
            .btf(None)
            .override_global(name::SETTINGS, &[shards, XDP_PASS], true)
            .override_global(name::POOL_LIMITS, bytemuck::bytes_of(&limits), true)
            .override_global(name::FILTER, bytemuck::bytes_of(&filter), true)
            .override_global(name::EMPTY_FIRST_BUFFER, &is_empty, true)
            .override_global(name::STAMP_PLACE, &stamps.map_or(0, |it| it as u32), true)
            .map_max_entries(name::CURSORS, shards)
            .map_max_entries(name::SLOTS, 2 * CHUNK)
            .load(if variant == Variant::NoFrags { NO_FRAGS } else { OBJECT })
            .unwrap();
        let program: &mut Xdp = object.program_mut(name::PROGRAM).unwrap().try_into().unwrap();
        program.load().unwrap();
        let zeros = vec![[0; size_of::<Missed>()]; aya::util::nr_cpus().unwrap()];
        PerCpuHashMap::<_, [u32; 3], MissedBytes>::try_from(
            object.map_mut(name::SESSIONS).unwrap(),
        )
        .unwrap()
        .insert(cast::<_, [u32; 3]>(SESSION), zeros.try_into().unwrap(), 0)
        .unwrap();
        let mut loaded = Loaded(object, 0);
        loaded.free(CHUNK);
        loaded
    }

    fn free(&mut self, chunk: u32) {
        let map = self.0.map_mut(name::FREE_CHUNKS).unwrap();
        Stack::<_, u32>::try_from(map).unwrap().push(chunk, 0).unwrap();
    }

    fn run(&self, frame: &[u8]) {
        let program: &Xdp = self.0.program(name::PROGRAM).unwrap().try_into().unwrap();
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::default() };
        assert_eq!(program.test_run(options).unwrap().return_value, XDP_PASS);
    }

    /// Empties the ring, and returns each packet with its body.
    fn take(&mut self) -> Vec<(Slot, Vec<u8>)> {
        let (written, mut unread) = (self.cursors(0).written.value, Vec::new());
        if ChunkEnd::position(self.1) != ChunkEnd::position(written) {
            let chunk: ChunkEnd = pod_read_unaligned(&self.slot(ChunkEnd::position(self.1)));
            unread.extend((self.1..chunk.end).map(|position| self.slot(position)));
            self.free(self.1 as u32 / CHUNK * CHUNK);
            self.1 = chunk.next;
        }
        unread.extend((self.1..written).map(|position| self.slot(position)));
        self.1 = written;
        let mut unread = unread.into_iter();
        let mut packets = Vec::new();
        while let Some(first) = unread.next() {
            let slot: Slot = pod_read_unaligned(&first);
            let mut body = slot.body.to_vec();
            while body.len() < slot.captured.into() {
                body.extend(unread.next().expect("the rest of the body"));
            }
            body.truncate(slot.captured.into());
            packets.push((slot, body));
        }
        packets
    }

    fn slot(&self, position: u64) -> [u8; 64] {
        let slots = Array::<_, [u8; 64]>::try_from(self.0.map(name::SLOTS).unwrap()).unwrap();
        slots.get(&(position as u32), 0).unwrap()
    }

    fn cursors(&self, ring: u32) -> Cursors {
        let cursors = Array::<_, CursorBytes>::try_from(self.0.map(name::CURSORS).unwrap());
        pod_read_unaligned(&cursors.unwrap().get(&ring, 0).unwrap())
    }

    fn total(&self, counter: impl Fn(CpuState) -> u64) -> u64 {
        let cpus = PerCpuArray::<_, CpuBytes>::try_from(self.0.map(name::CPUS).unwrap()).unwrap();
        cpus.get(&0, 0).unwrap().iter().map(|bytes| counter(pod_read_unaligned(bytes))).sum()
    }

    fn missed(&self, counter: impl Fn(Missed) -> u64) -> u64 {
        let map = self.0.map(name::SESSIONS).unwrap();
        let sessions = PerCpuHashMap::<_, [u32; 3], MissedBytes>::try_from(map).unwrap();
        let cpus = sessions.get(&cast(SESSION), 0).unwrap();
        cpus.iter().map(|bytes| counter(pod_read_unaligned(bytes))).sum()
    }
}

#[system_test(Root)]
fn the_kernel_and_the_host_classify_alike() {
    assert_classifies_as_the_host(Variant::Usual);
}

#[system_test(Root)]
fn an_empty_first_buffer_changes_nothing() {
    assert_classifies_as_the_host(Variant::EmptyFirstBuffer);
}

#[system_test(Root)]
fn the_program_without_frags_classifies_alike() {
    assert_classifies_as_the_host(Variant::NoFrags);
}

fn assert_classifies_as_the_host(variant: Variant) {
    let mut program = Loaded::of(variant, None, Filter::zeroed(), 1);
    let mut random = fastrand::Rng::with_seed(2);
    let all_forms = frames::all_forms();
    let mutations = (0..20_000).map(|_| frames::mutation(&all_forms, &mut random));
    let (mut kinds, mut unknown_suspects, mut fragments, mut truncated) =
        ([0; Kind::ALL.len()], 0, 0, 0);
    for frame in all_forms.iter().cloned().chain(mutations) {
        program.run(&frame);
        let mut found = Classified::default();
        if classify_into(&(&frame[..], frame.len()), Link::Ethernet, &mut found).is_none() {
            found.record.set_kind(Kind::Other);
        }
        let Classified { mut record, fragment, body_len, .. } = found;
        let kind = record.kind();
        let packets = program.take().into_iter();
        let got: Vec<_> =
            packets.map(|(slot, body)| (slot.record, slot.body_len.into(), body)).collect();
        // Another test checks which fragments of other traffic the program leaves out.
        let expected = if fragment.len > 0 && (kind != Kind::Other || !got.is_empty()) {
            fragments += 1;
            record.flags |= flag::RAW_FRAGMENT;
            Some((
                record,
                fragment.len,
                frame.get(fragment.at..fragment.end).unwrap_or_default().to_vec(),
            ))
        } else {
            let is_unknown_suspect = kind == Kind::Suspect && record.session != SESSION;
            kinds[kind as usize] += 1;
            unknown_suspects += u64::from(is_unknown_suspect);
            truncated += u64::from(record.flags & flag::TRUNCATED != 0);
            let is_whole = matches!(kind, Kind::Nak | Kind::Ncf | Kind::Resolution | Kind::Igmp);
            let body = found.body(&frame).iter().take(if is_whole { usize::MAX } else { 12 });
            (kind != Kind::Other && !is_unknown_suspect)
                .then(|| (record, body_len, body.copied().collect()))
        };
        assert_eq!(got, expected.as_slice(), "{frame:02x?}");
    }
    let counts = [&kinds[..], &[unknown_suspects, fragments, truncated]].concat();
    assert!(counts.iter().all(|&count| count > 100), "{counts:?}");
    assert_eq!(program.total(|cpu| cpu.fragments), fragments);
    assert_eq!(program.total(|cpu| cpu.truncated), truncated);
    assert_eq!(Kind::ALL.map(|kind| program.total(|cpu| cpu.frames[kind as usize])), kinds);
    assert_eq!(program.total(|cpu| cpu.unknown_suspects), unknown_suspects);
    assert_eq!(program.total(|cpu| cpu.dropped), 0);
}

#[system_test(Root)]
fn a_stamp_follows_its_packets_body() {
    let list = Vec::from_iter(0..40);
    let (data, nak) = (frames::original(0, &[5; 30]), frames::nak(&list));
    for variant in [Variant::Usual, Variant::EmptyFirstBuffer, Variant::NoFrags] {
        for place in [StampPlace::AristaHeader, StampPlace::Trailer] {
            let mut program = Loaded::of(variant, Some(place), Filter::zeroed(), 1);
            for (plain, body) in [(&data, &data[62..74]), (&nak, &nak[54..])] {
                let trailed = [&frames::inserted(plain, &frames::ARISTA)[..], &[7; 20]].concat();
                let stamp = if place == StampPlace::Trailer { &[7; 20] } else { &trailed[14..34] };
                for (frame, expected) in [(&trailed, Some(stamp)), (plain, None)] {
                    program.run(frame);
                    let [(slot, captured)] = &program.take()[..] else { panic!("not one packet") };
                    let (rest, raw) = captured.split_at(captured.len() - size_of::<RawStamp>());
                    let raw: RawStamp = pod_read_unaligned(raw);
                    assert_eq!(
                        (slot.record.flags, &rest[..raw.captured.into()]),
                        (flag::STAMPED, body)
                    );
                    assert_eq!((raw.is_present == 1).then_some(&raw.bytes[..]), expected);
                }
            }
        }
    }
}

#[system_test(Root)]
fn the_kernel_and_the_host_choose_the_same_shard() {
    let (program, mut expected) = (Loaded::with(Filter::zeroed(), 5), [0; 5]);
    for host in 0..60 {
        let address = [10, 7, 0, host];
        let data = frames::changed(&frames::original(0, &[0; 30]), 26, &address);
        // The first takes the fast path, and the others do not.
        program.run(&data);
        program.run(&frames::vxlan(&data));
        program.run(&frames::changed(&frames::nak(&[1]), 30, &address));
        let session = SessionKey::new(u32::from_be_bytes(address), SOURCE_PORT, SESSION_ID);
        expected[session.shard(5) as usize] += 3;
        assert_eq!([0, 1, 2, 3, 4].map(|ring| program.cursors(ring).written.value), expected);
    }
    assert!(!expected.contains(&0));
}

#[system_test(Root)]
fn lists_of_every_length_reach_the_ring_whole() {
    assert_lists_are_whole(Variant::Usual, &[365, 900, 2240, 4021]);
    assert_lists_are_whole(Variant::EmptyFirstBuffer, &[365, 900, 2240, 4021]);
    assert_lists_are_whole(Variant::NoFrags, &[365]);
}

/// A frame longer than a page spans several buffers. 4,021 entries fill an MTU of 16,124.
fn assert_lists_are_whole(variant: Variant, long_lists: &[u32]) {
    let mut program = Loaded::of(variant, None, Filter::zeroed(), 1);
    for entries in (1..60).chain(long_lists.iter().copied()) {
        let list: Vec<u32> = (0..entries).map(|index| 0x0101_0101 + index).collect();
        program.run(&frames::nak(&list));
        let bodies: Vec<_> = program.take().into_iter().map(|(_, body)| body).collect();
        assert_eq!(bodies, [list.iter().flat_map(|sqn| sqn.to_be_bytes()).collect::<Vec<u8>>()]);
    }
}

#[system_test(Root)]
fn a_full_ring_accounts_for_every_packet() {
    let mut program = Loaded::new();
    for sqn in 0..RING_SLOTS - 1 {
        program.run(&frames::original(sqn, &[0; 30]));
    }
    // These need two slots each, and one is left.
    program.run(&frames::nak(&[1, 2, 3, 4]));
    program.run(&frames::ncf(2, &[1, 2, 3, 4, 5]));
    program.run(&frames::ncf(9, &[1, 2, 3, 4, 5, 6]));
    for sqn in RING_SLOTS - 1..RING_SLOTS + 100 {
        program.run(&frames::original(sqn, &[0; 30]));
    }
    let another_session = frames::changed(&frames::original(0, &[]), frames::PAYLOAD_AT + 4, &[9]);
    program.run(&another_session);

    let kept = program.take();
    assert!(kept.iter().map(|(slot, _)| slot.record.sqn).eq(0..RING_SLOTS));
    assert!(kept.is_sorted_by_key(|(slot, _)| slot.at) && kept[0].0.at > 0);
    assert_eq!(program.total(|cpu| cpu.dropped), 104);
    assert_eq!(program.cursors(0).dropped.value, 104);
    let by_kind = [0, 1, 2, 3, 4];
    assert_eq!(by_kind.map(|i| program.missed(|m| m.packets[i].into())), [100, 0, 0, 1, 2]);
    assert_eq!(by_kind.map(|i| program.missed(|m| m.bytes[i])), [5000, 0, 0, 28, 76]);
    assert_eq!(program.missed(|m| m.nak_entries.into()), 4);
    assert_eq!([0, 1, 2, 3].map(|i| program.missed(|m| m.ncf_entries[i].into())), [6, 0, 5, 0]);

    program.run(&frames::session_message(7000, 0));
    assert_eq!(program.take()[0].0.record.sqn, 7000);
}

#[system_test(Root)]
fn the_fragments_of_other_traffic_stay_out_of_the_ring() {
    let mut program = Loaded::new();
    let nak = frames::nak(&Vec::from_iter(0..1000));
    let other = frames::changed(&nak, frames::PAYLOAD_AT, &[0xff; 4]);
    // The NAK and the other datagram have the same addresses and the same IP id.
    for (datagram, handed_up) in [(&other, 0), (&nak, 3), (&frames::original(0, &[0; 4000]), 1)] {
        // The program tracks fragments for each CPU, so all must arrive on the same CPU.
        on_cpu(0, || {
            forms::fragments(datagram, 1500, 7).iter().for_each(|piece| program.run(piece))
        });
        assert_eq!(program.take().len(), handed_up);
    }
    assert_eq!(program.total(|cpu| cpu.frames[Kind::Other as usize]), 3 + 2);
}

#[system_test(Root)]
fn a_filter_keeps_frames_out_of_the_ring() {
    let sources = DenyList::new(&[[SESSION.address; 2]]).unwrap();
    let mut program = Loaded::with(Filter { sources, ..Filter::zeroed() }, 1);
    let data = frames::original(0, &[0; 30]);
    for frame in
        [&data, &frames::vxlan(&data), &frames::nak(&[1]), &frames::changed(&data, 29, &[9])]
    {
        program.run(frame);
    }
    let sources: Vec<_> =
        program.take().iter().map(|(slot, _)| slot.record.session.address).collect();
    assert_eq!(sources, [0x0a00_0009]);
    assert_eq!(program.total(|cpu| cpu.frames[Kind::Other as usize]), 3);
}
