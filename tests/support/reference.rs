//! The right answers for the reference capture. They come from tshark's decoding of it, and from
//! the counters that Ultra Messaging itself logged during the run.

use serde_json::{Value, json};

use super::{list, text};

/// The session whose losses were all repaired, and whose source then fell silent.
pub const SILENT_SOURCE: &str = "LBTRM:10.29.4.121:12090:f9d74f3e:239.101.3.10:14400";
/// The session whose source exited with losses unanswered.
pub const EXITED_SOURCE: &str = "LBTRM:10.29.4.121:12091:a7f10561:239.101.3.10:14400";
pub const RECEIVER: &str = "10.29.4.101:45241";
pub const UNRECOVERED: [u32; 6] = [4689, 4731, 4781, 4855, 4894, 4997];
/// The median recovery latency of each session, in seconds.
pub const MEDIANS: [(&str, f64); 2] = [(SILENT_SOURCE, 0.064672), (EXITED_SOURCE, 0.072025)];

#[track_caller]
pub fn session<'a>(report: &'a Value, source: &str) -> &'a Value {
    let mut sessions = list(&report["sessions"]).iter();
    sessions.find(|session| session["source"] == source).unwrap_or_else(|| panic!("no {source}"))
}

/// Checks the figures that do not depend on timestamps, so they hold for a live replay too.
pub fn assert_counts_and_losses(report: &Value) {
    let losses = UNRECOVERED.map(|sqn| json!({ "sqn": sqn, "reason": "source_exit" }));
    let expected = json!({
        "capture": { "lbtrm_frames": 11846, "duplicates": 0, "malformed": 0 },
        "sessions": [{
            "source": SILENT_SOURCE,
            "data": { "originals": 5000, "retransmissions": 541, "unseen": 0 },
            "session_messages": 4,
            "naks": { "packets": 295, "sequence_numbers": 598 },
            "ncfs": { "packets": 45, "sequence_numbers": 54, "by_reason": { "ignored": 54 } },
            "receivers": [{
                "address": RECEIVER,
                "lost": 487, "recovered": 487, "unrecovered": 0, "pending": 0,
                "unrecovered_losses": [],
            }],
        }, {
            "source": EXITED_SOURCE,
            "data": { "originals": 5000, "retransmissions": 571, "unseen": 0 },
            "session_messages": 2,
            "naks": { "packets": 344, "sequence_numbers": 722 },
            "ncfs": { "packets": 44, "sequence_numbers": 58, "by_reason": { "ignored": 58 } },
            "receivers": [{
                "address": RECEIVER,
                "lost": 514, "recovered": 508, "unrecovered": 6, "pending": 0,
                "unrecovered_losses": losses,
            }],
        }],
    });
    assert_includes(report, &expected, "");
    for (source, ratio) in [(SILENT_SOURCE, 0.0903), (EXITED_SOURCE, 0.0803)] {
        let found = session(report, source)["ncf_ratio"].as_f64().unwrap();
        assert!((found - ratio).abs() < 0.00005, "NCF ratio of {source}: {found}, not {ratio}");
    }
}

/// Checks the latencies to 1%. That needs the file's timestamps: a live replay is less exact.
pub fn assert_latencies(report: &Value) {
    let names = ["min", "mean", "p50", "p90", "p99", "max"];
    for (source, count, milliseconds) in [
        (SILENT_SOURCE, 487, [21.351, 269.971, 64.672, 756.385, 2577.732, 3228.074]),
        (EXITED_SOURCE, 508, [22.380, 300.684, 72.025, 996.455, 2039.337, 2735.875]),
    ] {
        let latency = &session(report, source)["receivers"][0]["recovery_seconds"];
        assert_eq!(latency["count"], count, "latency samples of {source}");
        for (name, expected) in names.into_iter().zip(milliseconds) {
            let found = latency[name].as_f64().unwrap() * 1000.0;
            let error = (found / expected - 1.0).abs();
            assert!(error <= 0.01, "{name} of {source}: {found} ms, not {expected}");
        }
    }
}

