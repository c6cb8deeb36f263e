//! The filters of `[capture]`, in the kernel and on files.

use serde_json::Value;

use crate::support::*;

/// For each session: the last byte of the source's address, the group, and the group's port. The
/// last session uses UM's default destination for multicast immediate messages (MIM).
const SESSIONS: [(u8, [u8; 4], u16); 4] = [
    (11, [239, 1, 0, 1], 14400),
    (12, [239, 1, 0, 2], 14401),
    (21, [239, 2, 0, 1], 14402),
    (22, [224, 10, 10, 21], 14401),
];

/// A `[capture]` section, and the sources that pass its filters.
const CASES: [(&str, &[u8]); 9] = [
    ("", &[11, 12, 21]),
    ("mim_destinations = []", &[11, 12, 21, 22]),
    ("include_sources = ['10.0.0.8/29']", &[11, 12]),
    ("exclude_sources = ['10.0.0.12', '10.0.0.2']", &[11, 21]),
    ("include_groups = ['239.1.0.0/16']\nexclude_groups = ['239.1.0.1']", &[12]),
    ("exclude_groups = ['239.1.0.0/16']", &[21]),
    ("include_ports = ['14401-14402']", &[12, 21]),
    ("exclude_ports = [14402]", &[11, 12]),
    ("include_ports = [14400, 14402]\nexclude_sources = ['10.0.0.11']", &[21]),
];

/// Seven frames for each session. The three NAKs alone would make the sensor list the session, so a
/// filter must drop both directions.
fn traffic() -> Vec<Vec<u8>> {
    let of_session = |(host, group, port): (u8, [u8; 4], u16)| {
        let multicast = move |frame: Vec<u8>| {
            let addressed = frames::changed(&frame, 29, &[&[host][..], &group].concat());
            frames::changed(&addressed, 36, &port.to_be_bytes())
        };
        let nak = move |sqn| frames::changed(&frames::nak(&[sqn]), 33, &[host]);
        let data = |sqn| multicast(frames::original(sqn, &[0; 30]));
        let (tagged, tunnelled) = (frames::tagged(&data(1), 0x8100, 5), forms::vxlan(&data(2), 0));
        [
            data(0),
            tagged,
            tunnelled,
            multicast(frames::session_message(2, 0)),
            nak(0),
            nak(1),
            nak(2),
        ]
    };
    SESSIONS.into_iter().flat_map(of_session).collect()
}

#[track_caller]
fn assert_leaves(report: &Value, hosts: &[u8], config: &str) {
    let sessions = report["sessions"].as_array().unwrap();
    let host = |session: &Value| text(&session["source"])["LBTRM:10.0.0.".len()..][..2].parse();
    let mut found: Vec<u8> = sessions.iter().map(|session| host(session).unwrap()).collect();
    found.sort_unstable();
    assert_eq!(found, hosts, "{config}");
    let capture = &report["capture"];
    let counts = [&capture["frames"], &capture["lbtrm_frames"], &capture["unconfirmed_frames"]];
    assert_eq!(counts, [28, 7 * hosts.len(), 0], "{config}");
}

fn assert_leaves_live(config: &str, hosts: &[u8]) {
    with_daemon(&format!("[capture]\n{config}"), |switch, daemon| {
        traffic().iter().for_each(|frame| switch.send(frame));
        assert_leaves(&report_of(&daemon, 28), hosts, config);
    });
}

#[system_test(Root, IP)]
fn a_session_is_watched_whole_or_not_at_all() {
    for (config, hosts) in CASES {
        assert_leaves_live(config, hosts);
    }
}

fn analyze_with(config: &str, folder: &Folder) -> std::process::Command {
    let frames: Vec<_> = (0..).zip(traffic()).map(|(n, bytes)| at(1000 * n, bytes)).collect();
    folder.file("pcap", pcap::encode(&frames));
    folder.file("toml", format!("[capture]\n{config}"));
    folder.sensor("analyze --json --config toml pcap")
}

#[system_test]
fn files_are_filtered_alike() {
    let folder = Folder::new();
    for (config, hosts) in CASES {
        assert_leaves(&json(&mut analyze_with(config, &folder)), hosts, config);
    }
}

/// Exclude lists of `len` values, which cannot be merged into ranges. The last value of each list
/// matches one of `SESSIONS`.
fn scattered(len: u16) -> String {
    let list = |item: fn(u16) -> String| (1..len).map(|n| item(2 * n) + ", ").collect::<String>();
    format!(
        "exclude_sources = [{}'10.0.0.11']\nexclude_groups = [{}'239.1.0.2']\nexclude_ports = [{}14401]",
        list(|n| format!("'9.0.0.{n}'")),
        list(|n| format!("'238.0.0.{n}'")),
        list(|n| n.to_string()),
    )
}

#[system_test(Root, IP)]
fn the_longest_lists_load() {
    assert_leaves_live(&scattered(64), &[21]);
}

#[system_test]
fn a_bad_filter_is_refused() {
    let folder = Folder::new();
    for (config, words) in [
        ("include_sources = ['10.0.0.0/33']", "\"10.0.0.0/33\" is no IPv4 address or network"),
        ("exclude_groups = ['10.0.0.1']", "goes in exclude_sources"),
        ("include_sources = ['239.1.0.0/16']", "goes in include_groups"),
        ("include_ports = [70000]", "70000 is no port"),
        ("exclude_ports = ['9-1']", "is no port or range"),
        (&scattered(65), "65 separate ranges, and the most is 64"),
    ] {
        let message = refusal(&mut analyze_with(config, &folder));
        assert!(message.contains(words), "{message}");
    }
}
