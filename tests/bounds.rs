//! The tables hold as much as the default limits say, and a full table keeps its entries.

use serde_json::Value;

use crate::support::reference::session;
use crate::support::sample::{assert_same, report, take_warning, total, warning_codes};
use crate::support::*;

/// The packets, a microsecond apart.
fn back_to_back(packets: impl IntoIterator<Item = Vec<u8>>) -> Vec<Frame> {
    (0..).zip(packets).map(|(micros, bytes)| at(micros, bytes)).collect()
}

/// Each source sends its first packet before any sends its second.
fn originals(sources: u16, each: u32) -> impl Iterator<Item = Vec<u8>> {
    (0..each).flat_map(move |sqn| (0..sources).map(move |source| Source(source).original(sqn)))
}

/// One session, on which each receiver NAKs every original.
fn all_lost(receivers: u16, each: u32) -> Vec<Frame> {
    let all: Vec<_> = (0..each).collect();
    let naks = (0..receivers).flat_map(|r| all.chunks(250).map(move |sqns| Source(0).nak(r, sqns)));
    back_to_back(originals(1, each).chain(naks))
}

/// The report with one limit lowered, and the number of records that this limit dropped. Checks
/// that a warning names the limit.
#[track_caller]
fn limited(frames: &[Frame], key: &str, limit: u32) -> (Value, u64) {
    limited_with(frames, key, limit, "")
}

fn limited_with(frames: &[Frame], key: &str, limit: u32, config: &str) -> (Value, u64) {
    let daemon = sample::daemon(frames, &format!("{config}\n[limits]\n{key} = {limit}"));
    let mut report = daemon.report();
    let message = take_warning(&mut report, "limit_reached");
    assert!(message.contains(&format!("limits.{key} ({limit})")), "{message}");
    let dropped = report["capture"]["dropped"]["limits"].as_u64().unwrap();
    let counted = metric(&daemon.metrics(), "lbt_sensor_dropped_total", &["\"limits\""]);
    assert_eq!(counted, dropped as f64);
    (report, dropped)
}

#[system_test]
fn ten_thousand_sessions_fit() {
    let report = report(&back_to_back(originals(10_000, 3)));
    assert_eq!(list(&report["sessions"]).len(), 10_000);
    assert_eq!(total(&report, "/data/originals"), 30_000);
    assert_eq!(warning_codes(&report), [""; 0]);
}

#[system_test]
fn a_thousand_receivers_with_a_million_pending_losses_fit() {
    let report = report(&all_lost(1000, 1000));
    let receivers = list(&report["sessions"][0]["receivers"]);
    assert_eq!(receivers.len(), 1000);
    assert!(receivers.iter().all(|receiver| receiver["pending"] == 1000));
    assert_eq!(report["capture"]["dropped"]["limits"], 0);
}

#[system_test]
fn a_hundred_thousand_topics_fit() {
    let original = |sqn| frames::original(sqn, &message(7000 + sqn, sqn, 16));
    let topics = |source| (0..100).map(move |sqn| Source(source).sends(&original(sqn)));
    let report = report(&back_to_back((0..1000).flat_map(topics)));
    let topics = list(&report["sessions"]).iter().flat_map(|session| list(&session["topics"]));
    assert_eq!(topics.filter(|topic| topic["messages"] == 1).count(), 100_000);
    assert_eq!(warning_codes(&report), [""; 0]);
}

#[system_test]
fn past_the_limit_of_sessions_the_first_are_kept() {
    let frames = back_to_back(originals(30, 10));
    let (report, dropped) = limited_with(&frames, "sessions", 20, "engine.threads = 1");
    assert_eq!(list(&report["sessions"]).len(), 20);
    for source in 0..20 {
        assert_eq!(session(&report, &Source(source).name())["data"]["originals"], 10);
    }
    assert_eq!(dropped, 10 * 10);
}

#[system_test]
fn shards_share_the_limit_of_sessions() {
    let (report, dropped) =
        limited_with(&back_to_back(originals(30, 10)), "sessions", 20, "engine.threads = 5");
    assert_eq!((list(&report["sessions"]).len(), total(&report, "/data/originals")), (20, 20 * 10));
    assert_eq!(dropped, 10 * 10);
}

#[system_test]
fn past_the_limits_of_receivers_the_first_are_kept() {
    for key in ["receivers", "receivers_per_session"] {
        let (report, dropped) = limited(&all_lost(30, 10), key, 20);
        let receivers = list(&report["sessions"][0]["receivers"]);
        let kept = |n| receivers.iter().any(|r| r["address"] == format!("10.8.0.{n}:45000"));
        assert!((0..20).all(kept), "{key}");
        assert_eq!((total(&report, "/lost"), dropped), (20 * 10, 10), "{key}");
        assert_eq!(total(&report, "/naks/sequence_numbers"), 30 * 10, "{key}");
    }
}

