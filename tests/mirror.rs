//! Faults of real mirror ports (duplicates, reordering, drops), and the other traffic on them.

mod noise;

use std::time::Duration;

use serde_json::Value;

use crate::support::forms::is_multicast;
use crate::support::sample::{
    FRAME_NUMBERS, assert_same, report, report_of_file, take_warning, text_report, total,
    warning_codes,
};
use crate::support::*;

const HEALTHY: &str = "No problem found";
const COUNTS: [&str; 6] = [
    "/data/originals",
    "/data/retransmissions",
    "/naks/packets",
    "/naks/sequence_numbers",
    "/ncfs/sequence_numbers",
    "/lost",
];

/// Two sources that send for `seconds` and then idle. Three receivers lose the fraction `loss`.
fn traffic(seconds: u32, rate: u32, loss: f64, more: &str) -> Vec<Frame> {
    let duration = seconds + 15;
    Simulated::new(&format!(
        "duration = '{duration}s'
        [[receivers]]
        count = 3
        loss = [{{ rate = {loss:?} }}]
        [[sources]]
        count = 2
        rate = {rate}
        send_for = '{seconds}s'
        {more}"
    ))
    .frames_in_micros()
}

/// Every loss is recovered, some only after repeated NAKs and retransmissions.
fn lossy() -> (Vec<Frame>, Value) {
    let frames = traffic(5, 300, 0.05, "");
    let report = report(&frames);
    assert_eq!(total(&report, "/recovered"), total(&report, "/lost"));
    assert!(total(&report, "/naks/sequence_numbers") > total(&report, "/lost"));
    assert!(warning_codes(&report).is_empty());
    (frames, report)
}

fn since_start(frames: &[Frame]) -> impl Fn(&Frame) -> f64 + use<> {
    let start = frames[0].time;
    move |frame| (frame.time - start).as_secs_f64()
}

fn is_lbtrm(frame: &Frame) -> bool {
    forms::udp_payload(&frame.bytes).is_some_and(|payload| payload[0] <= 4)
}

/// The flags of a DATA packet.
fn data_flags(frame: &Frame) -> Option<u8> {
    forms::udp_payload(&frame.bytes).filter(|payload| payload[0] == 0).map(|payload| payload[16])
}

fn is_retransmission(frame: &Frame) -> bool {
    data_flags(frame).is_some_and(|flags| flags & 0x20 != 0)
}

/// Every alert that fired while a daemon read the frames, as its name and severity.
fn alerts(frames: &[Frame]) -> Vec<(String, String)> {
    let alerts = sample::daemon(frames, "").json("/api/v1/alerts");
    let label = |alert: &Value, name: &str| text(&alert["labels"][name]).to_owned();
    list(&alerts["alerts"]).iter().map(|a| (label(a, "alertname"), label(a, "severity"))).collect()
}

/// Checks that no loss is reported as certain, no source as exited, and nothing as critical except
/// the mirror.
#[track_caller]
fn assert_nobody_is_blamed(frames: &[Frame], report: &Value) {
    assert_eq!(total(report, "/unrecovered"), total(report, "/uncertain"), "certain losses");
    for session in list(&report["sessions"]) {
        assert!(session["exit"].is_null(), "{}", session["exit"]);
    }
    for finding in list(&report["findings"]) {
        assert_ne!(finding["severity"], "critical", "{finding}");
    }
    for (name, severity) in alerts(frames) {
        let of_the_mirror = name.starts_with("LbtMirror");
        assert!(
            of_the_mirror || severity != "critical" && !name.starts_with("LbtSource"),
            "{name}"
        );
    }
}

fn twice(frames: &[Frame], copy: impl Fn(&[u8]) -> Vec<u8>) -> Vec<Frame> {
    let late = Duration::from_micros(30);
    let copies = frames.iter().map(|f| Frame { time: f.time + late, bytes: copy(&f.bytes) });
    let mut all: Vec<_> = frames.iter().cloned().chain(copies).collect();
    all.sort_by_key(|frame| frame.time);
    all
}

