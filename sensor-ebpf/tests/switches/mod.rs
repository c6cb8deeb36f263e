//! Tests the headers that switches add, and what the classifier says of those that it cannot read.

use crate::frames::*;
use sensor_ebpf::{
    Classified, Layer, Link, NotUnderstood, NotUnderstoodCounts, RawStamp, StampPlace, classify,
    classify_into,
};

fn classified(frame: &[u8]) -> Classified {
    let mut out = Classified::default();
    classify_into(&(frame, frame.len()), Link::Ethernet, &mut out);
    out
}

#[track_caller]
fn assert_reads_as(frame: &[u8], plain: &[u8], vlan: u16, name: &str) {
    let [found, mut expected] = [frame, plain].map(|it| classify(&(it, it.len())).expect(name));
    expected.record.vlan = vlan;
    assert_eq!(
        (found.record, found.body(frame)),
        (expected.record, expected.body(plain)),
        "{name}"
    );
}

fn with_checksum(frame: &[u8]) -> Vec<u8> {
    let words = frame[14..34].chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1]));
    changed(frame, 24, &(0xffff - (words.sum::<u32>() % 0xffff) as u16).to_be_bytes())
}

#[test]
fn every_header_is_stepped_over_among_tags_and_in_tunnels() {
    for plain in unwrapped() {
        for (name, wrap) in HEADERS {
            assert_reads_as(&wrap(&plain), &plain, 0, name);
            assert_reads_as(&tagged(&wrap(&plain), 0x8100, 9), &plain, 9, name);
            assert_reads_as(&wrap(&erspan_2(&wrap(&vxlan(&wrap(&plain))))), &plain, 0, name);
            if name != "MPLS" {
                assert_reads_as(&wrap(&tagged(&plain, 0x8100, 9)), &plain, 9, name);
            }
        }
    }
}

#[test]
fn what_mpls_carries_is_found_whatever_the_addresses_look_like() {
    let data = original(7, &[0; 30]);
    // These source addresses lie where a pseudowire's EtherType would.
    for source in [[8, 0, 0x45, 1], [0x81, 0, 0, 1], [0x89, 0x05, 0, 1]] {
        let plain = with_checksum(&changed(&data, 26, &source));
        assert_reads_as(&mpls(&plain[14..]), &plain, 0, "IPv4");
    }
    let plain = with_checksum(&data);
    for ethertype in [[0x08, 0], [0x89, 0x26]] {
        let frame = [&[0; 4][..], &changed(&plain, 8, &ethertype)].concat();
        assert_reads_as(&mpls(&frame), &plain, 0, "a control word");
    }
    assert_reads_as(&mpls(&changed(&plain, 0, &[0x48])), &plain, 0, "a MAC address like IPv4");
    // Its IP length lies where the EtherType would after a control word.
    let long = with_checksum(&changed(&original(7, &[0; 2000]), 18, &[0x45]));
    assert_reads_as(&mpls(&long), &long, 0, "2,048 bytes");
}

#[test]
fn a_header_that_cannot_be_read_is_named() {
    let data = original(7, &[0; 30]);
    let to_port = |port| udp((SOURCE, 9), (RECEIVER, port), &data);
    for (frame, expected) in [
        (tagged(&inserted(&data, &[0xab, 0xcd]), 0x8100, 5), Some((Layer::EtherType, 0xabcd))),
        (inserted(&data, &changed(&ARISTA, 3, &[2])), Some((Layer::EtherType, 0xd28b))),
        (erspan_2(&inserted(&data, &[0xab, 0xcd])), Some((Layer::EtherType, 0xabcd))),
        (gre(&[0, 0, 0x12, 0x34], &data), Some((Layer::GreProtocol, 0x1234))),
        (ipv4(SOURCE, RECEIVER, 4, &data[14..]), Some((Layer::IpProtocol, 4))),
        (to_port(37008), Some((Layer::UdpPort, 37008))),
        (vxlan(&vxlan(&vxlan(&data))), Some((Layer::TooManyTunnels, 2))),
        (vxlan(&to_port(53)), None),
        (inserted(&ipv4(SOURCE, RECEIVER, 6, &[0; 20]), &ARISTA), None),
    ] {
        assert_eq!(classified(&frame).not_understood.parts(), expected);
    }
}

#[test]
fn the_commonest_header_is_found_among_many_and_a_links_own_protocols_are_left_out() {
    let ethertype = |number| NotUnderstood::new(Layer::EtherType, number);
    let mut cpus = [NotUnderstoodCounts::default(); 2];
    (0..999).for_each(|_| {
        [0x0806, 0x88cc, 0x0026].into_iter().for_each(|it| cpus[0].add(ethertype(it)))
    });
    assert_eq!(NotUnderstoodCounts::commonest(cpus.iter()), None);
    (0..200).for_each(|nth| cpus[nth % 2].add(ethertype(0xabcd)));
    assert_eq!(NotUnderstoodCounts::commonest(cpus.iter()), Some((ethertype(0xabcd), 200)));
    (0x1000..0x1200).for_each(|number| cpus[0].add(ethertype(number)));
    assert_eq!(NotUnderstoodCounts::commonest(cpus.iter()).unwrap().0, ethertype(0xabcd));
}

#[test]
fn a_stamp_is_found_only_where_there_is_one() {
    let data = original(7, &[0; 30]);
    let stamp = |place, frame: &[u8], wire_len| {
        let mut raw = RawStamp::default();
        raw.fill(place, &(frame, wire_len), &classified(frame));
        (raw.is_present == 1).then_some(raw.bytes)
    };
    let whole = |place, frame: &[u8]| stamp(place, frame, frame.len());
    let frame = [&erspan_3(&inserted(&data, &ARISTA))[..], &[7; 20]].concat();
    assert_eq!(whole(StampPlace::AristaHeader, &frame).unwrap()[..12], ARISTA[2..]);
    assert_eq!(whole(StampPlace::ErspanHeader, &frame).unwrap()[4..8], [9; 4]);
    assert_eq!(whole(StampPlace::Trailer, &frame), Some([7; 20]));
    assert_eq!(stamp(StampPlace::Trailer, &frame, frame.len() + 1), None);
    for place in [StampPlace::AristaHeader, StampPlace::ErspanHeader, StampPlace::Trailer] {
        assert_eq!(whole(place, &[&data[..], &[7; 15]].concat()), None);
    }
}

#[test]
fn a_first_fragment_that_ends_before_the_headers_do_is_not_truncated() {
    for len in [0, 8, 16] {
        let first = first_fragment(&original(7, &[0; 100]), len);
        for frame in [first.clone(), [&first[..], &[0; 18]].concat()] {
            assert_eq!(classified(&frame).record.flags & sensor_ebpf::flag::TRUNCATED, 0);
        }
    }
}
