//! `diff` on two files that the test writes.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    Captures, alter, an_hour_later, assert_losses_everywhere, at_millis, diff, differences,
    losses_everywhere, numbers, outcome,
};
use crate::support::pcap::ETHERNET;
use crate::support::pcapng::{CLOCKS, Writer};
use crate::support::reference::session;
use crate::support::*;

/// One original each millisecond.
fn run(source: Source, sqns: std::ops::Range<u32>) -> Vec<Frame> {
    sqns.map(|sqn| at_millis(sqn, source.original(sqn))).collect()
}

fn merged(runs: &[Vec<Frame>]) -> Vec<Frame> {
    let mut frames = runs.concat();
    frames.sort_by_key(|frame| frame.time);
    frames
}

#[system_test]
fn each_loss_gets_its_place() {
    for first in [1000, u32::MAX - 20] {
        assert_losses_everywhere(&outcome(&mut losses_everywhere(first).diff(), 1), first);
    }
}

#[system_test]
fn copies_reordering_and_stray_packets_make_no_difference() {
    let mut random = fastrand::Rng::with_seed(8);
    let a = merged(&[run(Source(1), 0..15_000), run(Source(2), 0..15_000)]);
    let mut b = Vec::new();
    for (n, frame) in (0..).zip(&a) {
        b.extend(std::iter::repeat_n(frame.clone(), random.usize(1..=2)));
        if n % 300 == 299 {
            b.push(at_millis(n / 2, Source((3 + n / 300) as u16).original(random.u32(..))));
            b.push(at_millis(n / 2, Source(1).original(random.u32(1 << 20..1 << 30))));
        }
    }
    for frames in b[20..].chunks_mut(50) {
        let times: Vec<_> = frames.iter().map(|frame| frame.time).collect();
        random.shuffle(frames);
        frames.iter_mut().zip(times).for_each(|(frame, time)| frame.time = time);
    }
    let found = outcome(&mut Captures::new(&a, &b).diff(), 0);
    let compared = list(&found["sessions"]).iter().map(|it| &it["compared"]);
    assert_eq!(compared.collect::<Vec<_>>(), [15_000, 15_000]);
}

#[system_test]
fn sessions_that_a_side_does_not_get_are_named() {
    let [both, unrouted, cut_off, early, at_b] = [1, 2, 3, 4, 5].map(Source);
    let a = [(both, 9000), (unrouted, 9000), (cut_off, 9000), (early, 500)];
    let a = merged(&a.map(|(source, end)| run(source, 0..end)));
    let b = [(both, 9000), (cut_off, 3000), (at_b, 2000)];
    let mut b = merged(&b.map(|(source, end)| run(source, 1000..end)));
    b.push(at_millis(9000, unrouted.nak(1, &[5])));
    an_hour_later(&mut b);
    let found = outcome(&mut Captures::new(&a, &b).diff(), 1);
    for (source, expected) in [
        (both, json!([null, false, null, 8000])),
        (unrouted, json!(["a", false, null, 0])),
        (cut_off, json!([null, false, "b", 2000])),
        (early, json!(["a", true, null, 0])),
        (at_b, json!(["b", false, null, 0])),
    ] {
        let session = session(&found, &source.name());
        let fields = ["only_at", "outside_watch", "cut_off_at", "compared"];
        assert_eq!(json!(fields.map(|field| &session[field])), expected, "{}", source.name());
    }
    assert!(text(&found["conclusion"]).contains("B does not get 2 sessions"));
}

/// A has 330,000 frames before the session that it shares with B. That is more than `diff` buffers
/// while it waits for the other file.
#[system_test]
fn files_that_meet_late_are_compared_in_full() {
    let a = [run(Source(1), 0..330_000), run(Source(2), 330_000..660_000)].concat();
    let mut b = a[340_000..].to_vec();
    alter(&mut b[5].bytes);
    b.remove(7);
    an_hour_later(&mut b);
    let found = outcome(&mut Captures::new(&a, &b).diff(), 1);
    let late = session(&found, &Source(2).name());
    assert_eq!(differences(late), [vec![], vec![340_007], vec![340_005]]);
    assert_eq!(late["transit"]["samples"], 319_999);
    assert_eq!(found["warnings"], json!([]));
}

