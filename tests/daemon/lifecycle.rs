//! Starting, reading and stopping.

use std::io::Write;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::support::*;

#[system_test]
fn standard_input_is_served_as_it_comes() {
    let simulated = Simulated::new(EARLY_EXIT);
    let mut piped = Piped::start(&simulated, "");
    piped.send_until(2);
    assert_eq!(piped.daemon.json("/api/v1/sessions")["sessions"][0]["state"], "active");
    assert_eq!(piped.daemon.request("/healthz").0, 200);
    assert_eq!(piped.daemon.request("/readyz").0, 503);
    assert_eq!(piped.finish().report(), simulated.report());
}

#[system_test]
fn pace_changes_the_speed_and_nothing_else() {
    let simulated = Simulated::new(EARLY_EXIT);
    let frames = simulated.frames();
    let start = Instant::now();
    let paced = Daemon::start(reading(&simulated.capture).arg("--pace")).ready();
    assert!(start.elapsed() >= frames.last().unwrap().time - frames[0].time);

    let fast = simulated.daemon();
    assert!(!fast.firing("LbtSourceExited").is_empty());
    for route in ["/api/v1/report", "/api/v1/alerts", "/metrics"] {
        assert_eq!(paced.text(route), fast.text(route), "{route}");
    }
}

#[system_test]
fn alerts_resolve_in_a_gap_of_years() {
    let simulated = Simulated::new(EARLY_EXIT);
    let mut frames = simulated.frames();
    let time = frames[0].time + Duration::from_hours(20 * 365 * 24);
    // Two frames, because the sensor treats one frame alone as a wrong timestamp.
    frames.extend(vec![Frame { time, bytes: vec![0; 60] }; 2]);
    let daemon = Daemon::reading(simulated.file("gap.pcap", pcap::encode(&frames)));
    assert!(daemon.log().contains("LbtSourceExited resolved"), "{}", daemon.log());
    assert!(daemon.firing("LbtSourceExited").is_empty());
}

#[system_test]
fn a_cut_off_capture_is_served_with_a_warning() {
    let simulated = Simulated::new(EARLY_EXIT);
    let whole = std::fs::read(&simulated.capture).unwrap();
    let daemon = Daemon::reading(simulated.file("cut.pcap", &whole[..whole.len() - 5]));
    let capture = &daemon.report()["capture"];
    assert_eq!(capture["frames"], simulated.frames().len() - 1);
    assert_eq!(capture["warnings"][0]["code"], "truncated_file");
    assert!(daemon.log().contains(capture["warnings"][0]["message"].as_str().unwrap()));
}

#[system_test]
fn signals_end_it_with_status_0() {
    let simulated = Simulated::new(EARLY_EXIT);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut at_the_end = simulated.daemon();
        assert_eq!(at_the_end.end_with(signal), Some(0));
        assert!(!at_the_end.log().contains('\x1b'), "colour in a file");

        let mut waiting_for_input = Piped::start(&simulated, "");
        assert_eq!(waiting_for_input.daemon.end_with(signal), Some(0));
    }
}

#[system_test]
fn a_source_that_fails_ends_it_with_status_2() {
    // A pcapng stream of simple packet blocks. These have no timestamps, which is an error. The
    // daemon reads the first of them only after it has started.
    let section = [0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, u32::MAX, u32::MAX, 28];
    let interface_and_simple_packet = [1, 20, 1, 0, 20, 3, 16, 0, 16];
    let (output, mut input) = std::io::pipe().unwrap();
    input.write_all(section.map(u32::to_le_bytes).as_flattened()).unwrap();
    let mut daemon = Daemon::start(reading("-").stdin(output));
    input.write_all(interface_and_simple_packet.map(u32::to_le_bytes).as_flattened()).unwrap();
    assert_eq!(daemon.exit_status(), Some(2));
    let log = daemon.log();
    let last = log.lines().last().unwrap();
    assert!(last.starts_with("error: ") && last.contains("standard input"), "{log}");
}

#[system_test]
fn a_start_that_cannot_work_gets_one_line() {
    let simulated = Simulated::new(EARLY_EXIT);
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let [capture, text, wrong_key, taken_in_config] = [
        simulated.capture.clone(),
        simulated.file("notes.txt", "These are notes, and no capture at all.\n"),
        simulated.file("wrong.toml", "[server]\nport = 1\n"),
        simulated.file("taken.toml", format!("server.listen = '{taken}'")),
    ]
    .map(|path| path.display().to_string());
    let free = "127.0.0.1:0";
    for (arguments, cause) in [
        (&["run", "--read", &capture, "--listen", &taken][..], "in use"),
        (&["run", "--read", &capture, "--config", &taken_in_config], "in use"),
        (&["demo", "--listen", &taken], "in use"),
        (&["run", "--read", &capture, "--config", &wrong_key], "`port`"),
        (&["run", "--read", &text, "--listen", free], "notes.txt"),
        (&["run", "--read", "absent.pcap", "--listen", free], "absent.pcap"),
        (&["run", "-i", "absent0", "--listen", free], "absent0"),
        (&["run"], "--read"),
    ] {
        let line = refusal(sensor().args(arguments));
        assert!(line.contains(cause), "{arguments:?}: {line}");
    }
}
