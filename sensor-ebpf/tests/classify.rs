//! Tests the classifier on the host. The system tests check that the loaded program agrees with it.

mod frames;
mod switches;

use frames::*;
use sensor_ebpf::{
    Classified, FastPathData, Kind, Link, SessionKey, classify, classify_into, flag,
};

const SESSION: SessionKey = SessionKey::new(u32::from_be_bytes(SOURCE), SOURCE_PORT, SESSION_ID);

#[track_caller]
fn found(frame: &[u8]) -> Classified {
    classify(&(frame, frame.len())).expect("a record")
}

fn kind(frame: &[u8]) -> Kind {
    classify(&(frame, frame.len())).map_or(Kind::Other, |found| found.record.kind())
}

fn body(frame: &[u8]) -> &[u8] {
    found(frame).body(frame)
}

fn peer(frame: &[u8]) -> ([u8; 4], u16) {
    let record = found(frame).record;
    (record.peer_address.to_be_bytes(), record.peer_port)
}

#[test]
fn every_field_of_a_literal_packet_is_read() {
    #[rustfmt::skip]
    let frame = [
        0x01, 0x00, 0x5e, 0x01, 0x02, 0x03, 0x02, 0, 0, 0, 0, 0x01, 0x81, 0x00, 0xa0, 0x64, 0x08, 0x00,
        0x45, 0, 0, 51, 0xbe, 0xef, 0x40, 0, 16, 17, 0, 0, 10, 0, 0, 1, 239, 1, 2, 3,
        0xc3, 0x50, 0x38, 0x40, 0, 31, 0, 0,
        0x00, 0, 0x38, 0x2c, 0x12, 0x34, 0xab, 0xcd, 0, 0, 1, 2, 0, 0, 0, 9, 0x80, 3, 0, 2,
        b'a', b'b', b'c',
        0, 0, 0, 0, // a trailer
    ];
    let record = found(&frame).record;
    assert_eq!((record.kind(), record.session), (Kind::Original, SESSION));
    assert_eq!((record.sqn, record.trail, record.payload_len), (258, 9, 23));
    assert_eq!((record.ip_id, record.vlan, record.flags), (0xbeef, 100, 0));
    assert_eq!(peer(&frame), (GROUP, GROUP_PORT));
    assert_eq!(body(&frame), b"abc");
}

#[test]
fn every_kind_survives_its_trip_through_a_record() {
    let mut record = sensor_ebpf::Record::default();
    for kind in Kind::ALL {
        record.set_kind(kind);
        assert_eq!(record.kind(), kind);
    }
}

#[test]
fn both_directions_name_one_session() {
    for (frame, expected, far_end) in [
        (retransmission(4, b"x"), Kind::Retransmission, (GROUP, GROUP_PORT)),
        (session_message(4, 0), Kind::SessionMessage, (GROUP, GROUP_PORT)),
        (ncf(1, &[4]), Kind::Ncf, (GROUP, GROUP_PORT)),
        (nak(&[4]), Kind::Nak, (RECEIVER, RECEIVER_PORT)),
        (unreachable(&nak(&[4]), 44), Kind::Unreachable, (RECEIVER, RECEIVER_PORT)),
    ] {
        assert_eq!((kind(&frame), peer(&frame)), (expected, far_end));
        assert_eq!(found(&frame).record.session, SESSION);
    }
}

#[test]
fn lists_are_the_body() {
    assert_eq!(body(&nak(&[4, 0x0102_0304])), [0, 0, 0, 4, 1, 2, 3, 4]);
    let refusal = ncf(3, &[9]);
    assert_eq!(body(&refusal), [0, 0, 0, 9]);
    assert_eq!((found(&refusal).record.entries, found(&refusal).record.reason), (1, 3));

    let parity = changed(&nak(&[4]), PAYLOAD_AT + 11, &[1]);
    assert_eq!((kind(&parity), found(&parity).record.entries), (Kind::Nak, 0));
    assert!(body(&parity).is_empty());
}

