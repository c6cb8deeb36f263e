//! The decoder on duplicated, missing and damaged fragments. The system tests cover normal ones.

use std::time::Duration;

use sensor_core::observation::{Note, Observation, Sink};
use sensor_core::time::Time;
use sensor_ebpf::{Kind, Link, flag};

use super::{CapturedFrame, Decoder};

#[derive(Default)]
struct Decoded {
    lists: Vec<Vec<u32>>,
    /// Of each original: its time, the length of its body as read, and its flags.
    originals: Vec<(Time, usize, u8)>,
    frames: u64,
}

impl Sink for Decoded {
    fn observe(&mut self, observation: &Observation<'_>) {
        self.frames += 1;
        if observation.record.kind() == Kind::Original {
            self.originals.push((observation.at, observation.body.len(), observation.record.flags));
        }
        if observation.record.kind() == Kind::Nak {
            self.lists.push(observation.listed().collect());
        }
    }

    fn other_frames(&mut self, _: Time, count: u64) {
        self.frames += count;
    }

    fn note(&mut self, _: Time, _: Note) {}

    fn advance(&mut self, _: Time) {}
}

/// A NAK for the 295 numbers from `first`, as three IP packets. The first holds 95 of them.
fn fragments(id: u16, first: u32) -> [Vec<u8>; 3] {
    let headers = [40000 << 16 | 14380, 1200 << 16, 0x0300_0000 | 14380, 77, 295 << 16];
    let udp: Vec<u8> =
        headers.into_iter().chain(first..first + 295).flat_map(u32::to_be_bytes).collect();
    split(&udp, id, 0x0a00_0001)
}

fn split(udp: &[u8], id: u16, destination: u32) -> [Vec<u8>; 3] {
    [0, 1, 2].map(|index| {
        let place = u32::from(id) << 16 | u32::from(index < 2) << 13 | (index * 50);
        let ip = [0x4500_0000 | 420, place, 0x1011_0000, 0x0a00_0002, destination];
        [ip.map(u32::to_be_bytes).as_flattened(), &udp[index as usize * 400..][..400]].concat()
    })
}

fn ip_packet(bytes: &[u8]) -> CapturedFrame<'_> {
    CapturedFrame { link: Link::Ip, ..CapturedFrame::ethernet(Time(1), bytes) }
}

fn lists_of(packets: &[&[u8]]) -> Vec<Vec<u32>> {
    let (mut decoder, mut seen) = (Decoder::default(), Decoded::default());
    for packet in packets {
        decoder.observe(&mut seen, CapturedFrame { wire_len: 420, ..ip_packet(packet) });
    }
    decoder.finish(&mut seen);
    assert_eq!(seen.frames, packets.len() as u64);
    seen.lists
}

#[test]
fn a_mirrors_copies_stay_copies() {
    let [a, b, c] = &fragments(1, 0);
    let twice = [Vec::from_iter(0..295), Vec::from_iter(0..295)];
    assert_eq!(lists_of(&[a, a, b, b, c, c]), twice);
    assert_eq!(lists_of(&[a, b, c, a, b, c]), twice);
}

#[test]
fn multicast_counts_once_at_its_first_fragments_time_whole_or_not() {
    let headers = [40000 << 16 | 14400, 1200 << 16, 14380, 77, 5, 0, 0x8000_0000_u32];
    let udp = [headers.map(u32::to_be_bytes).as_flattened(), &[0; 1172]].concat();
    let [a, b, c] = &split(&udp, 1, 0xef01_0203);
    for (packets, at, read) in
        [(&[a, b, c][..], 1, 1172), (&[c, b, a], 3, 1172), (&[a, c], 1, 372), (&[b, a], 2, 772)]
    {
        let (mut decoder, mut seen) = (Decoder::default(), Decoded::default());
        for (packet, at) in packets.iter().zip(1..) {
            decoder.observe(&mut seen, CapturedFrame { at: Time(at), ..ip_packet(packet) });
        }
        decoder.expire(&mut seen, Time(1) + Duration::from_millis(10));
        assert_eq!(seen.originals, [(Time(at), read, flag::FRAGMENTED)]);
        assert_eq!(seen.frames, packets.len() as u64);
    }
}

#[test]
fn an_id_that_is_used_again_mixes_no_lists() {
    let ([a, b, _], [d, e, f]) = (&fragments(1, 0), &fragments(1, 1000));
    assert_eq!(lists_of(&[a, b, d, e, f]), [Vec::from_iter(0..195), Vec::from_iter(1000..1295)]);
}

#[test]
fn a_list_ends_where_the_snap_length_first_cuts_it() {
    let [a, b, c] = &fragments(1, 0);
    assert_eq!(lists_of(&[&c[..60], &a[..60], &b[..60]]), [Vec::from_iter(0..5)]);
}

#[test]
fn a_first_fragment_waits_neither_for_long_nor_among_too_many() {
    let (mut decoder, mut seen) = (Decoder::default(), Decoded::default());
    for id in 0..5000 {
        decoder.observe(&mut seen, ip_packet(&fragments(id, 0)[0]));
    }
    assert_eq!(seen.frames, 5000 - 4096);
    decoder.expire(&mut seen, Time(1) + Duration::from_millis(50));
    assert_eq!(seen.lists, vec![Vec::from_iter(0..95); 5000]);
}

#[test]
fn damaged_fragments_panic_nothing_and_each_counts_once() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut decoder, mut seen) = (Decoder::default(), Decoded::default());
    let packets = [fragments(0, 0), fragments(1, 0)].concat();
    for _ in 0..50_000 {
        let mut packet = packets[random.usize(..packets.len())].clone();
        match random.u8(..4) {
            0 => packet[random.usize(..40)] = random.u8(..),
            1 => packet.truncate(random.usize(..420)),
            _ => {}
        }
        decoder.observe(&mut seen, ip_packet(&packet));
    }
    decoder.finish(&mut seen);
    assert_eq!(seen.frames, 50_000);
    assert!(seen.lists.iter().filter(|list| list.len() == 295).count() > 100);
}
