//! Headers that cannot be read, or that are easily misread.

use super::{Clean, SIMULATED};
use crate::support::forms::{ETHERNET_LEN, rewrite};
use crate::support::headers::{in_udp, inserted, pseudowire};
use crate::support::pcap::Style;
use crate::support::sample::{assert_same, report, report_of_file, take_warning, warning_codes};
use crate::support::*;

#[system_test]
fn the_warning_names_the_header_that_hides_the_sessions() {
    let unknown: [forms::Encapsulation; 7] = [
        ("EtherType 0x88b5", |frame, _| inserted(frame, 0x88b5, &[0; 6])),
        ("EtherType 0x88b6", |frame, n| {
            forms::erspan_2(&headers::vn_tag(&inserted(frame, 0x88b6, &[0; 6])), n)
        }),
        // Arista's other subtypes have other lengths.
        ("EtherType 0xd28b", |frame, _| inserted(frame, 0xd28b, &[0, 2, 0, 0x10, 0, 0])),
        ("IP protocol 4", |frame, _| frames::ipv4([1; 4], [2; 4], 4, &frame[ETHERNET_LEN..])),
        ("GRE tunnel with protocol 0x1234", |frame, _| frames::gre(&[0, 0, 0x12, 0x34], frame)),
        ("UDP port 4754", |frame, n| in_udp(4754, &[&[0, 0, 0x65, 0x58], frame].concat(), n)),
        ("inside 2 others", |frame, n| forms::vxlan(&forms::vxlan(&forms::vxlan(frame, n), n), n)),
    ];
    for (name, form) in unknown {
        // One frame in ten has a rarer header.
        let frames = rewrite(&SIMULATED.frames[..1000], |frame, n| match n % 10 {
            0 => inserted(frame, 0x9999, &[]),
            _ => form(frame, n),
        });
        let message = take_warning(&mut report(&frames), "no_lbtrm");
        assert!(
            message.contains("900 of them have ") && message.contains(name),
            "{name}: {message}"
        );
        assert!(!message.contains("multicast"), "{message}");
    }

    let cooked =
        rewrite(&SIMULATED.frames, |it, n| super::files::cooked_2(&unknown[0].1(it, n), n));
    let file = Style { link: super::files::COOKED_2, ..Style::DEFAULT }.encode(&cooked);
    assert!(take_warning(&mut report_of_file(file), "no_lbtrm").contains(unknown[0].0));
}

/// TZSP's header is easily taken for that of a topic advertisement.
#[system_test]
fn the_warning_names_tzsp() {
    let tzsp = |frame: &[u8], n| in_udp(37008, &[&[1, 0, 0, 1, 1], frame].concat(), n);
    let message = take_warning(&mut report(&rewrite(&SIMULATED.frames[..100], tzsp)), "no_lbtrm");
    assert!(message.contains("100 of them have a tunnel to UDP port 37008"), "{message}");
}

#[system_test]
fn the_warning_blames_no_header_for_a_links_own_traffic() {
    let [arp, lldp] = [0x0806, 0x88cc];
    let frames = rewrite(&SIMULATED.frames[..100], |frame, n| {
        inserted(frame, if n % 2 == 0 { arp } else { lldp }, &[])
    });
    let message = take_warning(&mut report(&frames), "no_lbtrm");
    assert!(message.contains("multicast") && !message.contains("EtherType"), "{message}");
}

/// Nothing says what MPLS carries, and a MAC address can look like any other header.
pub fn pseudowires_with_misleading_addresses(clean: &Clean) {
    let mut wrong = Vec::new();
    for (name, at, address) in [
        ("a destination like IPv4", 0, [0x44, 0x4c, 0xa8, 0, 0, 1]),
        ("a destination like a control word", 0, [0, 0, 0, 0, 0, 1]),
        ("a source with IPv4's EtherType", 6, [0, 0x1b, 0x08, 0x00, 0x45, 1]),
        ("a source with a VLAN's EtherType", 6, [0, 0x1b, 0x81, 0x00, 0, 1]),
        ("a source with a VN-Tag's EtherType", 6, [0, 0x1b, 0x89, 0x26, 0, 1]),
    ] {
        for (has_word, has_tag) in [(false, false), (true, false), (true, true)] {
            let frames = rewrite(&clean.frames, |frame, n| {
                let frame = frames::changed(frame, at, &address);
                let frame = if has_tag { frames::tagged(&frame, 0x8100, 100) } else { frame };
                pseudowire(&frame, has_word.then_some(n))
            });
            let found = report(&frames);
            match found["capture"] == clean.report["capture"] {
                true => assert_same(&found, &clean.report, &["vlan"], name),
                false => wrong.push(format!("{name}, control word {has_word}, VLAN {has_tag}")),
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[system_test]
fn a_first_fragment_with_only_the_udp_header_is_no_truncation() {
    let source = Source(1);
    let mut packets = Vec::from_iter((0..6).map(|sqn| source.original(sqn)));
    packets.extend([source.nak(1, &[3]), source.retransmission(3)]);
    packets.push(frames::udp(([10, 9, 0, 1], 5000), ([239, 5, 5, 5], 5000), &[7; 100]));
    for is_padded in [false, true] {
        let mut all = Vec::new();
        for (n, packet) in (0..).zip(&packets) {
            // The first packets are whole, so that there is a session.
            let mtu = if n < 5 { 1500 } else { 28 };
            let mut pieces = forms::fragments(packet, mtu, n as u16);
            if !is_padded && pieces.len() > 1 {
                pieces[0].truncate(frames::PAYLOAD_AT);
            }
            all.extend(pieces.into_iter().map(|piece| at(n * 10_000, piece)));
        }
        let found = report(&all);
        assert_eq!(found["capture"]["frames"], all.len());
        assert!(!warning_codes(&found).contains(&"short_snaplen"), "padded: {is_padded}");
        assert_eq!(found["capture"]["malformed"], 0);
        let session = &found["sessions"][0];
        let counts = [&session["data"]["originals"], &session["lost"], &session["recovered"]];
        assert_eq!(counts, [6, 1, 1], "padded: {is_padded}");

        // The same, if no later fragment is captured.
        all.retain(|frame| frame.bytes[21] == 0);
        assert!(!warning_codes(&report(&all)).contains(&"short_snaplen"), "padded: {is_padded}");
    }
}