#[test]
fn resolution_is_whole_if_it_has_room_for_its_advertisements() {
    for to in [[224, 9, 10, 11], RECEIVER] {
        let frame = advertisement(to, "prices");
        assert_eq!((kind(&frame), body(&frame)), (Kind::Resolution, &frame[PAYLOAD_AT..]));
        assert_eq!(found(&frame).record.session, SessionKey::default());
        for (at, byte) in [(0, 0x20), (0, 0x12), (3, 0), (3, 3), (4, 0)] {
            assert_ne!(kind(&changed(&frame, PAYLOAD_AT + at, &[byte])), Kind::Resolution);
        }
    }
}

#[test]
fn queries_and_igmp_are_whole_and_name_their_sender() {
    let query = udp((RECEIVER, 35101), ([224, 9, 10, 11], 12965), b"\x10\x01\0\0prices\0");
    let report = [0x16, 0, 0, 0, 239, 1, 1, 1];
    let igmp = with_ip_options(&ipv4(RECEIVER, [239, 1, 1, 1], 2, &report));
    assert_eq!((kind(&query), found(&query).record.trail), (Kind::Resolution, 35101));
    assert_eq!((kind(&igmp), body(&igmp)), (Kind::Igmp, &report[..]));
    assert_eq!([query, igmp].map(|it| found(&it).record.sqn.to_be_bytes()), [RECEIVER; 2]);
}

#[test]
fn a_window_may_be_empty_and_may_wrap() {
    for (lead, trail) in [(u32::MAX, 0), (4, 5), (3, u32::MAX - 3)] {
        let record = found(&session_message(lead, trail)).record;
        assert_eq!((record.kind(), record.sqn, record.trail), (Kind::SessionMessage, lead, trail));
    }
    assert_eq!(kind(&session_message(4, 6)), Kind::Suspect);
}

#[test]
fn tags_and_options_are_stepped_over() {
    let plain = original(7, b"body");
    let stacked = tagged(&tagged(&plain, 0x8100, 5), 0x88a8, 6);
    assert_eq!(found(&stacked).record.vlan, 5);
    for frame in [stacked, with_ip_options(&plain), original_with_options(7, b"body")] {
        assert_eq!((found(&frame).record.sqn, body(&frame)), (7, &b"body"[..]));
    }
}

#[test]
fn a_first_fragment_counts_with_its_whole_length_and_later_ones_not_at_all() {
    let first = first_fragment(&original(7, &[0; 4000]), 1472);
    let record = found(&first).record;
    assert_eq!((record.kind(), record.payload_len), (Kind::Original, 4020));
    assert_eq!(record.flags, flag::FRAGMENTED);
    assert_eq!(kind(&changed(&first, 20, &[0, 185])), Kind::Other);
}

#[test]
fn a_truncated_frame_is_not_malformed() {
    let frame = original(7, &[0; 100]);
    let snapped = classify(&(&frame[..64], frame.len())).unwrap();
    assert_eq!((snapped.record.kind(), snapped.body_len), (Kind::Original, 100));
    assert_eq!((kind(&frame[..64]), found(&frame[..64]).body_len), (Kind::Original, 100));
    for (frame, headers) in [(frame, 62), (session_message(4, 0), 66), (nak(&[4]), 54)] {
        // A NAK cut before byte 50 looks like any other unicast datagram, so it gets no flag.
        for len in if headers == 54 { 50 } else { 34 }..headers {
            let mut out = Classified::default();
            let captured = (&frame[..len], frame.len());
            assert_eq!(classify_into(&captured, Link::Ethernet, &mut out), None, "{len}");
            assert_eq!(out.record.flags, flag::TRUNCATED, "{len}");
        }
    }
}

