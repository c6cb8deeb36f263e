//! The reference capture, at its own pace over a veth.

use std::time::{Duration, Instant};

use crate::support::reference::{MEDIANS, assert_counts_and_losses, assert_diagnosis, session};
use crate::support::*;

/// The frame number of the first ICMP error, counted from 1 as in Wireshark.
const FIRST_ICMP_ERROR: usize = 11926;

#[system_test(Root, IP, Reference, Tool("promtool"))]
fn the_reference_capture_gives_its_answers_live() {
    with_mirror(|switch| assert_reference_answers(switch, &watch(MIRROR, "")));
}

pub fn assert_reference_answers(switch: &Port, daemon: &Daemon) {
    let frames = pcap::read(reference_capture());
    let (sent, alerted) = std::thread::scope(|scope| {
        let sender = scope.spawn(|| switch.replay(&frames));
        let alert = eventually("the exit's alert", || daemon.firing("LbtSourceExited").pop());
        let alerted = Instant::now();
        assert_eq!(alert["labels"]["source"], "10.29.4.121:12091");
        (sender.join().unwrap(), alerted)
    });
    let delay = alerted.checked_duration_since(sent[FIRST_ICMP_ERROR - 1]);
    assert!(delay.is_some_and(|delay| delay < Duration::from_secs(1)), "alert after {delay:?}");

    report_of(daemon, 12_058);
    let report = report_when(daemon, "the losses to settle", |report| {
        list(&report["sessions"]).iter().all(|session| session["pending"] == 0)
    });
    assert_counts_and_losses(&report);
    reference::assert_map(&report);
    assert_diagnosis(&report, &daemon.json("/api/v1/findings")["findings"]);
    for (source, median) in MEDIANS {
        let found = &session(&report, source)["receivers"][0]["recovery_seconds"]["p50"];
        assert!((found.as_f64().unwrap() - median).abs() < 0.005, "{source}: p50 {found}");
    }
    for alert in ["LbtSourceExited", "LbtHighNcfRatio", "LbtUnrecoveredLoss"] {
        assert!(!daemon.firing(alert).is_empty(), "{alert} does not fire");
    }
    assert_metrics(&daemon.metrics());
}

fn assert_metrics(exposition: &str) {
    for (name, label, expected) in [
        ("lbt_packets_total", "type=\"data\"", [5000, 5000]),
        ("lbt_packets_total", "type=\"retransmission\"", [541, 571]),
        ("lbt_packets_total", "type=\"sm\"", [4, 2]),
        ("lbt_packets_total", "type=\"nak\"", [295, 344]),
        ("lbt_packets_total", "type=\"ncf\"", [45, 44]),
        ("lbt_naks_total", "", [598, 722]),
        ("lbt_ncfs_total", "reason=\"ignored\"", [54, 58]),
        ("lbt_lost_total", "receiver=\"10.29.4.101\"", [487, 514]),
        ("lbt_unrecovered_total", "reason=\"source_exit\"", [0, 6]),
    ] {
        let found = ["source=\"10.29.4.121:12090\"", "source=\"10.29.4.121:12091\""]
            .map(|source| metric(exposition, name, &[source, label]));
        assert_eq!(found, expected.map(f64::from), "{name} {label}");
    }
    assert_eq!(metric(exposition, "lbt_sensor_dropped_total", &[]), 0.0);

    assert_promtool_accepts(exposition);
}