#[system_test]
fn past_the_limit_of_losses_the_first_are_kept() {
    let mut frames = all_lost(3, 100);
    frames.extend((0..100).map(|sqn| at(10_000, Source(0).retransmission(sqn))));
    let (report, dropped) = limited(&frames, "pending_losses", 250);
    assert_eq!((total(&report, "/lost"), total(&report, "/recovered")), (250, 250));
    assert_eq!(dropped, 50);
}

#[system_test]
fn past_the_limit_of_series_the_totals_are_kept() {
    let naks = (0..200).map(|source| Source(source).nak(1, &[1]));
    let frames = back_to_back(originals(200, 3).chain(naks));
    let metrics = sample::daemon(&frames, "[limits]\nmetric_series = 500").metrics();
    let with_source = metrics.lines().filter(|line| line.contains("source=\"10.7.")).count();
    assert!((1..=500).contains(&with_source), "{with_source} series");
    assert_eq!(metric(&metrics, "lbt_all_packets_total", &["type=\"data\""]), 600.0);
    assert_eq!(metric(&metrics, "lbt_all_lost_total", &[]), 200.0);
}

/// If the work for a jump grew with its length, this test would take days.
#[system_test]
fn jumps_of_two_billion_are_harmless() {
    const JUMP: u32 = 2_000_000_000;
    let (jumper, bystander) = (Source(0), Source(1));
    let jumps = (1..=10_000u32).flat_map(|n| {
        let sqn = n.wrapping_mul(JUMP);
        // The trailing edge stays at 0, so the window claims to hold the whole jump.
        let data = jumper.sends(&frames::original(sqn, &message(7, sqn, 16)));
        [data, jumper.sends(&frames::session_message(sqn, 0)), jumper.nak(1, &[sqn, sqn ^ JUMP])]
    });
    let repair = [bystander.nak(1, &[5]), bystander.retransmission(5)];
    let mut frames = back_to_back(originals(2, 10).chain(jumps));
    frames.extend(repair.map(|bytes| at(50_000, bytes)));
    frames.push(at(20_000_000, bystander.session_message(9)));
    let report = report(&frames);
    assert_eq!(report["capture"]["dropped"]["limits"], 0);
    assert!(session(&report, &jumper.name())["lost"].as_u64().unwrap() <= 20_000);
    let bystander = session(&report, &bystander.name());
    assert_eq!(bystander["recovery_seconds"]["count"], 1, "its history was crowded out");
}

#[system_test]
fn nak_lists_with_a_wrong_count_are_harmless() {
    let honest = [all_lost(1, 10), vec![at(45_000, Source(0).session_message(9))]].concat();
    let claims = [0, 1, 3, 400, u16::MAX];
    let mut frames = honest.clone();
    // 8 ms apart, or the sensor would count them as duplicates of one malformed packet.
    for (n, entries) in (1..).zip(claims) {
        let nak = Source(0).nak(2, &[3, 4]);
        frames.push(at(
            n * 8000,
            frames::changed(&nak, frames::PAYLOAD_AT + 8, &entries.to_be_bytes()),
        ));
    }
    frames.sort_by_key(|frame| frame.time);
    let found = report(&frames);
    assert_eq!(found["capture"]["malformed"], claims.len());
    assert_same(&found, &report(&honest), &["capture.frames", "malformed"], "with lies");
}

#[system_test]
fn ended_sessions_leave_the_metrics() {
    let (ended, lasting) = (Source(0), Source(1));
    let mut frames = back_to_back(originals(2, 10));
    frames.extend((1..4000).map(|second| at(second * 1_000_000, lasting.session_message(9))));
    let has = |metrics: &str, source: Source| metrics.contains(&format!("\"{}\"", source.label()));

    let within_the_hour = sample::daemon(&frames[..600], "").metrics();
    assert!(has(&within_the_hour, ended) && has(&within_the_hour, lasting));

    let daemon = sample::daemon(&frames, "");
    let metrics = daemon.metrics();
    assert!(!has(&metrics, ended) && has(&metrics, lasting), "{metrics}");
    assert_eq!(metric(&metrics, "lbt_all_packets_total", &["type=\"data\""]), 20.0);
    assert_eq!(daemon.report()["sessions_omitted"], 1);
}