#[test]
fn every_tunnel_gives_the_record_of_its_inner_frame() {
    for plain in unwrapped() {
        for (name, wrap) in TUNNELS {
            let trailed = [&plain[..], &[0xee; 12]].concat();
            for frame in [
                wrap(&plain),
                wrap(&trailed),
                tagged(&wrap(&plain), 0x8100, 9),
                erspan_2(&wrap(&plain)),
            ] {
                assert_eq!(
                    (found(&frame).record, body(&frame)),
                    (found(&plain).record, body(&plain)),
                    "{name}"
                );
            }
        }
    }
    let data = original(7, b"body");
    assert_eq!(found(&changed(&erspan_2(&data), 42, &[0x10, 77])).record.vlan, 77);
    assert_eq!(found(&vxlan(&tagged(&data, 0x8100, 5))).record.vlan, 5);
    assert_eq!(kind(&changed(&erspan_3(&data), 44, &[0x18])), Kind::Other, "a corrupt frame");
    assert_eq!(kind(&vxlan(&vxlan(&vxlan(&data)))), Kind::Other);
}

#[test]
fn no_trailer_is_read_as_a_list_entry() {
    let whole = nak(&Vec::from_iter(0..100));
    let list = &whole[PAYLOAD_AT + 12..];
    let trailed = |frame: &[u8]| [frame, &[0xee; 16]].concat();
    for (what, frame) in [
        ("a first fragment", trailed(&first_fragment(&whole, 52))),
        ("a truncating tunnel", trailed(&vxlan(&whole[..PAYLOAD_AT + 52]))),
        ("a truncating port", trailed(&whole[..PAYLOAD_AT + 52])),
    ] {
        assert_eq!((body(&frame), found(&frame).record.entries), (&list[..40], 100), "{what}");
    }
}

#[test]
fn lbt_ru_is_never_taken_for_lbt_rm() {
    // LBT-RU's flags, 0x4000 and 0x8000, are at the offset where LBT-RM has a port.
    for port in [14380, 0x4000, 0x8000] {
        for (packet_type, flags) in
            [(0, 0), (0, 0x40), (2, 0), (2, 0x80), (3, 0), (4, 0), (5, 0), (6, 0), (7, 0)]
        {
            for next_header in [0, 1] {
                let words = [0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 9, 0x80, 0, 0, 0];
                let payload =
                    [&[packet_type, next_header, flags, 0][..], &words, &[1; 40]].concat();
                for len in [4, 8, 12, 16, 24, 60] {
                    let frame = udp((RECEIVER, 14360), (SOURCE, port), &payload[..len]);
                    assert!(matches!(kind(&frame), Kind::Other | Kind::Suspect), "{frame:02x?}");
                }
            }
        }
    }
}

#[test]
fn the_fast_path_agrees_with_the_full_parser() {
    let mut random = fastrand::Rng::with_seed(3);
    let frames = [original(7, &[1; 12]), original(7, &[1; 11]), retransmission(7, &[2; 40])];
    let mut taken = 0;
    for _ in 0..100_000 {
        let frame = mutation(&frames, &mut random);
        let captured = (&frame[..], frame.len());
        let Some(plain) = FastPathData::find(&captured) else { continue };
        let mut record = found(&nak(&[4])).record;
        plain.fill(&mut record);
        assert_eq!(record, found(&frame).record, "{frame:02x?}");
        assert_eq!(&frame[FastPathData::BODY_AT..][..plain.body_len()], body(&frame));
        taken += 1;
    }
    assert!(taken > 10_000, "{taken}");
}

#[test]
fn the_parser_for_untagged_frames_agrees_with_the_full_one() {
    let mut random = fastrand::Rng::with_seed(4);
    let frames = [nak(&[4]), nak(&[4, 5, 9]), original(7, &[1; 12])];
    let mut taken = 0;
    for _ in 0..100_000 {
        let frame = mutation(&frames, &mut random);
        let Some(plain) = sensor_ebpf::classify_untagged(&(&frame[..], frame.len())) else {
            continue;
        };
        assert_eq!(bytemuck::bytes_of(&plain), bytemuck::bytes_of(&found(&frame)), "{frame:02x?}");
        taken += 1;
    }
    assert!(taken > 10_000, "{taken}");
}

