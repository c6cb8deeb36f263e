//! The switches' headers and timestamps over a veth give what the same frames give in a file.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::support::stamps::{self, Stamping};
use crate::support::*;

const SCENARIO: &str = r#"
duration = "3s"
[[sources]]
rate = 200
send_for = "2s"
[[receivers]]
loss = [{ rate = 0.05 }]
"#;

/// What does not depend on how late a frame was sent.
fn figures(report: &Value) -> Value {
    let session = &report["sessions"][0];
    let keys = ["source", "first_packet", "last_packet", "data", "naks", "lost", "recovered"];
    json!([
        keys.map(|key| &session[key]),
        session["recovery_seconds"],
        report["groups"][0]["peak_packets_per_second"]
    ])
}

fn assert_same_as_clean_file(stamping: Stamping, capture: &str) {
    let simulated = Simulated::new(SCENARIO).frames_in_micros();
    let config = format!("capture.timestamps = '{}'\nengine.threads = 2", stamping.kind);
    with_mirror(|switch| {
        let daemon = watch_with(MIRROR, capture, &config);
        let now =
            Duration::from_micros(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64);
        // The replay sends the first frame at once, and that one is the most delayed.
        let start = now - stamps::CONGESTION / 2;
        let moved =
            |it: &Frame| Frame { time: start + (it.time - simulated[0].time), ..it.clone() };
        let clean = Vec::from_iter(simulated.iter().map(moved));
        switch.replay(&stamps::congested(&stamping.stamp(&clean), Duration::ZERO));
        report_of(&daemon, clean.len() as u64);
        let report =
            report_when(&daemon, "the losses to settle", |it| it["sessions"][0]["pending"] == 0);

        let expected = sample::report(&clean);
        assert!(sample::total(&expected, "/recovered") > 10);
        assert_eq!(figures(&report), figures(&expected));
        let clock = &report["capture"]["timestamps"];
        assert_eq!(
            json!([clock["kind"], clock["unstamped"], clock["steps"]]),
            json!([stamping.kind, 0, 0])
        );
    });
}

#[system_test(Root, IP)]
fn an_arista_header_gives_the_files_times() {
    assert_same_as_clean_file(stamps::ARISTA, "xdp");
}

#[system_test(Root, IP)]
fn a_metamako_trailer_gives_the_files_times() {
    assert_same_as_clean_file(stamps::METAMAKO, "xdp");
}

#[system_test(Root, IP)]
fn a_damaged_frame_is_left_out() {
    with_daemon("capture.timestamps = 'metamako'", |switch, daemon| {
        for sqn in 0..10 {
            let (frame, now) =
                (frames::original(sqn, &message(0, sqn, 30)), SystemTime::UNIX_EPOCH.elapsed());
            let stamper = if sqn == 9 { stamps::metamako_damaged } else { stamps::metamako };
            switch.send(&stamper(&frame, now.unwrap()));
        }
        switch.send(&frames::session_message(8, 0));
        let report = report_of(&daemon, 11);
        assert_eq!(report["sessions"][0]["data"]["originals"], 9);
        let counts = ["used", "missing", "bad_fcs"].map(|stamp| {
            metric(
                &daemon.metrics(),
                "lbt_sensor_timestamps_total",
                &[&format!("stamp=\"{stamp}\"")],
            )
        });
        assert_eq!(counts, [9.0, 1.0, 1.0]);
    });
}

#[system_test(Root, IP)]
fn an_unknown_header_is_named() {
    with_daemon("", |switch, daemon| {
        let frame = frames::inserted(&frames::original(0, &[0; 30]), &[0xab, 0xcd, 0, 0]);
        (0..10).for_each(|_| switch.send(&frame));
        let warning = sample::take_warning(&mut report_of(&daemon, 10), "no_lbtrm");
        assert!(warning.contains("10 of them have EtherType 0xabcd"), "{warning}");
    });
}
