//! A finding's times are those of its cause, by the scenario and by the NAKs in the capture.

use std::time::Duration;

use serde_json::{Value, json};

use super::findings::CASES;
use super::plant::finding;
use crate::support::*;

/// Three hours from 14:30. One host loses much from 15:00 to 15:10, and single packets from 16:00
/// to 16:30. Another host loses single packets all the time.
const DAY: &str = r#"
    duration = "3h"
    sources = [{ count = 2, rate = 0.5, topics = 2, bursts = { rate = 20, during = { from = "30m", lasts = "10m" } } }]
    [[receivers]]
    first_host = "10.2.2.10"
    loss = [
        { rate = 0.15, during = { from = "30m", lasts = "10m" } },
        { rate = 0.01, during = { from = "90m", lasts = "30m" } },
    ]
    [[receivers]]
    loss = [{ rate = 0.002 }]
"#;
const BAD_HOST: &str = "10.2.2.10:45000";

/// Seconds from the capture's first frame.
fn seconds(report: &Value, time: &Value) -> f64 {
    let [start, time] = [&report["capture"]["first_frame"], time]
        .map(|it| text(it).parse::<jiff::Timestamp>().unwrap());
    time.duration_since(start).as_secs_f64()
}

/// Checks both times to within `margin` seconds.
#[track_caller]
fn assert_seen(report: &Value, finding: &Value, expected: [f64; 2], margin: f64) {
    let seen = ["first_seen", "last_seen"].map(|field| seconds(report, &finding[field]));
    let is_close = seen.iter().zip(expected).all(|(seen, it)| (seen - it).abs() <= margin);
    assert!(is_close, "seen {seen:?}, not {expected:?}: {finding}");
}

fn warnings(report: &Value) -> Vec<&Value> {
    list(&report["findings"]).iter().filter(|it| it["severity"] != "info").collect()
}

/// The capture's first `minutes`.
fn start_of(frames: &[Frame], minutes: u64) -> tempfile::NamedTempFile {
    let end = frames[0].time + Duration::from_secs(60 * minutes);
    temp_file(pcap::encode(frames.iter().filter(|frame| frame.time < end)))
}

#[system_test]
fn hours_after_a_host_recovered_its_findings_are_dated_and_not_active() {
    let day = Simulated::new(DAY);
    // This daemon's capture has not ended, as that of a live sensor has not.
    let mut piped = Piped::start(&day, "");
    piped.send_until(10_791);
    let daemon = &piped.daemon;
    for report in [day.report(), daemon.report()] {
        let warnings = warnings(&report);
        let of_host = warnings.iter().filter(|it| it["code"] == "receiver_side_loss");
        assert_eq!(Vec::from_iter(of_host.map(|it| &it["receiver"])), [BAD_HOST; 2]);
        assert!(warnings.iter().any(|it| it["code"] == "topics_share_session"));
        let mut receivers = list(&report["sessions"][0]["receivers"]).iter();
        let bad_host = receivers.find(|it| it["address"] == BAD_HOST).unwrap();
        assert!(seconds(&report, &bad_host["last_nak"]) > 5400.0, "no stray loss: {bad_host}");
        for finding in warnings {
            assert_eq!(finding["active"], false, "{finding}");
            match text(&finding["code"]) {
                // Its cause is a few of the losses, anywhere in the ten minutes.
                "unrecovered_loss" => assert_seen(&report, finding, [2100.0; 2], 300.0),
                // These judge whole minutes, and their times are right to within one.
                _ => assert_seen(&report, finding, [1800.0, 2400.0], 60.0),
            }
        }
    }
    let warning = r#"class="badge" data-is="warning""#;
    let latest = daemon.text("/");
    assert!(!latest.contains(warning) && latest.contains("Outside this span"));
    let all_time = daemon.text("/?since=all");
    let earlier = all_time.split_once("Earlier findings").unwrap().1;
    assert!(earlier.contains(warning) && earlier.contains("Seen from 2026-01-05 15:00:0"));
    assert!(
        daemon
            .list("/api/v1/findings?active=true", "findings")
            .iter()
            .all(|it| it["severity"] == "info")
    );
    assert!(daemon.list("/api/v1/findings?active=false", "findings").len() >= 4);

    let words =
        Vec::from_iter(analyze_text(&day.capture).split_whitespace().map(str::to_owned)).join(" ");
    assert!(words.contains("None was active in the last 2.3 h."), "{words}");
    // The host lost about 1,800 packets of each source, so a count of one minute must say so.
    assert!(words.contains("in one minute (") && words.contains("Seen from 15:00:0"), "{words}");
}