#[test]
fn an_icmp_refusal_gives_its_sender_and_code() {
    const CODE_AT: usize = 35;
    let error = unreachable(&nak(&[4]), 44);
    let from_firewall = changed(&error, 26, &[10, 9, 9, 1]);
    for code in [3, 9, 10, 13] {
        let record = found(&changed(&from_firewall, CODE_AT, &[code])).record;
        assert_eq!((record.session, record.sqn, record.reason), (SESSION, 0x0a09_0901, code));
    }
    for code in [0, 1, 4, 19, 255] {
        assert_eq!(kind(&changed(&error, CODE_AT, &[code])), Kind::Other, "code {code}");
    }
}

#[test]
fn a_short_quote_leaves_the_session_id_open() {
    let record = found(&unreachable(&nak(&[4]), 28)).record;
    assert_eq!(record.kind(), Kind::Unreachable);
    assert_eq!(record.session, SessionKey::new(SESSION.address, SESSION.port, 0));
}

#[test]
fn a_broken_packet_is_suspect_and_keeps_its_session() {
    let data = original(7, b"body");
    for (fault, frame) in [
        ("version", changed(&data, PAYLOAD_AT, &[0x10])),
        ("type", changed(&data, PAYLOAD_AT, &[0x01])),
        ("flags", changed(&data, PAYLOAD_AT + 16, &[0])),
        ("UDP length", changed(&data, 38, &[1, 0])),
        ("option length", changed(&original_with_options(7, b""), PAYLOAD_AT + 21, &[0])),
        ("list too long", changed(&nak(&[4]), PAYLOAD_AT + 8, &[0xff, 0xff])),
        ("list too short", changed(&ncf(1, &[4, 5]), PAYLOAD_AT + 12, &[0, 1])),
        ("empty list", nak(&[])),
        ("list format", changed(&nak(&[4]), PAYLOAD_AT + 11, &[2])),
    ] {
        assert_eq!(
            (kind(&frame), found(&frame).record.session),
            (Kind::Suspect, SESSION),
            "{fault}"
        );
    }
}

#[test]
fn other_traffic_gives_no_record() {
    let data = original(7, b"body");
    for (what, frame) in [
        ("ARP", changed(&data, 12, &[0x08, 0x06])),
        ("TCP", changed(&data, 23, &[6])),
        ("zeros", udp((SOURCE, 1), (GROUP, 2), &[0; 64])),
        ("a NAK to another port", changed(&nak(&[4]), 36, &[0, 53])),
        ("host unreachable", changed(&unreachable(&nak(&[4]), 44), 35, &[1])),
        ("a quote of DATA", unreachable(&data, 44)),
    ] {
        assert_eq!(kind(&frame), Kind::Other, "{what}");
    }
}

#[test]
fn no_bytes_panic_it_or_put_a_body_outside_its_datagram() {
    let mut random = fastrand::Rng::with_seed(1);
    let frames = all_forms();
    let mut seen = [0; Kind::ALL.len()];
    for round in 0..200_000 {
        let frame = match round % 4 {
            0 => (0..random.usize(..128)).map(|_| random.u8(..)).collect(),
            _ => mutation(&frames, &mut random),
        };
        seen[kind(&frame) as usize] += 1;
        let Some(found) = classify(&(&frame[..], frame.len())) else { continue };
        assert!(found.body_len <= found.record.payload_len.into(), "{frame:02x?}");
        assert!(found.end <= frame.len(), "{frame:02x?}");
    }
    assert!(seen.iter().all(|&count| count > 1000), "the mutations miss a kind: {seen:?}");
}