#[system_test]
fn every_packet_twice_counts_once() {
    let (frames, clean) = lossy();
    let tagged = |frame: &[u8]| frames::tagged(frame, 0x8100, 20);
    for (how, frames) in [
        ("as it is", twice(&frames, <[u8]>::to_vec)),
        ("on another VLAN", twice(&frames, tagged)),
        ("routed", twice(&frames, |frame| tagged(&forms::routed(frame)))),
        ("from a remote switch", twice(&frames, |frame| forms::erspan_2(frame, 0))),
    ] {
        let mut found = report(&frames);
        take_warning(&mut found, "duplicates");
        let copies = found["capture"]["duplicates"].as_u64().unwrap();
        assert!(Some(copies) >= clean["capture"]["lbtrm_frames"].as_u64(), "{how}");
        assert_eq!(found["capture"]["frames"], frames.len() as u64 - copies, "{how}");
        // The sensor does not look for duplicates in other traffic, so the frame counts differ.
        let ignored = [FRAME_NUMBERS, &["capture.frames", "duplicates", "last_frame"]].concat();
        assert_same(&found, &clean, &ignored, how);
    }
}

#[system_test]
fn every_fragment_twice_counts_once() {
    let frames = traffic(2, 100, 0.02, "message_bytes = 4000");
    let (clean, found) = (report(&frames), report(&twice(&frames, forms::routed)));
    assert_eq!(total(&found, "/data/originals"), 2 * 2 * 100);
    assert_same(&found["sessions"], &clean["sessions"], FRAME_NUMBERS, "fragments");
    assert_eq!(warning_codes(&found), ["duplicates"]);
}

#[system_test]
fn small_reordering_changes_no_count() {
    let frames = traffic(1, 5000, 0.01, "");
    let clean = report(&frames);
    let mut random = fastrand::Rng::with_seed(1);
    let mut delayed: Vec<_> =
        frames.iter().map(|f| (f.time + Duration::from_micros(random.u64(..800)), f)).collect();
    delayed.sort_by_key(|&(time, _)| time);
    let stamped_early = delayed.iter().map(|&(_, frame)| frame.clone()).collect::<Vec<_>>();
    let stamped_late = delayed.iter().map(|&(time, f)| Frame { time, bytes: f.bytes.clone() });
    assert_ne!(stamped_early, frames);
    for found in [report(&stamped_early), report(&stamped_late.collect::<Vec<_>>())] {
        for count in COUNTS.into_iter().chain(["/recovered", "/data/unseen"]) {
            assert_eq!(total(&found, count), total(&clean, count), "{count}");
        }
        assert_eq!(warning_codes(&found), [""; 0]);
    }
}

#[system_test]
fn drops_by_the_mirror_are_no_receivers_loss() {
    let mut frames = traffic(20, 200, 0.0, "");
    let (mut random, seconds, mut dropped) = (fastrand::Rng::with_seed(1), since_start(&frames), 0);
    frames.retain(|frame| {
        let drops = seconds(frame) > 2.0 && data_flags(frame).is_some() && random.f64() < 0.02;
        dropped += u64::from(drops);
        !drops
    });
    let found = report(&frames);
    assert_eq!((total(&found, "/data/unseen"), total(&found, "/lost")), (dropped, 0));
    assert!(warning_codes(&found).contains(&"mirror_loss"), "{:?}", warning_codes(&found));
    assert!(!text_report(&frames).contains(HEALTHY));
    let names: Vec<_> = alerts(&frames).into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["LbtMirrorLoss"]);
}

#[system_test]
fn a_retransmission_that_only_the_mirror_dropped_pages_nobody() {
    let (mut frames, clean) = lossy();
    let mut random = fastrand::Rng::with_seed(1);
    frames.retain(|_| random.f64() >= 0.03);
    let found = report(&frames);
    assert!(total(&found, "/data/retransmissions") < total(&clean, "/data/retransmissions"));
    assert!(total(&found, "/lost") <= total(&clean, "/lost"));
    assert!(warning_codes(&found).contains(&"mirror_loss"), "{:?}", warning_codes(&found));
    assert_nobody_is_blamed(&frames, &found);
}

/// No original is missing, so the only sign of the mirror's drop is that the receiver stops NAKing.
#[system_test]
fn a_lone_retransmission_that_the_mirror_dropped_pages_nobody() {
    let (mut frames, _) = lossy();
    let last = frames.iter().rposition(is_retransmission).unwrap();
    frames.remove(last);
    assert_nobody_is_blamed(&frames, &report(&frames));
}

