//! Events, in the API and in the log.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::reference::{EXITED_SOURCE, SILENT_SOURCE};
use crate::support::*;

fn events(daemon: &Daemon, query: &str) -> Vec<Value> {
    daemon.list(&format!("/api/v1/events?{query}"), "events")
}

#[system_test(Reference)]
fn events_are_filtered() {
    let daemon = Daemon::reading(reference_capture());
    let (silent, exited) = (SILENT_SOURCE, EXITED_SOURCE);
    // The first ICMP error came at 20:11:27.433689.
    for (query, expected) in [
        ("kind=session_start", &[exited, silent][..]),
        ("kind=session_start&source=f9d74f3e", &[silent]),
        ("kind=source_exit,session_start&source=a7f10561", &[exited, exited]),
        ("kind=source_exit&since=2022-05-23T20:11:27.433689Z", &[exited]),
        ("kind=source_exit&since=2022-05-23T20:11:27.433690Z", &[]),
        ("kind=source_exit&until=2022-05-23T20:11:27.433689Z", &[]),
        ("kind=new_receiver&receiver=10.29.4.101", &[exited, silent]),
        ("kind=new_receiver&receiver=10.29.4.101:45241", &[exited, silent]),
        ("receiver=10.29.4.10", &[]),
        ("kind=new_topic&topic=451557766", &[exited]),
        ("topic=29west.example.multi", &[]),
        ("source=%27%20OR%201--", &[]),
    ] {
        let found = events(&daemon, query);
        let mut sources: Vec<_> = found.iter().map(|it| it["source"].as_str().unwrap()).collect();
        sources.sort_by(|a, b| b.cmp(a));
        assert_eq!(sources, expected, "{query}");
    }
    assert!(!events(&daemon, "topic=29west.example.multi.0").is_empty());
    assert!(!events(&daemon, "kind=alert_firing").is_empty());
    assert!(daemon.log().contains("kind=source_exit at=2022-05-23T20:11:27.433689Z"));
}

#[system_test(Reference)]
fn pages_follow_each_other_in_either_order() {
    let daemon = Daemon::reading(reference_capture());
    let mut all = events(&daemon, "");
    assert!(all.len() > 6 && all.is_sorted_by(|a, b| a["id"].as_u64() > b["id"].as_u64()));
    for order in ["newest", "oldest"] {
        let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let page = daemon.json(&format!("/api/v1/events?order={order}&limit=3{from}"));
            paged.extend_from_slice(list(&page["events"]));
            cursor = page["next_cursor"].as_u64().map(|id| format!("&cursor={id}"));
        }
        assert_eq!(paged, all, "{order}");
        all.reverse();
    }
}

#[system_test]
fn text_from_the_wire_stays_text() {
    let simulated = Simulated::new(
        r#"
        duration = "2s"
        sources = [{ name = "a\nFORGED\u001b[2J\"'", rate = 50 }]
        "#,
    );
    let text = simulated.daemon();
    let log = text.log();
    assert!(log.contains("FORGED") && !log.contains("\nFORGED") && !log.contains('\x1b'), "{log}");

    let name = events(&text, "kind=new_topic")[0]["topic"]["name"].as_str().unwrap().to_owned();
    assert!(name.contains("FORGED"));
    let escaped: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
    assert_eq!(events(&text, &format!("kind=new_topic&topic={escaped}")).len(), 1);

    let json = Daemon::start(reading(&simulated.capture).args(["--log-format", "json"])).ready();
    let lines: Vec<Value> =
        json.log().lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(lines.iter().any(|line| line["kind"] == "new_topic" && line["topic"] == name));
}

/// 2,000 new topics within two seconds.
const FLOOD: &str = "duration = '3s'\nsources = [{ count = 10, topics = 200, rate = 200 }]";

#[system_test]
fn a_flood_is_rate_limited_in_the_log_and_bounded_in_memory() {
    let simulated = Simulated::new(FLOOD);
    let daemon = simulated.daemon();
    let all = events(&daemon, "limit=10000");
    assert_eq!(all.iter().filter(|event| event["kind"] == "new_topic").count(), 2000);
    let logged = daemon.log().matches(" kind=").count();
    assert_eq!(logged, 200);
    let left_out = all.len() - logged;
    assert!(daemon.log().contains(&format!("left_out={left_out}")));
    let counted = metric(&daemon.metrics(), "lbt_sensor_log_dropped_total", &["rate"]);
    assert_eq!(counted, left_out as f64);

    let small = Daemon::reading_with(&simulated.capture, "history.max_memory_bytes = 262144");
    let kept = events(&small, "limit=10000");
    assert!(kept.len() < all.len() / 2 && all.starts_with(&kept) && !kept.is_empty());
}

#[system_test]
fn a_blocked_log_holds_up_nothing() {
    let simulated = Simulated::new(&EARLY_EXIT.replace("rate = 200", "rate = 200, topics = 190"));
    let (log, log_input) = std::io::pipe().unwrap();
    // The smallest pipe that Linux allows. The log is much longer, so writes to it block.
    nix::fcntl::fcntl(&log, nix::fcntl::FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    let mut command = reading(&simulated.capture);
    command.args(["--listen", "127.0.0.1:0"]).env_remove("RUST_LOG");
    let child = command.stdout(Stdio::null()).stderr(log_input).spawn().unwrap();
    let mut first_line = String::new();
    BufReader::with_capacity(1, &log).read_line(&mut first_line).unwrap();

    let mut daemon =
        Daemon::adopt(child, first_line.split(' ').next_back().unwrap().trim()).ready();
    eventually("the exit", || daemon.firing("LbtSourceExited").pop());
    assert_eq!(daemon.end_with(Signal::SIGTERM), Some(0));
}
