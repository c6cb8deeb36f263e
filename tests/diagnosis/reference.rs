//! The diagnosis of the reference capture, checked against its UM config and its subscriber's log.

use std::collections::BTreeSet;

use serde_json::json;

use super::plant::{assert_in_range, finding};
use crate::support::reference::assert_diagnosis;
use crate::support::*;

#[system_test(Reference)]
fn topics_stranded_messages_and_findings() {
    let report = analyze(reference_capture());
    assert_diagnosis(&report, &report["findings"]);
    let lost_topics = list(&report["sessions"][1]["receivers"][0]["unrecovered_losses"])
        .iter()
        .map(|loss| &loss["topics"]);
    assert_eq!(
        lost_topics.filter(|topics| **topics == json!(["29west.example.multi.0"])).count(),
        1
    );
    assert!(
        text(&finding(&report, "source_exit_before_recovery").unwrap()["evidence"])
            .contains("frame 11926")
    );
}

#[system_test(Reference)]
fn timer_ranges_hold_the_configured_values() {
    let report = analyze(reference_capture());
    for session in list(&report["sessions"]) {
        for (timer, value) in [
            ("nak_initial_backoff_interval", 0.05),
            ("nak_backoff_interval", 0.2),
            ("nak_suppress_interval", 1.0),
            ("ignore_interval", 0.5),
            ("nak_generation_interval", 4.0),
            ("sm_minimum_interval", 0.2),
            ("sm_maximum_interval", 2.0),
            ("transmission_window_size", 25_165_824.0),
        ] {
            assert_in_range(session, timer, value);
        }
    }
    // The source stayed up after its last original (6.664 s into the capture) at least until its
    // last packet, and at most until the first ICMP error.
    let linger = &report["sessions"][1]["timers"]["linger"];
    let millis = |bound: &str| (linger[bound].as_f64().unwrap() * 1e3).round();
    assert_eq!((millis("min"), millis("max")), (892.0, 1002.0));
}

#[system_test(Reference)]
fn its_own_config_file_agrees_with_the_wire() {
    let report = json(
        sensor()
            .args(["analyze", "--json", "--um-config"])
            .args(["demo.cfg", "test.pcap"].map(reference_file)),
    );
    assert_diagnosis(&report, &report["findings"]);
    assert!(
        text(&finding(&report, "source_exit_before_recovery").unwrap()["evidence"])
            .contains("should stay 4.0 s")
    );
}

#[system_test]
fn every_alert_has_a_section() {
    let metrics = super::plant::Plant::named("healthy").lasting("1s").run().daemon().metrics();
    let names: BTreeSet<_> =
        metrics.split("alert=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert!(names.len() >= 13);
    for name in names {
        assert!(include_str!("../../docs/alerts.md").contains(&format!("\n## {name}\n")), "{name}");
    }
}
