//! The same session in every form that a mirror delivers, through the loaded XDP program.

mod stamps;

use serde_json::{Value, json};

use crate::support::*;

const LONG_LIST: std::ops::Range<u32> = 1000..3000;

/// A source of large datagrams repairs two losses, and exits with 2,001 more unanswered.
pub fn sample_session() -> Vec<Vec<u8>> {
    let message = |sqn| message(1, sqn, 4000);
    let last_nak = frames::nak(&Vec::from_iter(LONG_LIST));
    let mut sample_session: Vec<_> =
        (0..10).map(|sqn| frames::original(sqn, &message(sqn))).collect();
    sample_session.extend([
        frames::advertisement([224, 9, 10, 11], "prices"),
        frames::nak(&[5, 6, 7]),
        frames::retransmission(5, &message(5)),
        frames::retransmission(6, &message(6)),
        frames::ncf(3, &[7]),
        frames::session_message(LONG_LIST.end, 0),
        last_nak.clone(),
        frames::unreachable(&last_nak, 64),
    ]);
    sample_session
}

/// Checks the figures for [`sample_session`]. None of them depends on timing.
#[track_caller]
pub fn assert_sample_session(session: &Value, form: &str) {
    let receiver = &session["receivers"][0];
    let found = json!([
        session["source"],
        session["topics"][0]["name"],
        [
            session["data"]["originals"],
            session["data"]["retransmissions"],
            session["session_messages"]
        ],
        [session["naks"]["packets"], session["naks"]["sequence_numbers"]],
        session["ncfs"]["by_reason"]["shed"],
        [receiver["address"], receiver["lost"], receiver["unrecovered"], receiver["uncertain"]],
        session["exit"]["evidence"],
    ]);
    let expected = json!([
        "LBTRM:10.0.0.1:14380:1234abcd:239.1.2.3:14400",
        "prices",
        [10, 2, 1],
        [2, 2003],
        1,
        ["10.0.0.2:40000", 2003, 2001, 0],
        "icmp",
    ]);
    assert_eq!(found, expected, "{form}");
    for loss in list(&receiver["unrecovered_losses"]) {
        let sqn = loss["sqn"].as_u64().unwrap() as u32;
        assert!(sqn == 7 || LONG_LIST.contains(&sqn), "{form}: {sqn}");
    }
}

/// Sends the frames, waits for the source's exit, and passes the report and the metrics to `then`.
fn send_and_check(frames: &[Vec<u8>], then: impl FnOnce(Value, String) + Send) {
    with_daemon("", |switch, daemon| {
        frames.iter().for_each(|frame| switch.send(frame));
        then(report_after_exit(&daemon, frames.len()), daemon.metrics());
    });
}

fn assert_same_counts(frames: Vec<Vec<u8>>, form: &str) {
    send_and_check(&frames, |report, metrics| {
        assert_eq!(list(&report["sessions"]).len(), 1, "{form}");
        assert_sample_session(&report["sessions"][0], form);
        let capture = &report["capture"];
        assert_eq!([&capture["lbtrm_frames"], &capture["malformed"]], [16, 0], "{form}");
        assert_eq!(metric(&metrics, "lbt_bytes_total", &["type=\"data\""]), 40_200.0, "{form}");
    });
}

fn fragmented(
    frames: &[Vec<u8>],
    mtu: usize,
    mut arrange: impl FnMut(&mut Vec<Vec<u8>>),
) -> Vec<Vec<u8>> {
    let split = |(frame, id): (&Vec<u8>, _)| {
        let mut pieces = forms::fragments(frame, mtu, id);
        arrange(&mut pieces);
        pieces
    };
    frames.iter().zip(1..).flat_map(split).collect()
}

fn in_vxlan(frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
    frames.iter().zip(0..).map(|(frame, n)| forms::vxlan(frame, n)).collect()
}

#[system_test(Root, IP)]
fn fragments_count_once_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let shuffled = fragmented(&sample_session(), 1500, |pieces| random.shuffle(pieces));
    assert_same_counts(fragmented(&sample_session(), 1500, |_| {}), "in order");
    assert_same_counts(fragmented(&sample_session(), 1500, |pieces| pieces.reverse()), "reversed");
    assert_same_counts(
        shuffled.iter().map(|frame| [frame, &[0xee; 12][..]].concat()).collect(),
        "trailers",
    );
    assert_same_counts(in_vxlan(&shuffled), "in VXLAN");
}

#[system_test(Root, IP)]
fn a_fragmented_tunnel_is_put_together() {
    let inner = fragmented(&sample_session(), 1500, |_| {});
    assert_same_counts(fragmented(&in_vxlan(&inner), 1500, |_| {}), "VXLAN");
    let erspan: Vec<_> =
        inner.iter().zip(0..).map(|(frame, n)| forms::erspan_2(frame, n)).collect();
    assert_same_counts(fragmented(&erspan, 1500, |pieces| pieces.reverse()), "ERSPAN");
}

#[system_test(Root, IP)]
fn a_nak_that_never_completes_counts_by_its_first_fragment() {
    with_daemon("", |switch, daemon| {
        switch.send(&frames::session_message(LONG_LIST.end, 0));
        let mut pieces = forms::fragments(&frames::nak(&Vec::from_iter(LONG_LIST)), 1500, 1);
        pieces.remove(1);
        pieces.iter().for_each(|piece| switch.send(piece));
        let session = &report_of(&daemon, 1 + pieces.len() as u64)["sessions"][0];
        assert_eq!([&session["naks"]["packets"], &session["naks"]["sequence_numbers"]], [1, 2000]);
        assert_eq!(session["lost"], (1500 - 20 - 8 - 12) / 4);
    });
}

#[system_test(Root, IP)]
fn a_truncating_mirror_keeps_the_counts_and_gets_a_warning() {
    let cut: Vec<_> =
        sample_session().into_iter().map(|frame| frame.into_iter().take(128).collect()).collect();
    send_and_check(&in_vxlan(&cut), |report, metrics| {
        let session = &report["sessions"][0];
        assert_eq!(session["naks"]["sequence_numbers"], 2003);
        assert_eq!(session["lost"], 3 + (128 - 54) / 4);
        assert_eq!(metric(&metrics, "lbt_bytes_total", &["type=\"data\""]), 40_200.0);
        assert_eq!(report["capture"]["malformed"], 0);
        let warnings = list(&report["capture"]["warnings"]);
        assert!(warnings.iter().any(|warning| warning["code"] == "short_snaplen"), "{warnings:?}");
    });
}

#[system_test(Root, IP)]
fn plain() {
    assert_same_counts(sample_session(), "plain");
}

inventory::submit!(Tests(|| {
    let test = |&(name, form): &forms::Encapsulation| {
        let frames =
            move || sample_session().iter().zip(0..).map(|(frame, n)| form(frame, n)).collect();
        Test::new(module_path!(), name, &[Need::Root, IP], move || {
            assert_same_counts(frames(), name)
        })
    };
    forms::ENCAPSULATIONS.iter().map(test).collect()
}));
