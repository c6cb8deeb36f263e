//! Classic pcap files: byte orders, link types, compression, snap lengths and rotation.

use std::fs::File;
use std::process::Command;

use super::Clean;
use crate::support::forms::ETHERNET_LEN;
use crate::support::pcap::Style;
use crate::support::sample::{report, report_of_file, take_warning, total, warning_codes};
use crate::support::*;

const NULL: u32 = 0;
pub const RAW_IP: u32 = 101;
pub const COOKED_2: u32 = 276;

/// A name, a pcap link type, and a function that converts an Ethernet frame to that type.
pub type Link = (&'static str, u32, fn(&[u8], u32) -> Vec<u8>);

pub const LINKS: &[Link] = &[
    ("raw IP", RAW_IP, raw_ip),
    ("raw IPv4", 228, raw_ip),
    ("cooked", 113, cooked),
    ("cooked with a tag", 113, |frame, n| cooked(&frames::tagged(frame, 0x8100, 0), n)),
    ("cooked v2", COOKED_2, cooked_2),
    ("cooked v2 with a tag", COOKED_2, |frame, n| cooked_2(&frames::tagged(frame, 0x8100, 0), n)),
    ("cooked v2 of ERSPAN", COOKED_2, |frame, n| cooked_2(&forms::erspan_2(frame, n), n)),
    ("cooked of VN-Tag", 113, |frame, n| cooked(&headers::vn_tag(frame), n)),
    ("cooked v2 of VN-Tag", COOKED_2, |frame, n| cooked_2(&headers::vn_tag(frame), n)),
    ("cooked v2 of MPLS", COOKED_2, |frame, n| cooked_2(&headers::mpls(frame, &[1000]), n)),
    ("loopback", NULL, |frame, _| loopback(frame, u32::to_le_bytes)),
    ("big-endian loopback", NULL, |frame, _| loopback(frame, u32::to_be_bytes)),
    ("OpenBSD's loopback", 108, |frame, _| loopback(frame, u32::to_be_bytes)),
    ("PKTAP of Ethernet", 258, |frame, _| pktap(pcap::ETHERNET, 108, frame)),
    ("PKTAP of loopback", 258, |frame, _| pktap(NULL, 156, &loopback(frame, u32::to_le_bytes))),
];

/// Whatever is not IPv4 gets the address family of IPv6 on macOS.
fn loopback(frame: &[u8], byte_order: fn(u32) -> [u8; 4]) -> Vec<u8> {
    let family = if frame[12..ETHERNET_LEN] == [0x08, 0x00] { 2 } else { 30 };
    [&byte_order(family), &frame[ETHERNET_LEN..]].concat()
}

/// The header has grown over the years, so it begins with its length.
fn pktap(link: u32, len: u32, packet: &[u8]) -> Vec<u8> {
    let mut header = [[len, 1, link].map(u32::to_le_bytes).as_flattened(), b"en0"].concat();
    header.resize(len as usize, 0);
    [&header, packet].concat()
}

pub fn raw_ip(frame: &[u8], _: u32) -> Vec<u8> {
    frame[ETHERNET_LEN..].to_vec()
}

fn cooked(frame: &[u8], _: u32) -> Vec<u8> {
    [&[0, 3, 0, 1, 0, 6], &frame[6..12], &[0, 0], &frame[12..]].concat()
}

pub fn cooked_2(frame: &[u8], _: u32) -> Vec<u8> {
    let device = [0, 0, 0, 0, 0, 2, 0, 1, 3, 6];
    [&frame[12..ETHERNET_LEN], &device, &frame[6..12], &[0, 0], &frame[ETHERNET_LEN..]].concat()
}

pub fn byte_orders_and_resolutions(clean: &Clean) {
    for (big_endian, nanoseconds) in [(false, false), (true, false), (true, true)] {
        let file = Style { big_endian, nanoseconds, ..Style::DEFAULT }.encode(&clean.frames);
        assert_eq!(report_of_file(file), clean.report, "{big_endian} {nanoseconds}");
    }
}

pub fn link_types(clean: &Clean) {
    for &(name, link, form) in LINKS {
        let file = Style { link, ..Style::DEFAULT }.encode(&forms::rewrite(&clean.frames, form));
        clean.assert_same(&report_of_file(file), name);
    }
}

/// The standard output of `program`, whatever its status.
pub fn filter(program: &str, flag: &str, input: &[u8]) -> Vec<u8> {
    let input = temp_file(input);
    let output = Command::new(program).arg(flag).stdin(File::open(&input).unwrap()).output();
    output.unwrap().stdout
}

pub fn compressed(clean: &Clean, program: &str) {
    let plain = pcap::encode(&clean.frames);
    let whole = filter(program, "-c", &plain);
    clean.assert_same(&report_of_file(&whole), "one member");

    let parts = plain.chunks(plain.len() / 3 + 1);
    let members: Vec<_> = parts.flat_map(|part| filter(program, "-c", part)).collect();
    let (outlet, mut inlet) = std::io::pipe().unwrap();
    let writer = std::thread::spawn(move || std::io::Write::write_all(&mut inlet, &members));
    clean.assert_same(
        &json(sensor().args(["analyze", "--json", "-"]).stdin(outlet)),
        "three members on a pipe",
    );
    writer.join().unwrap().unwrap();

    // From a truncated file, the sensor must read at least what gzip or zstd can unpack.
    let cut = &whole[..whole.len() * 9 / 10];
    let mut found = report_of_file(cut);
    assert!(take_warning(&mut found, "truncated_file").contains("is cut off after frame"));
    let kept = found["capture"]["frames"].as_u64().unwrap();
    let unpacked = report_of_file(filter(program, "-dc", cut))["capture"]["frames"].as_u64();
    assert!(Some(kept) >= unpacked, "{kept} frames, not {unpacked:?}");
    assert_eq!(found, report(&clean.frames[..kept as usize]));

    // gzip ends with its checksum and a length, zstd with its checksum.
    let mut wrong_sum = whole.clone();
    wrong_sum[whole.len() - if program == "gzip" { 5 } else { 1 }] ^= 1;
    assert!(take_warning(&mut report_of_file(wrong_sum), "truncated_file").contains("checksum"));
}

pub fn snap_lengths(clean: &Clean) {
    let snapped =
        |snap_len| report_of_file(Style { snap_len, ..Style::DEFAULT }.encode(&clean.frames));
    let mut without_headers = snapped(54);
    let message = take_warning(&mut without_headers, "short_snaplen");
    assert!(message.contains("only 54 bytes") && message.contains("-s 0"), "{message}");

    // 78 bytes hold every header, but only six entries of a NAK's list.
    let without_lists = snapped(78);
    assert!(warning_codes(&without_lists).contains(&"short_snaplen"));
    for count in ["/data/originals", "/data/retransmissions", "/naks/sequence_numbers"] {
        assert_eq!(total(&without_lists, count), total(&clean.report, count), "{count}");
    }

    let padded = forms::rewrite(&clean.frames, |frame, _| [frame, &[0; 1600]].concat());
    let only_trailers_cut = Style { snap_len: 1600, ..Style::DEFAULT }.encode(&padded);
    clean.assert_same(&report_of_file(only_trailers_cut), "a snap length that cuts nothing of use");
}

pub fn rotated(clean: &Clean) {
    const FILES: usize = 2000;
    let folder = Folder::new();
    let bound = |file| file * clean.frames.len() / FILES;
    let mut names: Vec<_> = (0..FILES).map(|file| format!("{file:04}.pcap")).collect();
    for (file, name) in names.iter().enumerate() {
        let frames = &clean.frames[bound(file)..bound(file + 1)];
        folder.file(name, pcap::encode(frames));
    }
    fastrand::Rng::with_seed(1).shuffle(&mut names);
    let mut few_descriptors = Command::new("sh");
    few_descriptors.args(["-c", r#"ulimit -n 32 && exec "$@""#, "sh", BINARY, "analyze", "--json"]);
    clean.assert_same(&json(few_descriptors.args(names).current_dir(folder.path(""))), "rotated");
}
