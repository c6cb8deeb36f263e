//! The `demo` command, in process and through XDP.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::support::*;

/// Returns the daemon once it has seen NAKs and retransmissions.
fn running(command: &mut Command) -> Daemon {
    let daemon = Daemon::start(command).ready();
    assert!(daemon.stdout().contains(&daemon.url), "{}", daemon.stdout());
    wait_until("a repair", || {
        let text = daemon.metrics();
        let seen = |kind| metric(&text, "lbt_all_packets_total", &[kind]) > 0.0;
        seen(r#"type="nak""#) && seen(r#"type="retransmission""#)
    });
    daemon
}

#[system_test]
fn in_process_on_request() {
    let mut daemon = running(sensor().args(["demo", "--in-process"]));
    assert!(daemon.log().contains("runs in process"), "{}", daemon.log());
    eventually("the scenario's exit", || daemon.firing("LbtSourceExited").pop());
    assert_eq!(daemon.end_with(Signal::SIGINT), Some(0));
}

#[system_test(Root, Tool("setpriv"))]
fn in_process_without_privileges() {
    let daemon = running(Command::new("setpriv").args([
        "--bounding-set=-all",
        "--inh-caps=-all",
        BINARY,
        "demo",
    ]));
    let log = daemon.log();
    assert!(log.contains("runs in process") && log.contains("root"), "{log}");
}

#[system_test(Root, IP)]
fn through_xdp_with_privileges() {
    let mut daemon = running(sensor().arg("demo"));
    assert!(daemon.log().contains("goes through XDP"), "{}", daemon.log());
    assert_eq!(metric(&daemon.metrics(), "lbt_sensor_link_up", &[]), 1.0);
    let interfaces = std::fs::read_to_string(format!("/proc/{}/net/dev", daemon.pid())).unwrap();
    assert!(!interfaces.contains("demo-"), "the veth is in the caller's namespace: {interfaces}");
    eventually("the scenario's exit", || daemon.firing("LbtSourceExited").pop());
    assert_eq!(daemon.end_with(Signal::SIGINT), Some(0));
}