#[system_test]
fn while_the_loss_goes_on_its_finding_is_active_and_dated_from_its_start() {
    let cut = start_of(&Simulated::new(DAY).frames(), 38);
    let report = analyze(cut.path());
    let found = finding(&report, "receiver_side_loss").unwrap();
    assert_eq!((&found["receiver"], &found["active"]), (&json!(BAD_HOST), &json!(true)));
    // The host loses three packets a second, and a minute needs ten losses to count.
    assert_seen(&report, found, [1800.0, 2280.0], 10.0);
    assert!(analyze_text(cut.path()).contains("(active)"));
    let page = Daemon::reading(cut.path()).text("/");
    assert!(page.split_once("Active findings").unwrap().1.contains(BAD_HOST));
}

#[system_test]
fn an_active_finding_comes_before_a_heavier_old_one_and_is_not_left_out_for_it() {
    let run = Simulated::new(
        r#"
        duration = "5m"
        sources = [{ name = "old", count = 3, rate = 20, topics = 1 }, { name = "new", first_host = "10.1.2.10", rate = 20, topics = 1 }]
        receivers = [
            { sources = ["old"], loss = [{ rate = 0.2, during = { from = "10s", lasts = "50s" } }] },
            { sources = ["new"], first_host = "10.2.2.10", loss = [{ rate = 0.04, during = { from = "3m", lasts = "2m" } }] },
        ]
        "#,
    );
    run.file("config.toml", "limits.findings = 3");
    let report = json(run.analyze().args(["--json", "--config", "config.toml"]));
    assert!(report["findings_omitted"].as_u64().unwrap() > 0);
    assert_eq!(finding(&report, "receiver_side_loss").unwrap()["receiver"], BAD_HOST);
    let page = run.daemon().text("/");
    let places = ["Active findings", BAD_HOST, "Earlier findings", "10.2.1.10:45000"];
    let after_alerts = &page[page.find(places[0]).unwrap()..];
    assert!(places.map(|it| after_alerts.find(it).unwrap()).is_sorted());
}

#[system_test]
fn a_large_burst_does_not_hide_a_host_that_lost_at_another_time() {
    let run = Simulated::new(
        r#"
        duration = "20m"
        sources = [
            { name = "a", count = 2, rate = 0.5, topics = 1, bursts = { rate = 500, during = { from = "10s", lasts = "5s" } } },
            { name = "b", first_host = "10.1.2.10", rate = 10, topics = 1 },
        ]
        receivers = [
            { sources = ["a"], loss = [{ rate = 0.05, during = { from = "10s", lasts = "5s" } }] },
            { sources = ["b"], first_host = "10.2.2.10", loss = [{ rate = 0.05, during = { from = "15m", lasts = "50s" } }] },
        ]
        "#,
    );
    let summary = analyze_text(&run.capture);
    let entries = Vec::from_iter(summary.lines().filter(|it| it.contains("Loss arises")));
    assert!(entries.len() == 2 && entries[1].contains(BAD_HOST), "{summary}");
    assert!(!summary.contains("in one minute"), "{summary}");
    assert_eq!(run.daemon().text("/").matches("data-key=\"receiver_side_loss\"").count(), 2);
}

#[system_test]
fn permanent_loss_is_dated_from_its_first_nak_though_few_losses_are_listed() {
    let run = Simulated::new(
        r#"
        duration = "4m"
        sources = [{ rate = 20, topics = 1 }]
        receivers = [{ loss = [{ rate = 0.97, during = { from = "20s", lasts = "70s" } }] }]
        "#,
    );
    let report = run.report();
    let found = finding(&report, "unrecovered_loss").unwrap();
    let receiver = &report["sessions"][0]["receivers"][0];
    assert!(
        receiver["unrecovered"].as_u64().unwrap()
            > 2 * list(&receiver["unrecovered_losses"]).len() as u64
    );
    assert_eq!(found["active"], false);
    // A receiver asks for ten seconds, so the losses of the last ten are recovered.
    assert_seen(&report, found, [20.0, 90.0], 10.0);
}

#[system_test]
fn an_exit_is_dated_by_the_exit() {
    let run = Simulated::new(EARLY_EXIT);
    let (report, truth) = (run.report(), run.truth());
    let exit = truth["sessions"][0]["exit"]["at"].as_f64().unwrap();
    for code in ["source_exit_before_recovery", "stranded_messages"] {
        assert_seen(&report, finding(&report, code).unwrap(), [exit; 2], 0.3);
    }
}

/// Ten minutes of other traffic follow each scenario.
#[system_test]
fn no_finding_stays_active_or_moves_after_its_traffic_has_ended() {
    for case in &CASES {
        let mut frames = (case.raises)().run().frames();
        let last = frames.last().unwrap().time;
        let end = (last - frames[0].time).as_secs_f64();
        let other = |second| Frame { time: last + Duration::from_secs(second), bytes: vec![0; 60] };
        frames.extend((1..=600).map(other));
        let report = analyze(temp_file(pcap::encode(&frames)).path());
        let found = finding(&report, case.code).expect(case.code);
        assert!(seconds(&report, &found["last_seen"]) <= end + 2.0, "{found}");
        assert!(list(&report["findings"]).iter().all(|it| it["active"] == false), "{}", case.code);
    }
}