#[system_test]
fn more_losses_than_stay_open_are_all_placed() {
    let mut random = fastrand::Rng::with_seed(9);
    let (source, mut a, mut b) = (Source(1), Vec::new(), Vec::new());
    let (mut between, mut after_b) = (BTreeSet::new(), BTreeSet::new());
    for sqn in 0..150_000 {
        let fate = if (3..149_000).contains(&sqn) { random.u8(..20) } else { u8::MAX };
        between.extend((fate < 9).then_some(sqn));
        after_b.extend((fate == 9).then_some(sqn));
        a.push(at_millis(sqn, source.original(sqn)));
        b.extend((fate >= 9).then(|| at_millis(sqn, source.original(sqn))));
        let earlier = sqn.wrapping_sub(500);
        if between.contains(&earlier) || after_b.contains(&earlier) {
            b.push(at_millis(sqn, source.nak(1, &[earlier])));
        }
    }
    let found = outcome(&mut Captures::new(&a, &b).diff(), 1);
    for (place, lost) in [("between", between), ("after_b", after_b)] {
        let losses = &found["sessions"][0]["losses"][place];
        assert_eq!([&losses["count"], &losses["naked"]], [lost.len(); 2], "{place}");
        assert!(numbers(&losses["sqns"]) == lost, "{place}");
    }
}

#[system_test]
fn a_long_outage_is_one_range() {
    let source = Source(1);
    let jumped: Vec<_> =
        (0..10).map(|n| at_millis(9000 + n, source.original(2_000_000_000 + n))).collect();
    let a = [run(source, 0..9000), jumped.clone()].concat();
    let b = [run(source, 0..100), jumped].concat();
    let found = outcome(&mut Captures::new(&a, &b).diff(), 1);
    let session = &found["sessions"][0];
    assert_eq!(session["missing_from_b"], json!([[100, 8999]]));
    assert_eq!(session["losses"]["before_a"]["sqns"], json!([[9000, 1_999_999_999]]));
}

#[system_test]
fn what_a_capture_says_it_dropped_is_unknown() {
    let a = run(Source(1), 0..9000);
    let mut b = Writer::default();
    b.section(false);
    b.interface(ETHERNET, CLOCKS[0]);
    for (sqn, frame) in a.iter().enumerate() {
        match sqn {
            1000..1003 | 2000 | 3000..5000 | 7000 => {}
            1003 => b.packet(0, frame, 3),
            5000 => b.packet(0, frame, 2000),
            // These drops were of other traffic, so the gap at 7000 must still count as missing.
            6000 => b.packet(0, frame, 4),
            _ => b.packet(0, frame, 0),
        }
    }
    let files = Captures::new(&a, &[]);
    std::fs::write(&files.b, b.bytes).unwrap();
    let found = outcome(&mut files.diff(), 1);
    assert_eq!(found["sessions"][0]["unknown"], json!([[1000, 1002], [3000, 4999]]));
    assert_eq!(found["sessions"][0]["missing_from_b"], json!([[2000, 2000], [7000, 7000]]));
    let [warning] = list(&found["warnings"]) else { panic!("{found}") };
    assert!(warning.as_str().unwrap().starts_with("B: The capture itself dropped 2,007 frames"));
}

#[system_test]
fn what_cannot_be_compared_is_refused() {
    let apart = Captures::new(&run(Source(1), 0..100), &run(Source(1), 200..300));
    assert!(refusal(&mut apart.diff()).contains("no sequence numbers in common"));
    assert!(refusal(&mut Captures::new(&[], &[]).diff()).contains("neither side"));
    assert!(refusal(&mut diff(&apart.a, apart.folder.path("none"))).contains("cannot open"));
    assert!(refusal(&mut diff("-", "-")).contains("only once"));
}