#[system_test]
fn multicast_alone_is_not_called_healthy() {
    let (mut frames, clean) = lossy();
    frames.retain(|frame| is_multicast(&frame.bytes));
    let found = report(&frames);
    assert_eq!(warning_codes(&found), ["no_naks_visible"]);
    assert_eq!(total(&found, "/data/retransmissions"), total(&clean, "/data/retransmissions"));
    assert_eq!(total(&found, "/lost"), 0);
    assert!(!text_report(&frames).contains(HEALTHY));
    assert_nobody_is_blamed(&frames, &found);
}

#[system_test]
fn naks_alone_are_not_called_healthy() {
    let mut frames = traffic(70, 20, 0.05, "");
    let clean = report(&frames);
    frames.retain(|frame| !is_multicast(&frame.bytes));
    let found = report(&frames);
    assert_eq!(warning_codes(&found), ["no_data_visible"]);
    assert_eq!(total(&found, "/naks/sequence_numbers"), total(&clean, "/naks/sequence_numbers"));
    assert_eq!(total(&found, "/recovered"), 0);
    assert!(!text_report(&frames).contains(HEALTHY));
    assert_nobody_is_blamed(&frames, &found);
}

#[system_test]
fn joining_mid_stream_invents_nothing() {
    let (frames, _) = lossy();
    for eighths in 1..8 {
        let frames = &frames[frames.len() * eighths / 8..];
        let found = report(frames);
        let data = frames.iter().filter(|frame| data_flags(frame).is_some()).count();
        let resent = frames.iter().filter(|frame| is_retransmission(frame)).count();
        assert_eq!(total(&found, "/data/originals"), (data - resent) as u64);
        assert_eq!(found["capture"]["lbtrm_frames"], frames.iter().filter(|f| is_lbtrm(f)).count());
        assert_eq!(total(&found, "/data/unseen"), 0);
        assert_eq!(total(&found, "/recovered"), total(&found, "/lost"));
        assert_eq!(warning_codes(&found), [""; 0]);
    }
}

#[system_test]
fn an_outage_of_the_mirror_blames_no_source() {
    let whole = traffic(120, 20, 0.05, "");
    let (clean, seconds) = (report(&whole), since_start(&whole));
    assert_eq!(total(&clean, "/unrecovered"), 0);
    // The outage begins between a NAK and its retransmission.
    let begins = whole.iter().find(|f| seconds(f) > 10.0 && is_retransmission(f)).map(&seconds);
    for lasts in [0.5, 20.0, 90.0] {
        let outage = begins.unwrap()..begins.unwrap() + lasts;
        let frames: Vec<_> =
            whole.iter().filter(|f| !outage.contains(&seconds(f))).cloned().collect();
        let found = report(&frames);
        assert_eq!(list(&found["sessions"]).len(), 2);
        let accounted = total(&found, "/data/originals") + total(&found, "/data/unseen");
        assert_eq!(accounted, total(&clean, "/data/originals"), "{lasts} s");
        assert!(warning_codes(&found).contains(&"mirror_loss"), "{lasts} s");
        assert_nobody_is_blamed(&frames, &found);
    }
}

#[system_test]
fn a_million_other_packets_make_no_session() {
    const OTHERS: u32 = 1_000_000;
    let (frames, clean) = lossy();
    let (first, last) = (frames[0].time, frames[frames.len() - 1].time);
    let mut file = pcap::encode([]);
    let mut append = |frames: &[Frame]| {
        file.extend_from_slice(&pcap::encode(frames)[pcap::FILE_HEADER_BYTES..]);
    };
    let (mut random, mut rest) = (fastrand::Rng::with_seed(1), &frames[..]);
    for n in 0..OTHERS {
        let time = first + (last - first) / OTHERS * n;
        let due;
        (due, rest) = rest.split_at(rest.iter().take_while(|frame| frame.time <= time).count());
        if !due.is_empty() {
            append(due);
        }
        append(&[Frame { time, bytes: noise::frame(n, &mut random) }]);
    }
    append(rest);
    let found = report_of_file(file);
    let names = |report: &Value| -> Vec<Value> {
        list(&report["sessions"]).iter().map(|session| session["source"].clone()).collect()
    };
    assert_eq!(names(&found), names(&clean));
    assert_eq!(found["capture"]["frames"], frames.len() + OTHERS as usize);
    let ignored = [FRAME_NUMBERS, &["capture.frames", "unconfirmed_frames"]].concat();
    assert_same(&found, &clean, &ignored, "amid other traffic");
}