/// Checks each session's state at the end of the file, with the default timers.
pub fn assert_exits(report: &Value) {
    let expected = json!({ "sessions": [{
        "state": "silent",
        "last_packet": "2022-05-23T20:11:29.355086Z",
        "exit": null,
    }, {
        "state": "exited",
        "exit": {
            "evidence": "icmp",
            "after": "2022-05-23T20:11:27.324380Z",
            "before": "2022-05-23T20:11:27.433689Z",
            "frame": 11926,
        },
    }]});
    assert_includes(report, &expected, "");
}

/// `found` may have more fields than `expected`, but no more elements in a list.
fn assert_includes(found: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => {
            for (name, field) in fields {
                let path = format!("{path}.{name}");
                assert_includes(
                    found.get(name).unwrap_or_else(|| panic!("no {path}")),
                    field,
                    &path,
                );
            }
        }
        Value::Array(elements) => {
            assert_eq!(found.as_array().map(Vec::len), Some(elements.len()), "{path}: {found}");
            for (index, element) in elements.iter().enumerate() {
                assert_includes(&found[index], element, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

/// Checks the topics, the stranded messages and the findings, from a file or a live replay.
#[track_caller]
pub fn assert_map(report: &Value) {
    let rows = |items: &str, fields: &[&str]| -> Value {
        let row = |item: &Value| fields.iter().map(|&field| item[field].clone()).collect::<Value>();
        list(&report[items]).iter().map(row).collect()
    };
    let contexts = json!([
        ["0d5f10a7eba3f94a", "10.29.4.101:35101", "6.14.0.0", 41, 2583],
        ["27a4abdfc5eeaba5", "10.29.4.101:54247", "6.14.0.0", 19, 1382],
        ["12c4ba70db622fd2", "10.29.4.121:37168", "6.14.0.0", 57, 10417],
        ["c64aaecb2b0204c8", "10.29.4.121:42180", "6.14.0.0", 62, 8866],
    ]);
    assert_eq!(rows("contexts", &["id", "address", "version", "packets", "bytes"]), contexts);
    let (host, [first, second]) =
        (["10.29.4.101"], [0, 1].map(|nth| &report["sessions"][nth]["source"]));
    let topics = json!([
        ["29west.example.multi.0", [first, second], host],
        ["29west.example.multi.1", [second], host]
    ]);
    assert_eq!(rows("topics", &["name", "sources", "queried_by"]), topics);
    let groups = json!([["239.101.3.10:14400", host, []], ["239.101.3.1:12965", host, host]]);
    assert_eq!(rows("groups", &["group", "members", "current_members"]), groups);
}

pub fn assert_diagnosis(report: &Value, findings: &Value) {
    let rows = |items: &Value, fields: &[&str]| -> Value {
        let row = |item: &Value| fields.iter().map(|&field| item[field].clone()).collect::<Value>();
        list(items).iter().map(row).collect()
    };
    let (first, second) = ("29west.example.multi.0", "29west.example.multi.1");
    let topics = |session: usize| {
        rows(&report["sessions"][session]["topics"], &["name", "index", "messages", "lower_bound"])
    };
    assert_eq!(topics(0), json!([[first, 1_353_006_825, 5000, false]]));
    assert_eq!(
        topics(1),
        json!([[first, 451_557_766, 2500, false], [second, 451_557_767, 2500, false]])
    );
    let stranded = |session: usize| {
        rows(&report["sessions"][session]["receivers"][0]["stranded"], &["topic", "messages"])
    };
    assert_eq!((stranded(0), stranded(1)), (json!([]), json!([[first, 53], [second, 156]])));

    let session_of =
        |finding: &Value| text(&finding["source"]).split(':').nth(3).unwrap().to_owned();
    let found = list(findings).iter().map(|it| format!("{} {}", text(&it["code"]), session_of(it)));
    let mut found: Vec<_> = found.collect();
    found.sort_unstable();
    let expected = [
        "nak_backoff_below_ignore_interval a7f10561",
        "nak_backoff_below_ignore_interval f9d74f3e",
        "receiver_side_loss a7f10561",
        "receiver_side_loss f9d74f3e",
        "source_exit_before_recovery a7f10561",
        "stranded_messages a7f10561",
        "topics_share_session a7f10561",
    ];
    assert_eq!(found, expected);
}
