//! Endace's ERF: bare, and inside pcap and pcapng.

use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use super::files::{filter, raw_ip};
use super::{Clean, SIMULATED, hex};
use crate::support::erf::{self, ETHERNET, Record, bare, records};
use crate::support::pcap::Style;
use crate::support::pcapng::{CLOCKS, Writer};
use crate::support::sample::{assert_same, report, report_of_file, take_warning, warning_codes};
use crate::support::*;

/// The outer record gets a whole second, so only the ERF record's time gives the right answer.
fn coarse(record: &Frame) -> Frame {
    Frame { time: Duration::from_secs(record.time.as_secs()), bytes: record.bytes.clone() }
}

fn in_pcap(records: &[Frame]) -> Vec<u8> {
    let style = Style { link: erf::LINK, nanoseconds: false, ..Style::DEFAULT };
    style.encode(records)
}

fn in_pcapng(records: &[Frame]) -> Vec<u8> {
    let mut file = Writer::default();
    file.section(false);
    file.interface(erf::LINK, CLOCKS[0]);
    records.iter().for_each(|record| file.packet(0, record, 0));
    file.bytes
}

type Container = (&'static str, fn(&[Frame]) -> Vec<u8>);

const CONTAINERS: [Container; 3] = [("bare", bare), ("pcap", in_pcap), ("pcapng", in_pcapng)];

pub fn containers(clean: &Clean) {
    let each =
        |record: Record, frames: &[Frame]| frames.iter().map(|it| record.around(it)).collect();
    let forms: [(_, Vec<_>); 3] = [
        ("Ethernet", records(&clean.frames)),
        (
            "a hash",
            each(Record { lost: 0x1234, ..Record::of(erf::HASHED_ETHERNET) }, &clean.frames),
        ),
        ("IPv4", each(Record::of(erf::IPV4), &forms::rewrite(&clean.frames, raw_ip))),
    ];
    for (container, encode) in CONTAINERS {
        for (form, records) in &forms {
            let what = format!("{form} in {container}");
            let records = Vec::from_iter(records.iter().map(coarse));
            assert_same(&report_of_file(encode(&records)), &clean.report, &[], &what);
        }
    }
}

pub fn compressed_on_a_pipe(clean: &Clean) {
    let plain = bare(&records(&clean.frames));
    for bytes in [filter("gzip", "-c", &plain), zstd::encode_all(&plain[..], 1).unwrap(), plain] {
        let (outlet, mut inlet) = std::io::pipe().unwrap();
        let writer = std::thread::spawn(move || std::io::Write::write_all(&mut inlet, &bytes));
        let found = json(sensor().args(["analyze", "--json", "-"]).stdin(outlet));
        assert_same(&found, &clean.report, &[], "a pipe");
        writer.join().unwrap().unwrap();
    }
}

#[system_test]
fn the_loss_counter_counts_as_dropped_frames() {
    let mut records = records(&SIMULATED.frames);
    for (n, lost) in [(0, 2), (100, 5), (101, 300)] {
        records[n] = Record { lost, ..Record::of(ETHERNET) }.around(&SIMULATED.frames[n]);
    }
    for (container, encode) in CONTAINERS {
        let mut found = report_of_file(encode(&records));
        assert_eq!(found["capture"]["dropped"]["nic"], 307, "{container}");
        assert!(take_warning(&mut found, "sensor_dropped").contains("307"));
    }
}

#[system_test]
fn a_frame_with_a_receive_error_is_other_traffic() {
    let (mut records, mut frames) = (records(&SIMULATED.frames), SIMULATED.frames.clone());
    let damaged = Record { flags: erf::RECEIVE_ERROR, ..Record::of(ETHERNET) };
    records.insert(501, damaged.around(&frames[500]));
    frames.insert(501, Frame { time: frames[500].time, bytes: vec![0xff; 60] });
    assert_same(&report_of_file(bare(&records)), &report(&frames), &[], "a receive error");
}

#[system_test]
fn the_padding_of_a_record_does_not_hide_a_trailer() {
    let stamped = stamps::METAMAKO.stamp(&SIMULATED.frames);
    let file = temp_file(bare(&records(&stamps::congested(&stamped, Duration::ZERO))));
    let found =
        json(sensor().args(["analyze", "--json", "--timestamps=metamako"]).arg(file.path()));
    assert_same(&found, &SIMULATED.report, &["timestamps"], "Metamako in ERF");
}

#[system_test]
fn a_snap_length_gets_its_warning() {
    let snapped = Record { snap_len: 54, ..Record::of(ETHERNET) };
    let records = Vec::from_iter(SIMULATED.frames.iter().map(|frame| snapped.around(frame)));
    let message = take_warning(&mut report_of_file(bare(&records)), "short_snaplen");
    assert!(message.contains("only 54 bytes"), "{message}");
}

#[system_test]
fn damage_keeps_the_frames_before_it() {
    const KEPT: usize = 1000;
    let (records, expected) = (records(&SIMULATED.frames), report(&SIMULATED.frames[..KEPT]));
    let check = |file: &[u8], cause: &str| {
        let mut found = report_of_file(file);
        let message = take_warning(&mut found, "truncated_file");
        assert!(message.contains(cause) && message.contains("after frame 1000"), "{message}");
        assert_same(&found, &expected, &[], cause);
    };
    let with = |bytes: Vec<u8>| {
        let mut records = records.clone();
        records[KEPT].bytes = bytes;
        records
    };
    let (time, record) = (records[KEPT].time, &records[KEPT].bytes);
    let endless = frames::changed(&Record::of(ETHERNET).encode(time, &[0xff; 62]), 8, &[0x82]);
    for (_, encode) in CONTAINERS {
        check(&encode(&with(frames::changed(record, 8, &[0x7f]))), "impossible type");
        check(
            &encode(&with(frames::changed(&endless, 16, &[0xff; 2]))),
            "shorter than its headers",
        );
        let file = encode(&records[..=KEPT]);
        check(&file[..file.len() - 9], "is cut off");
    }
    check(&bare(&with(frames::changed(record, 10, &[0, 15]))), "impossible length");
    check(&in_pcap(&with(record[..15].to_vec())), "too short for an ERF record");
}

#[system_test]
fn a_short_file_is_recognised_and_never_overwritten() {
    let records = records(&SIMULATED.frames[..5]);
    for count in 1..=records.len() {
        let file = temp_file(bare(&records[..count]));
        let found = analyze(file.path());
        assert_eq!(found["capture"]["frames"], count);
        assert!(!warning_codes(&found).contains(&"truncated_file"));
        let message = refusal(sensor().args(["analyze", "--html"]).args([file.path(); 2]));
        assert!(message.contains("it is a capture"), "{message}");
    }
    // The file begins with the low bits of a time, which can be those of gzip's magic number.
    let like_gzip = frames::changed(&bare(&records), 0, &[0x1f, 0x8b]);
    assert_eq!(report_of_file(like_gzip)["capture"]["frames"], 5);
}

/// Checks the tests' own builder too: tshark must find the same times and datagrams.
#[system_test(Tool("tshark"))]
fn frames_have_wiresharks_numbers_among_padding_and_metadata() {
    let source = Source(1);
    let mut packets = Vec::from_iter((0..6).map(|sqn| source.original(sqn)));
    packets.extend([source.nak(1, &[3]), source.retransmission(3)]);
    let frames = Vec::from_iter((0..).zip(packets).map(|(n, bytes)| at(n * 10_007, bytes)));
    let mut all = Vec::new();
    for record in records(&frames) {
        let other = |kind, time| Frame { time, bytes: Record::of(kind).encode(time, &[0; 24]) };
        all.extend([other(erf::PAD, Duration::ZERO), other(erf::METADATA, record.time), record]);
    }
    let line = |Frame { time, bytes }: &Frame| {
        let payload = hex(forms::udp_payload(bytes).unwrap());
        format!("{}.{:09}\t{payload}", time.as_secs(), time.subsec_nanos())
    };
    for (container, encode) in CONTAINERS {
        let file = temp_file(encode(&all));
        let fields = "-Y udp -T fields -e frame.number -e frame.time_epoch -e udp.payload -r";
        let decoded = stdout(Command::new("tshark").args(fields.split(' ')).arg(file.path()));
        let (numbers, lines): (Vec<_>, Vec<_>) =
            decoded.lines().map(|line| line.split_once('\t').unwrap()).unzip();
        assert_eq!(lines, Vec::from_iter(frames.iter().map(line)), "{container}");

        let found = analyze(file.path());
        assert_eq!(found["capture"]["frames"], frames.len(), "{container}");
        let steps = list(&found["sessions"][0]["worst_losses"][0]["steps"]).iter();
        let found = steps.map(|step| &step["frame"]).filter(|it| !it.is_null());
        assert_eq!(Vec::from_iter(found.map(Value::to_string)), numbers[6..], "{container}");
    }
}
